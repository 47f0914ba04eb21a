"""Labelled rows, as the perceptron visits them one at a time."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxlearn.numerics.arrays import Indices, Numbers, Vector, Weights
from jaxlearn.numerics.linalg import product
from jaxlearn.numerics.trees import Module
from jaxlearn.problems.linear import Parameters


class SparseRows(Module):
    """CSR arrays, padded so that a window of `longest` entries fits after every row's start."""

    entries: Numbers
    columns: Numbers
    starts: Numbers
    longest: int = eqx.field(static=True)

    @classmethod
    def of(cls, X: "np.ndarray | scipy.sparse.sparray") -> "SparseRows":
        rows = scipy.sparse.csr_array(X, dtype=float)
        longest = 1 << int(np.diff(rows.indptr).max()).bit_length()
        return cls(np.pad(rows.data, (0, longest)), np.pad(rows.indices, (0, longest)), rows.indptr, longest)


class Examples(Module):
    """The iterate is the coefficients, and then the intercept. A mistake on row i adds gains_i y_i (x_i, 1) to it."""

    X: Array | SparseRows
    y: Array
    gains: Weights
    offset: Array
    intercept: bool = eqx.field(static=True)

    def row(self, i: Array) -> tuple[Indices | slice, Array]:
        """Its columns and its entries."""
        if not isinstance(self.X, SparseRows):
            return slice(-1), self.X[i]
        X, first = self.X, self.X.starts[i]
        columns, entries = (jax.lax.dynamic_slice_in_dim(array, first, X.longest) for array in (X.columns, X.entries))
        return columns, jnp.where(first + jnp.arange(X.longest) < X.starts[i + 1], entries, 0)

    def margins(self, x: Vector) -> Array:
        """y z, for a dense X."""
        assert not isinstance(self.X, SparseRows)
        return self.y * (product(x[:-1], self.X, 1) + x[-1] + self.offset)

    def unpack(self, x: Vector) -> Parameters:
        return Parameters(x[:-1], x[-1])
