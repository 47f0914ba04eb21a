"""A squared loss on many rows, rewritten on p + 2 rows with the same Gram matrix. X is not copied."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from jaxlearn.design import Dense
from jaxlearn.design.sparse import FLAT
from jaxlearn.lanes import stack_groups
from jaxlearn.losses import Loss, Squared
from jaxlearn.paths.inputs import Data
from jaxlearn.tables import Matrix
from jaxlearn.threads import over_rows
from jaxlearn.trees import Array

MAX_COLUMNS = 8192
MANY_COLUMNS = 2048  # above it, the square arrays must be small beside X
MIN_CELLS = 100_000  # a smaller table is fast as it is
CHUNK_ROWS = 2048
# Allowed for in each entry of the Gram matrix, scaled to a unit diagonal, and again in its factor.
ENTRY_ERROR = 32 * np.finfo(float).eps


def is_worthwhile(loss: Loss, X: Matrix) -> bool:
    n, p = X.shape
    is_tall = n >= (4 if p > MANY_COLUMNS else 2) * p and p <= MAX_COLUMNS and n * p >= MIN_CELLS
    return type(loss) is Squared and isinstance(X, np.ndarray) and is_tall


class Compressed(NamedTuple):
    """For each group, rows of equal weight whose risk is the original's at every x, up to the Gram's rounding."""

    design: Dense
    divisor: np.ndarray
    y: np.ndarray
    sizes: np.ndarray  # of the columns and of y, as they entered the Gram matrix
    resolved: Array  # the rounding leaves the divisors their digits

    def rounding(self, coef: np.ndarray) -> np.ndarray:
        """How far the two risks may differ, at each lane's coef and at an optimum of like size, together."""
        return 2 * ENTRY_ERROR * (np.vecdot(np.abs(coef), self.sizes[..., :-1]) + self.sizes[..., -1]) ** 2


def compress(data: Data, counts: np.ndarray, intercept: bool, standardize: bool, padding: int) -> Compressed | None:
    """None if a square overflows or underflows, which the ordinary design then reports."""
    X, y, p = data.X, data.y - data.offset, data.X.shape[1]
    moments, shift = _moments(X, y, data.weights, counts)
    for own, weights in zip(moments, counts * data.weights, strict=True):
        small = np.flatnonzero(np.diag(own)[:p] < 1e-280)
        if not np.isfinite(np.diag(own)).all() or np.any(X[:, small][weights > 0] != shift[small]):
            return None
    return stack_groups([_factorize(own, shift, intercept, standardize, padding) for own in moments])


def _factorize(moments: np.ndarray, shift: np.ndarray, intercept: bool, standardize: bool, padding: int) -> Compressed:
    p, sizes = len(moments) - 2, np.sqrt(np.diag(moments)[:-1])
    # Pivoting copes with dependent columns; what it leaves out is below its tolerance in every entry.
    rest, units = moments[:-1, -1], np.where(sizes > 0, sizes, 1)
    scaled = np.multiply(moments[:-1, :-1], np.outer(1 / units, 1 / units).T, order="F")
    scaled = blas.dsyr(-1.0, rest / units, a=scaled, overwrite_a=True)
    upper, pivots, rank, _ = lapack.dpstrf(scaled, tol=ENTRY_ERROR, overwrite_a=True)
    width = p + padding  # y comes after it, and then gives its place to the column of ones
    factor = np.zeros((width + 2, width + 1))
    upper = np.triu(upper[:rank])[:, np.argsort(pivots)]
    upper *= units
    factor[:rank, :p], factor[:rank, -1] = upper[:, :p], upper[:, p]
    spread = np.sqrt(np.einsum("ij,ij->j", factor, factor))[:width]
    divisor = np.where(standardize & (spread > 0), spread, 1)
    resolved = np.all(spread[:p] ** 2 >= standardize * FLAT * sizes[:p] ** 2)

    # The last row carries the means.
    factor[-1, np.r_[:p, width]] = shift + rest
    root = np.sqrt(len(factor))
    y, mean, matrix = root * factor[:, -1], factor[-1, :width] / divisor, factor[:, : width + intercept]
    if intercept:
        matrix[:, -1], matrix[-1] = 0, np.arange(width + 1) == width
        mean, divisor = np.append(mean, 0), np.append(divisor, 1)
    scale = np.sqrt(np.einsum("ij,ij->j", matrix, matrix)) / divisor
    design = Dense(mean * intercept, np.where(scale > 0, scale, 1), matrix * (root / divisor))
    return Compressed(design, divisor, y, sizes, resolved)


def _moments(X: np.ndarray, y: np.ndarray, base: np.ndarray, counts: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """For each group the weighted Gram matrix of [[X, y] - shift, 1]; and the shift."""
    p, weights = X.shape[1], counts * base
    # A median is near enough to the mean to keep the digits, and makes a constant column exactly zero.
    used = np.flatnonzero(weights.any(axis=0))
    sample = np.column_stack([X[used[:: len(used) // 32 + 1]], y[used[:: len(used) // 32 + 1]]])
    shift = np.sort(sample, axis=0)[len(sample) // 2]

    nearly_centred = np.all((np.abs(shift) < 2 * sample.std(axis=0))[:p])
    if nearly_centred and len(counts) == 1 and np.ptp(weights) == 0 and X.dtype == np.float64 and X.flags.forc:
        shift[:p] = 0
        return [_gram_in_place(X, y - shift[p])], shift

    # Rows that every group counts alike form one part, as a fold does. Each group's matrix is then a sum of a few
    # parts' matrices, and X is read once. Sums keep the digits that the whole less a fold would lose.
    patterns, part = np.unique(np.ascontiguousarray(counts.T[used]).view(f"V{8 * len(counts)}"), return_inverse=True)
    if len(patterns) > 2 * len(counts):
        return [_gram(X, y, shift, np.flatnonzero(own), own) / own.sum() for own in weights], shift
    moments = [np.zeros((p + 2, p + 2)) for _ in counts]
    for index in range(len(patterns)):
        rows = used[part.ravel() == index]
        gram = _gram(X, y, shift, rows, base)
        for own, count in zip(moments, counts[:, rows[0]] / weights.sum(axis=1), strict=True):
            own += count * gram if count else 0
    return moments, shift


def _gram_in_place(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """With even weights and nothing to subtract, BLAS can read X where it lies."""
    others = np.array([y, np.ones(len(y))])

    def of_share(rows: slice) -> np.ndarray:
        own, extra = X[rows], others[:, rows]
        across = extra @ own
        return np.block([[own.T @ own, across.T], [across, extra @ extra.T]])

    return reduce(np.add, over_rows(of_share, len(y), X.shape[1], X.shape[1])) / len(y)


def _gram(X: np.ndarray, y: np.ndarray, shift: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    p, even = X.shape[1], np.ptp(weights[rows]) == 0

    def of_share(share: slice) -> np.ndarray:
        own, gram, buffer = rows[share], np.zeros((p + 2, p + 2)), np.empty((CHUNK_ROWS, p + 2))
        for first in range(0, len(own), CHUNK_ROWS):
            part, chunk = own[first : first + CHUNK_ROWS], buffer[: len(own) - first]
            steps = np.diff(part)  # evenly spaced rows need no copy
            source = X[part[0] : part[-1] + 1 : steps[0]] if steps.size and np.ptp(steps) == 0 else X[part]
            np.subtract(source, shift[:p], out=chunk[:, :p])
            chunk[:, p], chunk[:, -1] = y[part] - shift[p], 1
            if not even:
                chunk *= np.sqrt(weights[part, None])
            gram += chunk.T @ chunk
        return gram

    return reduce(np.add, over_rows(of_share, len(rows), p, p)) * (weights[rows[0]] if even else 1.0)
