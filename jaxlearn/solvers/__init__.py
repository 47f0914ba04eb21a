"""Solvers. Each is an `init` and a `step`; one loop owns stopping, status and traces for all of them."""

from jaxlearn.problems.base import Problem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.direct import Direct
from jaxlearn.solvers.dual_ascent import ProjectedDualAscent
from jaxlearn.solvers.gradient_descent import GradientDescent
from jaxlearn.solvers.mm import MM, Surrogate
from jaxlearn.solvers.nesterov import Nesterov
from jaxlearn.solvers.optax_solver import Optax
from jaxlearn.solvers.perceptron import Perceptron
from jaxlearn.solvers.proximal_newton import ProximalNewton
from jaxlearn.solvers.reweighting import ReweightedL1, ReweightedLeastSquares
from jaxlearn.solvers.surrogates import Boehning, JaakkolaJordan, Lipschitz

__all__ = [
    "MM",
    "Boehning",
    "Direct",
    "GradientDescent",
    "JaakkolaJordan",
    "Lipschitz",
    "Nesterov",
    "Optax",
    "Perceptron",
    "Problem",
    "ProjectedDualAscent",
    "ProximalNewton",
    "ReweightedL1",
    "ReweightedLeastSquares",
    "Solver",
    "Surrogate",
]
