"""Survival curves from the baseline hazard of a Cox model."""

from typing import NamedTuple

import numpy as np

from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, Label
from jaxlearn.frames import column_names, is_frame, series_in
from jaxlearn.levels import level_finder
from jaxlearn.losses.times import rounding_of
from jaxlearn.numerics.tracing import namespace
from jaxlearn.tables import as_labels, as_numbers, one_per_row, sorted_labels


class BaselineHazard(NamedTuple):
    """The jumps of the cumulative hazard at z = 0, with an entry for each time of an event in each stratum."""

    log_hazard: np.ndarray
    event_times: np.ndarray
    event_strata: np.ndarray  # as places in `strata`
    strata: tuple[Label, ...] | None


def strata_of(X: object, strata: object, baseline: BaselineHazard) -> np.ndarray:
    """Each row's number among the fit's strata, or one for all."""
    if (levels := baseline.strata) is None:
        if strata is not None:
            raise ValueError("this model was fitted without strata")
        return np.zeros((), int)
    if strata is None and is_frame(X) and "strata" in column_names(X):
        strata = series_in(X)[column_names(X).index("strata")]
    if strata is None:
        raise ValueError(f"each stratum has its own baseline hazard, so pass strata=. They are {list(levels)}.")
    check_indexes(X=X, strata=strata)
    given = as_labels(strata)
    labels, codes = sorted_labels(given.ravel(), "strata")
    places = list(map(level_finder(levels), labels))
    if None in places:
        code = places.index(None)
        raise ValueError(
            f"strata is {labels[code]!r} in row {np.argmax(codes == code)}, but the fit has seen only {list(levels)}"
        )
    return np.array(places, int)[codes].reshape(given.shape)


def probabilities(baseline: BaselineHazard, z: np.ndarray, times: ArrayLike, strata: np.ndarray) -> np.ndarray:
    """The survival probabilities. Computed in logarithms, since the hazard at z = 0 may be far from every row's."""
    times = np.atleast_1d(as_numbers(times, "times"))
    jumps = baseline.log_hazard
    if times.ndim > 1 or np.isnan(times).any():
        raise ValueError("times must be a list of numbers, without NaN")
    strata = one_per_row(strata, z.shape[-1], "strata") if strata.ndim else np.full(z.shape[-1], strata)
    used, strata = np.unique(strata, return_inverse=True)
    times = times + rounding_of(times, baseline.event_times)  # so that a tied event has happened
    levels = np.zeros((*jumps.shape[:-1], len(used), len(times)))
    for place, stratum in enumerate(used):
        in_stratum = baseline.event_strata == stratum
        steps = np.insert(np.logaddexp.accumulate(jumps[..., in_stratum], axis=-1), 0, -np.inf, axis=-1)
        levels[..., place, :] = steps[..., np.searchsorted(baseline.event_times[in_stratum], times, "right")]
    xp = namespace(z)
    return xp.exp(-xp.exp(xp.minimum(levels[..., strata, :] + xp.asarray(z)[..., None], 50)))
