"""Who is at risk at each event of a Cox model, and the sum of their hazards."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics import hardware
from jaxlearn.numerics.arrays import Indices, Mask, Numbers, Weights
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.trees import PyTree, Tree


class Survival(NamedTuple):
    """A row is at risk over (start, time], and only for the events of its own stratum."""

    time: Numbers
    event: Numbers
    start: Numbers | None = None
    strata: Numbers | None = None


class Timeline(NamedTuple):
    """Each stratum's rows from the last time to the first, so that without `start` a risk set is a prefix of them.

    Tied events come last in their risk set. The fields do not depend on z, and are None if the model needs none.
    """

    order: Indices
    weights: Weights
    failing: Weights  # the weights of the events
    ending: Weights  # the total weight of tied events, stored at the last of them
    infimum: Array
    first: Indices | None  # the place where this row's tied events begin
    last: Indices | None
    share: Weights | None  # Efron's mean weight of those events
    # f / (1 - f), where Efron's rule takes the share f of the tied hazard out of this row's risk set
    odds: Weights | None
    opens: Mask | None  # which rows begin a stratum
    # With `start`: from which place a row is at risk and has not failed, and for how many places
    stay: tuple[Indices, Indices] | None

    @classmethod
    def of(cls, y: Survival, weights: Weights, is_efron: bool) -> "Timeline":
        places, strata = jnp.arange(len(y.time), dtype=jnp.int32), () if y.strata is None else (y.strata,)
        unsorted = [jnp.asarray(column) for column in (*strata, y.time, y.event == 0, places)]
        *keys, order = (column[::-1] for column in jax.lax.sort(unsorted, num_keys=len(unsorted) - 1))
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
            stay = begin, jnp.maximum(_count_after_starts(y.time, y.start, strata)[order] - begin, 0)
        opens = jnp.append(True, differences[0]) if strata else None
        share, odds = counted * mass / count, gone / (1 - gone)
        needs_ties = is_efron or stay is not None
        return cls(
            order=order,
            weights=weights,
            failing=failing,
            ending=mass * is_last,
            infimum=infimum,
            first=first if needs_ties else None,
            last=last if needs_ties else None,
            share=share if is_efron else None,
            odds=odds if is_efron else None,
            opens=opens,
            stay=stay,
        )

    def at_risk(self, z: Array) -> tuple[Array, Array | None]:
        """Two arrays, from z in the timeline's order.

        The first has the logarithm of each risk set's total hazard, at the last of its tied events. The second, for
        Efron's rule, has at each event the share of that hazard that belongs to the rows which survive.
        """
        z = jnp.where(self.weights > 0, z, jnp.finfo(z.dtype).min / 4)
        if self.stay is not None:
            return self._at_risk_since_start(z, *self.stay)
        sums = _log_cumulative_sums(self.weights, z, self.opens)
        if self.first is None:  # Breslow's rule
            return sums, None
        has_survivors = self.first > 0 if self.opens is None else ~self.opens[self.first]
        return sums, jnp.where(has_survivors, jnp.exp(jnp.minimum(sums[self.first - 1] - sums[self.last], 1)), 0)

    def _at_risk_since_start(self, z: Array, begin: Indices, length: Indices) -> tuple[Array, Array]:
        assert self.first is not None
        fixed, limits = jax.lax.stop_gradient(z), jnp.finfo(z.dtype)
        tops = fixed.max() if self.opens is None else segment_maxima(fixed, jnp.cumsum(self.opens) - 1)
        hazards = self.weights * jnp.exp(z - tops)
        survivors = _covering_sums(hazards, begin, length)[self.last]
        sums = survivors + segment_sums(hazards, self.first)
        is_resolved = sums > limits.tiny / limits.eps  # or else the loss is infinite, which no solver accepts
        sums = jnp.where(is_resolved, sums, 1)
        return jnp.where(is_resolved, jnp.log(sums) + tops, jnp.where(self.ending > 0, jnp.inf, 0)), survivors / sums


def _count_after_starts(time: Numbers, start: Numbers, strata: tuple[Numbers, ...]) -> Indices:
    """For each row, how many rows of a `Timeline` come before the place of its start time."""
    n = len(time)
    keys = *(jnp.tile(labels, 2) for labels in strata), jnp.append(time, start), jnp.arange(2 * n, dtype=jnp.int32)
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
    """log cumsum(weights * exp(z)) in each stratum, without overflow: each sum is scaled by its largest exp(z)."""
    fixed = jax.lax.stop_gradient(z)
    if opens is None:
        tops = _accumulate(jnp.maximum, fixed, -jnp.inf)
    else:
        tops = _accumulate(_restarting_maximum, (fixed, opens), (-jnp.inf, False))[0]
    decays = jnp.exp(-jnp.diff(tops, prepend=tops[:1]))
    pairs = decays if opens is None else jnp.where(opens, 0, decays), weights * jnp.exp(z - tops)
    sums = _accumulate(lambda old, new: (old[0] * new[0], old[1] * new[0] + new[1]), pairs, (1.0, 0.0))[1]
    return jnp.log(jnp.where(sums == 0, 1, sums)) + tops


def _restarting_maximum(old: tuple[Array, Array], new: tuple[Array, Array]) -> tuple[Array, Array]:
    return jnp.where(new[1], new[0], jnp.maximum(old[0], new[0])), old[1] | new[1]


def _accumulate(combine: Callable[[Tree, Tree], Tree], values: Tree, neutral: PyTree) -> Tree:
    """The running results of an associative operation."""
    if hardware.on_accelerator():
        return jax.lax.associative_scan(combine, values)
    return jax.lax.scan(lambda old, new: (combine(old, new),) * 2, neutral, values)[1]
