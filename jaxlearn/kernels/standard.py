"""The built-in kernels."""

import numbers
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.kernels.base import BuiltIn, Whole
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics.arrays import Matrix, Scalar
from jaxlearn.numerics.linalg import epsilon, product
from jaxlearn.numerics.trees import non_negative, positive, scalar
from jaxlearn.operators import SparseMatrix

FEW_COLUMNS = 16  # a sum over at most this many columns is unrolled, which lets XLA vectorize it


class Linear(BuiltIn):
    """x . z. It is fitted on X itself, as with no kernel, and never builds its matrix.

    >>> Linear().matrix([[1.0, 2.0]], [[3.0, 4.0]]).tolist()
    [[11.0]]
    """

    definite = True

    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return _inner_products(X, Z)


class Polynomial(BuiltIn):
    """(gamma * x . z + coef0)^degree.

    >>> Polynomial(degree=2).matrix([[1.0, 2.0]], [[3.0, 4.0]]).tolist()
    [[144.0]]
    """

    degree: int = eqx.field(static=True)
    gamma: Scalar
    coef0: Scalar
    definite: bool = eqx.field(static=True, default=False, repr=False)

    def __init__(self, degree: float = 3, gamma: float = 1.0, coef0: float = 1.0) -> None:
        if not (isinstance(degree, numbers.Real) and degree >= 0 and float(degree).is_integer()):
            raise ValueError(f"degree must be a whole number that is not negative, but got {degree!r}")
        self.degree, self.gamma = int(degree), non_negative(gamma, "gamma")
        self.coef0 = scalar(coef0, "coef0", "finite", np.isfinite)
        self.definite = isinstance(self.coef0, float) and self.coef0 >= 0

    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return (self.gamma * _inner_products(X, Z) + self.coef0) ** self.degree


class RBF(BuiltIn):
    """The Gaussian kernel exp(-gamma * |x - z|^2). For a width sigma, gamma is 1 / (2 sigma^2).

    >>> RBF(gamma=0.5).matrix([[0.0]], [[0.0], [2.0]]).round(4).tolist()
    [[1.0, 0.1353]]
    """

    gamma: Scalar

    definite = True

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = positive(gamma, "gamma")

    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return jnp.exp(-self.gamma * _squared_distances(X, Z))


class Laplacian(BuiltIn):
    """exp(-gamma * |x - z|_1), with the sum of absolute differences, as in scikit-learn.

    >>> Laplacian(gamma=0.5).matrix([[0.0, 0.0]], [[1.0, -1.0]]).round(4).tolist()
    [[0.3679]]
    """

    gamma: Scalar

    definite = True

    def __init__(self, gamma: float = 1.0) -> None:
        self.gamma = positive(gamma, "gamma")

    def _block(self, X: Matrix, Z: Rows) -> Matrix:
        return jnp.exp(-self.gamma * _summed(jnp.abs, X, Z))


class Precomputed(Whole):
    """X is the kernel's n x n matrix. To predict, give the kernel between the new rows and all n training rows.

    >>> import jaxlearn as jl
    >>> K = RBF().matrix([[0.0], [1.0], [2.0]])
    >>> ridge = jl.Objective(jl.losses.Squared(), jl.penalties.L2(), kernel=Precomputed())
    >>> jl.path(ridge, K, [1.0, 5.0, 2.0], [1e-5])[0].predict(K[:2]).round(2).tolist()
    [1.0, 5.0]
    """


def _inner_products(X: Matrix, Z: Rows) -> Matrix:
    return Z.times(X) if isinstance(Z, SparseMatrix) else product(X, Z, 1)


def _summed(fn: Callable[[Array], Array], X: Matrix, Z: Rows) -> Matrix:
    """The sum over the columns of fn(x - z)."""
    if isinstance(Z, SparseMatrix):
        return jax.lax.map(lambda x: _summed_over_entries(fn, x, Z), X)
    if X.shape[1] > FEW_COLUMNS:
        return fn(X[:, None] - Z).sum(axis=-1)
    return sum(fn(x[:, None] - z) for x, z in zip(X.T, Z.T, strict=True))  # type: ignore[return-value]


def _summed_over_entries(fn: Callable[[Array], Array], x: Array, Z: SparseMatrix) -> Array:
    """`_summed` for one x and a sparse Z. The terms where z is zero sum to all of fn(x), less those where it is not.

    That would cancel if both rows share a large value, such as a date. So each term is split into a multiple of the
    total's rounding unit, whose sums are exact, and a small remainder.
    """
    chunks, unit = Z.by_row, jax.lax.stop_gradient(2 * fn(x).sum())

    def split(terms: Array) -> tuple[Array, Array]:
        coarse = jax.lax.stop_gradient((terms + unit) - unit)
        return coarse, terms - coarse

    met = jnp.where(chunks.values != 0, x.at[chunks.places].get(mode="promise_in_bounds"), 0)
    (coarse, fine), (met_coarse, met_fine) = split(fn(x)), split(fn(met))
    rest = coarse.sum() - chunks.sums(met_coarse, Z.shape[0])
    return jnp.maximum(rest + (fine.sum() + chunks.sums(fn(met - chunks.values) - met_fine, Z.shape[0])), 0)


def _squared_distances(X: Matrix, Z: Rows) -> Matrix:
    # Expanding the square is fast, but cancels for nearby rows far from the origin, where the kernel is largest.
    if isinstance(Z, SparseMatrix) or X.shape[1] <= FEW_COLUMNS or X.dtype == np.float32:
        return _summed(jnp.square, X, Z)
    X, Z = X - Z[0], Z - Z[0]
    sizes = (X * X).sum(axis=1)[:, None] + (Z * Z).sum(axis=1)
    squares = sizes - 2 * _inner_products(X, Z)
    return jnp.where(squares < 8 * epsilon(sizes) * sizes, 0, squares)
