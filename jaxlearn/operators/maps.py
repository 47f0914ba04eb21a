"""A matrix that a penalty applies to the coefficients."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from jaxlearn.numerics.arrays import AnyArray
from jaxlearn.numerics.linalg import contract
from jaxlearn.numerics.trees import Module, is_traced, replace
from jaxlearn.operators.sparse import SparseMatrix, stays_sparse


class LinearMap(Module):
    """D, dense or sparse. It acts on the first axis of a vector, or of a matrix with a column for each output.

    Attributes:
        sole: for a row with one entry, that entry's column. For any other row, the number of columns.
        bandwidth: how far apart two entries of a row can be.
    """

    matrix: Any
    sole: AnyArray
    bandwidth: int = eqx.field(static=True)

    @classmethod
    def of(cls, matrix: Any) -> "LinearMap":
        """From a checked matrix, which is copied."""
        m, p = matrix.shape
        if is_traced(matrix):
            return cls(matrix if isinstance(matrix, SparseMatrix) else matrix * 1.0, np.full(m, p, np.int32), p - 1)
        rows = sparse.csr_array(matrix.astype(float))
        rows.eliminate_zeros()
        rows.sort_indices()
        counts, columns = np.diff(rows.indptr), np.pad(rows.indices, (0, 1))
        first, last = columns[rows.indptr[:-1]], columns[rows.indptr[1:] - 1]
        stored = SparseMatrix.of_scipy(rows.tocsc(), (m, p)) if stays_sparse(rows) else rows.toarray()
        return cls(stored, np.where(counts == 1, first, p).astype(np.int32), int(((last - first) * (counts > 0)).max()))

    @classmethod
    def copying(cls, columns: np.ndarray) -> "LinearMap":
        """From w to w[columns]."""
        return cls.of(sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)), columns))))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def to_scipy(self) -> sparse.csr_array:
        return self.matrix.to_scipy() if isinstance(self.matrix, SparseMatrix) else sparse.csr_array(self.matrix)

    def times(self, w: Array) -> Array:
        if isinstance(self.matrix, SparseMatrix):
            return self.matrix.by_row.on_device().times(w, self.shape[0], w.dtype)
        return contract(jnp.asarray(self.matrix, w.dtype), w, 1, 0)

    def transposed_times(self, u: Array) -> Array:
        if isinstance(self.matrix, SparseMatrix):
            return self.matrix.by_column.on_device().times(u, self.shape[1], u.dtype)
        return contract(u, jnp.asarray(self.matrix, u.dtype), 0, 0).T

    def squared(self) -> "LinearMap":
        """With each entry squared."""
        is_sparse = isinstance(self.matrix, SparseMatrix)
        return replace(self, matrix=self.matrix.map(lambda values, *_: values**2) if is_sparse else self.matrix**2)
