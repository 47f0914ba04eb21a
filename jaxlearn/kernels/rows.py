"""Putting a table's rows on the device, for a kernel to read."""

import jax
import numpy as np
import scipy
from jaxtyping import Array

from jaxlearn.kernels.tiles import Rows, TiledKernel
from jaxlearn.numerics import storage
from jaxlearn.operators import SparseMatrix
from jaxlearn.tables import Matrix, is_sparse


def place_rows(X: Matrix | Array, count: int | None = None) -> Rows:
    """X in float64, padded to `count` rows by repeating them. By default n is rounded up, so programs are shared."""
    n = X.shape[0]
    count = storage.padded_rows(n) if count is None else count
    X = scipy.sparse.csr_array(X) if is_sparse(X) else X
    X = X if count == n else X[np.arange(count) % n]
    return jax.device_put(SparseMatrix.for_program(X.astype(float, copy=False)))


def without_empty_columns(kernel: TiledKernel, *tables: Matrix | Array) -> tuple[Matrix, ...]:
    """Drop the columns that are empty in all the sparse tables, if the kernel allows it, to make dense tiles narrow."""
    if not (kernel._ignores_zeros and all(is_sparse(X) for X in tables)):
        return tables
    by_rows = [scipy.sparse.csr_array(X) for X in tables]
    used = np.unique(np.concatenate([X.indices for X in by_rows]))
    width = min(1 << len(used).bit_length(), by_rows[0].shape[1])
    return tuple(
        scipy.sparse.csr_array((X.data, used.searchsorted(X.indices), X.indptr), (X.shape[0], width)) for X in by_rows
    )
