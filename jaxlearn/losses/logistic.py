import jax.numpy as jnp

from jaxlearn.losses.base import Loss
from jaxlearn.trees import Array


class Logistic(Loss):
    """log(1 + exp(-y z)), for labels y in {-1, +1}.

    >>> round(float(Logistic()(1.0, 0.0)), 4)
    0.6931
    """

    convex = True
    margin = True
    lower_bound = 0.0
    curvature = 0.25

    def __call__(self, y: Array, z: Array) -> Array:
        return jnp.logaddexp(0, -y * z)

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        wrong = -y * u  # the dual point's probability of the other label
        entropy = wrong * jnp.log(jnp.where(wrong > 0, wrong, 1)) + (1 - wrong) * jnp.log1p(-wrong * (wrong < 1))
        return jnp.where((wrong >= 0) & (wrong <= 1), self(y, z) + entropy - u * z, jnp.inf)
