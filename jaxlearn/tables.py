"""Users' tables and columns as NumPy arrays, with errors that name the column or the row at fault."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias, TypeGuard, TypeVar, Union

import jax
import numpy as np
import scipy

from jaxlearn import frames
from jaxlearn.annotations import Label
from jaxlearn.frames import is_frame, is_series
from jaxlearn.numerics.arrays import Numbers, unmasked
from jaxlearn.numerics.trees import PyTree

SHOWN_COLUMNS = 10
Names = tuple[str, ...] | None
Matrix: TypeAlias = Union[np.ndarray, "scipy.sparse.csc_array"]  # in quotes, as naming it loads scipy.sparse
Dense = TypeVar("Dense")
Values = TypeVar("Values", np.ndarray, jax.Array, Numbers)


class Named(NamedTuple):
    """A matrix whose DataFrame is gone, and the names that its columns had."""

    matrix: Matrix
    names: Names


def is_sparse(data: object) -> "TypeGuard[scipy.sparse.sparray]":
    return "scipy.sparse" in sys.modules and scipy.sparse.issparse(data)


def is_jax_sparse(data: object) -> bool:
    """Whether this is a BCOO or a BCSR. It tests attributes, because their module is slow to import."""
    return hasattr(data, "nse") and hasattr(data, "n_batch")


def as_numbers(values: object, name: str) -> np.ndarray:
    """A real array, not copied if it is one already. Missing values become NaN."""
    if is_frame(values) or is_series(values):
        return frames.numbers_in(values, name)
    try:
        array = np.asarray(unmasked(values))
        if array.dtype.kind in "USMmc":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of real numbers: {error}") from None


def as_labels(values: object) -> np.ndarray:
    """An array of any type, in which a missing value stays NaN or None."""
    if is_frame(values):
        return np.column_stack([frames.labels_in(series) for series in frames.series_in(values)])
    if is_series(values):
        return frames.labels_in(values)
    values = unmasked(values)
    if isinstance(values, list | tuple) and np.asarray(values).dtype.kind == "U":
        return np.array(values, object)  # or a NaN would become the text "nan"
    return np.asarray(values)


def sorted_labels(
    labels: np.ndarray, name: str, used: np.ndarray | slice = slice(None)
) -> tuple[tuple[Label, ...], np.ndarray]:
    """The distinct labels of the used rows, and each row's number among them."""
    check_finite(labels, name)
    missing = [label is None or label != label for label in labels] if labels.dtype == object else []
    if any(missing):
        raise ValueError(f"{name} has a missing label (NaN or None) in row {missing.index(True)}")
    codes = np.zeros(len(labels), int)
    try:
        classes, codes[used] = np.unique(labels[used], return_inverse=True)
    except TypeError as error:
        raise ValueError(f"the labels in {name} must be of one kind, so that they can be sorted: {error}") from None
    plain = (label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label for label in classes)
    return tuple(plain), codes


def read_matrix(X: Any, expected: Names = None) -> tuple[Matrix, Names]:
    """X and its column names. From a frame it takes the `expected` features, or else all columns as numbers."""
    if isinstance(X, Named):
        return read_matrix(X.matrix)[0], X.names
    if is_jax_sparse(X):
        X = (X.to_bcoo() if hasattr(X, "indptr") else X).update_layout(n_batch=0, n_dense=0)
        check_matrix_shape(X.shape)
        inside = (np.asarray(X.indices) < X.shape).all(axis=1)  # the others are padding
        X = scipy.sparse.coo_array((np.asarray(X.data)[inside], np.asarray(X.indices)[inside].T), X.shape)
    if is_sparse(X):
        return _read_sparse(X), None
    names = expected or frames.column_names(X) if is_frame(X) else None
    matrix = frames.encode(X, names) if names else as_numbers(X, "X")
    check_matrix_shape(matrix.shape)
    return matrix, names


def _read_sparse(X: "scipy.sparse.sparray") -> "scipy.sparse.csc_array":
    """A private copy with duplicate entries summed, and the indices sorted."""
    check_matrix_shape(X.shape)
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, but its type is {X.dtype}")
    matrix = scipy.sparse.csc_array(X, copy=True)
    matrix.sum_duplicates()
    return matrix.astype(float, copy=False)


def to_dense(matrix: Dense) -> np.ndarray | Dense:
    return matrix.toarray() if is_sparse(matrix) else matrix


def check_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        hint = "; for one feature use X.reshape(-1, 1), and for one row X.reshape(1, -1)" if len(shape) == 1 else ""
        raise ValueError(f"X must have shape (rows, features), but has shape {shape}{hint}")


def column_name(index: int, names: Names) -> str:
    return f"column {names[index]!r}" if names else f"column {index}"


def listed_columns(indices: Iterable[int], names: Names) -> str:
    listed = [repr(names[index]) if names else str(index) for index in dict.fromkeys(indices)]
    more = ", ..." * (len(listed) > SHOWN_COLUMNS)
    return f"column{'s' * (len(listed) > 1)} {', '.join(listed[:SHOWN_COLUMNS])}{more}"


def check_finite(array: Matrix, name: str, names: Names = None) -> None:
    values = array.data if is_sparse(array) else np.atleast_1d(array)
    if array.dtype.kind != "f" or np.isfinite(values).all():
        return
    index = tuple(np.argwhere(~np.isfinite(values))[0])
    row, *column = [axis[index] for axis in array.tocoo().coords] if is_sparse(array) else index
    raise not_finite(name, values[index], row, column[0] if column else None, names)


def not_finite(name: str, value: float, row: int, column: int | None, names: Names) -> ValueError:
    where = f"row {row}" if column is None else f"row {row}, {column_name(column, names)}"
    return ValueError(f"{name} has {'NaN' if np.isnan(value) else 'an infinite value'} in {where}")


def one_per_row(values: Values, n: int, name: str) -> Values:
    """An array of shape (n,), from that or an n x 1 column."""
    if values.shape not in ((n,), (n, 1)):
        raise ValueError(f"{name} must have one value for each of the {n} rows of X, but has shape {values.shape}")
    return values.reshape(n)


def read_offset(offset: Values, n: int, outputs: int | None) -> Values:
    """One number, or one for each prediction."""
    if not offset.ndim:
        return offset
    if outputs and offset.shape != (n, outputs):
        raise ValueError(f"offset must have shape {(n, outputs)}, one for each row and output, not {offset.shape}")
    return offset if outputs else one_per_row(offset, n, "offset")


def is_an_offset(offset: object) -> bool:
    return offset is not None and not (isinstance(offset, int | float) and offset == 0)


def require_offset(offset: object, was_fitted_with_one: bool) -> None:
    if was_fitted_with_one and offset is None:
        raise ValueError(
            "this model was fitted with an offset, but was given none for these rows. Pass theirs as offset=, or "
            "offset=0 if none is meant."
        )


def map_targets(read: Callable[..., object], y: object) -> PyTree:
    """Apply `read` to each array of y. A tuple or dict of arrays is a pytree; a list is an array."""

    def is_array(node: object) -> bool:
        return isinstance(node, list) or (isinstance(node, tuple) and all(np.isscalar(item) for item in node))

    return jax.tree.map(read, y, is_leaf=is_array)
