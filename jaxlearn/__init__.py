"""Penalized risk minimization in JAX: certified lambda paths for any loss."""

from jaxlearn import losses, penalties, solvers
from jaxlearn.objective import Objective
from jaxlearn.paths.path import path
from jaxlearn.results import Fit, Path, Solution, Trace
from jaxlearn.solving.general import minimize
from jaxlearn.solving.linear import solve
from jaxlearn.status import Status

__all__ = [
    "Fit",
    "Objective",
    "Path",
    "Solution",
    "Status",
    "Trace",
    "losses",
    "minimize",
    "path",
    "penalties",
    "solve",
    "solvers",
]
