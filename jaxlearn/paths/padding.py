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


def pad(data: Data, counts: np.ndarray, objective: Objective) -> tuple[Data, np.ndarray, int]:
    """The data, the counts of its rows in each group, and the number of columns to add.

    A dense X is left as it is. Its design, which is a copy anyway, takes the padding.
    """
    X, (n, p) = data.X, data.X.shape
    rows = next(size for size in SMALL_ROWS if size >= n) if is_small(data) else bucket(n)
    width = bucket(p + objective.intercept)
    # A working set would hold all the padding, and has its own few sizes.
    has_no_working_set = is_small(data) or width * (objective.loss.outputs or 1) < 2 * SMALLEST
    extra = width - objective.intercept - p if has_no_working_set and is_coordinatewise(objective.penalty) else 0
    if sparse.issparse(X):
        X = sparse.csc_array((X.data, X.indices, np.pad(X.indptr, (0, extra), "edge")), (rows, p + extra))
    copies = np.minimum(np.arange(rows), n - 1)
    return dataclasses.replace(data.in_slots(copies, np.arange(n)), X=X), counts[:, copies], extra
