"""Total variation denoising in one dimension."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.trees import constant


class _Cuts(NamedTuple):
    rises: Array
    falls: Array
    going: Array
    rounds: int


def taut_string(x: Vector, up: Array, down: Array, mass: Array | float = 1) -> Array:
    """The v that minimizes sum mass v^2 / 2 - x v, plus up_j times a rise from v_j to v_(j+1), and down_j times a fall.

    The last entries of `up` and `down` are ignored. At the optimum, the tension cumsum(mass v - x) lies in
    [-down, up], and v is constant between the cuts where it touches an end. A block's worst violation is such a cut.
    So all blocks split at once, in about log(length) rounds of array operations, and the answer is exact.
    """
    size = x.shape[-1]
    mass = mass * jnp.ones_like(x)

    def levels(rises: Array, falls: Array, x: Vector, up: Array, down: Array, mass: Array) -> tuple[Array, Array]:
        tension = jnp.where(np.arange(size) == size - 1, 0, jnp.where(rises, up, 0) - jnp.where(falls, down, 0))
        cuts = (rises | falls).astype(np.int32)
        ids = cuts.cumsum(axis=-1, dtype=np.int32) - cuts
        return segment_sums(x + (tension - jnp.roll(tension, 1, -1)), ids) / segment_sums(mass, ids), ids

    fixed = constant((x, up, down, mass))
    rounding = 4 * epsilon(x) * abs(fixed[0]).cumsum(axis=-1)

    def split(last: _Cuts) -> _Cuts:
        rises, falls = last.rises, last.falls
        x, up, down, mass = fixed
        v, ids = levels(rises, falls, *fixed)
        tension = (mass * v - x).cumsum(axis=-1)
        excess = jnp.where(rises | falls, 0, jnp.maximum(tension - up, -down - tension))
        worst = (excess == segment_maxima(excess, ids)) & (excess > rounding)
        rises, falls = rises | (worst & (tension > up)), falls | (worst & (tension < -down))
        return _Cuts(rises=rises, falls=falls, going=worst.any(), rounds=last.rounds + 1)

    known = jnp.broadcast_to((up + down == 0) | (np.arange(size) == size - 1), x.shape)
    first = _Cuts(rises=known, falls=known, going=jnp.array(True), rounds=0)
    last = jax.lax.while_loop(lambda last: last.going & (last.rounds < size), split, first)
    return levels(last.rises, last.falls, x, up, down, mass)[0]
