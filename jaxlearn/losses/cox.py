"""Cox's proportional hazards model."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import Targets, TargetsLike
from jaxlearn.frames import column_names, is_frame, series_in
from jaxlearn.inputs import read_array
from jaxlearn.losses.coupled import Coupled
from jaxlearn.losses.risk_sets import Survival, Timeline
from jaxlearn.losses.times import tied
from jaxlearn.numerics.arrays import Numbers, Weights
from jaxlearn.numerics.linalg import total
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import PyTree, constant
from jaxlearn.tables import as_labels, as_numbers, sorted_labels


class Cox(Coupled):
    """sum over events i of v_i * (log sum_{j at risk at time_i} v_j exp(z_j) - z_i), less its infimum over all z.

    y is a dict, a frame or a record array with `time` and `event`, which is 1 for a failure and 0 for a censored row.
    With `start`, a row is at risk over (start, time] alone. With `strata`, each label has its own baseline hazard.
    y may also be the pair `(time, event)`, or two fields with other names. The model has no intercept, and exp(z) is
    the relative hazard. Times that differ only by rounding are tied, as in R's coxph. They are sorted once. An
    evaluation then takes O(n), or with `start` O(n log n).

    Args:
        ties: "efron" or "breslow". Efron's rule takes l / m of the m tied events' hazard out of the l-th one's risk
            set. As in R's coxph, m counts rows, and each of them gets their mean weight.

    >>> y = {"time": jnp.array([1.0, 2.0]), "event": jnp.array([1, 0])}
    >>> round(float(Cox().total(y, jnp.zeros(2), jnp.ones(2))), 4)
    0.6931
    """

    ties: str = eqx.field(static=True)

    convex = True
    lower_bound = 0.0
    link = "log"
    _shift_invariant = True
    _target_names = Survival._fields
    _domain_message = "an event of 0 or 1, and a time that is after any start"
    _uninformative_message = "there is no event in {}, so the partial likelihood says nothing"

    def __init__(self, ties: str = "efron") -> None:
        if ties not in ("efron", "breslow"):
            raise ValueError(f"ties must be 'efron' or 'breslow', not {ties!r}")
        self.ties = ties

    def _unpacked(self, y: object) -> object:
        if (fields := read_survival(y)) is None:
            return y
        for name in "time", "event", "start":
            if (field := getattr(fields, name)) is not None:
                read_array(field, f"y's {name}")
        if fields.strata is None:
            return fields
        return fields._replace(strata=if_concrete(_numbered, fields.strata, fields.strata))

    def _read(self, y: Any) -> Targets:
        if getattr(y, "shape", ())[1:] == (2,):
            y = y[:, 0], y[:, 1]
        elif isinstance(y, Mapping):
            y = self._unpacked(y)
        is_pair = isinstance(y, tuple) and (len(y) == 2 or isinstance(y, Survival))
        if not (is_pair and all(np.shape(field)[1:] in ((), (1,)) for field in y)):
            raise ValueError(
                "Cox takes y as a dict or frame with time and event, or as a pair (time, event) of vectors"
            )
        fields = Survival(*jax.tree.map(lambda field: field.reshape(-1), y))
        return _with_times(fields, tied(*_times_of(fields)))

    def _narrowed(self, y: PyTree) -> Targets:
        fields = Survival(*y)
        times = _times_of(fields)
        return if_concrete(lambda times: _with_times(fields, _ranks(times)), times, y)

    def _in_domain(self, y: PyTree) -> Numbers:
        fields = Survival(*y)
        return ((fields.event == 0) | (fields.event == 1)) & (fields.start is None or fields.start < fields.time)

    def _is_informative(self, y: PyTree) -> Numbers:
        return Survival(*y).event == 1

    def _prepare(self, y: Targets | Timeline, weights: Weights) -> Timeline:
        if isinstance(y, Timeline):
            return y
        return Timeline.of(Survival(*constant(y)), weights, self.ties == "efron")

    def total(self, y: TargetsLike | Targets | Timeline, z: Array, weights: Weights) -> Array:
        rows = y if isinstance(y, Timeline) else self._prepare(self._narrowed(self._read(y)), weights)
        z = jnp.asarray(z).at[rows.order].get(mode="promise_in_bounds", unique_indices=True)
        at_risk, survivors = rows.at_risk(z)
        terms = jnp.where(rows.ending > 0, rows.ending * at_risk, 0) - jnp.where(rows.failing > 0, rows.failing * z, 0)
        if not (rows.share is None or rows.odds is None or survivors is None):  # Efron's rule
            terms += rows.share * jnp.log1p(rows.odds * survivors)
        return total(terms) - rows.infimum


def _numbered(strata: Numbers) -> Numbers:
    return sorted_labels(as_labels(strata).ravel(), "y's strata")[1]


def _ranks(columns: list[Numbers]) -> np.ndarray:
    """The times' ranks among all of them. Only their order matters, and float32 could merge the times themselves."""
    times = np.array(columns, float)
    return np.where(np.isfinite(times), np.unique(times, return_inverse=True)[1], np.nan)


def _times_of(y: Survival) -> list[Numbers]:
    return [y.time] if y.start is None else [y.time, y.start]


def _with_times(y: Survival, times: Sequence[Numbers] | np.ndarray) -> Targets:
    """y with these times and any starts, as a plain pair if it has no other field."""
    y = y._replace(time=times[0], start=None if y.start is None else times[1])
    return (y.time, y.event) if y.start is None and y.strata is None else y


def read_survival(y: Any) -> Survival | None:
    """The fields of a y that names them, as they are. None for any other y."""
    if isinstance(y, Mapping):
        names, fields = tuple(map(str, y)), list(y.values())
    elif is_frame(y):
        names, fields = column_names(y), series_in(y)
    elif names := getattr(getattr(y, "dtype", None), "names", ()):
        fields = [y[name] for name in names]
    else:
        return None
    if {"time", "event"} <= set(names) <= set(Survival._fields):
        return Survival(**dict(zip(names, fields, strict=True)))
    if len(names) != 2 or isinstance(y, Mapping) or {"start", "strata"} & set(names):
        raise ValueError(f"Cox takes the fields time and event, and perhaps start and strata, but y has {list(names)}")
    event = place_of_events(names, fields)
    return Survival(fields[1 - event], fields[event])


def place_of_events(names: Sequence[str], fields: Sequence[object]) -> int:
    """Which of two fields with other names than time and event holds the events."""

    def likeness_to_events(place: int) -> tuple[bool, bool, bool, int]:
        is_binary = np.isin(np.nan_to_num(as_numbers(fields[place], f"y's {names[place]}")), (0, 1)).all()
        return bool(is_binary), np.asarray(fields[place]).dtype.kind == "b", "time" not in names[place].lower(), place

    return max((0, 1), key=likeness_to_events)
