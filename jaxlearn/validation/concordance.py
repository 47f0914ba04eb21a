"""Harrell's concordance index."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Scalar, Weights


def ranks_of(values: Array) -> Array:
    """How many values are below each."""
    return jnp.searchsorted(jnp.sort(values), values)


def discordance(y: tuple[Array, Array], z: Float[Array, "lambdas rows"], weights: Weights) -> Float[Array, " lambdas"]:
    """For each lambda, the share of comparable pairs in which the earlier failure has the lower hazard.

    A pair is an event and a row that outlasts it, or is censored at its time. It weighs the product of their weights,
    and counts half if their z tie. Without such a pair the share is NaN.
    """
    later = 2 * ranks_of(y[0]) + (y[1] == 0)
    order = jnp.argsort(later)
    later, failing, weights = later[order], jnp.where(y[1] != 0, weights, 0)[order], jnp.asarray(weights)[order]

    def pairs(parts: Array, left: Weights, right: Weights) -> Scalar:
        """The weight of the pairs within a part that have an earlier left row and a later right one."""
        rows = jnp.argsort(parts, stable=True)
        new_part = jnp.diff(parts[rows], prepend=-1) != 0
        new_time = new_part | (jnp.diff(later[rows], prepend=-1) != 0)
        before = jnp.cumsum(left[rows]) - left[rows]
        return right[rows] @ (jax.lax.cummax(before * new_time) - jax.lax.cummax(before * new_part))

    def misordered(z: Weights) -> Scalar:
        ranks = ranks_of(z[order])

        def differing_in(bit: Array) -> Scalar:
            """Two unequal ranks share their high bits, and then differ in one."""
            own = (ranks >> bit) & 1
            return pairs(ranks >> (bit + 1), failing * (1 - own), weights * own)

        return pairs(ranks, failing, weights) / 2 + jax.lax.map(differing_in, jnp.arange(len(z).bit_length())).sum()

    total = pairs(0 * later, failing, weights)
    return jax.lax.map(misordered, z) / jnp.where(total > 0, total, jnp.nan)
