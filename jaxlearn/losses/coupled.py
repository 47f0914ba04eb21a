"""Losses that are not a sum over the rows."""

import abc
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.annotations import Targets
from jaxlearn.losses.base import Loss
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Indices
from jaxlearn.numerics.trees import PyTree
from jaxlearn.numerics.watch import watched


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

    def __call__(self, y: Targets, z: Array) -> Array:
        raise TypeError(f"{type(self).__name__} couples the rows, so one sample has no loss; use total(y, z, weights)")

    def _prepare(self, y: Targets, weights: Array) -> PyTree:
        """Precompute what does not depend on z. `total` accepts the result as its y, with these weights."""
        return y


def couples_rows(loss: Loss) -> bool:
    """Whether the loss is `Coupled`, or has fitted parameters, which depend on all the rows."""
    return isinstance(loss, Coupled) or bool(loss.fitted)


def is_shiftless(loss: Loss) -> bool:
    """Whether an intercept would change nothing. The columns can then be centred without one."""
    return couples_rows(loss) and loss._shift_invariant


class CoupledRisk(Risk):
    """The risk of a coupled loss. Its Hessian in z is not diagonal, so only products with it are available."""

    loss: Coupled

    def __call__(self, z: Array) -> Array:
        z = jnp.where(self.weights > 0, z + self.offset, 0)
        return jnp.asarray(watched(self.loss, "total", self.y, z, self.weights), z.dtype)

    def value_and_slopes(self, z: Array) -> tuple[Array, Array]:
        value, pull_back = jax.vjp(self, z)
        return value, pull_back(jnp.ones_like(value))[0]

    def slopes_by_rows(self, z: Array) -> Callable[[Indices | slice], Array]:
        return self.value_and_slopes(z)[1].__getitem__

    def derivatives(self, z: Array) -> tuple[Array, Array, Array]:
        """The risk, its slopes, and a guess at the Hessian's diagonal. For `Cox` the guess is an upper bound."""
        value, slopes = self.value_and_slopes(z)
        return value, slopes, abs(slopes) + self.weights
