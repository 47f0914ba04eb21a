"""Reading and checking what a user gives to `path`."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlearn.objective import Objective
from jaxlearn.problems.build import shape_targets, takes_numbers
from jaxlearn.tables import Names, as_numbers, check_finite, map_targets, one_per_row, read_matrix
from jaxlearn.trees import PyTree


@dataclasses.dataclass(frozen=True)
class Data:
    """Checked data. The arrays may be the caller's own, so nothing writes to them."""

    X: np.ndarray
    y: PyTree
    weights: np.ndarray  # in float64, summing to 1
    offset: np.ndarray
    labels: tuple[Any, ...] | None
    feature_names: Names


def read_data(objective: Objective, X: Any, y: Any, sample_weight: Any, offset: Any) -> Data:
    """X is checked for NaN later, where its column scales show one for free."""
    X, names = read_matrix(X)
    n, p = X.shape
    if n < 2 or p < 1:
        raise ValueError(f"X needs at least two rows and one feature, but has shape {X.shape}")
    weights = _read_weights(sample_weight, n)
    offset = as_numbers(0.0 if offset is None else offset, "offset")
    offset = one_per_row(offset, n, "offset") if offset.ndim else np.full(n, offset)
    check_finite(offset, "offset")
    if y is None:
        raise ValueError("y is None; give one target for each row of X")

    labels = None
    if objective.loss.margin:
        y, labels = _encode_labels(y, weights)
    else:
        y = shape_targets(objective, map_targets(_read_targets, y), n)
        for leaf in jax.tree.leaves(y):
            check_finite(leaf, "y")
        y = y.astype(float, copy=False) if takes_numbers(objective) else y
    return Data(X, y, weights, offset, labels, names)


def _read_targets(values: Any) -> np.ndarray:
    """Integers stay integers, so that a user's loss can index with them."""
    numbers = as_numbers(values, "y")
    return np.asarray(values) if hasattr(values, "iloc") and np.asarray(values).dtype.kind in "biu" else numbers


def _read_weights(sample_weight: Any, n: int) -> np.ndarray:
    if sample_weight is None:
        return np.full(n, 1 / n)
    weights = one_per_row(as_numbers(sample_weight, "sample_weight"), n, "sample_weight").astype(float)
    check_finite(weights, "sample_weight")
    if weights.min() < 0:
        raise ValueError(f"sample_weight is negative in row {np.argmax(weights < 0)}")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row")
    weights /= weights.max()
    return weights / weights.sum()


def _encode_labels(y: Any, weights: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
    y = y.to_numpy(dtype=object, na_value=None) if hasattr(y, "iloc") else np.asarray(y)
    y = one_per_row(y, len(weights), "y")
    check_finite(y, "y")
    missing = [label is None or label != label for label in y] if y.dtype == object else []
    if any(missing):
        raise ValueError(f"y has a missing label (NaN or None) in row {missing.index(True)}")
    try:
        classes = np.unique(y[weights > 0]).tolist()
    except TypeError as error:
        raise ValueError(f"the labels in y must be of one kind, so that they can be sorted: {error}") from None
    if len(classes) != 2:
        shown = ", ".join(map(repr, classes[:5])) + (", ..." if len(classes) > 5 else "")
        among = "" if weights.all() else " among the rows with a positive weight"
        raise ValueError(f"this loss needs exactly two classes, but y has {len(classes)}{among}: {shown}")
    return np.where(y == classes[1], 1.0, -1.0), tuple(classes)


def read_lams(lams: Any) -> np.ndarray:
    lams = np.atleast_1d(as_numbers(lams, "lams")).astype(float)
    if lams.ndim != 1 or not lams.size:
        raise ValueError(f"lams must be a list of at least one number, but has shape {lams.shape}")
    bad = np.flatnonzero(~np.isfinite(lams) | (lams < 0))
    if bad.size:
        raise ValueError(f"lams must be finite and not negative, but lams[{bad[0]}] is {lams[bad[0]]}")
    return lams
