"""The mathematics behind the fits, for a user's own problems."""

from jaxlearn.results.base import Multipliers
from jaxlearn.theory.bounds import Bounds
from jaxlearn.theory.comparison import Comparison, compare
from jaxlearn.theory.convex import ConvexProblem
from jaxlearn.theory.counterexamples import WorstCase, find_worst_case
from jaxlearn.theory.guarantees import Guarantee
from jaxlearn.theory.kkt import KKT
from jaxlearn.theory.lagrangian import Lagrangian
from jaxlearn.theory.majorization import SurrogateCheck, check_surrogate
from jaxlearn.theory.mistakes import mistake_bound
from jaxlearn.theory.ridge import RidgeRisk
from jaxlearn.theory.worst_case import worst_case_huber, worst_case_quadratic

__all__ = [
    "KKT",
    "Bounds",
    "Comparison",
    "ConvexProblem",
    "Guarantee",
    "Lagrangian",
    "Multipliers",
    "RidgeRisk",
    "SurrogateCheck",
    "WorstCase",
    "check_surrogate",
    "compare",
    "find_worst_case",
    "mistake_bound",
    "worst_case_huber",
    "worst_case_quadratic",
]
