"""An X that is known by its products alone."""

import numbers
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.numerics import storage, watch
from jaxlearn.numerics.arrays import Count, Indices, Mask, Numbers, Predictions, Vector, Weights
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.passes import counted
from jaxlearn.numerics.programs import compiled, in_callers_precision
from jaxlearn.numerics.tracing import is_on_host
from jaxlearn.numerics.trees import Module, as_pytree, cast_floats, replace
from jaxlearn.operators import base
from jaxlearn.operators.maps import LinearMap

PROBES = 32  # that estimate the columns' scales
MAX_EXACT_SCALES = 256


class Operator(Module):
    """An X of this shape, given by the function `matvec(w) = X @ w`. Autodiff gives its transpose.

    `solve`, `path`, `cross_validate` and `predict` take it in place of an array.

    Args:
        matvec: a linear JAX function from `shape[1]` numbers to `shape[0]`, or a callable pytree whose leaves are its
            parameters.

    >>> import jaxlearn as jl
    >>> running_total = Operator(jnp.cumsum, (3, 3))
    >>> least_squares = jl.Objective(jl.losses.Squared(), intercept=False)
    >>> jl.path(least_squares, running_total, [1.0, 1.0, 4.0], [0]).coef.round(6) + 0
    array([[1., 0., 3.]])
    """

    matvec: Callable[[Array], Array]
    shape: tuple[int, int] = eqx.field(static=True)
    dtype: np.dtype = eqx.field(static=True, repr=False)
    has_exact_scales: bool = eqx.field(static=True, repr=False)  # for standardizing; costs a product per column

    def __init__(self, matvec: Callable[[Array], Array], shape: tuple[int, int]) -> None:
        if np.shape(shape) != (2,) or not all(isinstance(side, numbers.Integral) and int(side) > 0 for side in shape):
            raise ValueError(f"shape must be (rows, features), as two positive whole numbers, but got {shape!r}")
        self.matvec, self.shape = as_pytree(matvec, "matvec"), (int(shape[0]), int(shape[1]))
        self.dtype, self.has_exact_scales = np.dtype(float), False

    def __check_init__(self) -> None:
        if not is_on_host():  # under a transformation there are no values to check
            return
        watch.refresh(self)
        a, b = np.random.default_rng(0).standard_normal((2, self.shape[1]))
        first, second, mixed = self._times(np.array([a, b, 3 * a - 0.5 * b]))
        if not np.isfinite(mixed).all():
            raise ValueError("matvec gives NaN or infinite values")
        if abs(mixed - 3 * first + 0.5 * second).max() > 1e-9 * abs(first).max():
            raise ValueError(
                "matvec must be linear, and keep the precision of its argument. Pass a constant term as the offset."
            )

    def astype(self, dtype: DTypeLike) -> "Operator":
        return replace(self, matvec=cast_floats(self.matvec, dtype), dtype=np.dtype(dtype))

    def _after(self, first: LinearMap) -> "Operator":
        return replace(self, matvec=jax.tree_util.Partial(_chained, self, first), shape=(self.shape[0], first.shape[1]))

    def _mv(self, w: Vector) -> Predictions:
        try:
            image = jnp.asarray(watch.watched(self.matvec, "__call__", w))
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError("matvec must be a JAX function: use jax.numpy and jax.scipy for NumPy and SciPy") from error
        if image.size != self.shape[0] or jnp.iscomplexobj(image):
            raise ValueError(
                f"matvec must give {self.shape[0]} real numbers, but gave {image.dtype}{list(image.shape)}"
            )
        return image.ravel().astype(w.dtype)

    def _rmv(self, r: Predictions) -> Vector:
        return jax.vjp(self._mv, jnp.zeros(self.shape[1], r.dtype))[1](r)[0]

    def _times(self, coef: Numbers) -> Numbers:
        """X w, for each vector along the last axis. NumPy input gives NumPy output, in float64."""
        return in_callers_precision(lambda coef: _each_product(self.astype(jnp.result_type(coef)), coef), coef)


def _chained(second: Operator, first: LinearMap, w: Vector) -> Predictions:
    return second._mv(first.times(w))


@compiled
def _each_product(X: Operator, coef: Array) -> Array:
    images = jax.lax.map(X._mv, coef.reshape(-1, X.shape[1]))
    return images.reshape(*coef.shape[:-1], X.shape[0])


class Products(base.Design):
    """(matrix - shift) * units * scale. The column of ones is stored as zeros with a shift of -1.

    Attributes:
        columns: the columns of a working set. A product with them costs as much as one with all of X.
    """

    matrix: Operator
    shift: Vector
    units: Vector
    columns: Indices | None = None

    @classmethod
    def about(cls, X: Operator, centre: Vector) -> "Products":
        return cls(centre, jnp.ones_like(centre), X, centre, jnp.ones_like(centre))

    @classmethod
    def of(cls, X: Operator, weights: Weights, intercept: bool, centre: bool) -> tuple["Products", Vector]:
        """The design of X, and each column's standard deviation or an estimate of it."""
        mean = X._rmv(weights)
        deviation = jnp.sqrt(cls.about(X, mean).gram_diagonal(weights))
        size = jnp.hypot(deviation, mean)
        # A fast transform spreads its rounding over all columns, so a constant or empty one must be recognized.
        rounding = 64 * epsilon(mean) * largest(size)
        deviation, size = (jnp.where(sizes <= rounding, 0, sizes) for sizes in (deviation, size))
        size = deviation if centre else size

        def longer(values: Vector, last: float) -> Vector:
            return jnp.append(values, jnp.full(int(intercept), last, mean.dtype))

        scale, shift = longer(base.or_one(size), 1), centre * mean
        units = longer(size != 0, 1) / scale
        design = cls(mean=longer(shift, 0), scale=scale, matrix=X, shift=longer(shift, -1), units=units)
        return design, longer(deviation, 0)

    @property
    def shape(self) -> storage.Shape:
        return storage.Shape(self.matrix.shape[0], self.size, entries=storage.operator_entries(*self.matrix.shape))

    def mv(self, x: Vector) -> Predictions:
        x, p = x * self.scale * self.units, self.matrix.shape[1]
        w = x[:p] if self.columns is None else jnp.zeros(p, x.dtype).at[self.columns].set(x, mode="drop")
        return counted(self.matrix._mv(w) - inner(self.shift, x))

    def rmv(self, r: Predictions) -> Vector:
        image = jnp.append(self.matrix._rmv(counted(r)), jnp.zeros(1, r.dtype))
        image = image[: self.size] if self.columns is None else image[self.columns]
        return (image - self.shift * r.sum()) * self.units * self.scale

    def gram_diagonal(self, weights: Weights) -> Vector:
        if self.matrix.has_exact_scales or self.size <= MAX_EXACT_SCALES:
            return super().gram_diagonal(weights)

        def add(index: Count, total: Vector) -> Vector:
            key = jax.random.fold_in(jax.random.key(0), index)
            draws = jax.random.uniform(key, weights.shape, weights.dtype, -1, 1)
            signs = jnp.where(draws < 0, -1, 1) * jnp.sqrt(0.5 + abs(draws))  # equal sizes could cancel exactly
            return total + self.rmv(jnp.sqrt(abs(weights)) * signs) ** 2

        return jax.lax.fori_loop(0, PROBES, add, jnp.zeros_like(self.scale)) / PROBES

    def take(self, indices: Indices, needed: Mask) -> "Products":
        mean, scale, shift, units = (vector[indices] for vector in (self.mean, self.scale, self.shift, self.units))
        return Products(mean, scale, self.matrix, shift, units * needed, indices)

    def in_float32(self) -> "Products":
        return self
