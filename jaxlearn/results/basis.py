"""What a kernel fit needs to predict."""

from typing import Any

import jax
import numpy as np

from jaxlearn.kernels import Kernel, tiles
from jaxlearn.programs import in_float64
from jaxlearn.tables import to_dense
from jaxlearn.trees import Array, Module, cast_floats, namespace


class Basis(Module):
    """The functions k(row, .), which all the fits of a path share. Without rows they are the columns of X."""

    kernel: Kernel
    rows: Any

    def times(self, coef: Array, X: Any) -> Array:
        """Each lane's function at the rows of X."""
        xp = namespace(self, coef, X)
        if xp is np:
            with in_float64():
                return tiles.times(self.kernel, coef.astype(float), self.rows.astype(float), X.astype(float))
        if np.ndim(self.rows) > 2:  # fits from vmap have one each
            return jax.vmap(lambda basis, own: basis.times(own, X))(self, coef)
        X = to_dense(X)
        dtype = xp.result_type(coef, X)
        coef, rows, X = (xp.asarray(to_dense(array), dtype) for array in (coef, self.rows, X))
        return tiles.times(cast_floats(self.kernel, dtype), coef, rows, X)
