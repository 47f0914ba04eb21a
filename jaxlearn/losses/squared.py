from jaxlearn.losses.base import Loss
from jaxlearn.trees import Array


class Squared(Loss):
    """(y - z)^2 / 2.

    >>> float(Squared()(3.0, 1.0))
    2.0
    """

    convex = True
    real_target = True
    lower_bound = 0.0
    curvature = 1.0

    def __call__(self, y: Array, z: Array) -> Array:
        return (y - z) ** 2 / 2

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        return (z - y - u) ** 2 / 2
