"""Counts of successes and failures, as the proportions and weights that `Binomial` takes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxlearn.annotations import ArrayLike, TargetsLike
from jaxlearn.api.data import read_numbers
from jaxlearn.frames import column_names, is_frame, series_in
from jaxlearn.losses import Binomial, Logistic
from jaxlearn.numerics.tracing import if_concrete, namespace
from jaxlearn.objective import Objective
from jaxlearn.problems.build import with_loss
from jaxlearn.tables import check_finite, one_per_row

FIELDS = "successes", "failures"


class Proportions(NamedTuple):
    """Arguments in which any counts have become proportions and weights. Any other y has no trials."""

    objective: Objective
    y: TargetsLike
    sample_weight: ArrayLike | None
    trials: np.ndarray | None = None


def with_trials(objective: Objective, n: int, y: TargetsLike, sample_weight: ArrayLike | None) -> Proportions:
    if type(objective.loss) not in (Logistic, Binomial) or (pair := _counts_in(y)) is None:
        return Proportions(objective, y, sample_weight)
    if getattr(objective.loss, "positive", None) is not None:
        raise ValueError("counts of successes and failures have no labels, so Logistic cannot take positive=")
    successes, failures = (_read_counts(field, n, f"y's {name}") for field, name in zip(pair, FIELDS, strict=True))
    trials = successes + failures
    shares, weights = successes / namespace(pair).where(trials == 0, 1, trials), trials
    if sample_weight is not None:
        weights = read_numbers(sample_weight, "sample_weight")
        is_many = weights.ndim == 2 and weights.shape[1] == n
        weights = trials * (weights if is_many else one_per_row(weights, n, "sample_weight"))
    return Proportions(with_loss(objective, Binomial()), shares, weights, trials)


def _counts_in(y: Any) -> Sequence[object] | None:
    if isinstance(y, Mapping) or (is_frame(y) and set(column_names(y)) & set(FIELDS)):
        fields = dict(y) if isinstance(y, Mapping) else dict(zip(column_names(y), series_in(y), strict=True))
        if set(fields) == set(FIELDS):
            return [fields[name] for name in FIELDS]
        if len(fields) > 1 or isinstance(y, Mapping):
            raise ValueError(f"a binomial y has the fields successes and failures, but this one has {list(fields)}")
    if is_frame(y):
        return series_in(y) if y.shape[1] == 2 else None
    if isinstance(y, tuple) and len(y) == 2 and np.ndim(y[0]):
        return y
    is_rows = isinstance(y, list) and len(y) and np.shape(y[0]) == (2,)
    return list(read_numbers(y, "y").T) if is_rows or getattr(y, "shape", ())[1:] == (2,) else None


def _read_counts(values: object, n: int, name: str) -> np.ndarray:
    def check(counts: np.ndarray) -> None:
        check_finite(counts, name)
        if counts.min() < 0:
            raise ValueError(f"{name} is negative in row {np.argmax(counts < 0)}")
        if not counts.any():
            raise ValueError(f"{name} is zero in every row, so the odds have no finite optimum")

    counts = one_per_row(read_numbers(values, name), n, name) * 1.0
    if_concrete(check, counts, None)
    return counts
