"""Losses that are no sum over the rows."""

import abc

import jax
import jax.numpy as jnp

from jaxlearn.lanes import compiled, fetched
from jaxlearn.losses.base import Loss
from jaxlearn.losses.risk import Risk
from jaxlearn.trees import Array, PyTree


class Coupled(Loss):
    """Base class of smooth losses that couple the rows. A subclass defines `total` in place of a per-sample value.

    `cross_validate` scores a fold by what its held-out rows add to the total of its training rows.

    >>> class Pairwise(Coupled):  # the squared errors of all differences between two rows
    ...     convex, lower_bound = True, 0.0
    ...     def total(self, y, z, weights):
    ...         return weights @ (y - z - weights @ (y - z) / weights.sum()) ** 2
    >>> float(Pairwise().total(jnp.array([1.0, 3.0]), jnp.zeros(2), jnp.ones(2)))
    2.0
    """

    @abc.abstractmethod
    def total(self, y: PyTree, z: Array, weights: Array) -> Array:
        """The loss of all rows. It doubles when the weights do, and ignores a row whose weight is 0."""

    def __call__(self, y: PyTree, z: Array) -> Array:
        raise TypeError(f"{type(self).__name__} couples the rows, so one sample has no loss; use total(y, z, weights)")

    def _prepare(self, y: PyTree) -> PyTree:
        """y in a form that `total` takes too, with the work done that does not depend on z or the weights."""
        return y


def is_shiftless(loss: Loss) -> bool:
    """Whether an intercept would change nothing. The columns can then be centred without one."""
    return isinstance(loss, Coupled) and loss._shift_invariant


class CoupledRisk(Risk):
    """Its Hessian in z is not diagonal, so it is known through `bend` alone."""

    loss: Coupled

    def __call__(self, z: Array) -> Array:
        def total(z: Array, weights: Array) -> Array:
            return jnp.asarray(self.loss.total(self.y, jnp.where(weights > 0, z, 0), weights), z.dtype)

        return jnp.vectorize(total, signature="(n),(n)->()")(z + self.offset, self.weights)

    @compiled
    def value_and_slopes(self, z: Array) -> tuple[Array, Array]:
        value, pull_back = jax.vjp(self, z)
        return value, pull_back(jnp.ones_like(value))[0]

    def derivatives(self, z: Array) -> tuple[Array, Array, Array]:
        """In place of the Hessian's diagonal, a guess at its size, which for `Cox` is a bound."""
        value, slopes = self.value_and_slopes(z)
        return value, slopes, abs(slopes) + self.weights

    @fetched
    @compiled
    def bend(self, z: Array, shift: Array) -> Array:
        """Many shifts of one z share the work on that z."""
        if z.ndim == shift.ndim:
            return super().bend(z, shift)
        return jax.vmap(lambda shift: self.bend(z, shift))(shift)
