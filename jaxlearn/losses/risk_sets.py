"""Who is at risk at each event of a Cox model, and the sum of their hazards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics import costs
from jaxlearn.numerics.arrays import Indices, Weights
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.trees import PyTree


class Survival(NamedTuple):
    """A row is at risk over (start, time], and only for the events of its own stratum."""

    time: Any
    event: Any
    start: Any = None
    strata: Any = None


class Timeline(NamedTuple):
    """Each stratum's rows from the last time to the first, so that without `start` a risk set is a prefix of them.

    Tied events come last in their risk set. The fields do not depend on z, and are None if the model needs none.
    """

    order: Indices
    weights: Weights
    failing: Weights  # the weights of the events
    ending: Weights  # at the last of some tied events, the weight of them all
    infimum: Array
    first: Any  # the place where this row's tied events begin
    last: Any
    share: Any  # Efron's mean weight of those events
    odds: Any  # of the share of their hazard that has left this row's risk set
    opens: Any  # which rows begin a stratum
    stay: Any  # with `start`: from which place a row is at risk and has not failed, and for how many places

    @classmethod
    def of(cls, y: Survival, weights: Weights, is_efron: bool) -> "Timeline":
        places, strata = jnp.arange(len(y.time), dtype=jnp.int32), () if y.strata is None else (y.strata,)
        unsorted = *strata, y.time, y.event == 0, places
        *keys, order = (own[::-1] for own in jax.lax.sort(unsorted, num_keys=len(unsorted) - 1))
        differences = jnp.array([key[1:] != key[:-1] for key in keys])
        changes, censored = differences.any(axis=0), keys[-1]
        first = jax.lax.cummax(places * jnp.append(True, changes))
        weights = jnp.asarray(weights)[order]
        counted = ~censored & (weights > 0)

        failing, is_last = jnp.where(counted, weights, 0), jnp.append(changes, True)
        mass, count = segment_sums(failing, first), jnp.maximum(segment_sums(counted.astype(weights.dtype), first), 1)
        before, last = jnp.cumsum(counted) - counted, segment_sums(places * is_last, first)
        gone = counted * (before - before[first]).astype(weights.dtype) / count
        infimum = jnp.sum(failing * jnp.log(jnp.where(counted, mass, 1)))
        stay = None
        if y.start is not None:
            begin = jnp.where(censored, places, last + 1)
            stay = begin, jnp.maximum(_count_after_starts(y, strata)[order] - begin, 0)
        opens = jnp.append(True, differences[0]) if strata else None
        share, odds = counted * mass / count, gone / (1 - gone)
        whole = cls(order, weights, failing, mass * is_last, infimum, first, last, share, odds, opens, stay)
        whole = whole if is_efron else whole._replace(share=None, odds=None)
        return whole if is_efron or stay else whole._replace(first=None, last=None)

    def at_risk(self, z: Array) -> tuple[Array, Array | None]:
        """From z in this order: the logarithm of a risk set's hazard, at the last of its tied events; and for Efron's
        rule, at each of them, the share of that hazard that the rows which survive have."""
        z = jnp.where(self.weights > 0, z, jnp.finfo(z.dtype).min / 4)
        if self.stay is not None:
            return self._at_risk_since_start(z)
        sums = _log_cumulative_sums(self.weights, z, self.opens)
        if self.odds is None:
            return sums, None
        has_survivors = self.first > 0 if self.opens is None else ~self.opens[self.first]
        return sums, jnp.where(has_survivors, jnp.exp(jnp.minimum(sums[self.first - 1] - sums[self.last], 1)), 0)

    def _at_risk_since_start(self, z: Array) -> tuple[Array, Array]:
        held, limits = jax.lax.stop_gradient(z), jnp.finfo(z.dtype)
        tops = held.max() if self.opens is None else segment_maxima(held, jnp.cumsum(self.opens) - 1)
        hazards = self.weights * jnp.exp(z - tops)
        survivors = _covering_sums(hazards, *self.stay)[self.last]
        sums = survivors + segment_sums(hazards, self.first)
        is_resolved = sums > limits.tiny / limits.eps  # or else the loss is infinite, which no solver accepts
        sums = jnp.where(is_resolved, sums, 1)
        return jnp.where(is_resolved, jnp.log(sums) + tops, jnp.where(self.ending > 0, jnp.inf, 0)), survivors / sums


def _count_after_starts(y: Survival, strata: tuple[Array, ...]) -> Indices:
    """For each row, how many come before its start in a `Timeline`."""
    n = len(y.time)
    keys = *(jnp.tile(own, 2) for own in strata), jnp.append(y.time, y.start), jnp.arange(2 * n, dtype=jnp.int32)
    order = jax.lax.sort(keys, num_keys=len(keys))[-1]
    return n - jnp.zeros_like(order).at[order].set(jnp.cumsum(order < n, dtype=jnp.int32))[n:]


def _covering_sums(values: Array, begin: Indices, length: Indices) -> Array:
    """At each place, the sum of the values whose range covers it.

    A range is cut into blocks whose lengths are powers of two, and each round halves the blocks. The difference of two
    cumulative sums would be quicker, but a large hazard that starts late would cancel the digits of all before it.
    """

    def halve(blocks: Array, bit: Array) -> tuple[Array, None]:
        places, added = begin + (length >> bit + 1 << bit + 1), jnp.where((length >> bit) & 1, values, 0)
        return (blocks + jnp.roll(blocks, 1 << bit)).at[places].add(added, mode="drop"), None

    return jax.lax.scan(halve, jnp.zeros_like(values), jnp.arange(len(values).bit_length(), dtype=jnp.int32)[::-1])[0]


def _log_cumulative_sums(weights: Weights, z: Array, opens: Array | None) -> Array:
    """log cumsum(weights * exp(z)) in each stratum, for any spread of z: a sum is in units of its largest exp(z)."""
    held = jax.lax.stop_gradient(z)
    if opens is None:
        tops = _accumulate(jnp.maximum, held, -jnp.inf)
    else:
        tops = _accumulate(_restarting_maximum, (held, opens), (-jnp.inf, False))[0]
    decays = jnp.exp(-jnp.diff(tops, prepend=tops[:1]))
    pairs = decays if opens is None else jnp.where(opens, 0, decays), weights * jnp.exp(z - tops)
    sums = _accumulate(lambda old, new: (old[0] * new[0], old[1] * new[0] + new[1]), pairs, (1.0, 0.0))[1]
    return jnp.log(jnp.where(sums == 0, 1, sums)) + tops


def _restarting_maximum(old: PyTree, new: PyTree) -> PyTree:
    return jnp.where(new[1], new[0], jnp.maximum(old[0], new[0])), old[1] | new[1]


def _accumulate(combine: Callable[[PyTree, PyTree], PyTree], values: PyTree, neutral: PyTree) -> PyTree:
    """The running results of an associative operation."""
    if not costs.prefers_loops():
        return jax.lax.associative_scan(combine, values)
    return jax.lax.scan(lambda old, new: (combine(old, new),) * 2, neutral, values)[1]
