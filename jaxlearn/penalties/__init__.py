"""Penalties: functions `penalty(w)` of the coefficients, which combine with `+` and scalar `*`."""

from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import L1, L2, Box, ElasticNet
from jaxlearn.penalties.custom import Custom

__all__ = ["L1", "L2", "Box", "Custom", "ElasticNet", "Penalty"]
