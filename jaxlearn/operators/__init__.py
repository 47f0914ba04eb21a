"""The data matrix, behind the few operations that solvers need."""

from jaxlearn.operators.base import Design
from jaxlearn.operators.dense import Dense
from jaxlearn.operators.sparse import Sparse, SparseMatrix
from jaxlearn.operators.stacked import Stacked

__all__ = ["Dense", "Design", "Sparse", "SparseMatrix", "Stacked"]
