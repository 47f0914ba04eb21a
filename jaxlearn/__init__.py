"""Penalized risk minimization in JAX: certified lambda paths for any loss."""

from jaxlearn import estimators, kernels, losses, penalties, solvers, theory
from jaxlearn.api.minimize import minimize
from jaxlearn.api.path import path
from jaxlearn.api.plan import plan
from jaxlearn.api.solve import solve
from jaxlearn.api.validation.cross_validate import cross_validate
from jaxlearn.api.validation.stability import stability
from jaxlearn.engine.plan import Plan
from jaxlearn.numerics.cache import enable_cache
from jaxlearn.objective import Objective
from jaxlearn.operators.matrix_free import Operator
from jaxlearn.results import CrossValidation, Fit, Path, Solution, Stability, Sweep, Trace
from jaxlearn.results.load import load
from jaxlearn.status import Status
from jaxlearn.theory.checks import check

__all__ = [
    "CrossValidation",
    "Fit",
    "Objective",
    "Operator",
    "Path",
    "Plan",
    "Solution",
    "Stability",
    "Status",
    "Sweep",
    "Trace",
    "check",
    "cross_validate",
    "enable_cache",
    "estimators",
    "kernels",
    "load",
    "losses",
    "minimize",
    "path",
    "penalties",
    "plan",
    "solve",
    "solvers",
    "stability",
    "theory",
]
