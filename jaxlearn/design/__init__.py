"""The data matrix, behind the few operations that solvers need."""

from jaxlearn.design.base import Design
from jaxlearn.design.dense import Dense

__all__ = ["Dense", "Design"]
