"""Matrix products and eigenvalue bounds."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import get_lapack_funcs

from jaxlearn.trees import Array, namespace

MAX_BATCHED_SIZE = 24  # up to here, solving all lanes in full beats a loop over their supports


def contract(a: Array, b: Array, axis_a: int, axis_b: int) -> Array:
    """A product over one axis of each, with no transpose (slow on CPU) and no TF32 (too coarse for a certificate)."""
    return jax.lax.dot_general(a, b, (((axis_a,), (axis_b,)), ((), ())), precision=jax.lax.Precision.HIGHEST)


def product(lanes: Array, matrix: Array, axis: int = 0) -> Array:
    """lanes @ matrix, or with axis=1 matrix.T, in NumPy or at JAX's full precision. Groups may have their own."""
    matrix = matrix if matrix.ndim == 2 else matrix[0, 0] if len(matrix) == 1 else matrix[:, 0]
    if namespace(lanes, matrix) is np:
        return lanes @ (matrix.mT if axis else matrix)
    if matrix.ndim == 2:
        return contract(lanes, matrix, lanes.ndim - 1, axis)
    if axis:  # twice as fast on CPU with the matrices on the left
        return jnp.moveaxis(jax.lax.optimization_barrier(_batched(matrix, lanes, 2, lanes.ndim - 1)), 1, -1)
    return _batched(lanes, matrix, lanes.ndim - 1, 1)


def _batched(a: Array, b: Array, axis_a: int, axis_b: int) -> Array:
    return jax.lax.dot_general(a, b, (((axis_a,), (axis_b,)), ((0,), (0,))), precision=jax.lax.Precision.HIGHEST)


def take(array: Array, columns: Array) -> Array:
    """These entries of the last axis. Each group may have its own."""
    if columns.ndim == 1 or array.ndim == 1:
        return array[..., columns]
    return namespace(array).take_along_axis(array, columns, axis=-1)


def bucket(size: int) -> int:
    """Rounded up by at most a sixteenth, or to a multiple of 16, so that nearby sizes share their compiled code."""
    step = 1 << max(size.bit_length() - 5, 4)
    return -(-size // step) * step


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    if matrix.shape[0] < matrix.shape[1]:  # LAPACK is several times faster on the tall one
        v, s, ut = thin_svd(matrix.T)
        return ut.T, s, v.T
    return namespace(matrix).linalg.svd(matrix, full_matrices=False)


def inner(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1)


def largest(a: Array) -> Array:
    """The largest absolute entry. A NaN counts as infinite, so that no comparison passes over it."""
    if namespace(a) is np:  # whose maximum, unlike XLA's, never drops a NaN
        return np.fmin(np.abs(a).max(axis=-1, initial=0), np.inf)
    return jnp.fmin(jnp.abs(a), jnp.inf).max(axis=-1, initial=0)


def epsilon(a: Array) -> float:
    return float(np.finfo(a.dtype).eps)


def precision_of(data: Array) -> float:
    """The epsilon of the type that data came in, before any conversion."""
    return float(np.finfo(np.float32 if data.dtype.kind == "f" and data.dtype.itemsize < 8 else float).eps)


def probes(count: int, like: Array) -> Array:
    """Fixed vectors of random signs."""
    return np.random.default_rng(0).choice([-1, 1], (count, like.size)).astype(like.dtype)


def solve_on(support: Array, matrix: Array, diagonal: Array, rhs: Array) -> Array:
    """For each lane, solve (matrix + diag(diagonal)) d = rhs on the rows and columns in `support`; d is 0 elsewhere.

    A singular system gives values that are not finite.
    """
    xp, size = namespace(rhs), rhs.shape[-1]
    if xp is jnp or size <= MAX_BATCHED_SIZE:
        system = xp.where(support[..., None] & support[..., None, :], matrix, 0)
        system = system + xp.where(support, diagonal, 1)[..., None] * xp.eye(size, dtype=rhs.dtype)
        units = 1 / largest(system)
        with contextlib.suppress(np.linalg.LinAlgError):  # NumPy refuses all lanes if one is singular
            return xp.linalg.solve(units[..., None] * system, (units * xp.where(support, rhs, 0))[..., None])[..., 0]
    solution, gesv = np.zeros_like(rhs), get_lapack_funcs("gesv", (rhs,))
    matrix = np.broadcast_to(matrix, (*rhs.shape, size))
    for lane in map(tuple, np.argwhere(support.any(axis=-1))):
        kept = np.flatnonzero(support[lane])
        system = matrix[lane][np.ix_(kept, kept)] + np.diag(diagonal[lane][kept])
        units = 1 / largest(system)
        *_, found, singular = gesv(units[:, None] * system, units * rhs[lane][kept])
        solution[lane][kept] = np.nan if singular else found
    return solution


def squared_norm_bound(matrix: Array) -> Array:
    """An upper bound on |matrix|_2^2 that is tight to rounding, from the smaller of its two Gram matrices."""
    longer = int(matrix.shape[1] > matrix.shape[0])
    gram = contract(matrix, matrix, longer, longer)
    return jnp.linalg.eigvalsh(gram)[-1] * (1 + 4 * epsilon(gram) * sum(matrix.shape) ** 0.5)


def estimate_top_eigenvalue(times: Callable[[Array], Array], like: Array, iterations: int = 12) -> Array:
    """Power iteration. It approaches from below, so a caller needs a margin and a safeguard."""

    xp = namespace(like)

    def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, norm = carry
        image = times(vector / xp.where(norm > 0, norm, 1))
        return image, xp.sqrt(inner(image, image))

    start = np.random.default_rng(0).standard_normal(like.size).astype(like.dtype)
    carry = start, np.linalg.norm(start)
    if xp is jnp:
        return jax.lax.fori_loop(0, iterations, iterate, carry)[1]
    for count in range(iterations):
        carry = iterate(count, carry)
    return carry[1]
