"""Cox's proportional hazards model."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.losses.coupled import Coupled
from jaxlearn.trees import Array, PyTree, constant, namespace


class Timeline(NamedTuple):
    """The rows from the last time to the first, so that a risk set is a prefix. Tied events end theirs."""

    order: Array
    event: Array
    first: Array  # the place where this row's tied events begin
    last: Array


class Cox(Coupled):
    """sum over events i of v_i * (log sum_{j: time_j >= time_i} v_j exp(z_j) - z_i), less its infimum over all z.

    y is `(time, event)`, where event is 1 for a failure and 0 for a censored row. The model has no intercept, and
    exp(z) is the relative hazard. The times are sorted once, and each evaluation then takes O(n).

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

    def _read(self, y: Any) -> PyTree:
        y = (y[:, 0], y[:, 1]) if getattr(y, "shape", ())[1:] == (2,) else y
        if not (isinstance(y, tuple) and len(y) == 2 and all(np.shape(own)[1:] in ((), (1,)) for own in y)):
            raise ValueError("Cox takes y as a tuple (time, event) of two vectors, or as those two columns")
        return tuple(own.reshape(-1) for own in y)

    def _narrowed(self, y: PyTree) -> PyTree:
        time, event = y
        if namespace(time) is not np:
            return y
        return np.where(np.isfinite(time), np.unique(time, return_inverse=True)[1], np.nan), event

    def _allows(self, y: PyTree) -> Array:
        return (y[1] == 0) | (y[1] == 1)

    def _informs(self, y: PyTree) -> Array:
        return y[1] == 1

    def _prepare(self, y: PyTree) -> Timeline:
        if isinstance(y, Timeline):
            return y
        xp, (time, event) = namespace(y), constant(self._read(y))
        order = xp.lexsort((event == 0, time))[::-1]
        time, event = time[order], event[order] != 0
        runs = xp.append(0, ((time[1:] != time[:-1]) | (event[1:] != event[:-1])).cumsum())
        return Timeline(order, event, xp.searchsorted(runs, runs), xp.searchsorted(runs, runs, "right") - 1)

    def total(self, y: PyTree, z: Array, weights: Array) -> Array:
        order, event, first, last = self._prepare(y)
        z, weights = jnp.asarray(z)[order], jnp.asarray(weights)[order]
        counted = event & (weights > 0)
        at_risk = _log_cumulative_sums(weights, z)

        def tied_sum(values: Array) -> Array:
            return jnp.zeros_like(values).at[first].add(values)[first]

        mass = jnp.where(counted, tied_sum(weights), 1)
        terms = at_risk[last] - jnp.log(mass)
        if self.ties == "efron":
            before, count = jnp.cumsum(counted) - counted, jnp.maximum(tied_sum(counted.astype(z.dtype)), 1)
            gone = (before - before[first]).astype(z.dtype) / count
            survivors = jnp.where(first > 0, jnp.exp(jnp.minimum(at_risk[first - 1] - at_risk[last], 1)), 0)
            terms = (terms + jnp.log1p(counted * gone / (1 - gone * counted) * survivors)) * mass / count
        else:
            terms = terms * weights
        return jnp.sum(jnp.where(counted, terms - weights * z, 0))


def _log_cumulative_sums(weights: Array, z: Array) -> Array:
    """log cumsum(weights * exp(z)), for any spread of z. Each sum is kept in units of its own largest exp(z)."""
    n, lowest = len(z), jnp.finfo(z.dtype).min / 4
    side = int(np.ceil(n**0.5))

    def blocks(values: Array) -> Array:
        return jnp.pad(values, (0, side**2 - n), "edge").reshape(side, side).T

    z = jnp.where(weights > 0, z, lowest)
    tops = jax.lax.cummax(jax.lax.stop_gradient(z))
    tops, terms = blocks(tops), blocks(weights * jnp.exp(z - tops))
    # The blocks run side by side, and then their totals run, so that both loops are short.
    within = _decaying_sums(tops, terms)
    carried = jnp.append(0, _decaying_sums(tops[-1], within[-1])[:-1])
    sums = within + carried * jnp.exp(jnp.append(lowest, tops[-1, :-1]) - tops)
    return (jnp.log(jnp.where(sums == 0, 1, sums)) + tops).T.ravel()[:n]


def _decaying_sums(tops: Array, terms: Array) -> Array:
    def add(total: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        total = row[0] * total + row[1]
        return total, total

    return jax.lax.scan(add, 0 * terms[0], (jnp.exp(-jnp.diff(tops, axis=0, prepend=tops[:1])), terms))[1]
