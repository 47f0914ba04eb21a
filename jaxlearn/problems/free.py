"""The unpenalized directions of a linear model. A certificate solves for them first."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Flag, Matrix, Vector, Weights
from jaxlearn.numerics.linalg import epsilon, inner, product, thin_svd
from jaxlearn.operators import Design
from jaxlearn.operators.sharded import condensed


class FreeBasis(NamedTuple):
    """Orthonormal columns, under the sample weights, that span the unpenalized ones. Some may be zero."""

    columns: Float[Array, "count rows"]
    to_x: Float[Array, "count features"]  # from a move along each of them to the move of x
    resolved: Flag  # False if the unpenalized columns are too nearly dependent to tell what they span


def free_basis(
    design: Design, weights: Weights, directions: Matrix, shards: int, errors: Vector | None = None
) -> FreeBasis:
    """A basis for the predictions of `directions`, which has a move of x in each row. X lies on `shards` devices.

    `errors` is the relative error of each coordinate of the directions, if they are not exact.
    """
    sizes = jnp.linalg.norm(directions * design.scale, axis=1, keepdims=True)
    to_x = directions / jnp.where(sizes > 0, sizes, 1)
    columns, eps = jax.vmap(design.mv)(to_x), epsilon(to_x)
    if len(to_x) <= 1:
        return FreeBasis(columns, to_x, jnp.array(True))
    s, vt = _spectrum(columns, inner(abs(to_x), abs(design.mean)), weights, shards)
    if errors is not None:  # such as the constant that a spline basis shares with the intercept
        s = jnp.where(s > jnp.linalg.norm(product(vt, to_x) * design.scale * errors, axis=1), s, 0)
    clear, dependent = s > eps**0.5 / 8, s == 0
    mix = vt * jnp.where(clear, 1 / s, 0)[:, None]
    return FreeBasis(product(mix, columns), product(mix, to_x), (clear | dependent).all())


def whitening(design: Design, weights: Weights, shards: int) -> Float[Array, "rank features"]:
    """Moves of x whose predictions are orthonormal under the weights, or zero, and span those of all moves."""
    s, vt = _spectrum(design.unit_columns(), abs(design.mean) / design.scale, weights, shards)
    return vt * jnp.where(s > 0, 1 / s, 0)[:, None] / design.scale


def _spectrum(columns: Matrix, means: Vector, weights: Weights, shards: int) -> tuple[Vector, Matrix]:
    """The singular values and right vectors of unit-scale columns, which had these means. Rounding counts as 0."""
    _, s, vt = thin_svd(condensed((columns * jnp.sqrt(weights)).T, shards))
    # A column and a shifted copy of it differ by the shift's rounding, so the threshold grows with the means.
    rounding = epsilon(s) ** 0.875 + 4 * np.finfo(float).eps.item() * jnp.linalg.norm(vt * means, axis=1)
    # The SVD leaks rounding into a column of zeros, whose coefficient must stay exactly zero.
    return jnp.where(s > rounding, s, 0), vt * columns.any(axis=1)
