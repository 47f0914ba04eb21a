"""Cox's proportional hazards model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn import costs
from jaxlearn.losses.coupled import Coupled
from jaxlearn.numerics.arrays import Weights
from jaxlearn.numerics.linalg import total
from jaxlearn.numerics.trees import PyTree, constant
from jaxlearn.tables import as_numbers, is_frame


class Timeline(NamedTuple):
    """The rows from the last time to the first, so that a risk set is a prefix. Tied events end theirs.

    It holds all that does not depend on z.
    """

    order: Array
    weights: Weights
    failing: Array  # the weights of the events
    ending: Array  # at the last of some tied events, the weight of them all
    infimum: Array
    first: Array  # the place where this row's tied events begin
    last: Array
    share: Array  # Efron's mean weight of those events
    odds: Array  # of the share of their hazard that has left this row's risk set


class Cox(Coupled):
    """sum over events i of v_i * (log sum_{j: time_j >= time_i} v_j exp(z_j) - z_i), less its infimum over all z.

    y is `(time, event)`, where event is 1 for a failure and 0 for a censored row. It may also be a record array or
    a frame with those two fields, in either order. The model has no intercept, and exp(z) is the relative hazard.
    The times are sorted once, and each evaluation then takes O(n).

    Args:
        ties: "efron" or "breslow". Efron's rule takes l / m of the m tied events' hazard out of the l-th one's risk
            set. As in R's coxph, m counts rows, and each of them gets their mean weight.

    >>> y = jnp.array([1.0, 2.0]), jnp.array([1, 0])
    >>> round(float(Cox().total(y, jnp.zeros(2), jnp.ones(2))), 4)
    0.6931
    """

    ties: str = eqx.field(static=True)

    convex = True
    lower_bound = 0.0
    _shift_invariant = True
    _rule = "an event of 0 or 1"
    _lacking = "there is no event in {}, so the partial likelihood says nothing"

    def __init__(self, ties: str = "efron") -> None:
        if ties not in ("efron", "breslow"):
            raise ValueError(f"ties must be 'efron' or 'breslow', not {ties!r}")
        self.ties = ties

    def _unpacked(self, y: Any) -> Any:
        names: Any = getattr(getattr(y, "dtype", None), "names", None)
        if len(names or ()) == 2:
            fields = [y[name] for name in names or ()]
        elif is_frame(y) and y.shape[1] == 2:
            names, fields = y.columns, [y.iloc[:, 0], y.iloc[:, 1]]
        elif names:
            raise ValueError(f"Cox takes records of two fields, a time and an event, but y has {list(names)}")
        else:
            return y

        def likeness_to_events(place: int) -> tuple[Any, ...]:
            is_binary = np.isin(np.nan_to_num(as_numbers(fields[place], "y")), (0, 1)).all()
            return is_binary, fields[place].dtype.kind == "b", "time" not in str(names[place]).lower(), place

        event = max((0, 1), key=likeness_to_events)
        return fields[1 - event], fields[event]

    def _read(self, y: Any) -> PyTree:
        y = (y[:, 0], y[:, 1]) if getattr(y, "shape", ())[1:] == (2,) else y
        if not (isinstance(y, tuple) and len(y) == 2 and all(np.shape(own)[1:] in ((), (1,)) for own in y)):
            raise ValueError("Cox takes y as a tuple (time, event) of two vectors, or as those two columns")
        return tuple(own.reshape(-1) for own in y)

    def _narrowed(self, y: PyTree) -> PyTree:
        time, event = y
        if isinstance(time, jax.Array):
            return y
        return np.where(np.isfinite(time), np.unique(time, return_inverse=True)[1], np.nan), event

    def _allows(self, y: PyTree) -> Array:
        return (y[1] == 0) | (y[1] == 1)

    def _informs(self, y: PyTree) -> Array:
        return y[1] == 1

    def _prepare(self, y: PyTree, weights: Weights) -> Timeline:
        if isinstance(y, Timeline):
            return y
        time, event = constant(self._read(y))
        places = jnp.arange(len(time), dtype=jnp.int32)
        time, censored, order = (own[::-1] for own in jax.lax.sort((time, event == 0, places), num_keys=2))
        changes = (time[1:] != time[:-1]) | (censored[1:] != censored[:-1])
        first = jax.lax.cummax(places * jnp.append(True, changes))
        weights = jnp.asarray(weights)[order]
        counted = ~censored & (weights > 0)

        def tied_sum(values: Array) -> Array:
            return jnp.zeros_like(values).at[first].add(values)[first]

        failing, is_last = jnp.where(counted, weights, 0), jnp.append(changes, True)
        mass, count = tied_sum(failing), jnp.maximum(tied_sum(counted.astype(weights.dtype)), 1)
        before = jnp.cumsum(counted) - counted
        gone = counted * (before - before[first]).astype(weights.dtype) / count
        infimum = jnp.sum(failing * jnp.log(jnp.where(counted, mass, 1)))
        ties = first, tied_sum(places * is_last), counted * mass / count, gone / (1 - gone)
        return Timeline(order, weights, failing, mass * is_last, infimum, *ties if self.ties == "efron" else [None] * 4)

    def total(self, y: PyTree, z: Array, weights: Weights) -> Array:
        rows = self._prepare(y, weights)
        z = jnp.asarray(z).at[rows.order].get(mode="promise_in_bounds", unique_indices=True)
        at_risk = _log_cumulative_sums(rows.weights, z)
        terms = jnp.where(rows.ending > 0, rows.ending * at_risk, 0) - jnp.where(rows.failing > 0, rows.failing * z, 0)
        if self.ties == "efron":
            survivors = jnp.exp(jnp.minimum(at_risk[rows.first - 1] - at_risk[rows.last], 1))
            terms += rows.share * jnp.log1p(rows.odds * jnp.where(rows.first > 0, survivors, 0))
        return total(terms) - rows.infimum


def _log_cumulative_sums(weights: Weights, z: Array) -> Array:
    """log cumsum(weights * exp(z)), for any spread of z. Each sum is kept in units of its own largest exp(z)."""
    z = jnp.where(weights > 0, z, jnp.finfo(z.dtype).min / 4)
    tops = _accumulate(jnp.maximum, jax.lax.stop_gradient(z), -jnp.inf)
    pairs = jnp.exp(-jnp.diff(tops, prepend=tops[:1])), weights * jnp.exp(z - tops)
    sums = _accumulate(lambda old, new: (old[0] * new[0], old[1] * new[0] + new[1]), pairs, (1.0, 0.0))[1]
    return jnp.log(jnp.where(sums == 0, 1, sums)) + tops


def _accumulate(combine: Callable[[PyTree, PyTree], PyTree], values: PyTree, neutral: PyTree) -> PyTree:
    """The running results of an associative operation."""
    if not costs.prefers_loops():
        return jax.lax.associative_scan(combine, values)
    return jax.lax.scan(lambda old, new: (combine(old, new),) * 2, neutral, values)[1]
