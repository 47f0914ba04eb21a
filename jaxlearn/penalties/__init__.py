"""Penalties: functions `penalty(w)` of the coefficients, which combine with `+` and scalar `*`."""

from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.concave import MCP, SCAD
from jaxlearn.penalties.coordinatewise import L1, L2, Box, ElasticNet
from jaxlearn.penalties.custom import Custom
from jaxlearn.penalties.fused import FusedLasso
from jaxlearn.penalties.generalized import Generalized, LinearConstraint
from jaxlearn.penalties.groups import GroupLasso, SparseGroupLasso
from jaxlearn.penalties.nuclear import Nuclear
from jaxlearn.penalties.quadratic import Quadratic
from jaxlearn.penalties.slope import SLOPE

__all__ = [
    "L1",
    "L2",
    "MCP",
    "SCAD",
    "SLOPE",
    "Box",
    "Custom",
    "ElasticNet",
    "FusedLasso",
    "Generalized",
    "GroupLasso",
    "LinearConstraint",
    "Nuclear",
    "Penalty",
    "Quadratic",
    "SparseGroupLasso",
]
