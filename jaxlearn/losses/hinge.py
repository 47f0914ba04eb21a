import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.piecewise import Piecewise


class Hinge(Piecewise):
    """max(0, 1 - y z), for labels y in {-1, +1}. With `L2` it is the support vector machine, at C = 1 / (n lam).

    >>> float(Hinge()(1.0, -1.0))
    2.0
    """

    margin = True

    def _slopes(self, y: Array) -> tuple[Array, Array]:
        return jnp.minimum(y, 0), jnp.maximum(y, 0)


class HardMargin(Hinge):
    """0 where y z >= 1 and infinite elsewhere, for labels y in {-1, +1}: the hinge loss with C infinite.

    With `L2`, every lam gives the same fit: the separator with the widest margin. Classes that overlap give the status
    INFEASIBLE.

    >>> float(HardMargin()(1.0, 2.0)), float(HardMargin()(1.0, 0.5))
    (0.0, inf)
    """

    def __call__(self, y: Array, z: Array) -> Array:
        return jnp.where(y * z >= 1, 0.0, jnp.inf)
