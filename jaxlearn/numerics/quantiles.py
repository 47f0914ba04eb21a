"""Weighted quantiles without a sort, which takes XLA on a CPU several times as long."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.numerics.arrays import Scalar, Weights
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.linalg import total


def weighted_quantiles(values: Weights, weights: Weights, levels: Float[Array, " levels"]) -> Float[Array, " levels"]:
    """For each level, the least value such that the weights of those up to it sum to at least that level.

    It bisects on the values' bits, read as integers in the same order, and moves each cut to the nearest value. So it
    takes about log2(n) steps, and never more than a float has bits.
    """
    integer = jnp.iinfo(jnp.int64 if values.dtype == jnp.float64 else jnp.int32)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(values), integer.dtype)
    keys = jnp.where(bits < 0, bits ^ integer.max, bits)

    def halve(ends: Int[Array, "2 levels"]) -> Int[Array, "2 levels"]:
        low, high = ends
        is_below = keys <= ((low & high) + ((low ^ high) >> 1))[:, None]
        is_reached = total(jnp.where(is_below, weights, 0)) >= levels
        nearest = jnp.where(is_below == is_reached[:, None], jnp.where(is_below, ~keys, keys), integer.max).min(axis=1)
        halved = jnp.where(is_reached, jnp.stack([low, ~nearest]), jnp.stack([nearest, high]))
        return jnp.where(low < high, halved, ends)

    ends = jnp.stack([keys.min(), keys.max()])[:, None].repeat(len(levels), axis=1)
    found, _ = repeat(halve, ends, lambda ends: (ends[0] < ends[1]).any(), integer.bits + 1)
    return values[jnp.argmax(keys == found[:, None], axis=1)]


def weighted_median(values: Weights, weights: Weights) -> Scalar:
    """The lower median, or the least value if no weight is positive."""
    return weighted_quantiles(values, weights, total(weights)[None] / 2)[0]
