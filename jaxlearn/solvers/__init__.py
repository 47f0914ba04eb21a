"""Solvers. Each is an `init` and a `step`; one loop owns stopping, status and traces for all of them."""

from jaxlearn.problems.base import Problem
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.admm import ADMM
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.coordinate_descent import CoordinateDescent
from jaxlearn.solvers.direct import Direct
from jaxlearn.solvers.dual_ascent import ProjectedDualAscent
from jaxlearn.solvers.gradient_descent import GradientDescent
from jaxlearn.solvers.lbfgs import ProximalLBFGS
from jaxlearn.solvers.levenberg_marquardt import LevenbergMarquardt
from jaxlearn.solvers.mm import MM
from jaxlearn.solvers.nesterov import Nesterov
from jaxlearn.solvers.optax_solver import Optax
from jaxlearn.solvers.perceptron import Perceptron
from jaxlearn.solvers.primal_dual import PrimalDual
from jaxlearn.solvers.proximal_newton import ProximalNewton
from jaxlearn.solvers.reweighting import ReweightedL1, ReweightedLeastSquares
from jaxlearn.solvers.saga import SAGA
from jaxlearn.solvers.sgd import SGD
from jaxlearn.solvers.subgradient import Subgradient
from jaxlearn.solvers.surrogates import Boehning, JaakkolaJordan, Lipschitz, Surrogate
from jaxlearn.solvers.svrg import SVRG

__all__ = [
    "ADMM",
    "MM",
    "SAGA",
    "SGD",
    "SVRG",
    "Boehning",
    "CoordinateDescent",
    "DataProblem",
    "Direct",
    "GradientDescent",
    "JaakkolaJordan",
    "LevenbergMarquardt",
    "Lipschitz",
    "Nesterov",
    "Optax",
    "Perceptron",
    "PrimalDual",
    "Problem",
    "ProjectedDualAscent",
    "ProximalLBFGS",
    "ProximalNewton",
    "ReweightedL1",
    "ReweightedLeastSquares",
    "Solver",
    "Subgradient",
    "Surrogate",
]
