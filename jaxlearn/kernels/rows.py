"""Putting a table's rows on the device, for a kernel to read."""

from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxlearn import costs
from jaxlearn.kernels.tiles import Rows
from jaxlearn.operators import SparseMatrix


def place_rows(X: Any, count: int | None = None) -> Rows:
    """In float64. The rows repeat up to `count`, by default one of a few numbers, so that programs are shared."""
    if isinstance(X, SparseMatrix):
        X = X.to_scipy()
    n = X.shape[0]
    count = costs.padded_rows(n) if count is None else count
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    X = X if count == n else X[np.arange(count) % n]
    return jax.device_put(SparseMatrix.for_program(X.astype(float, copy=False)))
