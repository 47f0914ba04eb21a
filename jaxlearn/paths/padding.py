"""Tables get rows of no weight and columns of zeros, so that nearby shapes share their compiled code."""

import dataclasses

import numpy as np
from scipy import sparse

from jaxlearn.linalg import bucket
from jaxlearn.objective import Objective
from jaxlearn.paths.inputs import Data
from jaxlearn.paths.working_set import SMALLEST
from jaxlearn.penalties.sums import is_coordinatewise

# A small table takes much padding, which costs little while the host's bookkeeping outweighs the products.
SMALL_ROWS, SMALL_COLUMNS = (256, 512, 768, 1024, 1536, 2048), 64


def is_small(data: Data) -> bool:
    return data.X.shape[0] <= SMALL_ROWS[-1] and data.X.shape[1] < SMALL_COLUMNS


def extra_columns(data: Data, objective: Objective) -> int:
    """A wide table gets none: its costly programs see a working set or its principal components, not all of it."""
    n, used = data.X.shape[0], data.X.shape[1] + objective.intercept
    is_wide = used >= max(2 * n, 2 * SMALLEST)
    return bucket(used) - used if is_coordinatewise(objective.penalty) and not is_wide else 0


def pad(data: Data, counts: np.ndarray, columns: int) -> tuple[Data, np.ndarray]:
    """The data, and the counts of its rows in each group.

    A dense X is left as it is. Its design, which is a copy anyway, takes the padding.
    """
    X, (n, p) = data.X, data.X.shape
    rows = next(size for size in SMALL_ROWS if size >= n) if is_small(data) else bucket(n)
    if sparse.issparse(X):
        X = sparse.csc_array((X.data, X.indices, np.pad(X.indptr, (0, columns), "edge")), (rows, p + columns))
    copies = np.minimum(np.arange(rows), n - 1)
    return dataclasses.replace(data.in_slots(copies, np.arange(n)), X=X), counts[:, copies]
