"""The one form that every sum of `L1`, `L2`, `ElasticNet` and `Box` takes."""

import dataclasses

import equinox as eqx
import jax
import numpy as np

from jaxlearn.lanes import of_group, wide
from jaxlearn.linalg import epsilon, inner, largest, take
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.trees import Array, namespace


class Elastic(FlatPenalty):
    """lam * sum_j (l1_j |x_j| + l2_j x_j^2 / 2), on lower <= x <= upper."""

    l1: Array
    l2: Array
    lower: Array
    upper: Array
    max_free: int = eqx.field(static=True, default=0)

    separable = True
    has_dual = True
    selects = True

    def outline(self) -> "Elastic":
        return self

    def plus(self, other: "Elastic") -> "Elastic":
        xp = namespace(self.l1, other)
        lower, upper = xp.maximum(self.lower, other.lower), xp.minimum(self.upper, other.upper)
        return Elastic(self.l1 + other.l1, self.l2 + other.l2, lower, upper, max(self.max_free, other.max_free))

    def times(self, factor: Array) -> "Elastic":
        return dataclasses.replace(self, l1=factor * self.l1, l2=factor * self.l2)

    def with_intercepts(self, count: int) -> "Elastic":
        """Append free coordinates."""
        longer = self._extended(count, 0.0, -np.inf, np.inf)
        return dataclasses.replace(longer, max_free=self.max_free + count)

    def with_padding(self, count: int) -> "Elastic":
        """Append coordinates that are held at zero. Sharing an L1 weight keeps them out of working sets."""
        return self._extended(count, self.l1.max(), 0.0, 0.0) if count else self

    def _extended(self, count: int, l1: float, lower: float, upper: float) -> "Elastic":
        xp, new = namespace(self), Elastic(l1, 0.0, lower, upper, self.max_free)
        return jax.tree.map(lambda array, last: xp.append(array, np.full(count, last, array.dtype)), self, new)

    def with_scaled_box(self, scale: Array) -> "Elastic":
        """The same weights on x * scale, and the same constraint on x."""
        if np.all(np.isinf([self.lower, self.upper]) | (np.array([self.lower, self.upper]) == 0)):
            return self  # which keeps it common to all groups
        return dataclasses.replace(self, lower=self.lower * scale, upper=self.upper * scale)

    def unscale(self, scaled: Array, scale: Array) -> Array:
        """x from x * scale. One that was on a bound is exactly on it again."""
        x = np.where(scaled <= self.lower * scale, self.lower, self.project(scaled / scale))
        return np.where(scaled >= self.upper * scale, self.upper, x)

    def restrict(self, columns: Array) -> "Elastic":
        return jax.tree.map(lambda array: take(array, columns), self)

    def group(self, index: Array) -> "Elastic":
        return jax.tree.map(lambda array: of_group(array, index), self)

    def _weights(self, lam: Array) -> tuple[Array, Array]:
        return wide(lam) * self.l1, wide(lam) * self.l2

    def value(self, x: Array, lam: Array) -> Array:
        xp, size = namespace(self.l1, x, lam), abs(x)
        outside = ((x < self.lower) | (x > self.upper)).any(axis=-1)
        return xp.where(outside, xp.inf, lam * inner(self.l1 + self.l2 / 2 * size, size))

    def _unclipped_prox(self, x: Array, step: Array, lam: Array) -> tuple[Array, Array]:
        l1, l2 = self._weights(lam)
        divisor = 1 + step * l2  # a real division keeps XLA from computing the prox again for each of its uses
        return soft(x, step * l1) / divisor, divisor

    def prox(self, x: Array, step: Array, lam: Array) -> Array:
        # In one dimension, the prox over an interval is the clipped prox.
        return self.project(self._unclipped_prox(x, step, lam)[0])

    def project(self, x: Array) -> Array:
        return _clip(x, self.lower, self.upper)

    def prox_jacobian(self, x: Array, step: Array, lam: Array) -> Array:
        image, divisor = self._unclipped_prox(x, step, lam)
        return (((image != 0) | (wide(lam) * self.l1 == 0)) & (self.lower < image) & (image < self.upper)) / divisor

    def violations(self, x: Array, grad: Array, lam: Array, scale: Array, grad_size: Array) -> Array:
        # lam comes last, so that lanes which share x share most of the work.
        xp, ridge = namespace(x, grad), self.l2 * x
        left = xp.where(x <= self.lower, -xp.inf, grad) + wide(lam) * (ridge + xp.where(x > 0, self.l1, -self.l1))
        right = xp.where(x >= self.upper, -xp.inf, -grad) - wide(lam) * (ridge + xp.where(x < 0, -self.l1, self.l1))
        return xp.maximum(xp.maximum(left, right), 0) / scale

    def moves(self, x: Array, lam: Array) -> Array:
        return ((x != 0) | (lam * self.l1 == 0)) & (self.lower < x) & (x < self.upper)

    def on_face(self, x: Array, optimum: Array, lam: Array) -> Array:
        xp = namespace(x)
        held = xp.where(optimum <= self.lower, self.lower, xp.where(optimum >= self.upper, self.upper, 0))
        return xp.where(self.moves(optimum, lam), x, held)

    def stationarity(self, x: Array, grad: Array, optimum: Array, lam: Array, curvatures: Array) -> Array:
        xp = namespace(x)
        return xp.where(self.moves(optimum, lam), grad + lam * (self.l1 * xp.sign(optimum) + self.l2 * x), 0)

    def is_free(self) -> Array:
        return (self.l1 == 0) & (self.l2 == 0) & (self.lower == -np.inf) & (self.upper == np.inf)

    def is_never_held(self) -> Array:
        """Which coordinates no lam holds at zero."""
        return (self.l1 == 0) | (self.lower > 0) | (self.upper < 0)

    def _is_bounded(self) -> Array:
        return (self.lower > -np.inf) & (self.upper < np.inf)

    def is_valid(self) -> Array:
        return ((self.l1 >= 0) & (self.l2 >= 0)).all()

    def is_feasible(self) -> Array:
        return (self.lower <= self.upper).all()

    def entry_lams(self, pull: Array) -> Array:
        xp = namespace(self.l1, pull)
        units = 1 / xp.where(self.l1 > 0, self.l1, 1)
        entries = xp.maximum(pull * (units * (self.upper > 0)), pull * (-units * (self.lower < 0)))
        return xp.where(self.l1 > 0, entries, xp.inf)

    def gap_closes(self, lam: Array) -> Array:
        xp, free, bounded, weighted = namespace(self.l1, lam), self.is_free(), self._is_bounded(), self.l1 + self.l2 > 0
        closes = xp.where(lam > 0, (weighted | bounded | free).all(), (bounded | free).all())
        return closes & ~free.all() & (free.sum(axis=-1) <= self.max_free)

    def has_finite_conjugate(self) -> Array:
        return ((self.l2 > 0) | self._is_bounded() | self.is_free()).all()

    def dual_shrinks(self, pull: Array, lam: Array) -> tuple[Array, ...]:
        # The least shrinking that keeps the conjugate finite, and the one into the L1 term's dual ball, which is the
        # better choice when the L2 weights are tiny or the bounds far away.
        xp = namespace(self.l1, pull)
        entries = xp.where(self.l1 > 0, self.entry_lams(pull), 0) * (1 + 4 * epsilon(pull))
        unbounded = (self.l2 == 0) & xp.where(pull > 0, self.upper == np.inf, self.lower == -np.inf)
        return tuple(xp.where(norm > lam, lam / norm, 1) for norm in (largest(entries * unbounded), largest(entries)))

    def conjugate(self, pull: Array, lam: Array) -> Array:
        xp, (l1, l2) = namespace(self.l1, pull), self._weights(lam)
        excess = soft(pull, l1)
        best = _clip(xp.where(excess == 0, 0, excess / l2), self.lower, self.upper)
        total = (pull * best - l1 * abs(best) - l2 * best * best / 2).sum(axis=-1)
        return xp.where(xp.isfinite(total), total, xp.inf)


def _clip(x: Array, lower: Array, upper: Array) -> Array:
    xp = namespace(x, lower)
    return xp.minimum(xp.maximum(x, lower), upper)


def soft(x: Array, threshold: Array) -> Array:
    return x - _clip(x, -threshold, threshold)
