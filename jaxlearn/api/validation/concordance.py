"""Harrell's concordance index."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.losses.risk_sets import Survival
from jaxlearn.numerics.arrays import Scalar, Weights


def ranks_of(values: Array) -> Array:
    """How many values are below each."""
    return jnp.searchsorted(jnp.sort(values), values)


def _ranks_within(parts: Array, values: Array) -> Array:
    """How many entries are in a lower part, or in the same one and below each."""
    places = jnp.arange(len(values), dtype=jnp.int32)
    parts, values, order = jax.lax.sort((parts, values, places), num_keys=2)
    changes = jnp.append(True, (parts[1:] != parts[:-1]) | (values[1:] != values[:-1]))
    return places.at[order].set(jax.lax.cummax(places * changes))


def discordance(y: tuple[Array, ...], z: Float[Array, "lambdas rows"], weights: Weights) -> Float[Array, " lambdas"]:
    """For each lambda, the share of comparable pairs in which the earlier failure has the lower hazard.

    A pair is an event and a row of its risk set that outlasts it, or is censored at its time. It weighs the product of
    their weights, and counts half if their z tie. Without such a pair the share is NaN.
    """
    time, event, start, strata = jax.tree.map(jnp.asarray, Survival(*y))
    strata = jnp.zeros(len(time), jnp.int32) if strata is None else ranks_of(strata)
    if start is not None:  # a row of negative weight that is censored at the start takes back the pairs before it
        time, event, weights = jnp.append(time, start), jnp.append(event, 0 * event), jnp.append(weights, -weights)
        strata, z = jnp.tile(strata, 2), jnp.tile(z, (1, 2))
    later = 2 * _ranks_within(strata, time) + (event == 0)
    order = jnp.argsort(later)
    later, strata = later[order], strata[order]
    failing, weights = jnp.where(event != 0, weights, 0)[order], jnp.asarray(weights)[order]

    def pairs(parts: Array, left: Weights, right: Weights) -> Scalar:
        """The weight of the pairs within a part that have an earlier left row and a later right one."""
        rows = jnp.argsort(parts, stable=True)
        new_part = jnp.diff(parts[rows], prepend=-1) != 0
        new_time = new_part | (jnp.diff(later[rows], prepend=-1) != 0)
        before = jnp.cumsum(left[rows]) - left[rows]
        return right[rows] @ (jax.lax.cummax(before * new_time) - jax.lax.cummax(before * new_part))

    def misordered(z: Weights) -> Scalar:
        ranks = _ranks_within(-strata, z[order])  # so that no pair across two strata is misordered

        def differing_in(bit: Array) -> Scalar:
            """Two unequal ranks share their high bits, and then differ in one."""
            is_set = (ranks >> bit) & 1
            return pairs(ranks >> (bit + 1), failing * (1 - is_set), weights * is_set)

        return pairs(ranks, failing, weights) / 2 + jax.lax.map(differing_in, jnp.arange(len(z).bit_length())).sum()

    total = pairs(strata, failing, weights)
    return jax.lax.map(misordered, z) / jnp.where(total > 0, total, jnp.nan)
