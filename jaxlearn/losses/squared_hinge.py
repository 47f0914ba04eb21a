import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.base import Loss


class SquaredHinge(Loss):
    """max(0, 1 - y z)^2, for labels y in {-1, +1}. As in LIBLINEAR, it is not halved.

    >>> float(SquaredHinge()(1.0, -1.0))
    4.0
    """

    convex = True
    margin = True
    lower_bound = 0.0
    curvature = 2.0

    def __call__(self, y: Array, z: Array) -> Array:
        return jnp.maximum(0, 1 - y * z) ** 2

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        alpha, shortfall = -y * u, 1 - y * z
        gap = (jnp.maximum(shortfall, 0) - alpha / 2) ** 2 + alpha * jnp.maximum(-shortfall, 0)
        return jnp.where(alpha >= 0, gap, jnp.inf)
