"""Matrix products and eigenvalue bounds."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Indices, Mask, Numbers, Scalar
from jaxlearn.numerics.trees import Carry

LONGEST_SUM, SUM_BLOCK = 4096, 64
SWEEP_WIDTH = 256


def contract(a: Array, b: Array, axis_a: int, axis_b: int) -> Array:
    """A product over one axis of each, with no transpose (slow on CPU) and no TF32 (too coarse for a certificate)."""
    return jax.lax.dot_general(a, b, (((axis_a,), (axis_b,)), ((), ())), precision=jax.lax.Precision.HIGHEST)


def product(lanes: Array, matrix: Array, axis: int = 0) -> Array:
    """lanes @ matrix, or with axis=1 matrix.T."""
    return contract(lanes, matrix, lanes.ndim - 1, axis)


def over_tiles(length: int, width: int, add: Callable[[Count, Mask, Carry], Carry], carry: Carry) -> Carry:
    """add(first, is_new, carry) for tiles of one width. `is_new` masks out the last tile's overlap."""

    def step(index: Count, carry: Carry) -> Carry:
        first = jnp.minimum(index * width, length - width)
        return add(first, first + jnp.arange(width) >= index * width, carry)

    return jax.lax.fori_loop(0, -(-length // width), step, carry)


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    if matrix.shape[0] < matrix.shape[1]:  # LAPACK is several times faster on the tall one
        v, s, ut = thin_svd(matrix.T)
        return ut.T, s, v.T
    u, s, vt = jnp.linalg.svd(matrix, full_matrices=False)
    return u, s, vt


def total(a: Array) -> Array:
    """The sum over the last axis. A long one goes in blocks, so that its rounding does not grow with its length."""
    if a.shape[-1] <= LONGEST_SUM:
        return a.sum(axis=-1)
    a = jnp.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % SUM_BLOCK)])
    return total(jax.lax.optimization_barrier(a.reshape(*a.shape[:-1], -1, SUM_BLOCK).sum(axis=-1)))


def inner(a: Array, b: Array) -> Array:
    return total(a * b)


def largest(a: Array) -> Array:
    """The largest absolute entry. A NaN counts as infinite, so that no comparison passes over it."""
    return jnp.fmin(jnp.abs(a), jnp.inf).max(axis=-1, initial=0)


def indices_of(mask: Array) -> Indices:
    """The indices where the mask is set, in order, padded with len(mask)."""
    n = len(mask)
    places = jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, n)
    return jnp.full(n, n, jnp.int32).at[places].set(jnp.arange(n, dtype=jnp.int32), mode="drop")


def epsilon(a: Array) -> float:
    return float(np.finfo(a.dtype).eps)


def precision_of(data: Array) -> float:
    """The epsilon of the type that data came in, before any conversion."""
    return float(np.finfo(np.float32 if data.dtype.kind == "f" and data.dtype.itemsize < 8 else float).eps)


def probes(count: int, like: Array) -> Numbers:
    """Fixed vectors of random signs."""
    return np.random.default_rng(0).choice([-1, 1], (count, like.size)).astype(like.dtype)


def solve_on(support: Mask, matrix: Array, diagonal: Array, rhs: Array) -> Array:
    """Solve (matrix + diag(diagonal)) d = rhs on the rows and columns in `support`; d is 0 elsewhere.

    A singular system gives values that are not finite.
    """
    system = _masked(support, matrix, diagonal)
    units = 1 / largest(system)
    return jnp.linalg.solve(units[:, None] * system, units * jnp.where(support, rhs, 0))


def cholesky_solve_on(support: Mask, matrix: Array, diagonal: Array, rhs: Array) -> Array:
    """`solve_on` for a symmetric system, which gives NaN unless it is positive definite."""
    # The transpose is the layout that LAPACK wants, so it saves a copy.
    factor = jax.lax.linalg.cholesky(_masked(support, matrix, diagonal).T, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), jnp.where(support, rhs, 0))


def solve_semidefinite(matrix: Array, diagonal: Array, rhs: Array) -> Array:
    """(matrix + diag(diagonal))^-1 rhs, with more on the diagonal if rounding has made that indefinite."""

    def attempt(carry: tuple[Array, Scalar]) -> tuple[Array, Scalar]:
        jittered = diagonal + carry[1] * abs(matrix.diagonal())
        return cholesky_solve_on(jnp.ones(len(rhs), bool), matrix, jittered, rhs), 16 * (carry[1] + epsilon(rhs))

    first = jnp.full_like(rhs, jnp.nan), jnp.zeros((), rhs.dtype)
    return jax.lax.while_loop(lambda carry: ~jnp.isfinite(carry[0]).all() & (carry[1] < 1), attempt, first)[0]


def definite_inverse(matrix: Array) -> Array:
    """Invert a symmetric positive definite matrix by block Gauss-Jordan sweeps, which are mostly matrix products."""
    n = len(matrix)
    width = min(SWEEP_WIDTH, n)

    def sweep(first: Count, is_new: Mask, matrix: Array) -> Array:
        units = is_new[:, None] & (first + jnp.arange(width)[:, None] == jnp.arange(n))
        is_swept = units.any(axis=0)
        rows = jnp.where(is_new[:, None], jax.lax.dynamic_slice_in_dim(matrix, first, width), 0)
        pivot = _masked(is_new, jax.lax.dynamic_slice_in_dim(rows, first, width, 1), jnp.zeros(width, matrix.dtype))
        rows = jnp.where(is_swept, -units.astype(matrix.dtype), rows)
        change = contract(rows, product(jnp.linalg.inv(pivot), rows), 0, 0)
        return jnp.where(is_swept | is_swept[:, None], 0, matrix) - change

    return -over_tiles(n, width, sweep, matrix)


def _masked(support: Mask, matrix: Array, diagonal: Array) -> Array:
    on_diagonal = jnp.eye(len(support), dtype=bool)
    return jnp.where(support[:, None] & support, matrix, 0) + jnp.where(on_diagonal, jnp.where(support, diagonal, 1), 0)


def squared_norm_bound(matrix: Array) -> Scalar:
    """An upper bound on |matrix|_2^2 that is tight to rounding, from the smaller of its two Gram matrices."""
    longer = int(matrix.shape[1] > matrix.shape[0])
    gram = contract(matrix, matrix, longer, longer)
    return jnp.linalg.eigvalsh(gram)[-1] * (1 + 4 * epsilon(gram) * sum(matrix.shape) ** 0.5)


def estimate_top_eigenvalue(times: Callable[[Array], Array], like: Array, iterations: int = 12) -> Scalar:
    """Power iteration. It approaches from below, so a caller needs a margin and a safeguard."""

    def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, norm = carry
        image = times(vector / jnp.where(norm > 0, norm, 1))
        return image, jnp.sqrt(inner(image, image))

    start = np.random.default_rng(0).standard_normal(like.size).astype(like.dtype)
    return jax.lax.fori_loop(0, iterations, iterate, (start, np.linalg.norm(start)))[1]
