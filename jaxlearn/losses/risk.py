"""The weighted mean of a loss over the rows, as a function of the predictions."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.annotations import Targets
from jaxlearn.losses.base import Loss
from jaxlearn.numerics.arrays import Indices, Predictions, Weights
from jaxlearn.numerics.linalg import epsilon, total
from jaxlearn.numerics.trees import Module, PyTree, Result, replace
from jaxlearn.numerics.watch import watched


class Risk(Module):
    """sum_i weights_i * loss(y_i, z_i + offset_i), with weights that sum to 1, for each lane. z ends with the rows.

    Everything else sees a loss through this class, and this class sees it through autodiff.
    """

    loss: Loss
    y: PyTree
    weights: Weights
    offset: Array

    own_axes = 1  # how many of z's last axes belong to one lane

    def like_z(self, rows: Array) -> Array:
        """One value per row, ready to broadcast against z."""
        return rows

    def on_rows(self, rows: Indices | slice, weights: Weights) -> Self:
        """The risk of these rows alone, with these weights."""
        offset = self.offset[..., rows] if self.offset.ndim else self.offset
        return replace(self, y=jax.tree.map(lambda leaf: leaf[rows], self.y), weights=weights, offset=offset)

    def slopes_by_rows(self, z: Predictions) -> Callable[[Indices | slice], Predictions]:
        """A function that gives the gradient in z at some rows, for the cost of those rows."""
        return lambda rows: self.on_rows(rows, self.weights[rows]).value_and_slopes(z[..., rows])[1]

    def _sample(self, y: Targets, z: Predictions) -> Array:
        try:
            value = jnp.asarray(watched(self.loss, "__call__", y, z), z.dtype)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                "a loss must be a JAX function: use jax.numpy for NumPy and math, and jnp.where for if"
            ) from error
        if value.size != 1:
            raise ValueError(f"loss(y, z) must give one number for one sample, but gave shape {value.shape}")
        return value.reshape(())

    def _each_row(self, fn: Callable[..., Result], *arrays: Array) -> Result:
        """fn(y_i, ...) for every row of every lane, where the arrays are shaped like z."""
        fn = jax.vmap(fn, (0, *[-1] * len(arrays)), -1)
        for _ in range(arrays[0].ndim - self.own_axes):
            fn = jax.vmap(fn, (None, *[0] * len(arrays)))
        return fn(self.y, *arrays)

    def mean(self, values: Array) -> Array:
        return total(_weighted(self.weights, values))

    def _masked(self, z: Predictions) -> Array:
        """z plus the offset, or 0 in rows of no weight: zero times an overflow would be NaN in the derivatives."""
        return jnp.where(self.like_z(self.weights) > 0, z + self.offset, 0)

    def samples(self, z: Predictions) -> Array:
        return self._each_row(self._sample, self._masked(z))

    def __call__(self, z: Predictions) -> Array:
        return self.mean(self.samples(z))

    def value_and_slopes(self, z: Predictions) -> tuple[Array, Array]:
        """The risk and its gradient in z. Row by row, XLA keeps fewer arrays than for the gradient of the sum."""
        values, slopes = self._each_row(jax.value_and_grad(self._sample, argnums=1), self._masked(z))
        return self.mean(values), _weighted(self.like_z(self.weights), slopes).astype(z.dtype)

    def derivatives(self, z: Predictions) -> tuple[Array, Array, Array]:
        """The risk, its gradient in z, and the diagonal of its Hessian in z (0 where that is undefined)."""
        (value, slopes), (_, curvatures) = jax.jvp(self.value_and_slopes, (z,), (jnp.ones_like(z),))
        return value, slopes, jnp.where(jnp.isfinite(curvatures), curvatures, 0)

    def hessian_times(self, z: Predictions, shift: Array) -> Array:
        """The Hessian in z, times a shift of z."""
        z, shift = jnp.broadcast_to(z, shift.shape), shift.astype(z.dtype)  # a product may be in float32
        image = jax.jvp(lambda z: self.value_and_slopes(z)[1], (z,), (shift,))[1]
        return jnp.where(jnp.isfinite(image), image, 0)

    def linearized(self, z: Array) -> PyTree:
        """What `change_of_slopes` needs to multiply by the Hessian at z."""
        return z

    def change_of_slopes(self, point: PyTree, shift: Array) -> Array:
        return self.hessian_times(point, shift)

    def curvatures_within(self, z_and_shift: Array) -> Array:
        """One lane's curvatures at z, or their secants over the shift's root mean square if larger. Never negative.

        Under a loss like Huber's, a row just outside the quadratic zone has no curvature, but a step may move it in.
        """
        z, reach = z_and_shift[0], jnp.sqrt(self.mean(z_and_shift[1] ** 2))
        _, slopes, curvatures = self.derivatives(z + jnp.array([[-1], [0], [1]], z.dtype) * reach)
        change = slopes[2] - slopes[0] - 4 * epsilon(z) * jnp.abs(slopes[1])
        secants = change / (2 * reach + 4 * epsilon(z) * jnp.abs(z + self.offset))
        return jnp.maximum(jnp.maximum(curvatures[1], jnp.where(jnp.isfinite(secants), secants, 0)), 0)

    def fenchel_gap(self, z: Predictions, shrink: Array) -> Array:
        """The mean Fenchel-Young gap between z and `shrink` times the loss's slope at z."""
        z = z + self.offset
        dual = self._each_row(jax.grad(self._sample, argnums=1), z) * self.like_z(shrink[..., None])
        return self.mean(self._each_row(self.loss.fenchel_gap, z, dual).astype(z.dtype))


def _weighted(weights: Weights, values: Array) -> Array:
    # Without the outer mask, XLA on a CPU writes out the weights once for every lane before it sums.
    return jnp.where(weights > 0, weights * jnp.where(weights > 0, values, 0), 0)
