"""A dense design, centred explicitly: subtracting the means after a product loses too many digits."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.design.base import SMALLEST_SQUARE, Design
from jaxlearn.lanes import compiled, fetch, fetched, of_group, to_device
from jaxlearn.linalg import contract, product, take
from jaxlearn.trees import Array, namespace


class Dense(Design):
    matrix: Array  # common to the groups, or one for each

    is_sparse = False

    @property
    def largest_useful_gram(self) -> int:
        return 2 * self.matrix.shape[-2]

    def _times(self, lanes: Array, axis: int) -> Array:
        is_small = lanes.ndim == 1 and namespace(lanes, self.matrix) is np  # not worth a program
        return (product if is_small else _product)(lanes, self.matrix, axis)

    def times(self, x: Array) -> Array:
        return self._times(x, 1)

    def transposed_times(self, r: Array) -> Array:
        return self._times(r, 0)

    def gram(self, row_weights: Array) -> Array:
        if namespace(row_weights, self.matrix) is np:
            rows = self.matrix[row_weights != 0]
            return (row_weights[row_weights != 0] * rows.T) @ rows
        return _gram(self.matrix, row_weights)

    def gram_diagonal(self, row_weights: Array) -> Array:
        if namespace(row_weights, self.matrix) is np:
            return np.einsum("i,ij,ij->j", row_weights, self.matrix, self.matrix)
        return _gram_diagonal(self.matrix, row_weights)

    def restrict(self, columns: Array) -> "Dense":
        on_host = namespace(self.matrix, columns) is np and columns.ndim == 1
        matrix = self.matrix[..., columns] if on_host else _take(self.matrix, columns)
        return type(self)(take(self.mean, columns), take(self.scale, columns), matrix)

    def group(self, index: Array) -> "Dense":
        return type(self)(of_group(self.mean, index), of_group(self.scale, index), of_group(self.matrix, index, 2))

    def on_device(self) -> "Dense":
        return Dense(self.mean, self.scale, to_device(self.matrix))

    def to_array(self) -> Array:
        return self.matrix


_product = compiled(product)


@fetched
@compiled
def _gram(matrix: Array, row_weights: Array) -> Array:
    return contract(row_weights[:, None] * matrix, matrix, 0, 0)


@fetched
@compiled
def _gram_diagonal(matrix: Array, row_weights: Array) -> Array:
    return product(row_weights, matrix**2)


@compiled
def _take(matrix: Array, columns: Array) -> Array:
    if columns.ndim == 1:
        return matrix.at[..., columns].get(mode="promise_in_bounds")
    return jax.vmap(_take, (0 if matrix.ndim > 2 else None, 0))(matrix, columns[:, 0]).reshape(
        len(columns), 1, -1, columns.shape[-1]
    )


def traced_design(X: Array, weights: Array, intercept: bool, centre: bool = False) -> Dense:
    """Build the design inside compiled code. `centre` centres it without an intercept too."""
    # An index would gather a sharded X, which this sum does not.
    row = jnp.where((jnp.arange(len(X)) == jnp.argmax(weights))[:, None], X, 0).sum(axis=0)
    X = jnp.where(weights[:, None] > 0, X, row)  # an ignored row must not overflow
    mean = jnp.zeros(X.shape[1], X.dtype)
    if intercept or centre:
        # Subtracting a row first makes a constant column exactly zero.
        rest = contract(weights, X - row, 0, 0)
        X, mean = (
            jnp.pad(X - row - rest, ((0, 0), (0, int(intercept))), constant_values=1),
            jnp.pad(row + rest, (0, int(intercept))),
        )
    peak = jnp.max(jnp.abs(X), axis=0)
    scale = peak * jnp.sqrt(contract(weights, (X / peak) ** 2, 0, 0))
    return Dense(mean, jnp.where(peak > 0, scale, 1), X)


def device_design(X: jax.Array, weights: np.ndarray, intercept: bool, centre: bool = False) -> Dense:
    """Build the design in float64 where X lies. A scale whose square is out of range is NaN."""
    design = _design_in_float64(X, weights, intercept, centre)
    mean, scale = fetch((design.mean, design.scale))
    return Dense(mean, np.where((scale**2 >= SMALLEST_SQUARE) & (scale**2 < np.inf), scale, np.nan), design.matrix)


@compiled
def _design_in_float64(X: Array, weights: Array, intercept: bool, centre: bool) -> Dense:
    return traced_design(X.astype(float), weights, intercept, centre)


def host_design(
    X: np.ndarray, weights: np.ndarray, intercept: bool, standardize: bool, centre: bool = False, padding: int = 0
) -> tuple[Dense, np.ndarray]:
    """Build the design in NumPy, in place in one copy of X. Also return what each column was divided by.

    It has a row for each weight, and `padding` columns of zeros after those of X. A column whose squares overflow or
    underflow gets a scale that is not finite.
    """
    (n, p), ones = X.shape, X.shape[1] + padding
    matrix = _aligned_empty((len(weights), ones + intercept))
    row = X[np.argmax(weights)].astype(float)
    mean, divisor = np.zeros(ones + intercept), np.ones(ones + intercept)
    with np.errstate(all="ignore"):
        if intercept or standardize or centre:
            # Subtracting a row first makes a constant column exactly zero.
            np.subtract(X, row, out=matrix[:n, :p])
            matrix[:, p:] = 0
            matrix[weights == 0] = 0
            rest = weights @ matrix
            matrix -= rest
            matrix[:, ones:] = 1
            mean[:p] = row + rest[:p]
            scale = _column_scales(matrix, weights)
            if standardize:
                divisor[:p] = scale[:p]
        if not (intercept or centre):
            matrix[:n, :p], matrix[:, p:], mean[:] = X, 0, 0
            matrix[weights == 0] = 0
            scale = _column_scales(matrix, weights)
        if standardize:
            matrix /= divisor
        return Dense(mean / divisor, scale / divisor, matrix), divisor


def _column_scales(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    count = np.count_nonzero(weights)
    if np.all(weights[:count] == weights[0]) and weights[0]:
        squares = weights[0] * np.einsum("ij,ij->j", matrix[:count], matrix[:count])
    else:
        squares = np.einsum("i,ij,ij->j", weights, matrix, matrix)
    small = np.flatnonzero(squares < SMALLEST_SQUARE)
    squares[small] = np.where(matrix[:, small].any(axis=0), np.nan, 1)
    return np.sqrt(squares)


def _aligned_empty(shape: tuple[int, int]) -> np.ndarray:
    """An array that starts on a 64-byte boundary, which JAX's CPU backend uses without copying it."""
    size = shape[0] * shape[1] * 8
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(float).reshape(shape)
