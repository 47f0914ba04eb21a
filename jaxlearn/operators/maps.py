"""A matrix that a penalty applies to the coefficients."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.linalg import contract
from jaxlearn.numerics.trees import Module, replace
from jaxlearn.operators.sparse import SparseMatrix, stays_sparse


class LinearMap(Module):
    """D, dense or sparse. It acts on the first axis of a vector, or of a matrix with a column for each output.

    Attributes:
        sole: for a row with one entry, that entry's column. For any other row, the number of columns.
        bandwidth: how far apart two entries of a row can be.
    """

    matrix: Numbers | SparseMatrix
    sole: Numbers
    bandwidth: int = eqx.field(static=True)

    @classmethod
    def of(cls, matrix: "Numbers | SparseMatrix | scipy.sparse.sparray") -> "LinearMap":
        """From a checked matrix, which is copied. Only NumPy's and SciPy's are searched for a band and for zeros."""
        m, p = matrix.shape
        if isinstance(matrix, jax.Array | SparseMatrix):
            return cls(matrix if isinstance(matrix, SparseMatrix) else matrix * 1.0, np.full(m, p, np.int32), p - 1)
        rows = scipy.sparse.csr_array(matrix.astype(float))
        rows.eliminate_zeros()
        rows.sort_indices()
        counts, columns = np.diff(rows.indptr), np.pad(rows.indices, (0, 1))
        first, last = columns[rows.indptr[:-1]], columns[rows.indptr[1:] - 1]
        stored = SparseMatrix.of_scipy(rows.tocsc(), (m, p)) if stays_sparse(rows) else rows.toarray()
        sole = np.where(counts == 1, first, p).astype(np.int32)
        return cls(stored, sole, bandwidth=int(((last - first) * (counts > 0)).max()))

    @classmethod
    def copying(cls, columns: np.ndarray) -> "LinearMap":
        """From w to w[columns]."""
        return cls.of(scipy.sparse.csr_array((np.ones(len(columns)), (np.arange(len(columns)), columns))))

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.matrix.shape
        return rows, columns

    def to_scipy(self) -> "scipy.sparse.csr_array":
        return self.matrix.to_scipy() if isinstance(self.matrix, SparseMatrix) else scipy.sparse.csr_array(self.matrix)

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
        if isinstance(self.matrix, SparseMatrix):
            return replace(self, matrix=self.matrix.map(lambda values, rows, columns: values**2))
        return replace(self, matrix=self.matrix**2)
