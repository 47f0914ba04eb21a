"""Putting a table's rows on the device, for a kernel to read."""

from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics import storage
from jaxlearn.operators import SparseMatrix


def place_rows(X: Any, count: int | None = None) -> Rows:
    """X in float64, padded to `count` rows by repeating them. By default n is rounded up, so programs are shared."""
    n = X.shape[0]
    count = storage.padded_rows(n) if count is None else count
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    X = X if count == n else X[np.arange(count) % n]
    return jax.device_put(SparseMatrix.for_program(X.astype(float, copy=False)))


def without_empty_columns(kernel: Any, *tables: Any) -> tuple[Any, ...]:
    """Sparse tables less the columns that are empty in all, if the kernel ignores those. Dense tiles shrink."""
    if not (kernel._ignores_zeros and all(sparse.issparse(X) for X in tables)):
        return tables
    tables = tuple(sparse.csr_array(X) for X in tables)
    used = np.unique(np.concatenate([X.indices for X in tables]))
    width = min(1 << len(used).bit_length(), tables[0].shape[1])
    return tuple(
        sparse.csr_array((X.data, used.searchsorted(X.indices), X.indptr), (X.shape[0], width)) for X in tables
    )
