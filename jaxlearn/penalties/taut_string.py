"""Total variation denoising in one dimension."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import AnyArray, Vector
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.trees import constant


def taut_string(x: Vector, up: AnyArray, down: AnyArray, mass: AnyArray = 1) -> Array:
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

    def split(carry: tuple[Array, Array, Array, int]) -> tuple[Array, Array, Array, int]:
        (rises, falls, _, rounds), (x, up, down, mass) = carry, fixed
        v, ids = levels(rises, falls, *fixed)
        tension = (mass * v - x).cumsum(axis=-1)
        excess = jnp.where(rises | falls, 0, jnp.maximum(tension - up, -down - tension))
        worst = (excess == segment_maxima(excess, ids)) & (excess > rounding)
        return rises | (worst & (tension > up)), falls | (worst & (tension < -down)), worst.any(), rounds + 1

    known = jnp.broadcast_to((up + down == 0) | (np.arange(size) == size - 1), x.shape)
    first = known, known, jnp.array(True), 0
    rises, falls, *_ = jax.lax.while_loop(lambda carry: carry[2] & (carry[3] < size), split, first)
    return levels(rises, falls, x, up, down, mass)[0]
