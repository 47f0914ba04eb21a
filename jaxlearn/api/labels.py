"""Class labels of any kind, as the numbers that losses take."""

from typing import Any

import numpy as np

from jaxlearn.losses import Loss
from jaxlearn.losses.base import is_binary
from jaxlearn.tables import as_labels, check_finite, one_per_row

Labels = tuple[Any, ...]


def encode_labels(loss: Loss, y: Any, weights: np.ndarray) -> tuple[np.ndarray, Labels]:
    """-1 and +1 for a loss with one output, and otherwise 0 to K - 1. Only rows with a weight make a class."""
    y = one_per_row(as_labels(y.astype(object) if hasattr(y, "iloc") else y), len(weights), "y")
    check_finite(y, "y")
    missing = [label is None or label != label for label in y] if y.dtype == object else []
    if any(missing):
        raise ValueError(f"y has a missing label (NaN or None) in row {missing.index(True)}")
    codes = np.zeros(len(y), int)
    try:
        classes, codes[weights > 0] = np.unique(y[weights > 0], return_inverse=True)
    except TypeError as error:
        raise ValueError(f"the labels in y must be of one kind, so that they can be sorted: {error}") from None
    labels = tuple(label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label for label in classes)

    binary = is_binary(loss)
    needed = 2 if binary else loss.outputs
    if len(labels) < 2 or len(labels) != (needed or len(labels)):
        shown = ", ".join(map(repr, labels[:5])) + (", ..." if len(labels) > 5 else "")
        among = "" if weights.all() else " among the rows with a positive weight"
        count = "exactly two" if binary else f"exactly {needed}" if needed else "at least two"
        hint = "; losses.Multinomial takes more" if binary and len(labels) > 2 else ""
        raise ValueError(f"this loss needs {count} classes, but y has {len(labels)}{among}: {shown}{hint}")
    if not binary and any(isinstance(label, float) and not label.is_integer() for label in labels[2:]):
        raise ValueError(f"y has {len(labels)} distinct values, some fractional; it must hold class labels")
    return 2.0 * codes - 1 if binary else codes, labels


def class_counts(y: np.ndarray, labels: Labels, used: np.ndarray) -> np.ndarray:
    """How many of the used rows each class has, from the encoded y."""
    return np.bincount(np.maximum(y[used], 0).astype(int), minlength=len(labels))


def require_every_class(y: np.ndarray, labels: Labels | None, weights: np.ndarray, what: str) -> None:
    """Without a row of a class, its intercept has no finite optimum."""
    if labels and not (counts := class_counts(y, labels, weights > 0)).all():
        rare = int(counts.argmin())
        total = class_counts(y, labels, np.ones(len(y), bool))[rare]
        raise ValueError(
            f"{what} has no row of class {labels[rare]!r}, which has {total} in all. "
            "Every fit needs every class: drop or merge that one, or split the rows in another way."
        )
