"""Small tables get rows of no weight and columns of zeros, so that nearby shapes share their compiled code."""

import dataclasses

import numpy as np
from scipy import sparse

from jaxlearn.paths.inputs import Data

# Padding costs little while the host's bookkeeping outweighs the products.
ROWS = (256, 512, 768, 1024, 1536, 2048)
COLUMNS = (16, 32, 48, 64)


def is_small(data: Data) -> bool:
    return data.X.shape[0] <= ROWS[-1] and data.X.shape[1] < COLUMNS[-1]


def pad(data: Data, counts: np.ndarray, intercept: bool, columns_too: bool) -> tuple[Data, np.ndarray]:
    """The data, and the counts of its rows in each group."""
    n, p = data.X.shape
    rows = next(size for size in ROWS if size >= n)
    columns = next(size for size in COLUMNS if size >= p + intercept) - intercept if columns_too else p
    if sparse.issparse(data.X):
        X = data.X.copy()
        X.resize((rows, columns))
    else:
        X = np.pad(data.X, ((0, rows - n), (0, columns - p)))
    copies = np.minimum(np.arange(rows), n - 1)  # a loss is defined at a target that it was given
    weights = np.pad(data.weights, (0, rows - n))
    padded = dataclasses.replace(data, X=X, y=data.targets(copies), weights=weights, offset=data.offset[copies])
    return padded, counts[:, copies]
