"""A kernel's matrix and its products, computed for a few rows at a time."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Count, Indices, Matrix, Weights
from jaxlearn.numerics.lanes import max_over_lanes
from jaxlearn.numerics.linalg import contract, indices_of, over_tiles, product
from jaxlearn.operators import SparseMatrix

Rows = Matrix | SparseMatrix


class TiledKernel(Protocol):
    """What tiles need of a kernel."""

    @property
    def _ignores_zeros(self) -> bool: ...

    def _block(self, X: Matrix, Z: Rows) -> Matrix: ...


def take_rows(X: Rows, indices: Indices) -> Matrix:
    return X.rows(indices) if isinstance(X, SparseMatrix) else X.at[indices].get(mode="clip")


def map_rows(fn: Callable[[Matrix], Array], X: Rows, width: int) -> Array:
    """Apply fn to a few dense rows at a time, and stack the results. fn makes about `width` numbers for each row."""
    n = X.shape[0]
    height = min(storage.tile_height(width, X.shape[1]), n)
    if height == n:
        return fn(X.toarray() if isinstance(X, SparseMatrix) else X)

    def tile(first: Count) -> Array:
        return fn(take_rows(X, first + jnp.arange(height)))

    def fill(first: Count, _: Array, whole: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(whole, tile(first), first, 0)

    like = jax.eval_shape(tile, 0)
    return over_tiles(n, height, fill, jnp.zeros((n, *like.shape[1:]), like.dtype))


def matrix(kernel: TiledKernel, X: Rows, Z: Rows) -> Matrix:
    return map_rows(lambda rows: kernel._block(rows, Z), X, Z.shape[0])


def against(kernel: TiledKernel, X: Rows, indices: Indices) -> Matrix:
    """Some rows of the matrix of X."""
    return map_rows(lambda chunk: kernel._block(take_rows(X, chunk[:, 0]), X), indices[:, None], max(X.shape))


def submatrix(kernel: TiledKernel, X: Rows, indices: Indices) -> Matrix:
    """The kernel's matrix among some rows of X. Sparse rows may be too long to make dense all at once."""
    if isinstance(X, SparseMatrix):
        return map_rows(lambda chunk: against(kernel, X, chunk[:, 0])[:, indices], indices[:, None], max(X.shape))
    return matrix(kernel, X[indices], X[indices])


def diagonal(kernel: TiledKernel, X: Rows) -> Weights:
    return map_rows(jax.vmap(lambda x: kernel._block(x[None], x[None])[0, 0]), X, 1)


def times(kernel: TiledKernel, coef: Float[Array, "*fits basis"], Z: Rows, X: Rows) -> Float[Array, "*fits rows"]:
    """sum_j coef_j k(x, z_j) for each row x of X."""
    of_tile = jax.checkpoint(lambda rows: contract(kernel._block(rows, Z), coef, 1, coef.ndim - 1))
    return jnp.moveaxis(map_rows(of_tile, X, Z.shape[0]), 0, -1)


def times_on_support(kernel: TiledKernel, coef: Weights, Z: Rows, X: Rows) -> Weights:
    """`times`, where Z has the rows of X. It skips rows whose coef is zero in every lane, and has no derivatives."""
    n, used = X.shape[0], max_over_lanes(coef != 0)
    height = min(storage.tile_height(*X.shape), n)
    order = jnp.pad(indices_of(used), (0, -n % height), constant_values=n)

    def add(index: Count, total: Weights) -> Weights:
        rows = jax.lax.dynamic_slice_in_dim(order, index * height, height)
        block = kernel._block(take_rows(Z, jnp.minimum(rows, n - 1)), X)
        return total + product(coef.at[rows].get(mode="fill", fill_value=0), block)

    return jax.lax.fori_loop(0, -(-used.sum() // height), add, jnp.zeros_like(coef))
