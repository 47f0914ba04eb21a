"""Putting X on the device. It gets rows of no weight and columns of zeros, so that nearby shapes share their code."""

import jax
import numpy as np
import scipy
from jax.typing import DTypeLike

from jaxlearn import tables
from jaxlearn.engine.reductions import Back, Solved
from jaxlearn.engine.request import Data, Request, StoredTable, Weightings
from jaxlearn.kernels import Kernel, Precomputed
from jaxlearn.kernels.rows import without_empty_columns
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.operators.sparse import stays_sparse
from jaxlearn.results.compact import CompactCoef
from jaxlearn.tables import Matrix, to_dense

ALIGNMENT = 64  # bytes. JAX's CPU backend uses an array that starts on such a boundary without copying it.


def pad(shape: tuple[int, int], is_sparse: bool, request: Request) -> tuple[Request, Back]:
    """X on the device with this shape. A kernel's table keeps its columns, and is padded by repeating its rows."""
    X, kernel, (n, p) = request.data.matrix, request.objective.kernel, request.data.X.shape
    if kernel is None:
        placed = place_matrix(X, shape, is_sparse, request.dtype)
    else:
        (narrow,) = without_empty_columns(kernel, X)
        placed = place_kernel_rows(kernel, narrow, shape[0], request.dtype)
    rows = np.minimum(np.arange(shape[0]), n - 1)
    padded, back = _with_rows_moved(request, placed, rows, np.arange(n))
    padded = padded._replace(spare_rows=shape[0] - n, spare_columns=request.spare_columns + shape[1] - p)
    if padded.start is not None and padded.start.coef is not None:
        padded = padded._replace(start=padded.start._replace(coef=with_zero_rows(padded.start.coef, shape[1])))

    def without_padding(solved: Solved) -> Solved:
        fits = back(solved).fits
        if isinstance(fits.coef, CompactCoef):
            return solved._replace(fits=fits._replace(coef=fits.coef.moved(np.arange(shape[1]), p)))
        return solved._replace(fits=fits if shape[1] == p else fits._replace(coef=fits.w[:, :, :p]))

    return padded, without_padding


def split_rows(request: Request) -> tuple[Request, Back]:
    """X as an array whose rows are split evenly among the devices."""
    X = request.data.X
    if not isinstance(X, ShardedTable):  # a kernel's explicit features, which every process has
        assert request.mesh is not None
        X = ShardedTable.of_shared(to_dense(request.data.matrix), request.mesh)
    return _with_rows_moved(request, X.array, X.rows, X.slots)


def _with_rows_moved(request: Request, X: StoredTable, rows: np.ndarray, slots: np.ndarray) -> tuple[Request, Back]:
    """The new X has the old `rows`. Old row i is in `slots[i]`, and the other slots are padding."""
    start = request.start
    if start is not None and start.dual_coef is not None:
        start = start._replace(dual_coef=_spread(start.dual_coef, slots, len(rows)))

    def back(solved: Solved) -> Solved:
        of_rows = {"dual_coef": solved.fits.dual_coef, "bounded_support": solved.fits.bounded_support}
        return solved._replace(fits=solved.fits._replace(**jax.tree.map(lambda array: array[:, :, slots], of_rows)))

    data, given = data_in_slots(request.data._replace(X=X), rows, slots), request.weightings
    weightings = Weightings(len(given), lambda index: given[index][rows])
    return request._replace(data=data, weightings=weightings, start=start), back


def data_in_slots(data: Data, rows: np.ndarray, slots: np.ndarray) -> Data:
    """The padding repeats real targets, so that the loss is defined there. X stays as it is."""
    return data._replace(
        y=data.targets(rows), weights=_spread(data.weights, slots, len(rows)), offset=data.offset[rows]
    )


def _spread(values: Numbers, slots: np.ndarray, count: int) -> np.ndarray:
    spread = np.zeros((count, *values.shape[1:]), values.dtype)
    spread[slots] = values
    return spread


def with_zero_rows(values: Numbers, count: int) -> np.ndarray:
    return _spread(values, np.arange(len(values)), count)


def place_matrix(X: StoredTable, shape: tuple[int, ...], is_sparse: bool, dtype: DTypeLike) -> StoredTable:
    """X on the device, padded with zeros to this shape. One that is there already stays as it is."""
    if isinstance(X, jax.Array):
        return X
    if isinstance(X, SparseMatrix | matrix_free.Operator):
        return X.astype(dtype)
    if is_sparse:
        matrix = SparseMatrix.of_scipy(scipy.sparse.csc_array(X, dtype=float), (shape[0], shape[1]))
        return jax.device_put(cast_floats(matrix, dtype))
    (n, p), size = X.shape, np.dtype(dtype).itemsize * shape[0] * shape[1]
    buffer = np.empty(size + ALIGNMENT, np.uint8)
    padded = buffer[-buffer.ctypes.data % ALIGNMENT :][:size].view(dtype).reshape(shape)
    padded[:n, :p], padded[:n, p:], padded[n:] = to_dense(X), 0, 0
    return jax.device_put(padded)


def place_kernel_rows(kernel: Kernel | None, X: Matrix, count: int, dtype: DTypeLike) -> StoredTable:
    """X on the device, with its rows repeated up to `count`, and also the columns of a precomputed matrix."""
    if count > X.shape[0]:
        repeated = np.arange(count) % X.shape[0]
        X = to_dense(X)[np.ix_(repeated, repeated)] if isinstance(kernel, Precomputed) else X[repeated]
    is_sparse = tables.is_sparse(X) and stays_sparse(X) and not isinstance(kernel, Precomputed)
    return place_matrix(X, X.shape, is_sparse, dtype)
