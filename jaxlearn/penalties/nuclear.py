"""The nuclear norm."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Matrix, Scalar
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.penalties.base import Penalty


class Nuclear(Penalty):
    """The sum of the singular values of the coefficients, which makes their matrix of low rank.

    Args:
        shape: for one output, the matrix that the coefficients fill row by row. By default the matrix is that of
            features by outputs.

    >>> float(Nuclear()(jnp.array([[3.0, 0.0], [0.0, -4.0]])))
    7.0
    """

    shape: tuple[int, int] | None = eqx.field(static=True)

    convex = True
    _takes_one_leaf = True

    def __init__(self, shape: tuple[int, int] | None = None) -> None:
        if shape is not None and not (np.shape(shape) == (2,) and all(size == int(size) > 0 for size in shape)):
            raise ValueError(f"shape must be a pair of positive whole numbers, but got {shape!r}")
        self.shape = None if shape is None else (int(shape[0]), int(shape[1]))

    def _matrix(self, w: Array) -> Matrix:
        if self.shape is None and np.ndim(w) != 2:
            raise ValueError("Nuclear needs a matrix of coefficients: give y several columns, or pass shape=")
        if self.shape is not None and math.prod(self.shape) != np.size(w):
            raise ValueError(f"Nuclear has the shape {self.shape}, but there are {np.size(w)} coefficients")
        return jnp.reshape(jnp.asarray(w) * 1.0, self.shape or np.shape(w))

    def __call__(self, w: Array) -> Scalar:
        return jnp.linalg.svd(self._matrix(w), compute_uv=False).sum()

    def prox(self, w: Array, step: Array, lam: Scalar) -> Array:
        matrix = self._matrix(w)
        threshold, is_wide = jnp.asarray(step * lam, matrix.dtype), matrix.shape[0] < matrix.shape[1]
        return (_shrink(matrix.T, threshold).T if is_wide else _shrink(matrix, threshold)).reshape(np.shape(w))

    def dual_norm(self, v: Array) -> Scalar:
        values = jnp.linalg.svd(self._matrix(v), compute_uv=False)
        return values[0] * (1 + 8 * epsilon(values))


@jax.custom_jvp
def _shrink(matrix: Matrix, threshold: Scalar) -> Matrix:
    """Lower the singular values of a tall matrix. Autodiff through the SVD would divide by their differences."""
    u, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
    return jnp.where(threshold == 0, matrix, u * jnp.maximum(s - threshold, 0) @ vt)


@_shrink.defjvp
def _(primals: tuple[Matrix, Scalar], tangents: tuple[Matrix, Scalar]) -> tuple[Matrix, Matrix]:
    (matrix, threshold), (change, rise) = primals, tangents
    u, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
    kept, left = s > threshold, jnp.maximum(s - threshold, 0)

    def quotient(above: Array, below: Array) -> Array:
        return jnp.where(below == 0, threshold == 0, above / jnp.where(below == 0, 1, below))

    stretches = jnp.where(kept & kept[:, None], 1, quotient(left - left[:, None], s - s[:, None]))
    turns, moved = quotient(left + left[:, None], s + s[:, None]), change @ vt.T
    within = u.T @ moved
    core = stretches * (within + within.T) / 2 + turns * (within - within.T) / 2 - jnp.diag(kept * rise)
    return _shrink(matrix, threshold), (u @ core + (moved - u @ within) * quotient(left, s)) @ vt
