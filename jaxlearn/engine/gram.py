"""A squared loss on many rows, rewritten on p + 2 rows with the same Gram matrix.

Rows that every weighting counts alike form one part, as a fold does. Each weighting's matrix is then a sum of a few
parts' matrices, and X is read once. Subtracting a fold's matrix from the total would lose digits.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.engine.plan import MAX_WEIGHTINGS
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Count, CountLike, Flag, Matrix, Numbers, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import contract, epsilon, inner
from jaxlearn.numerics.programs import compiled
from jaxlearn.operators import Dense
from jaxlearn.operators.base import or_one

ENTRY_ERROR = 32  # epsilons allowed for in each entry of the Gram matrix, scaled to a unit diagonal, and in its factor
FLAT = 1e-4  # a column whose variance is below this share of its mean square loses too many digits in centring
PANEL = 128  # columns whose products are computed together, so that most of one triangle is skipped
SAMPLE = 31  # rows, whose median is the shift
CHUNK = 1024  # rows
SMALL_CHUNK = 128  # rows, in every chunk of a small table


class Moments(NamedTuple):
    """The Gram matrix of the columns [[X, y] - shift, 1], for each part of the rows."""

    grams: Float[Array, "parts columns columns"]
    peaks: Float[Array, "parts columns"]  # the largest entries, which tell a zero column from one that underflows
    shift: Float[Array, " columns"]


class RowChunks(NamedTuple):
    """Rows of X, grouped so that each chunk lies in one part. Padding has no weight."""

    rows: Numbers  # (chunks, length), as the weights
    weights: Numbers
    parts: Numbers  # the part of each chunk
    n_used: CountLike  # the chunks after these are padding, and are skipped


def moments_of_parts(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> tuple[Moments, np.ndarray]:
    """The moments of each part, and how often each weighting counts each part."""
    parts, part_counts = _parts(counts, weights)
    used = np.flatnonzero(np.any(parts, axis=0))
    sample = used[np.linspace(0, len(used) - 1, SAMPLE).astype(int)]
    # A small table gets room for the most parts, so that all its weightings share their programs.
    is_small = storage.fits_in_cache(max(X.size, MAX_WEIGHTINGS * X.shape[1] ** 2))
    n_parts = MAX_WEIGHTINGS if is_small else len(parts)
    moments = _moments(X, y, _chunks(parts, is_small), sample, n_parts)
    return moments, np.pad(part_counts, ((0, 0), (0, n_parts - len(parts))))


def _parts(counts: np.ndarray, weights: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each part's weights of the rows, and its count in each weighting. There are no more parts than weightings."""
    used = np.flatnonzero(weights * counts.any(axis=0))
    patterns = np.ascontiguousarray(counts.T[used]).view(f"V{counts.itemsize * len(counts)}").ravel()
    _, firsts, part_of_row = np.unique(patterns, return_index=True, return_inverse=True)
    if len(firsts) > len(counts):  # as in the bootstrap. Each weighting is then a part by itself.
        return list(counts * weights), np.eye(len(counts))
    members = (np.bincount(used[part_of_row == part], minlength=len(weights)) for part in range(len(firsts)))
    return [weights * is_member for is_member in members], counts[:, used[firsts]]


def _chunks(parts: Sequence[np.ndarray], is_small: bool) -> RowChunks:
    """Each part is cut evenly, so that little is padding."""
    rows = [np.flatnonzero(part) for part in parts]
    sizes = np.array([len(of_part) for of_part in rows])
    n_chunks = -(-sizes // (SMALL_CHUNK if is_small else CHUNK))
    count = int(n_chunks.sum())
    length = SMALL_CHUNK if is_small else storage.bucket(int(max(-(-sizes // n_chunks))), 64)
    most_if_disjoint = len(parts[0]) // length + MAX_WEIGHTINGS  # chunks, whatever the folds are
    room = -(-count // most_if_disjoint) * most_if_disjoint if is_small else count
    indices, weights = np.zeros((2, room * length))
    for of_part, part, first in zip(rows, parts, length * (n_chunks.cumsum() - n_chunks), strict=True):
        indices[first : first + len(of_part)], weights[first : first + len(of_part)] = of_part, part[of_part]
    owners = np.pad(np.arange(len(parts), dtype=np.int32).repeat(n_chunks), (0, room - count))
    return RowChunks(indices.astype(np.int32).reshape(-1, length), weights.reshape(-1, length), owners, np.int32(count))


@compiled
def _moments(X: Matrix, y: Weights, chunks: RowChunks, sample: Int[Array, " sample"], count: int) -> Moments:
    """The moments of `count` parts. The shift is a sample's median: near the mean, and exact for a constant column."""

    def rows_of(indices: Numbers) -> Matrix:
        features = X.at[indices].get(mode="promise_in_bounds").astype(y.dtype)
        return jnp.column_stack([features, y[indices], jnp.ones(len(indices))])

    shift = jnp.sort(rows_of(sample), axis=0)[len(sample) // 2].at[-1].set(0)
    size = len(shift)
    ends = [size * index // max(size // PANEL, 1) for index in range(max(size // PANEL, 1) + 1)]

    def add(index: Count, totals: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        weights, part = chunks.weights[index][:, None], chunks.parts[index]
        rows = jnp.where(weights > 0, rows_of(chunks.rows[index]) - shift, 0) * jnp.sqrt(weights)
        columns = jax.lax.optimization_barrier(rows.T)
        panels = [contract(columns[first:last], columns[:last], 1, 1) for first, last in itertools.pairwise(ends)]
        sums = [total.at[part].add(panel) for total, panel in zip(totals[0], panels, strict=True)]
        return sums, totals[1].at[part].max(abs(columns).max(axis=1))

    zeros = [jnp.zeros((count, last - first, last)) for first, last in itertools.pairwise(ends)]
    panels, peaks = jax.lax.fori_loop(np.int32(0), chunks.n_used, add, (zeros, jnp.zeros((count, size))))
    lower = jnp.concatenate([jnp.pad(panel, ((0, 0), (0, 0), (0, size - panel.shape[2]))) for panel in panels], axis=1)
    return Moments(jnp.where(jnp.tri(size, dtype=bool), lower, lower.mT), peaks, shift)


class GramRows(NamedTuple):
    """Rows of equal weight, whose risk is the original's at every x, up to the Gram matrix's rounding.

    Attributes:
        sizes: the norms of the shifted columns and of y, times the root of the Gram matrix's relative error.
        resolved: no column's variance is lost to rounding, underflow or overflow.
    """

    design: Dense
    deviation: Vector
    y: Weights
    sizes: Vector
    resolved: Flag

    @classmethod
    def of(cls, moments: Moments, counts: Float[Array, " parts"], intercept: bool) -> "GramRows":
        gram = jnp.where(counts[:, None, None] > 0, counts[:, None, None] * moments.grams, 0).sum(axis=0)
        gram = gram / gram[-1, -1]
        is_zero = ~(jnp.where(counts[:, None] > 0, moments.peaks, 0)[:, :-1] != 0).any(axis=0)
        rest, sizes = gram[-1, :-1], jnp.sqrt(gram.diagonal()[:-1])
        units = 1 / or_one(sizes)
        covariance = (gram[:-1, :-1] - jnp.outer(rest, rest)) * units * units[:, None]
        factor, jitter = _cholesky(covariance)
        spreads = sizes * jnp.sqrt(abs(covariance.diagonal()))
        in_range = (sizes > jnp.finfo(gram.dtype).tiny ** 0.45) & (sizes < jnp.inf)
        resolved = (is_zero | in_range).all() & (is_zero | (covariance.diagonal() >= FLAT))[:-1].all()

        # The last row holds the means. With an intercept, the column of ones replaces that of y.
        means, count = moments.shift[:-1] + rest, len(gram)
        columns = count**0.5 * jnp.column_stack([factor * sizes[:, None], means])
        y, last = columns[-1], jnp.arange(count) == count - 1
        columns = (columns * ~last).at[-1].set(count**0.5 * last) if intercept else columns[:-1]
        design = Dense.of_columns(columns, jnp.full(count, 1 / count))
        design = Dense(intercept * means.at[-1].set(0)[: len(columns)], design.scale, design.columns)
        error = ENTRY_ERROR * epsilon(gram) + jitter
        return cls(design, spreads.at[-1].set(0)[: len(columns)], y, sizes * error**0.5, resolved)


def rounding_error(sizes: Vector, coef: Vector) -> Scalar:
    """A bound on the reduced risk's error at this coef, plus its error at an optimum of the same size."""
    return 2 * (inner(abs(coef), sizes[:-1]) + sizes[-1]) ** 2


def _cholesky(matrix: Matrix) -> tuple[Matrix, Scalar]:
    """The factor of matrix + jitter * I, and the jitter, which grows until the factorization succeeds."""

    def attempt(carry: tuple[Matrix, Scalar]) -> tuple[Matrix, Scalar]:
        return jnp.linalg.cholesky(matrix + 8 * carry[1] * jnp.eye(len(matrix)), symmetrize_input=False), 8 * carry[1]

    first = jnp.full_like(matrix, jnp.nan), jnp.asarray(epsilon(matrix))
    return jax.lax.while_loop(lambda carry: jnp.isnan(carry[0][-1, -1]) & (carry[1] < 1e-10), attempt, first)
