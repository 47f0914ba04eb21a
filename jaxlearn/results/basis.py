"""What a kernel fit needs to predict."""

from typing import Any

import jax
import numpy as np

from jaxlearn.inputs import Table
from jaxlearn.kernels import Kernel, tiles
from jaxlearn.kernels.rows import place_rows, without_empty_columns
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.tracing import is_on_host
from jaxlearn.numerics.trees import Module, cast_floats
from jaxlearn.operators import SparseMatrix
from jaxlearn.tables import Matrix

_times = compiled(tiles.times, lambda _, coef, Z, X: not storage.fits_in_cache(Z.shape[0] * X.shape[0]))


class Basis(Module):
    """The functions k(row, .), which all the fits of a path share. Without rows they are the columns of X."""

    kernel: Kernel
    rows: Any  # dense, in SciPy's CSR format, a `SparseMatrix`, or None

    def times(self, coef: Numbers, X: Table) -> Numbers:
        """Each fit's function at the rows of X."""
        if is_on_host(self, coef, X):
            return self._times_in_float64(np.asarray(coef), X)
        if np.ndim(self.rows.by_row.values if isinstance(self.rows, SparseMatrix) else self.rows) > 2:
            return jax.vmap(lambda basis, coef: basis.times(coef, X))(self, coef)  # fits from vmap have a basis each
        rows, new = SparseMatrix.for_program(self.rows), SparseMatrix.for_program(X)
        widest = np.result_type(coef.dtype, new.dtype) if new.dtype.kind == "f" else coef.dtype
        dtype = jax.dtypes.canonicalize_dtype(widest)
        return _times(cast_floats(self.kernel, dtype), coef.astype(dtype), rows.astype(dtype), new.astype(dtype))

    def _times_in_float64(self, coef: np.ndarray, X: Matrix) -> np.ndarray:
        fits, n = coef.reshape(-1, coef.shape[-1]), X.shape[0]
        if not (n and len(used := np.flatnonzero(fits.any(axis=0)))):
            return np.zeros((*coef.shape[:-1], n))
        rows = self.rows.to_scipy() if isinstance(self.rows, SparseMatrix) else self.rows
        # Pad the support coarsely, so that the folds share a program.
        count = storage.bucket(len(used), storage.padded_rows(fits.shape[1] // 4 + 1))
        fits = np.pad(fits[:, used], ((0, 0), (0, count - len(used)))).astype(float)
        rows, X = without_empty_columns(self.kernel, rows[used], X)
        with in_float64():
            z = fetch(_times(cast_floats(self.kernel, float), fits, place_rows(rows, count), place_rows(X)))
        return np.asarray(z)[:, :n].reshape(*coef.shape[:-1], n)
