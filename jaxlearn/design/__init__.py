"""The data matrix, behind the few operations that solvers need."""

from jaxlearn.design.base import Design
from jaxlearn.design.dense import Dense
from jaxlearn.design.recentred import Recentred
from jaxlearn.design.sparse import Sparse
from jaxlearn.design.stacked import Stacked

__all__ = ["Dense", "Design", "Recentred", "Sparse", "Stacked"]
