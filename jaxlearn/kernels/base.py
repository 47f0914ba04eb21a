"""What a kernel is, and the algebra of kernels."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import Number, TableLike
from jaxlearn.kernels import tiles
from jaxlearn.kernels.rows import place_rows, without_empty_columns
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Matrix, Scalar, Vector
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.tracing import is_on_host
from jaxlearn.numerics.trees import Module, as_pytree, cast_floats, non_negative
from jaxlearn.numerics.watch import watched
from jaxlearn.operators import SparseMatrix
from jaxlearn.tables import read_matrix, to_dense

ROWS_AT_ONCE = 64  # bounds the memory of a function whose work XLA cannot fuse


class Kernel(Module):
    """Base class of kernels. A subclass defines `__call__(x, z)` for two rows.

    Attributes:
        definite: every matrix of the kernel is known to be positive semi-definite. Otherwise each fit checks its own.

    >>> class Cauchy(Kernel):
    ...     def __call__(self, x, z):
    ...         return 1 / (1 + jnp.sum((x - z) ** 2))
    >>> (2 * Cauchy() + 1).matrix([[0.0], [1.0]]).tolist()
    [[3.0, 2.0], [2.0, 3.0]]
    """

    definite = False
    _ignores_zeros = False  # the order of the columns does not matter, nor one that is zero in both rows
    __array_ufunc__ = None  # so that a NumPy number times a kernel reaches __rmul__

    @abc.abstractmethod
    def __call__(self, x: Vector, z: Array) -> Array:
        """The inner product of the features of two rows."""

    def matrix(self, X: TableLike, Z: TableLike | None = None) -> np.ndarray:
        """k(x, z) for each row x of X and each row z of Z, which is X by default.

        NumPy data is computed in float64. JAX data keeps its precision, and gives a JAX array.
        """
        tables, on_host = (X, X if Z is None else Z), is_on_host(self, X, Z)
        left, right = (read_matrix(rows)[0] if on_host else jnp.asarray(to_dense(rows)) * 1.0 for rows in tables)
        if left.shape[1:] != right.shape[1:]:
            raise ValueError(f"X and Z must have the same columns, but have the shapes {left.shape} and {right.shape}")
        if not on_host:
            return _matrix(cast_floats(self, left.dtype), left, right.astype(left.dtype))
        height, width = left.shape[0], right.shape[0]
        if not (height and width):
            return np.zeros((height, width))
        left, right = without_empty_columns(self, left, right)
        with in_float64():
            padded = fetch(_matrix(cast_floats(self, float), place_rows(left), place_rows(right)))
        return padded[:height, :width].copy()

    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        """The matrix of a few dense rows against all those of Z."""
        return _on_dense_rows(lambda Z: _pairs(self, X, Z), X, Z)

    def __add__(self, other: Callable[[Array, Array], Array] | Number) -> "Kernel":
        return Sum(_term(self), _term(other))

    def __mul__(self, other: Callable[[Array, Array], Array] | Number) -> "Kernel":
        return Product(_term(self), _term(other))

    __radd__, __rmul__ = __add__, __mul__

    def __str__(self) -> str:
        return type(self).__name__


_matrix: Callable[..., Any] = compiled(tiles.matrix, lambda _, X, Z: not storage.fits_in_cache(X.shape[0] * Z.shape[0]))


def _on_dense_rows(block: Callable[[Matrix], Matrix], X: Matrix, Z: Rows) -> Matrix:
    return tiles.map_rows(lambda rows: block(rows).T, Z, len(X)).T if isinstance(Z, SparseMatrix) else block(Z)


def _pairs(kernel: Kernel, X: Matrix, Z: Matrix) -> Matrix:
    def pair(x: Vector, z: Array) -> Array:
        try:
            value = jnp.asarray(watched(kernel, "__call__", x, z), X.dtype)
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError("a kernel must be a JAX function of two rows: use jax.numpy for NumPy and math") from error
        if value.size != 1:
            raise ValueError(f"kernel(x, z) must give one number for two rows, but gave shape {value.shape}")
        return value.reshape(())

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(lambda x: jax.vmap(pair, (None, 0))(x, Z), X, batch_size=ROWS_AT_ONCE)


class Custom(Kernel):
    """A user's function `fn(x, z)` of two rows. A bare function that is given as a kernel becomes one of these.

    Args:
        fn: a pure, symmetric JAX function, or a callable pytree whose leaves are its parameters.
        definite: its matrices are known to be positive semi-definite, which saves checking them.

    >>> float(Custom(lambda x, z: jnp.minimum(x, z).sum())(jnp.array([1.0, 5.0]), jnp.array([2.0, 3.0])))
    4.0
    """

    fn: Callable[[Array, Array], Array]
    definite: bool = eqx.field(static=True, default=False)

    def __init__(self, fn: Callable[[Array, Array], Array], *, definite: bool = False) -> None:
        self.fn, self.definite = as_pytree(fn, "the kernel"), bool(definite)

    def __call__(self, x: Vector, z: Array) -> Array:
        return self.fn(x, z)


class BuiltIn(Kernel):
    """A kernel that is written for whole tiles."""

    _ignores_zeros = True

    def __call__(self, x: Vector, z: Array) -> Array:
        return self._block(*(jnp.atleast_1d(jnp.asarray(row) * 1.0)[None] for row in (x, z)))[0, 0]

    @abc.abstractmethod
    def _block(self, X: Matrix, Z: Rows) -> Matrix: ...


class Whole(Kernel):
    """A kernel that is no function of two rows alone, so it cannot be part of another."""

    def __call__(self, x: Vector, z: Array) -> Array:
        raise TypeError(f"{type(self).__name__} is not a function of two rows; pass it to an Objective by itself")


class Constant(BuiltIn):
    value: Scalar

    definite = True

    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return self.value * jnp.ones((X.shape[0], Z.shape[0]), X.dtype)


class _Pair(BuiltIn):
    left: Kernel
    right: Kernel

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return self.left.definite and self.right.definite

    @property
    def _ignores_zeros(self) -> bool:  # type: ignore[override]
        return self.left._ignores_zeros and self.right._ignores_zeros


class Sum(_Pair):
    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return self.left._block(X, Z) + self.right._block(X, Z)


class Product(_Pair):
    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return self.left._block(X, Z) * self.right._block(X, Z)


class Standardized(BuiltIn):
    """A kernel of the columns (x - mean) / scale, as `standardize=True` fits it."""

    kernel: Kernel
    mean: Vector
    scale: Vector

    _ignores_zeros = False

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return self.kernel.definite

    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return _on_dense_rows(lambda Z: self.kernel._block(*((rows - self.mean) / self.scale for rows in (X, Z))), X, Z)


def as_kernel(kernel: Kernel | Callable[[Array, Array], Array]) -> Kernel:
    if isinstance(kernel, str):
        raise TypeError(f"the kernel must be an object such as kernels.RBF(gamma), or a function, not {kernel!r}")
    return kernel if isinstance(kernel, Kernel) else Custom(kernel)


def _term(term: Callable[[Array, Array], Array] | Number) -> Kernel:
    if isinstance(term, Whole):
        raise TypeError(f"{term} cannot be part of a sum or a product; combine the kernels or their matrices first")
    return as_kernel(term) if callable(term) else Constant(non_negative(term, "a number in a kernel"))
