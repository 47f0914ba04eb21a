"""Class labels of any kind, as the numbers that losses take."""

import numbers

import numpy as np

from jaxlearn.annotations import ArrayLike, Label, TargetsLike
from jaxlearn.api.processes import is_global
from jaxlearn.frames import declared_levels, is_categorical, only_column
from jaxlearn.losses import Logistic, Loss, Perceptron
from jaxlearn.losses.base import is_binary
from jaxlearn.losses.logistic import Binomial
from jaxlearn.losses.ordinal import Ordinal
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.objective import Objective
from jaxlearn.problems.build import class_count, require_known_classes, with_loss
from jaxlearn.tables import as_labels, as_numbers, one_per_row, sorted_labels

Labels = tuple[Label, ...]


def with_proportions(objective: Objective, y: TargetsLike, sample_weight: ArrayLike | None) -> Objective:
    """The objective with `Binomial` in place of `Logistic`, if y holds proportions and not labels."""
    loss = objective.loss
    if type(loss) is not Logistic or loss.positive is not None or y is None or isinstance(y, dict):
        return objective
    if is_categorical(only_column(y)) or is_global(y) or (values := if_concrete(as_labels, y, None)) is None:
        return objective
    if sample_weight is not None and not is_global(sample_weight):
        weights = if_concrete(lambda given: as_numbers(given, "sample_weight"), sample_weight, None)
        values = values.ravel()[weights.ravel() > 0] if weights is not None and weights.size == values.size else values
    if values.dtype == object and all(isinstance(value, numbers.Number) for value in values.ravel()):
        values = values.astype(float)
    if values.dtype.kind != "f" or not ((values > 0) & (values < 1)).any():
        return objective
    # Two values, not both in [0, 1], are labels. With more, `Binomial` raises an error that names the row.
    are_labels = ((values < 0) | (values > 1)).any() and len(np.unique(values)) <= 2
    return objective if are_labels else with_loss(objective, Binomial())


def names_a_label(loss: Loss) -> bool:
    return (isinstance(loss, Logistic) and loss.positive is not None) or bool(isinstance(loss, Ordinal) and loss.labels)


def require_encoded(loss: Loss) -> None:
    """A traced y cannot be encoded, nor show how many classes it has."""
    if names_a_label(loss) and isinstance(loss, Ordinal):
        raise ValueError("a traced y must be encoded as 0 to K - 1 already, so Ordinal takes K and not the labels")
    if names_a_label(loss):
        raise ValueError("a traced y must be encoded as -1 and +1 already, so Logistic cannot take positive=")
    require_known_classes(loss)


def codes_of(loss: Loss) -> tuple[int, ...]:
    """The numbers that stand for the loss's classes. There are none while it does not know their count."""
    return (-1, 1) if is_binary(loss) else tuple(range(class_count(loss) or 0))


def has_levels(objective: Objective) -> bool:
    """Whether each class has an intercept or a threshold, which has no finite optimum unless the class has a row."""
    return (objective.intercept or bool(objective.loss.fitted)) and not isinstance(objective.loss, Perceptron)


def encode_labels(objective: Objective, given: TargetsLike, weights: np.ndarray) -> tuple[np.ndarray, Labels]:
    """-1 and +1 for a loss with one output, and otherwise 0 to K - 1. Only rows with a weight make a class.

    The classes are in the order that the loss or else y declares, and otherwise sorted.
    """
    loss = objective.loss
    y = only_column(given)
    levels, is_ranked = declared_levels(y)
    y = y.astype(object) if hasattr(y, "iloc") or hasattr(y, "categories") else y
    labels, codes = sorted_labels(one_per_row(as_labels(y), len(weights), "y"), "y", weights > 0)
    every = codes_of(loss)
    if not (has_levels(objective) or levels or names_a_label(loss)) and set(labels) < set(every):
        codes, labels = np.searchsorted(every, np.array(labels))[codes], every  # y is encoded, but lacks a class

    ordered = labels
    if levels:
        ordered = tuple(sorted(labels, key={level: place for place, level in enumerate(levels)}.__getitem__))
    if isinstance(loss, Ordinal):
        # Text that was merely cast to a categorical has alphabetical levels, which are no ranking.
        is_ranked = is_ranked or all(isinstance(label, numbers.Real) for label in labels)
        ordered = _ranked(ordered, loss.labels, is_ranked)
    places = {label: place for place, label in enumerate(ordered)}
    codes, labels = np.array([places[label] for label in labels])[codes], ordered
    binary = is_binary(loss)
    needed = 2 if binary else class_count(loss)
    if len(labels) < 2 or len(labels) != (needed or len(labels)):
        shown = ", ".join(map(repr, labels[:5])) + (", ..." if len(labels) > 5 else "")
        among = "" if weights.all() else " among the rows with a positive weight"
        count = "exactly two" if binary else f"exactly {needed}" if needed else "at least two"
        hint = "; losses.Multinomial takes more" if binary and len(labels) > 2 else ""
        raise ValueError(f"this loss needs {count} classes, but y has {len(labels)}{among}: {shown}{hint}")
    is_fractional = any(isinstance(label, float) and not label.is_integer() for label in labels[2:])
    if is_fractional and not (binary or levels or names_a_label(loss)):
        raise ValueError(f"y has {len(labels)} distinct values, some fractional; it must hold class labels")
    if isinstance(loss, Logistic) and (positive := loss.positive) is not None:
        if positive not in labels:
            raise ValueError(f"positive is {positive!r}, but the labels in y are {labels[0]!r} and {labels[1]!r}")
        if positive == labels[0]:
            codes, labels = 1 - codes, labels[::-1]
    return 2.0 * codes - 1 if binary else codes, labels


def _ranked(labels: Labels, levels: Labels | None, is_ranked: bool) -> Labels:
    """The labels that y has, from lowest to highest, by the `levels` of an `Ordinal` if it has any."""
    if not levels:
        if not is_ranked:
            raise ValueError(
                f"the order of the labels {labels} is not known; pass losses.Ordinal([lowest, ..., highest])"
            )
        return labels
    if unknown := [label for label in labels if label not in levels]:
        raise ValueError(f"y has the label {unknown[0]!r}, which is not among the levels {levels}")
    if absent := [level for level in levels if level not in labels]:
        raise ValueError(f"y has no row of the level {absent[0]!r}, whose thresholds would coincide; leave it out")
    return tuple(sorted(labels, key=levels.index))


def class_counts(y: np.ndarray, labels: Labels, used: np.ndarray) -> np.ndarray:
    """How many of the used rows each class has, from the encoded y."""
    return np.bincount(np.maximum(y[used], 0).astype(int), minlength=len(labels))


def require_every_class(y: np.ndarray, labels: Labels, is_used: np.ndarray, what: str) -> None:
    """Raise a ValueError if a class has no row with a weight, since its intercept then has no finite optimum."""
    if not (counts := class_counts(y, labels, is_used)).all():
        rare = int(counts.argmin())
        total = class_counts(y, labels, np.ones(len(y), bool))[rare]
        raise ValueError(
            f"{what} has no row of class {labels[rare]!r}, which has {total} in all. "
            "Every fit needs every class: drop or merge that one, or split the rows in another way."
        )
