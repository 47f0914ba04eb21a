import abc
from typing import Self

import jax
import jax.numpy as jnp

from jaxlearn.lanes import of_group
from jaxlearn.linalg import epsilon, squared_norm_bound
from jaxlearn.trees import Array, Module, replace

MAX_EXACT_NORM = 2048
SMALLEST_SQUARE = 1e-292  # below it, a mean square in float64 has lost digits to underflow


class Design(Module):
    """The matrix A with z = A x. With an intercept it is [X - mean, 1]; without one it is X.

    Products and `restrict` take all groups at once. The other methods are for the design of one `group`.

    Attributes:
        mean: what was subtracted from each column (0 for the column of ones).
        scale: each column's weighted root mean square, or 1 for a column of zeros.
    """

    mean: Array
    scale: Array

    @property
    def size(self) -> int:
        return self.scale.shape[-1]

    @property
    def precision(self) -> float:
        """The relative rounding error of its products."""
        return epsilon(self.scale)

    @property
    @abc.abstractmethod
    def is_sparse(self) -> bool:
        """Then `to_array` is only for a few columns."""

    @property
    @abc.abstractmethod
    def largest_useful_gram(self) -> int:
        """The size above which products with A and A' cost less than products with their Gram matrix."""

    @abc.abstractmethod
    def times(self, x: Array) -> Array:
        """A x, for each lane. On the host, the result may stay on the device."""

    @abc.abstractmethod
    def transposed_times(self, r: Array) -> Array:
        """A' r, likewise."""

    def gram(self, row_weights: Array) -> Array:
        """A' diag(row_weights) A."""
        return jax.lax.map(
            lambda unit: self.transposed_times(row_weights * self.times(unit)),
            jnp.eye(self.size, dtype=row_weights.dtype),
        )

    @abc.abstractmethod
    def gram_diagonal(self, row_weights: Array) -> Array:
        """The diagonal of `gram`."""

    def squared_norm_bound(self, row_weights: Array, uncentred: bool) -> Array:
        """An upper bound on the top eigenvalue of `gram`, or of that of [X, 1]. For a wide sparse X it is the trace."""
        mean = self.mean * uncentred
        if not self.is_sparse:
            return squared_norm_bound(jnp.sqrt(row_weights)[:, None] * (self.to_array() + mean))
        if self.size > MAX_EXACT_NORM:
            return jnp.sum(self.gram_diagonal(row_weights) + mean**2)
        ones = (jnp.arange(self.size) == self.size - 1) * mean.any()
        gram = self.gram(row_weights) + jnp.outer(mean, mean + ones) + jnp.outer(ones, mean)
        return jnp.sqrt(squared_norm_bound(gram))

    @abc.abstractmethod
    def restrict(self, columns: Array) -> "Design":
        """The design of these columns alone. Unless it is sparse, each group may have its own."""

    def group(self, index: Array) -> Self:
        return replace(self, mean=of_group(self.mean, index), scale=of_group(self.scale, index))

    def on_device(self) -> "Design":
        """The design with its large arrays where its products run."""
        return self

    def traceable(self) -> "Design":
        """The design in a form that compiled code can take."""
        return self

    @abc.abstractmethod
    def to_array(self) -> Array:
        """A as a dense array."""


class View(Design):
    """A design that is computed from another one's products."""

    inner: Design

    @property
    def is_sparse(self) -> bool:
        return self.inner.is_sparse

    @property
    def precision(self) -> float:
        return self.inner.precision

    @property
    def largest_useful_gram(self) -> int:
        return self.inner.largest_useful_gram

    def group(self, index: Array) -> Self:
        return replace(super().group(index), inner=self.inner.group(index))

    def on_device(self) -> Self:
        return replace(self, inner=self.inner.on_device())

    def traceable(self) -> Self:
        return replace(self, inner=self.inner.traceable())
