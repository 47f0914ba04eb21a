"""A term that has a prox only on a linear map of the coefficients, as the method of multipliers sees it."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Indices, Mask, Scalar, ScalarLike, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.trees import Module, replace
from jaxlearn.operators.maps import LinearMap
from jaxlearn.penalties.flat import FlatPenalty


class SplitVariable(NamedTuple):
    """The variable that stands in for D x in the method of multipliers, where it is constrained to equal D x.

    Attributes:
        image: its value, which comes from the term's prox.
        multipliers: those of the constraint. They are a subgradient of the term at `image`.
        rho: the augmented Lagrangian's penalty parameter, relative to the loss's curvature.
    """

    image: Vector
    multipliers: Vector
    rho: Scalar


class Mapped(Module):
    """penalty(D x), where D is the product of the maps. With none, it only leaves out the intercepts.

    Attributes:
        is_constraint: it is on the coefficients in their own units, which are x times `units`.
        admits_zero: it is a constraint that x = 0 is known to meet.
        columns: in a working set, the coordinates that x holds.
    """

    maps: tuple[LinearMap, ...]
    penalty: FlatPenalty
    layout: Layout
    is_constraint: bool = eqx.field(static=True)
    admits_zero: bool = eqx.field(static=True)
    units: Vector | None = None
    columns: Indices | None = None

    @property
    def bandwidth(self) -> int | None:
        """The bandwidth of the term's Hessian in x. None if its prox couples the entries of D x."""
        outputs = math.prod(self.layout.shapes[0][1:])
        return outputs * sum(matrix.bandwidth for matrix in self.maps) if self.penalty.separable else None

    def _coefficients(self, x: Vector) -> Array:
        if self.columns is not None:
            x = jnp.zeros(self.layout.size + self.layout.intercepts, x.dtype).at[self.columns].set(x)
        return x[: self.layout.size]

    def _coordinates(self, w: Array) -> Vector:
        x = jnp.pad(w, (0, self.layout.intercepts))
        return x if self.columns is None else x[self.columns]

    def times(self, x: Vector) -> Vector:
        w = self._coefficients(x) * (1 if self.units is None else self.units)
        image = w.reshape(self.layout.shapes[0])
        for matrix in self.maps:
            image = matrix.times(image)
        return image.ravel()

    def transposed_times(self, u: Vector) -> Vector:
        u = u.reshape(-1, *self.layout.shapes[0][1:])
        for matrix in reversed(self.maps):
            u = matrix.transposed_times(u)
        return self._coordinates(u.ravel() * (1 if self.units is None else self.units))

    def squared(self) -> "Mapped":
        """The term with each entry of D squared, to estimate the sizes of products with D."""
        units = None if self.units is None else self.units**2
        return replace(self, maps=tuple(matrix.squared() for matrix in self.maps), units=units)

    def row_sizes(self, x: Vector) -> Vector:
        """The size of the terms that make up each entry of D x."""
        top = jnp.maximum(abs(x).max(), jnp.finfo(x.dtype).tiny)
        return top * jnp.sqrt(self.squared().times((x / top) ** 2))

    def column_sizes(self, u: Vector) -> Vector:
        """The size of the terms that make up each entry of D' u."""
        top = jnp.maximum(abs(u).max(), jnp.finfo(u.dtype).tiny)
        return top * jnp.sqrt(self.squared().transposed_times((u / top) ** 2))

    def zeroed(self, image: Vector) -> Mask:
        """The coordinates that must be zero, because a row of D reads that coordinate alone and `image` is 0 there."""
        is_zero = (image == 0).reshape(-1, *self.layout.shapes[0][1:])
        for matrix in reversed(self.maps):
            is_zero = jnp.zeros((matrix.shape[1], *is_zero.shape[1:]), bool).at[matrix.sole].max(is_zero, mode="drop")
        return self._coordinates(is_zero.ravel())

    def standardized(self, divisor: Vector) -> "Mapped":
        return replace(self, units=1 / divisor[: self.layout.size]) if self.is_constraint else self

    def untied(self, x: Vector) -> SplitVariable:
        """The split variable to start from at x, with multipliers of zero."""
        image = self.penalty.project(self.times(x))
        return SplitVariable(image, jnp.zeros_like(image), jnp.ones((), x.dtype))

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        """The term's value at the point nearest to D x that meets its constraints."""
        return self.penalty.value(self.penalty.project(self.times(x)), lam)

    def slack(self, x: Vector, variable: SplitVariable, lam: Scalar) -> tuple[Scalar, Vector]:
        """A bound on its Fenchel-Young gap at x, and how far each entry of D x is from meeting its constraints."""
        image = self.times(x)
        allowed = self.penalty.project(image)
        rise, breach = self.penalty.value(allowed, lam) - self.penalty.value(variable.image, lam), abs(image - allowed)
        gap = abs(rise - inner(variable.multipliers, allowed - variable.image))
        return gap + inner(abs(variable.multipliers), breach), breach
