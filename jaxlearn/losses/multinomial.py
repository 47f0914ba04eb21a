import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.base import Loss, read_outputs


class Multinomial(Loss):
    """log(sum_k exp(z_k)) - z_y, for a class y in {0, ..., K - 1} and one prediction z_k for each class.

    `coef` has shape (features, K). The loss cannot tell a shift of all the z_k, so the intercepts, and any coefficients
    that the penalty leaves free, are reported with a sum of zero over the classes.

    Args:
        n_classes: K. It is needed only if y is traced. Otherwise the labels are counted and encoded.

    >>> round(float(Multinomial()(2, jnp.zeros(3))), 4)
    1.0986
    """

    outputs: int | None = eqx.field(static=True, default=None)

    convex = True
    lower_bound = 0.0
    curvature = 0.5
    link = "softmax"
    _shift_invariant = True

    def __init__(self, n_classes: int | None = None) -> None:
        self.outputs = read_outputs(n_classes, "n_classes", 2)

    def __call__(self, y: Array, z: Array) -> Array:
        # With the true class's term kept apart, the loss and its derivatives stay accurate when that class is near 1.
        true, leads = _leads(y, z)
        top = jax.lax.stop_gradient(leads).max(axis=-1)
        return top + jnp.log1p(jnp.sum(jnp.exp(leads - top[..., None]) * ~true, axis=-1) + jnp.expm1(-top))

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        true, leads = _leads(y, z)
        wrong, others = -jnp.sum(u * true, axis=-1), u * ~true  # the dual point's probabilities of the other classes
        entropy = jnp.sum(others * jnp.log(jnp.where(others > 0, others, 1)), axis=-1)
        entropy += (1 - wrong) * jnp.log1p(-wrong * (wrong < 1))
        feasible = jnp.all(others >= 0, axis=-1) & (wrong <= 1)
        return jnp.where(feasible, self(y, z) + entropy - jnp.sum(others * leads, axis=-1), jnp.inf)


def _leads(y: Array, z: Array) -> tuple[Array, Array]:
    """Which class is the true one, and how far each prediction is above that one's."""
    true = jnp.arange(z.shape[-1]) == jnp.asarray(y)[..., None]
    return true, z - jnp.sum(jnp.where(true, z, 0), axis=-1, keepdims=True)
