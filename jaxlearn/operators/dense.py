"""A dense design, centred explicitly: subtracting the means after a product loses too many digits."""

import functools
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Count, Indices, Mask, Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import contract, epsilon, indices_of, over_tiles, squared_norm_bound, thin_svd
from jaxlearn.numerics.passes import PRODUCT, counted
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import Carry, replace
from jaxlearn.operators.base import Design, Visit, or_one, root_mean_square


class Dense(Design):
    columns: Float[Array, "size rows"]  # as rows, which makes products faster and `take` a plain copy
    is_sharded: bool = eqx.field(static=True, default=False)  # by rows, which must then not be gathered

    @classmethod
    def of(cls, X: Matrix, weights: Weights, intercept: bool, centre: bool) -> tuple["Dense", Vector]:
        """The design of X, and each column's standard deviation. A row without a weight becomes zeros."""
        (n, p), ones = X.shape, jnp.ones(X.shape[1] + intercept, weights.dtype)
        width = min(storage.lines_at_once(n), p)

        def fill(first: Count, _: Mask, done: tuple[Dense, Vector]) -> tuple[Dense, Vector]:
            block = jax.lax.dynamic_slice_in_dim(X, first, width, axis=1).T.astype(weights.dtype)
            new = cls._of_block(jax.lax.optimization_barrier(block), weights, centre)
            write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=0)
            return jax.tree.map(write, done, new)

        blank = cls(0 * ones, ones, jnp.ones((len(ones), n), weights.dtype)), 0 * ones
        return over_tiles(p, width, fill, blank)

    @classmethod
    def _of_block(cls, columns: Matrix, weights: Weights, centre: bool) -> tuple["Dense", Vector]:
        # Subtracting a row first makes a constant column exactly zero. An index would gather a sharded X.
        row = jnp.where(jnp.arange(len(weights)) == jnp.argmax(weights), columns, 0).sum(axis=1)
        shifted = jnp.where(weights > 0, columns - row[:, None], 0)
        rest, peak = (weights * shifted).sum(axis=1), abs(shifted).max(axis=1)
        centred = shifted - rest[:, None]
        deviation = root_mean_square((weights * (centred * (1 / peak)[:, None]) ** 2).sum(axis=1), peak)
        scale = or_one(deviation if centre else jnp.hypot(deviation, row + rest))
        columns = jnp.where(weights > 0, centred if centre else columns, 0) * (1 / scale)[:, None]
        return cls(centre * (row + rest), scale, columns), deviation

    @classmethod
    def of_columns(cls, columns: Matrix, weights: Weights) -> "Dense":
        """The design with these columns, uncentred."""
        scale = or_one(jnp.sqrt(contract(weights, columns**2, 0, 1)))
        return cls(jnp.zeros_like(scale), scale, columns / scale[:, None])

    @property
    def shape(self) -> Shape:
        return Shape(self.columns.shape[1], self.size)

    def mv(self, x: Vector) -> Predictions:
        return counted(contract((x * self.scale).astype(self.columns.dtype), self.columns, 0, 0))

    def rmv(self, r: Predictions) -> Vector:
        # Under `vmap`, this order is twice as fast on a CPU. The barrier keeps XLA from swapping it.
        r = counted(r).astype(self.columns.dtype)
        return jax.lax.optimization_barrier(contract(self.columns, r, 1, 0)) * self.scale

    def mv_on_rows(self, rows: Indices, x: Vector) -> Predictions:
        return self._counted_rows(contract(x * self.scale, self.columns[:, rows], 0, 0))

    def rmv_on_rows(self, rows: Indices, r: Predictions) -> Vector:
        return contract(self.columns[:, rows], self._counted_rows(r), 1, 0) * self.scale

    def fold_column(self, index: Count, added: Scalar, visit: Visit[Carry], carry: Carry) -> Carry:
        return visit(carry, slice(None), self._counted_column(self.columns[index] * self.scale[index] + added))

    def squared_row_norms(self, added: Vector) -> Weights:
        return ((self.to_array() + added[:, None]) ** 2).sum(axis=0)

    def gram(self, weights: Weights, in_float32: bool = False) -> Matrix:
        size, dtype = or_one(abs(weights).max()), jnp.float32 if in_float32 else self.columns.dtype
        n = len(weights)
        height = n if self.is_sharded else min(max(storage.lines_at_once(self.size), storage.GRAM_ROWS), n)

        def add(first: Count | int, is_new: Mask | bool, gram: Matrix) -> Matrix:
            tile = jax.lax.dynamic_slice_in_dim(self.columns, first, height, -1)
            shares = jnp.where(is_new, jax.lax.dynamic_slice_in_dim(weights, first, height, -1) / size, 0)
            return gram + contract((shares * tile).astype(dtype), tile.astype(dtype), 1, 1)

        blank = jnp.zeros((self.size, self.size), dtype)
        gram = add(0, True, blank) if height == n else over_tiles(n, height, add, blank)
        return counted(gram, PRODUCT * self.size) * (size * self.scale) * self.scale[:, None]

    def gram_of_few(self, weights: Weights) -> Matrix:
        if self.is_sharded:
            return self.gram(weights)
        return gram_of_used_rows(self.columns, jnp.sqrt(weights), 0 * self.scale) * self.scale * self.scale[:, None]

    def on_columns(self, fn: Callable[[Predictions], Vector]) -> Matrix:
        return jax.vmap(fn)(self.to_array())

    def unit_columns(self) -> Matrix:
        return self.columns

    def gram_of_rows(self) -> Matrix:
        return contract(self.to_array(), self.to_array(), 0, 0)

    def principal_components(self, used: Mask) -> tuple[Vector, Matrix]:
        _, s, ut = thin_svd(self.to_array() * used)
        return jnp.where(s > 4 * epsilon(s) * s[0], s, 0), ut

    def rounding_scales(self) -> Vector:
        """Times epsilon, a bound on the noise that centring and an SVD leave in each column."""
        return jnp.hypot(self.scale * max(self.columns.shape) ** 0.5, self.mean)

    def gram_diagonal(self, weights: Weights) -> Vector:
        return (weights * self.columns**2).sum(axis=1) * self.scale**2

    def squared_norm_bound(self, weights: Weights, uncentred: bool) -> Scalar:
        return squared_norm_bound(jnp.sqrt(weights) * (self.to_array() + uncentred * self.mean[:, None]))

    def take(self, indices: Indices, needed: Mask) -> "Dense":
        return jax.tree.map(lambda array: array.at[indices].get(mode="promise_in_bounds"), self)

    def in_float32(self) -> "Dense":
        return replace(self, columns=self.columns.astype(jnp.float32))

    def to_array(self) -> Float[Array, "size rows"]:
        """The transpose of A."""
        return self.columns * self.scale[:, None]


def gram_of_used_rows(columns: Float[Array, "size rows"], roots: Weights, centre: Vector) -> Matrix:
    """The Gram matrix of the rows roots_i * (row_i - centre). Rows whose root is zero cost nothing."""
    size, n = columns.shape
    height = min(storage.GRAM_ROWS, n)
    order = jnp.pad(indices_of(roots > 0), (0, -n % height), constant_values=n)

    def add(index: Count, gram: Matrix) -> Matrix:
        rows = jax.lax.dynamic_slice_in_dim(order, index * height, height)
        chunk = (columns.at[:, rows].get(mode="clip") - centre[:, None]) * roots.at[rows].get(mode="fill", fill_value=0)
        return gram + counted(contract(chunk, chunk, 1, 1), PRODUCT * max(size * height / n, 1))

    return jax.lax.fori_loop(0, -(-jnp.sum(roots > 0) // height), add, jnp.zeros((size, size), columns.dtype))
