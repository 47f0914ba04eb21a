from . import estimators, kernels, losses, penalties, solvers, theory
from .api.minimize import minimize, minimize_path
from .api.path import path
from .api.plan import plan
from .api.solve import solve
from .api.validation.cross_validate import cross_validate
from .api.validation.stability import stability
from .engine.plan import Plan
from .models import Model
from .numerics.cache import enable_cache
from .objective import Objective
from .operators.matrix_free import Operator
from .results import CrossValidation, Fit, Path, Solution, SolutionPath, Stability, Sweep, Trace
from .results.load import load
from .status import Status
from .theory.checks import check

__all__ = [
    "CrossValidation",
    "Fit",
    "Model",
    "Objective",
    "Operator",
    "Path",
    "Plan",
    "Solution",
    "SolutionPath",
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
    "minimize_path",
    "path",
    "penalties",
    "plan",
    "solve",
    "solvers",
    "stability",
    "theory",
]
