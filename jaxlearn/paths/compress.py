"""A squared loss on many rows, rewritten on p + 2 rows with the same Gram matrix. X is read once, and not copied."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from jaxlearn.design import Dense
from jaxlearn.losses import Loss, Squared
from jaxlearn.paths.inputs import Data

MAX_COLUMNS = 2048
MIN_CELLS = 100_000  # a smaller table is fast as it is
CHUNK_ROWS = 4096
# Allowed for in each entry of the Gram matrix, scaled to a unit diagonal, and again in its factor.
ENTRY_ERROR = 32 * np.finfo(float).eps


def is_worthwhile(loss: Loss, n: int, p: int) -> bool:
    return type(loss) is Squared and n >= 2 * p and p <= MAX_COLUMNS and n * p >= MIN_CELLS


class Compressed(NamedTuple):
    """Rows of equal weight whose risk is the original's at every x, up to the rounding in the Gram matrix."""

    design: Dense
    divisor: np.ndarray
    y: np.ndarray
    sizes: np.ndarray  # of the columns and of y, as they entered the Gram matrix

    def rounding(self, coef: np.ndarray) -> np.ndarray:
        """How far the two risks may differ, at each row of coef and at an optimum of like size, together."""
        return 2 * ENTRY_ERROR * (np.abs(coef) @ self.sizes[:-1] + self.sizes[-1]) ** 2


def compress(data: Data, intercept: bool, standardize: bool) -> Compressed | None:
    """None if a square overflows or underflows, which the ordinary design then reports."""
    X, y, p = data.X, data.y - data.offset, data.X.shape[1]
    moments, shift = _moments(X, y, data.weights)
    sizes = np.sqrt(np.diag(moments)[:-1])
    small = np.flatnonzero(sizes[:p] < 1e-140)
    if not np.isfinite(sizes).all() or np.any(X[:, small] != shift[small]):
        return None

    # Pivoting copes with dependent columns; what it leaves out is below its tolerance in every entry.
    rest, units = moments[:-1, -1], np.where(sizes > 0, sizes, 1)
    upper, pivots, rank, _ = lapack.dpstrf(
        (moments[:-1, :-1] - np.outer(rest, rest)) / np.outer(units, units), tol=ENTRY_ERROR
    )
    factor = np.zeros((p + 2, p + 1))
    factor[:rank] = np.triu(upper[:rank])[:, np.argsort(pivots)] * units
    spread = np.sqrt(np.einsum("ij,ij->j", factor, factor))[:p]
    divisor = np.where(standardize & (spread > 0), spread, 1)

    # The last row carries the means.
    factor[-1] = mean = shift + rest
    matrix, mean = factor[:, :p] / divisor, mean[:p] / divisor
    if intercept:
        matrix = np.pad(matrix, ((0, 0), (0, 1)))
        matrix[-1] = np.arange(p + 1) == p
        mean, divisor = np.append(mean, 0), np.append(divisor, 1)
    scale, root = np.sqrt(np.einsum("ij,ij->j", matrix, matrix)), np.sqrt(p + 2)
    design = Dense(mean * intercept, np.where(scale > 0, scale, 1), root * matrix)
    return Compressed(design, divisor, root * factor[:, -1], sizes)


def _moments(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The upper triangle of the weighted Gram matrix of [[X, y] - shift, 1], and the shift."""
    (n, p), even = X.shape, np.all(weights == weights[0])
    # A median is near enough to the mean to keep the digits, and makes a constant column exactly zero.
    rows = np.flatnonzero(weights)
    rows = rows[:: len(rows) // 32 + 1]
    sample = np.column_stack([X[rows], y[rows]])
    shift = np.sort(sample, axis=0)[len(rows) // 2]
    gram = np.zeros((p + 2, p + 2), order="F")

    nearly_centred = np.all((np.abs(shift) < 2 * sample.std(axis=0))[:p])
    if nearly_centred and even and X.dtype == np.float64 and X.flags.forc:  # then BLAS can read X in place
        shift[:p], trans = 0, int(X.flags.f_contiguous)
        columns, others = X if trans else X.T, np.array([y - shift[p], np.ones(n)]).T
        gram[:p, :p] = blas.dsyrk(weights[0], columns, trans=trans)
        gram[:p, p:] = np.column_stack([blas.dgemv(weights[0], columns, other, trans=trans) for other in others.T])
        gram[p:, p:] = blas.dsyrk(weights[0], others, trans=1)
        return gram, shift

    buffer = np.empty((CHUNK_ROWS, p + 2))
    for first in range(0, n, CHUNK_ROWS):
        part, chunk = slice(first, first + CHUNK_ROWS), buffer[: n - first]
        np.subtract(X[part], shift[:p], out=chunk[:, :p])
        chunk[:, p], chunk[:, -1] = y[part] - shift[p], 1
        if not even:
            chunk *= np.sqrt(weights[part, None])
        gram = blas.dsyrk(weights[0] if even else 1.0, chunk.T, beta=1.0, c=gram, overwrite_c=True)
    return gram, shift
