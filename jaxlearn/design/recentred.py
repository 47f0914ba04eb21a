"""One matrix, centred and scaled in another way for each weighting of its rows, without a copy."""

import jax
import numpy as np

from jaxlearn.design.base import View
from jaxlearn.design.dense import Dense, device_design, host_design
from jaxlearn.design.sparse import FLAT, Sparse
from jaxlearn.lanes import compiled, fetch, of_group, wide
from jaxlearn.linalg import inner, take
from jaxlearn.tables import to_dense
from jaxlearn.trees import Array, namespace, replace

CHUNK_CELLS = 1 << 18


class Recentred(View):
    """(inner - shift) * gain, column by column. A shift needs the inner design to end with a column of ones."""

    shift: Array
    gain: Array  # 0 for a column that is constant in the group's rows

    def times(self, x: Array) -> Array:
        x = x * self.gain
        moved = x[..., -1:] - wide(inner(self.shift, x))
        return self.inner.times(namespace(x).concatenate([x[..., :-1], moved], axis=-1))

    @compiled
    def transposed_times(self, r: Array) -> Array:
        image = self.inner.transposed_times(r)
        return (image - self.shift * image[..., -1:]) * self.gain

    def gram(self, row_weights: Array) -> Array:
        gram = self.inner.gram(row_weights)
        gram = (gram - gram[:, -1:] * self.shift) * self.gain
        return (gram - gram[-1] * self.shift[:, None]) * self.gain[:, None]

    def gram_diagonal(self, row_weights: Array) -> Array:
        sums = fetch(self.inner.transposed_times(row_weights))
        return (
            abs(self.inner.gram_diagonal(row_weights) - self.shift * (2 * sums - self.shift * sums[-1])) * self.gain**2
        )

    def restrict(self, columns: Array) -> "Recentred":
        mean, scale, shift, gain = (take(array, columns) for array in (self.mean, self.scale, self.shift, self.gain))
        return Recentred(mean, scale, self.inner.restrict(columns), shift, gain)

    def group(self, index: Array) -> "Recentred":
        shift, gain = of_group(self.shift, index), of_group(self.gain, index)
        return replace(super().group(index), shift=shift, gain=gain)

    def to_array(self) -> Array:
        return (self.inner.to_array() - self.shift) * self.gain


def recentre(
    X: Array, shared: Dense | Sparse, weights: np.ndarray, intercept: bool, standardize: bool
) -> tuple[Recentred, np.ndarray, np.ndarray]:
    """From the shared design of X: the design for each row of `weights`, its divisors, and which groups it serves.

    It does not serve a group whose rows lie far from the shared centre, beside their spread: too few digits are left.
    """
    first, second = _moments(shared, weights)
    variance, resolved = second - first**2, np.ones(len(weights), bool)
    if intercept:
        first[:, -1], variance[:, -1] = 0, 1
    flat = (variance < FLAT * second) & (intercept or standardize)
    for group in np.flatnonzero(flat.any(axis=1)):
        columns = np.flatnonzero(flat[group])
        variance[group, columns] = _exact_variances(X[:, columns], weights[group])
        resolved[group] = not (intercept and variance[group, columns].any())
    divisor = np.sqrt(np.where(standardize & (variance > 0), variance, 1))
    shift, squares = (first, variance) if intercept else (0 * first, second)
    mean, scale = (shared.mean + shift) / divisor, np.where(squares > 0, np.sqrt(squares) / divisor, 1)
    gain = (squares > 0) / divisor
    return Recentred(mean[:, None], scale[:, None], shared, shift[:, None], gain[:, None]), divisor[:, None], resolved


def _exact_variances(X: Array, weights: np.ndarray) -> np.ndarray:
    """They are zero for constant columns alone."""
    if isinstance(X, jax.Array):
        return device_design(X, weights, True).gram_diagonal(weights)[:-1]
    rows = np.flatnonzero(weights)
    exact = host_design(to_dense(X[rows]), weights[rows], True, False)[0]
    return np.where(exact.matrix.any(axis=0), exact.scale**2, 0)[:-1]


def _moments(design: Dense | Sparse, weights: np.ndarray) -> tuple[Array, Array]:
    """The weighted means of the columns and of their squares."""
    if not isinstance(design.matrix, np.ndarray):
        return np.array(fetch(design.transposed_times(weights))), design.gram_diagonal(weights)
    step = max(CHUNK_CELLS // design.size, 16)
    parts = (slice(first, first + step) for first in range(0, len(design.matrix), step))
    return weights @ design.matrix, sum(weights[:, part] @ design.matrix[part] ** 2 for part in parts)
