"""The one form that every sum of `L1`, `L2`, `ElasticNet` and `Box` takes."""

import dataclasses
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import AnyArray, FlagLike, Mask, Scalar, ScalarLike, Vector
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import concatenate, replace
from jaxlearn.penalties.flat import FlatPenalty


class Elastic(FlatPenalty):
    """lam * sum_j (l1_j |x_j| + l2_j x_j^2 / 2), on lower <= x <= upper."""

    l1: AnyArray  # these stay in NumPy until a program takes them, so that a plan can read them
    l2: AnyArray
    lower: AnyArray
    upper: AnyArray
    max_free: int = eqx.field(static=True, default=0)

    separable = True
    has_dual = True
    selects = True

    def elastic_part(self) -> "Elastic":
        return self

    def plus(self, other: "Elastic") -> "Elastic":
        lower = concatenate([self.lower[None], other.lower[None]]).max(axis=0)
        upper = concatenate([self.upper[None], other.upper[None]]).min(axis=0)
        return Elastic(self.l1 + other.l1, self.l2 + other.l2, lower, upper, max(self.max_free, other.max_free))

    def times(self, factor: ScalarLike) -> "Elastic":
        return dataclasses.replace(self, l1=factor * self.l1, l2=factor * self.l2)

    def with_intercepts(self, count: int) -> "Elastic":
        """Append free coordinates."""
        longer = self._extended(count, 0.0, -np.inf, np.inf)
        return dataclasses.replace(longer, max_free=self.max_free + count)

    def with_padding(self, count: int) -> "Elastic":
        """Append coordinates that are held at zero. Sharing an L1 weight keeps them out of working sets."""
        return self._extended(count, self.l1.max(), 0.0, 0.0) if count else self

    def _extended(self, count: int, l1: float, lower: float, upper: float) -> "Elastic":
        new = Elastic(l1, 0.0, lower, upper, self.max_free)
        return jax.tree.map(lambda array, last: concatenate([array, np.full(count, last, array.dtype)]), self, new)

    def with_elastic(self, change: Callable[["Elastic"], "Elastic"]) -> "Elastic":
        return change(self)

    def standardized(self, divisor: Vector) -> "Elastic":
        def scaled(bound: Array) -> Array:  # an infinite one must not meet a derivative of the scale
            return jnp.where(jnp.isinf(bound), bound, jnp.where(jnp.isinf(bound), 0, bound) * divisor)

        return replace(self, lower=scaled(self.lower), upper=scaled(self.upper))

    def held_outside(self, kept: Mask) -> "Elastic":
        """The penalty with every coordinate outside `kept` fixed at zero."""
        return replace(self, lower=jnp.where(kept, self.lower, 0), upper=jnp.where(kept, self.upper, 0))

    def unscale(self, scaled: Array, scale: Vector) -> Vector:
        """x from x * scale. A coordinate that was on a bound is exactly on it again."""
        x = jnp.where(scaled <= self.lower * scale, self.lower, self.project(scaled / scale))
        return jnp.where(scaled >= self.upper * scale, self.upper, x)

    def restrict(self, columns: Array) -> "Elastic":
        return jax.tree.map(lambda array: array[columns], self)

    def _weights(self, lam: Scalar) -> tuple[Array, Array]:
        return lam * self.l1, lam * self.l2

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        size = abs(x)
        outside = ((x < self.lower) | (x > self.upper)).any(axis=-1)
        return jnp.where(outside, jnp.inf, lam * inner(self.l1 + self.l2 / 2 * size, size))

    def _unclipped_prox(self, x: Vector, step: Array, lam: Scalar) -> tuple[Array, Array]:
        l1, l2 = self._weights(lam)
        divisor = 1 + step * l2  # a real division keeps XLA from computing the prox again for each of its uses
        return soft(x, step * l1) / divisor, divisor

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        # In one dimension, the prox over an interval is the clipped prox.
        return self.project(self._unclipped_prox(x, step, lam)[0])

    def envelope_slope(self, x: Vector, image: Vector, metric: Vector, lam: Scalar) -> Vector:
        gradient = lam * (self.l1 * jnp.sign(image) + self.l2 * image)
        return jnp.where(self.moves(image, lam), gradient, metric * (x - image))

    def project(self, x: Vector) -> Vector:
        return _clip(x, self.lower, self.upper)

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        image, divisor = self._unclipped_prox(x, step, lam)
        return (((image != 0) | (lam * self.l1 == 0)) & (self.lower < image) & (image < self.upper)) / divisor

    def violations(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        ridge = self.l2 * x
        left = jnp.where(x <= self.lower, -jnp.inf, grad) + lam * (ridge + jnp.where(x > 0, self.l1, -self.l1))
        right = jnp.where(x >= self.upper, -jnp.inf, -grad) - lam * (ridge + jnp.where(x < 0, -self.l1, self.l1))
        return jnp.maximum(jnp.maximum(left, right), 0) / scale

    def moves(self, x: Vector, lam: Scalar) -> Mask:
        return ((x != 0) | (lam * self.l1 == 0)) & (self.lower < x) & (x < self.upper)

    def on_face(self, x: Vector, optimum: Vector, lam: Scalar) -> Vector:
        held = jnp.where(optimum <= self.lower, self.lower, jnp.where(optimum >= self.upper, self.upper, 0))
        return jnp.where(self.moves(optimum, lam), x, held)

    def stationarity(self, x: Vector, grad: Vector, optimum: Vector, lam: Scalar, curvatures: Array) -> Vector:
        return jnp.where(self.moves(optimum, lam), grad + lam * (self.l1 * jnp.sign(optimum) + self.l2 * x), 0)

    def is_free(self) -> Mask:
        return (self.l1 == 0) & (self.l2 == 0) & (self.lower == -np.inf) & (self.upper == np.inf)

    def has_kink_at_zero(self) -> Mask:
        return self.l1 > 0

    def is_never_held(self) -> Mask:
        """Which coordinates no lam holds at zero."""
        return (self.l1 == 0) | (self.lower > 0) | (self.upper < 0)

    def _is_bounded(self) -> Array:
        return (self.lower > -np.inf) & (self.upper < np.inf)

    def is_valid(self) -> FlagLike:
        return ((self.l1 >= 0) & (self.l2 >= 0)).all()

    def is_feasible(self) -> FlagLike:
        return (self.lower <= self.upper).all()

    def entry_lams(self, neg_grad: Vector) -> Vector:
        units = 1 / jnp.where(self.l1 > 0, self.l1, 1)
        entries = jnp.maximum(neg_grad * (units * (self.upper > 0)), neg_grad * (-units * (self.lower < 0)))
        return jnp.where(self.l1 > 0, entries, jnp.inf)

    def gap_closes(self, lam: Scalar) -> FlagLike:
        free, bounded, weighted = self.is_free(), self._is_bounded(), self.l1 + self.l2 > 0
        closes = jnp.where(lam > 0, (weighted | bounded | free).all(), (bounded | free).all())
        return closes & ~free.all() & (free.sum(axis=-1) <= self.max_free)

    def has_finite_conjugate(self) -> FlagLike:
        return ((self.l2 > 0) | self._is_bounded() | self.is_free()).all()

    def dual_shrinks(self, neg_grad: Vector, lam: Scalar) -> tuple[Array, ...]:
        # The least shrinking that keeps the conjugate finite, and the one into the L1 term's dual ball, which is the
        # better choice when the L2 weights are tiny or the bounds far away.
        entries = jnp.where(self.l1 > 0, self.entry_lams(neg_grad), 0) * (1 + 4 * epsilon(neg_grad))
        unbounded = (self.l2 == 0) & jnp.where(neg_grad > 0, self.upper == np.inf, self.lower == -np.inf)
        return tuple(jnp.where(norm > lam, lam / norm, 1) for norm in (largest(entries * unbounded), largest(entries)))

    def conjugate(self, neg_grad: Vector, lam: Scalar) -> Scalar:
        l1, l2 = self._weights(lam)
        excess = soft(neg_grad, l1)
        best = _clip(jnp.where(excess == 0, 0, excess / l2), self.lower, self.upper)
        total = (neg_grad * best - l1 * abs(best) - l2 * best * best / 2).sum(axis=-1)
        return jnp.where(jnp.isfinite(total), total, jnp.inf)


def _clip(x: Vector, lower: Array | float, upper: Array | float) -> Array:
    return jnp.minimum(jnp.maximum(x, lower), upper)


def soft(x: Vector, threshold: Array | float) -> Array:
    return x - _clip(x, -threshold, threshold)
