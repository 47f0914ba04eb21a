import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.base import Loss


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
        return _softplus(-y * z * 1.0)

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        wrong = -y * u  # the dual point's probability of the other label
        small = jnp.exp(-abs(y * z))  # the loss's own logarithm, of 1 + small, is shared out between the entropy's two
        logs = wrong * jnp.log(jnp.where(wrong > 0, wrong * (1 + small), 1))
        logs += (1 - wrong) * jnp.log1p(jnp.where(wrong < 1, small * (1 - wrong) - wrong, 0))
        return jnp.where((wrong >= 0) & (wrong <= 1), jnp.maximum(-y * z, 0) + logs - u * z, jnp.inf)


# All the derivatives share one exponential. Those of `jnp.logaddexp` need its logarithm, which is far slower.


@jax.custom_jvp
def _softplus(t: Array) -> Array:
    return jnp.maximum(t, 0) + jnp.log1p(jnp.exp(-abs(t)))


@jax.custom_jvp
def _sigmoids(t: Array) -> tuple[Array, Array]:
    """Of t and of -t."""
    small = jnp.exp(-abs(t))
    return jnp.where(t > 0, 1, small) / (1 + small), jnp.where(t > 0, small, 1) / (1 + small)


@_softplus.defjvp
def _softplus_jvp(t: tuple[Array], change: tuple[Array]) -> tuple[Array, Array]:
    return _softplus(*t), _sigmoids(*t)[0] * change[0]


@_sigmoids.defjvp
def _sigmoids_jvp(t: tuple[Array], change: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    up, down = _sigmoids(*t)
    return (up, down), (up * down * change[0], -up * down * change[0])
