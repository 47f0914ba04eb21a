"""The prox of the sorted L1 norm, with a step for each coordinate."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, Indices, Mask, Vector
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.trees import constant


class _Partition(NamedTuple):
    order: Indices  # the coordinate at each rank
    ends: Mask  # the ranks after which a new block starts
    going: Flag
    rounds: int


def clustered_sizes(pulls: Vector, masses: Vector, costs: Vector) -> Vector:
    """The v >= 0 that minimizes sum_j (masses_j v_j^2 / 2 - pulls_j v_j) + sum_k costs_k v_(k), with v_(1) the largest.

    `costs` never rises. With unequal masses the order of v is not known in advance. So all coordinates start as one
    block, at their best common level. A block is sorted by its gradients at that level, and cut where their partial sum
    most exceeds that of the costs. Cutting until no block has an excess is exact (Fujishige's decomposition).
    """

    def ids_of(ends: Mask) -> Indices:
        return ends.cumsum(dtype=jnp.int32) - ends

    def levels(order: Indices, ids: Indices, pulls: Vector, masses: Vector, costs: Vector) -> Array:
        return jnp.maximum(segment_sums(pulls[order] - costs, ids) / segment_sums(masses[order], ids), 0)

    fixed, places = constant((pulls, masses, costs)), jnp.arange(len(pulls), dtype=jnp.int32)

    def split(blocks: _Partition) -> _Partition:
        (pulls, masses, costs), order, ids = fixed, blocks.order, ids_of(blocks.ends)
        slack = masses[order] * levels(order, ids, *fixed) - pulls[order]
        _, slack, order = jax.lax.sort((ids, slack, order), num_keys=2, is_stable=False)
        sums, first = (-slack - costs).cumsum(), jax.lax.cummax(places * jnp.roll(blocks.ends, 1))
        excess = jnp.where(blocks.ends, 0, sums - (sums + slack + costs)[first])
        rounding = 4 * epsilon(sums) * segment_sums(pulls[order], ids)
        cuts = (excess == segment_maxima(excess, ids)) & (excess > rounding)
        return _Partition(order=order, ends=blocks.ends | cuts, going=cuts.any(), rounds=blocks.rounds + 1)

    start = _Partition(order=places, ends=places == len(pulls) - 1, going=jnp.array(True), rounds=0)
    last = jax.lax.while_loop(lambda blocks: blocks.going & (blocks.rounds < len(pulls)), split, start)
    return jnp.zeros_like(pulls).at[last.order].set(levels(last.order, ids_of(last.ends), pulls, masses, costs))
