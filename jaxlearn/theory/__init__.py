"""The mathematics behind the fits, for a user's own problems."""

from jaxlearn.results.base import Multipliers
from jaxlearn.theory.kkt import KKT
from jaxlearn.theory.lagrangian import Lagrangian

__all__ = ["KKT", "Lagrangian", "Multipliers"]
