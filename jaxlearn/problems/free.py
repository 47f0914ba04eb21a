"""The moves of a linear model that no penalty sees. A certificate solves for them first."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Flag, Matrix, Weights
from jaxlearn.numerics.linalg import epsilon, product, thin_svd
from jaxlearn.operators import Operator
from jaxlearn.operators.sharded import condensed


class FreeBasis(NamedTuple):
    """Orthonormal columns, under the sample weights, that span the unpenalized ones. Some may be zero."""

    columns: Float[Array, "count rows"]
    to_x: Float[Array, "count features"]  # from a move along each of them to the move of x
    resolved: Flag  # False if the unpenalized columns are too nearly dependent to tell what they span


def free_basis(design: Operator, weights: Weights, directions: Matrix, shards: int) -> FreeBasis:
    """Of the predictions of these directions of x, one in each row. The rows of X lie on `shards` devices."""
    sizes = jnp.linalg.norm(directions * design.scale, axis=1, keepdims=True)
    to_x = directions / jnp.where(sizes > 0, sizes, 1)
    columns, eps = jax.vmap(design.mv)(to_x), epsilon(to_x)
    if len(to_x) <= 1:
        return FreeBasis(columns, to_x, jnp.array(True))
    _, s, vt = thin_svd(condensed((columns * jnp.sqrt(weights)).T, shards))
    clear, dependent = s > eps**0.5 / 8, s < eps**0.875
    mix = vt * jnp.where(clear, 1 / s, 0)[:, None]
    return FreeBasis(product(mix, columns), product(mix, to_x), (clear | dependent).all())
