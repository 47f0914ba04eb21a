"""Matrix products and eigenvalue bounds."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import get_lapack_funcs

from jaxlearn.trees import Array, namespace


def contract(a: Array, b: Array, axis_a: int, axis_b: int) -> Array:
    """A product over one axis of each, with no transpose (slow on CPU) and no TF32 (too coarse for a certificate)."""
    return jax.lax.dot_general(a, b, (((axis_a,), (axis_b,)), ((), ())), precision=jax.lax.Precision.HIGHEST)


def product(a: Array, b: Array) -> Array:
    """a @ b, in NumPy or at JAX's full precision."""
    return a @ b if namespace(a, b) is np else contract(a, b, a.ndim - 1, 0)


def thin_svd(matrix: Array) -> tuple[Array, Array, Array]:
    if matrix.shape[0] < matrix.shape[1]:  # LAPACK is several times faster on the tall one
        v, s, ut = thin_svd(matrix.T)
        return ut.T, s, v.T
    return namespace(matrix).linalg.svd(matrix, full_matrices=False)


def inner(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=-1)


def largest(a: Array) -> Array:
    """The largest absolute entry. A NaN counts as infinite, so that no comparison passes over it."""
    xp = namespace(a)
    return xp.fmin(xp.abs(a), xp.inf).max(axis=-1, initial=0)


def epsilon(a: Array) -> float:
    return float(np.finfo(a.dtype).eps)


def probes(count: int, like: Array) -> Array:
    """Fixed vectors of random signs."""
    return np.random.default_rng(0).choice([-1, 1], (count, like.size)).astype(like.dtype)


def solve_on(support: Array, matrix: Array, diagonal: Array, rhs: Array) -> Array:
    """For each lane, solve (matrix + diag(diagonal)) d = rhs on the rows and columns in `support`; d is 0 elsewhere.

    A singular system gives values that are not finite.
    """
    if namespace(rhs) is jnp:
        system = jnp.where(support[..., None] & support[..., None, :], matrix, 0)
        system = system + jnp.where(support, diagonal, 1)[..., None] * jnp.eye(rhs.shape[-1], dtype=rhs.dtype)
        units = 1 / largest(system)
        return jnp.linalg.solve(units[..., None] * system, (units * jnp.where(support, rhs, 0))[..., None])[..., 0]
    solution, gesv = np.zeros_like(rhs), get_lapack_funcs("gesv", (rhs,))
    for lane in np.flatnonzero(support.any(axis=-1)):
        kept = np.flatnonzero(support[lane])
        system = (matrix if matrix.ndim == 2 else matrix[lane])[np.ix_(kept, kept)] + np.diag(diagonal[lane, kept])
        units = 1 / largest(system)
        *_, found, singular = gesv(units[:, None] * system, units * rhs[lane, kept])
        solution[lane, kept] = np.nan if singular else found
    return solution


def squared_norm_bound(matrix: Array) -> Array:
    """An upper bound on |matrix|_2^2 that is tight to rounding, from the smaller of its two Gram matrices."""
    longer = int(matrix.shape[1] > matrix.shape[0])
    gram = contract(matrix, matrix, longer, longer)
    return jnp.linalg.eigvalsh(gram)[-1] * (1 + 4 * epsilon(gram) * sum(matrix.shape) ** 0.5)


def estimate_top_eigenvalue(times: Callable[[Array], Array], like: Array, iterations: int = 12) -> Array:
    """Power iteration. It approaches from below, so a caller needs a margin and a safeguard."""

    def iterate(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        vector, norm = carry
        image = times(vector / jnp.where(norm > 0, norm, 1))
        return image, jnp.sqrt(inner(image, image))

    start = np.random.default_rng(0).standard_normal(like.size).astype(like.dtype)
    return jax.lax.fori_loop(0, iterations, iterate, (start, np.linalg.norm(start)))[1]
