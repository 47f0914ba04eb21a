"""Users' tables and columns as NumPy arrays, with errors that name the column or the row at fault."""

import decimal
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

Names = tuple[str, ...] | None
Matrix = Any  # a NumPy array, or a SciPy array in CSC format


class Named(NamedTuple):
    """A matrix whose DataFrame is gone, and the names that its columns had."""

    matrix: Matrix
    names: Names


def is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def is_jax_sparse(data: Any) -> bool:
    """A BCOO or a BCSR, whose module takes long to import."""
    return hasattr(data, "nse") and hasattr(data, "n_batch")


def unmasked(values: Any) -> Any:
    """What a masked array hides becomes NaN, like any other missing value."""
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        values = np.ma.stack(values)
    if not np.ma.isMaskedArray(values):
        return values
    if not np.ma.is_masked(values):
        return values.data
    return np.ma.filled(values.astype(float if values.dtype.kind in "biuf" else object), np.nan)


def _holds_numbers(column: Any) -> bool:
    """As Python objects, such as `Decimal`. The codes of a categorical are not numbers."""
    if column.dtype.kind != "O" or column.dtype.name == "category":
        return False
    return all(issubclass(kind, numbers.Real | decimal.Decimal | np.bool_) for kind in set(map(type, column.dropna())))


def as_numbers(values: Any, name: str) -> np.ndarray:
    """A real array, not copied if it is one already. Missing values become NaN."""
    if hasattr(values, "iloc"):
        dtypes = list(values.dtypes) if is_frame(values) else [values.dtype]
        for place, dtype in enumerate(dtypes):
            if dtype.kind not in "biuf" and not _holds_numbers(values.iloc[:, place] if is_frame(values) else values):
                where = f"column {values.columns[place]!r} of {name}" if is_frame(values) else name
                raise ValueError(f"{where} has the type {dtype}, which is not numeric; encode or convert it first")
        if any(dtype.kind == "O" for dtype in dtypes):
            return values.to_numpy(dtype=object, na_value=np.nan).astype(float)
        single = np.all(values.dtypes == np.float32)
        return values.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)
    try:
        array = np.asarray(unmasked(values))
        if array.dtype.kind in "USMmc":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_labels(values: Any) -> np.ndarray:
    """An array of any type, in which a missing value stays NaN or None."""
    if hasattr(values, "iloc"):
        numeric = np.asarray(values).dtype.kind in "biuf"
        return np.asarray(values) if numeric else values.to_numpy(dtype=object, na_value=None)
    values = unmasked(values)
    if isinstance(values, list | tuple) and np.asarray(values).dtype.kind == "U":
        return np.array(values, object)  # or a NaN would become the text "nan"
    return np.asarray(values)


def read_matrix(X: Any, expected: Names = None) -> tuple[Matrix, Names]:
    """X and its column names. A DataFrame's columns are put in the `expected` order."""
    if isinstance(X, Named):
        return read_matrix(X.matrix)[0], X.names
    if is_jax_sparse(X):
        X = (X.to_bcoo() if hasattr(X, "indptr") else X).update_layout(n_batch=0, n_dense=0)
        check_matrix_shape(X.shape)
        inside = (np.asarray(X.indices) < X.shape).all(axis=1)  # the others are padding
        X = sparse.coo_array((np.asarray(X.data)[inside], np.asarray(X.indices)[inside].T), X.shape)
    if sparse.issparse(X):
        return _read_sparse(X), None
    names = tuple(map(str, X.columns)) if is_frame(X) else None
    if names and expected and names != expected:
        if sorted(names) != sorted(expected) or len(set(names)) < len(names):
            missing, unknown = sorted(set(expected) - set(names)), sorted(set(names) - set(expected))
            raise ValueError(f"X does not have the fit's columns: missing {missing}, not in the fit {unknown}")
        X, names = X.iloc[:, [names.index(name) for name in expected]], expected
    if names and all(str(getattr(dtype, "fill_value", None)) in ("0", "0.0", "False") for dtype in X.dtypes):
        return _read_sparse(X.sparse.to_coo()), names
    matrix = as_numbers(X, "X")
    check_matrix_shape(matrix.shape)
    return matrix, names


def _read_sparse(X: Any) -> sparse.csc_array:
    """A private copy with duplicate entries summed, and the indices sorted."""
    check_matrix_shape(X.shape)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, but its type is {X.dtype}")
    matrix = sparse.csc_array(X, copy=True)
    matrix.sum_duplicates()
    return matrix.astype(float, copy=False)


def to_dense(matrix: Matrix) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        hint = "; for one feature use X.reshape(-1, 1), and for one row X.reshape(1, -1)" if len(shape) == 1 else ""
        raise ValueError(f"X must have shape (rows, features), but has shape {shape}{hint}")


def column_name(index: int, names: Names) -> str:
    return f"column {names[index]!r}" if names else f"column {index}"


def check_finite(array: Matrix, name: str, names: Names = None) -> None:
    values = array.data if sparse.issparse(array) else np.atleast_1d(array)
    if array.dtype.kind != "f" or np.isfinite(values).all():
        return
    index = tuple(np.argwhere(~np.isfinite(values))[0])
    row, *column = [axis[index] for axis in array.tocoo().coords] if sparse.issparse(array) else index
    raise not_finite(name, values[index], row, column[0] if column else None, names)


def not_finite(name: str, value: float, row: int, column: int | None, names: Names) -> ValueError:
    where = f"row {row}" if column is None else f"row {row}, {column_name(column, names)}"
    return ValueError(f"{name} has {'NaN' if np.isnan(value) else 'an infinite value'} in {where}")


def one_per_row(values: Any, n: int, name: str) -> Any:
    """An array of shape (n,), from that or an n x 1 column."""
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have one value for each of the {n} rows of X, but has shape {values.shape}")
    return values.reshape(n)


def read_offset(offset: Any, n: int, outputs: int | None) -> Any:
    """One number, or one for each prediction."""
    if not offset.ndim:
        return offset
    if outputs and offset.shape != (n, outputs):
        raise ValueError(f"offset must have shape {(n, outputs)}, one for each row and output, not {offset.shape}")
    return offset if outputs else one_per_row(offset, n, "offset")


def is_an_offset(offset: Any) -> bool:
    return offset is not None and not (isinstance(offset, int | float) and offset == 0)


def map_targets(read: Callable[[Any], Any], y: Any) -> Any:
    """Apply `read` to each array of y. A tuple or dict of arrays is a pytree; a list is an array."""

    def is_array(node: Any) -> bool:
        return isinstance(node, list) or (isinstance(node, tuple) and all(np.isscalar(item) for item in node))

    return jax.tree.map(read, y, is_leaf=is_array)
