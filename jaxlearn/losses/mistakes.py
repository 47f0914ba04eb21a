"""Losses that only misclassified rows pay."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.base import Loss


class ZeroOne(Loss):
    """1 where y z <= 0 and 0 elsewhere, for labels y in {-1, +1}. It is a metric: solvers refuse it.

    >>> ZeroOne()(jnp.array([1, 1, -1]), jnp.array([2.0, 0.0, 0.5])).tolist()
    [0.0, 1.0, 1.0]
    """

    smooth = False
    margin = True

    def __call__(self, y: Array, z: Array) -> Array:
        return jnp.where(y * z > 0, 0.0, 1.0)


class Perceptron(Loss):
    """max(0, -y z), for labels y in {-1, +1}. `solvers.Perceptron` seeks a w with y z > 0 in every row.

    >>> float(Perceptron()(1.0, -2.0))
    2.0
    """

    smooth = False
    convex = True
    margin = True

    def __call__(self, y: Array, z: Array) -> Array:
        return jnp.maximum(-y * z, 0)
