"""The weighted mean of a loss over the rows, as a function of the predictions."""

import jax
import jax.numpy as jnp

from jaxlearn.lanes import fetched, per_lane
from jaxlearn.linalg import epsilon
from jaxlearn.losses.base import Loss
from jaxlearn.trees import Array, Module, PyTree


class Risk(Module):
    """sum_i weights_i * loss(y_i, z_i + offset_i), with weights that sum to 1, for one lane.

    Everything else sees a loss through this class, and this class sees it through autodiff.
    """

    loss: Loss
    y: PyTree
    weights: Array
    offset: Array

    def _sample(self, y: PyTree, z: Array) -> Array:
        try:
            value = jnp.asarray(self.loss(y, z), z.dtype)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                "a loss must be a JAX function: use jax.numpy for NumPy and math, and jnp.where for if"
            ) from error
        if value.size != 1:
            raise ValueError(f"loss(y, z) must give one number for one sample, but gave shape {value.shape}")
        return value.reshape(())

    def _mask(self, values: Array) -> Array:
        return jnp.where(self.weights > 0, values, 0)

    def mean(self, values: Array) -> Array:
        return jnp.sum(self.weights * self._mask(values))

    def samples(self, z: Array) -> Array:
        # z is masked too, because a zero weight times an overflow is NaN in the derivatives.
        return jax.vmap(self._sample)(self.y, self._mask(z + self.offset))

    def __call__(self, z: Array) -> Array:
        return self.mean(self.samples(z))

    @per_lane
    def value_and_slopes(self, z: Array) -> tuple[Array, Array]:
        """The risk and its gradient in z."""
        return jax.value_and_grad(self)(z)

    def derivatives(self, z: Array) -> tuple[Array, Array, Array]:
        """The risk, its gradient in z, and the diagonal of its Hessian in z (0 where that is undefined)."""
        (value, slopes), (_, curvatures) = jax.jvp(self.value_and_slopes, (z,), (jnp.ones_like(z),))
        return value, slopes, jnp.where(jnp.isfinite(curvatures), curvatures, 0)

    def curvatures_within(self, z: Array, reach: Array) -> Array:
        """The Hessian's diagonal in z, raised to the mean curvature within `reach`, and never negative.

        A row just outside the quadratic zone of a loss like Huber's has no curvature, though a step will meet some.
        """
        _, slopes, curvatures = jax.vmap(self.derivatives)(z + jnp.array([[-1], [0], [1]], z.dtype) * reach)
        change = slopes[2] - slopes[0] - 4 * epsilon(z) * jnp.abs(slopes[1])
        secants = change / (2 * reach + 4 * epsilon(z) * jnp.abs(z + self.offset))
        return jnp.maximum(jnp.maximum(curvatures[1], jnp.where(jnp.isfinite(secants), secants, 0)), 0)

    @fetched
    @per_lane
    def fenchel_gap(self, z: Array, shrink: Array) -> Array:
        """The mean Fenchel-Young gap between z and `shrink` times the loss's slope at z."""
        z = z + self.offset
        slopes = jax.vmap(jax.grad(self._sample, argnums=1))(self.y, z)
        return self.mean(jax.vmap(self.loss.fenchel_gap)(self.y, z, shrink * slopes).astype(z.dtype))
