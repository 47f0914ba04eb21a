"""Losses that are linear on either side of their kinks. Their dual is a quadratic problem on a box."""

import abc

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.base import Loss
from jaxlearn.numerics.arrays import Scalar, ScalarLike
from jaxlearn.numerics.trees import non_negative, scalar


class Piecewise(Loss):
    """The largest a * (y - z) - tube * |a| over lower <= a <= upper."""

    smooth = False
    convex = True
    lower_bound = 0.0

    @abc.abstractmethod
    def _slopes(self, y: Array) -> tuple[ScalarLike, ScalarLike]:
        """lower <= 0 and upper >= 0."""

    def _tube(self) -> Scalar | None:
        return None

    def __call__(self, y: Array, z: Array) -> Array:
        lower, upper = self._slopes(y)
        tube = 0.0 if (width := self._tube()) is None else width
        return upper * jnp.maximum(y - z - tube, 0) - lower * jnp.maximum(z - y - tube, 0)


class Absolute(Piecewise):
    """|y - z|, which fits the median.

    >>> float(Absolute()(1.0, 3.0))
    2.0
    """

    real_target = True
    link = "identity"

    def _slopes(self, y: Array) -> tuple[ScalarLike, ScalarLike]:
        return -1.0, 1.0


class EpsilonInsensitive(Absolute):
    """max(0, |y - z| - epsilon), the loss of support vector regression. `epsilon` is in the units of y.

    >>> float(EpsilonInsensitive(epsilon=0.5)(1.0, 3.0))
    1.5
    """

    epsilon: Scalar

    def __init__(self, epsilon: float = 0.1) -> None:
        self.epsilon = non_negative(epsilon, "epsilon")

    def _tube(self) -> Array:
        return self.epsilon


class Pinball(Piecewise):
    """max(quantile * r, (quantile - 1) * r), with r = y - z. It fits that quantile of y.

    >>> float(Pinball(quantile=0.75)(1.0, 3.0)), float(Pinball(quantile=0.75)(3.0, 1.0))
    (0.5, 1.5)
    """

    quantile: Scalar

    real_target = True
    link = "identity"

    def __init__(self, quantile: float = 0.5) -> None:
        self.quantile = scalar(quantile, "quantile", "strictly between 0 and 1", lambda a: (a > 0) & (a < 1))

    def _slopes(self, y: Array) -> tuple[ScalarLike, ScalarLike]:
        return self.quantile - 1, self.quantile
