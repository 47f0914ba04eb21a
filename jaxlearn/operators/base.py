import abc
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Indices, Mask, Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import epsilon, inner, squared_norm_bound
from jaxlearn.numerics.passes import PRODUCT, counted
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import Carry, Module, replace

MAX_EXACT_NORM = 2048
PRODUCTS_AT_ONCE = 8

Visit = Callable[[Carry, Indices | slice, Array], Carry]


class Design(Module):
    """The design A with z = A x, for one weighting of the rows. With an intercept it is [X - mean, 1].

    The columns are stored at unit scale, so that float32 has the range for any X.

    Attributes:
        mean: what was subtracted from each column (0 for the column of ones).
        scale: each column's weighted root mean square, or 1 for a column of zeros.
    """

    mean: Vector
    scale: Vector

    @property
    def size(self) -> int:
        return self.scale.shape[-1]

    @property
    @abc.abstractmethod
    def shape(self) -> Shape: ...

    @property
    def is_sparse(self) -> bool:
        return self.shape.entries is not None

    @abc.abstractmethod
    def mv(self, x: Vector) -> Predictions:
        """A x."""

    @abc.abstractmethod
    def rmv(self, r: Predictions) -> Vector:
        """A' r."""

    def indexed(self) -> Self:
        """The design with any index that `mv_on_rows`, `rmv_on_rows` and `fold_column` need to find their entries."""
        return self

    def mv_on_rows(self, rows: Indices, x: Vector) -> Predictions:
        """A[rows] x."""
        return self.mv(x)[rows]

    def rmv_on_rows(self, rows: Indices, r: Predictions) -> Vector:
        """A[rows]' r."""
        return self.rmv(jnp.zeros(self.shape.rows, r.dtype).at[rows].add(r))

    def fold_column(self, index: Count, added: Scalar, visit: Visit[Carry], carry: Carry) -> Carry:
        """Call visit(carry, rows, values) on pieces of a column. In rows with a weight, they sum to it plus `added`."""
        column = self.mv((jnp.arange(self.size) == index).astype(self.scale.dtype))
        return visit(carry, slice(None), column + added)

    def squared_row_norms(self, added: Vector) -> Weights:
        """Each row's squared norm, after these constants are added to the columns."""

        def add(index: Count, totals: Weights) -> Weights:
            return self.fold_column(index, added[index], lambda totals, _, column: totals + column**2, totals)

        return jax.lax.fori_loop(0, self.size, add, jnp.zeros(self.shape.rows, added.dtype))

    def gram(self, weights: Weights, in_float32: bool = False) -> Matrix:
        """A' diag(weights) A, which with `in_float32` may have only seven digits."""
        design = self.in_float32() if in_float32 else self
        return design.on_columns(lambda column: design.rmv(weights * column))

    def gram_of_few(self, weights: Weights) -> Matrix:
        """`gram`, for weights that are mostly zero and never negative. It has no derivatives."""
        return self.gram(weights)

    def on_columns(self, fn: Callable[[Predictions], Vector]) -> Matrix:
        """fn of each column of A, stacked. Only a few columns exist at a time."""
        return self._on_unit_vectors(lambda unit: fn(self.mv(unit)), self.size)

    def _on_unit_vectors(self, fn: Callable[[Vector], Vector], size: int) -> Matrix:
        def of_index(index: Count) -> Vector:
            return fn((jnp.arange(size) == index).astype(self.scale.dtype))

        return jax.lax.map(of_index, jnp.arange(size + -size % PRODUCTS_AT_ONCE), batch_size=PRODUCTS_AT_ONCE)[:size]

    def unit_columns(self) -> Matrix:
        """The columns over their scales, as the rows of a dense array."""
        return self.on_columns(lambda column: column) / self.scale[:, None]

    def gram_of_rows(self) -> Matrix:
        """A A'."""
        return self._on_unit_vectors(lambda unit: self.mv(self.rmv(unit)), self.shape.rows)

    def principal_components(self, used: Mask) -> tuple[Vector, Matrix]:
        """The singular values (0 if only rounding) and left vectors (as rows) of the used rows of a wide A."""
        values, vectors = jnp.linalg.eigh(jnp.where(used & used[:, None], self.gram_of_rows(), 0))
        return jnp.sqrt(jnp.where(values > 4 * len(values) * epsilon(values) * values[-1], values, 0)), vectors.T

    def centring_error(self, x: Vector) -> Scalar:
        """The rounding of an intercept for the uncentred columns, which has to cancel their means."""
        return 1.5 * epsilon(x) * inner(abs(self.mean), abs(x))

    def gram_diagonal(self, weights: Weights) -> Vector:
        """The diagonal of `gram`."""
        return self.on_columns(lambda column: inner(weights, column**2))

    def squared_norm_bound(self, weights: Weights, uncentred: bool) -> Scalar:
        """An upper bound on the top eigenvalue of `gram`, or of that of [X, 1]. With many columns it is the trace."""
        mean = self.mean * uncentred
        if self.size > MAX_EXACT_NORM:
            return jnp.sum(self.gram_diagonal(weights) + mean**2)
        ones = (jnp.arange(self.size) == self.size - 1) * mean.any()
        return jnp.sqrt(squared_norm_bound(self.gram(weights) + jnp.outer(mean, mean + ones) + jnp.outer(ones, mean)))

    @abc.abstractmethod
    def take(self, indices: Indices, needed: Mask) -> "Design":
        """The design of these columns alone. A sparse one makes zeros of those that are not needed."""

    @abc.abstractmethod
    def in_float32(self) -> "Design":
        """The design with faster products, which have seven digits. No certificate may depend on them."""

    def _counted_rows(self, r: Predictions) -> Predictions:
        """r, marked with the passes that a product with len(r) of the rows costs."""
        return counted(r, PRODUCT * len(r) / self.shape.rows)

    def _counted_column(self, values: Array) -> Array:
        return counted(values, PRODUCT / self.size)

    def divided_by(self, divisor: Vector) -> Self:
        """The design of the columns over `divisor`."""
        return replace(self, mean=self.mean / divisor, scale=self.scale / divisor)


def root_mean_square(mean_square: Vector, peak: Vector) -> Vector:
    """A column's root mean square, from the mean square of column / peak, which cannot overflow."""
    return jnp.where(peak == 0, 0, peak * jnp.sqrt(mean_square))


def or_one(scale: Vector) -> Vector:
    return jnp.where(scale == 0, 1, scale)
