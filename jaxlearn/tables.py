"""Users' tables and columns as NumPy arrays, with errors that name the column or the row at fault."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from scipy import sparse

Names = tuple[str, ...] | None


def is_frame(data: Any) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def as_numbers(values: Any, name: str) -> np.ndarray:
    """A real array, not copied if it is one already. Missing values become NaN."""
    if hasattr(values, "iloc"):
        for column, dtype in values.dtypes.items() if is_frame(values) else [(None, values.dtype)]:
            if dtype.kind not in "biuf":
                where = name if column is None else f"column {column!r} of {name}"
                raise ValueError(f"{where} has the type {dtype}, which is not numeric; encode or convert it first")
        single = np.all(values.dtypes == np.float32)
        return values.to_numpy(dtype=np.float32 if single else np.float64, na_value=np.nan)
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "USMmc":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def read_matrix(X: Any, expected: Names = None) -> tuple[np.ndarray, Names]:
    """X and its column names. A DataFrame's columns are put in the `expected` order."""
    if sparse.issparse(X):
        raise ValueError("X is sparse, which is not supported; pass X.toarray()")
    names = tuple(map(str, X.columns)) if is_frame(X) else None
    if names and expected and names != expected:
        if sorted(names) != sorted(expected) or len(set(names)) < len(names):
            missing, unknown = sorted(set(expected) - set(names)), sorted(set(names) - set(expected))
            raise ValueError(f"X does not have the fit's columns: missing {missing}, not in the fit {unknown}")
        X, names = X.iloc[:, [names.index(name) for name in expected]], expected
    matrix = as_numbers(X, "X")
    check_matrix_shape(matrix.shape)
    return matrix, names


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        hint = "; for one feature use X.reshape(-1, 1), and for one row X.reshape(1, -1)" if len(shape) == 1 else ""
        raise ValueError(f"X must have shape (rows, features), but has shape {shape}{hint}")


def column_name(index: int, names: Names) -> str:
    return f"column {names[index]!r}" if names else f"column {index}"


def check_finite(array: np.ndarray, name: str, names: Names = None) -> None:
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return
    index = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0]
    what = "NaN" if np.isnan(np.atleast_1d(array)[tuple(index)]) else "an infinite value"
    column = f", {column_name(index[1], names)}" if len(index) > 1 else ""
    raise ValueError(f"{name} has {what} in row {index[0]}{column}")


def one_per_row(values: Any, n: int, name: str) -> Any:
    """An array of shape (n,), from that or an n x 1 column."""
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have one value for each of the {n} rows of X, but has shape {values.shape}")
    return values.reshape(n)


def map_targets(read: Callable[[Any], Any], y: Any) -> Any:
    """Apply `read` to each array of y. A tuple or dict of arrays is a pytree; a list is an array."""

    def is_array(node: Any) -> bool:
        return isinstance(node, list) or (isinstance(node, tuple) and all(np.isscalar(item) for item in node))

    return jax.tree.map(read, y, is_leaf=is_array)
