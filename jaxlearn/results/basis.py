"""What a kernel fit needs to predict."""

from typing import Any

import jax
import numpy as np

from jaxlearn.kernels import Kernel, tiles
from jaxlearn.kernels.rows import place_rows, without_empty_columns
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import AnyArray
from jaxlearn.numerics.programs import compiled, fetch, in_float64, is_transformed
from jaxlearn.numerics.trees import Module, cast_floats
from jaxlearn.operators import SparseMatrix

_times = compiled(tiles.times, lambda _, coef, Z, X: not storage.fits_in_cache(Z.shape[0] * X.shape[0]))


class Basis(Module):
    """The functions k(row, .), which all the fits of a path share. Without rows they are the columns of X."""

    kernel: Kernel
    rows: Any

    def times(self, coef: AnyArray, X: Any) -> AnyArray:
        """Each fit's function at the rows of X."""
        if not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves((self, coef, X))) and not is_transformed():
            return self._times_in_float64(coef, X)
        if np.ndim(self.rows.by_row.values if isinstance(self.rows, SparseMatrix) else self.rows) > 2:
            return jax.vmap(lambda basis, own: basis.times(own, X))(self, coef)  # fits from vmap have one each
        rows, X = SparseMatrix.for_program(self.rows), SparseMatrix.for_program(X)
        dtype = jax.dtypes.canonicalize_dtype(
            np.result_type(coef.dtype, X.dtype if X.dtype.kind == "f" else coef.dtype)
        )
        return _times(cast_floats(self.kernel, dtype), coef.astype(dtype), rows.astype(dtype), X.astype(dtype))

    def _times_in_float64(self, coef: np.ndarray, X: Any) -> np.ndarray:
        fits, n = coef.reshape(-1, coef.shape[-1]), X.shape[0]
        if not (n and len(used := np.flatnonzero(fits.any(axis=0)))):
            return np.zeros((*coef.shape[:-1], n))
        rows = self.rows.to_scipy() if isinstance(self.rows, SparseMatrix) else self.rows
        count = storage.bucket(
            len(used), storage.padded_rows(fits.shape[1] // 4 + 1)
        )  # so that the folds share a program
        fits = np.pad(fits[:, used], ((0, 0), (0, count - len(used))))
        rows, X = without_empty_columns(self.kernel, rows[used], X)
        with in_float64():
            z = fetch(
                _times(cast_floats(self.kernel, float), fits.astype(float), place_rows(rows, count), place_rows(X))
            )
        return z[:, :n].reshape(*coef.shape[:-1], n)
