"""The data matrix, behind the few operations that solvers need."""

from jaxlearn.operators.base import Operator
from jaxlearn.operators.dense import Dense
from jaxlearn.operators.sparse import Sparse, SparseMatrix
from jaxlearn.operators.stacked import Stacked

__all__ = ["Dense", "Operator", "Sparse", "SparseMatrix", "Stacked"]
