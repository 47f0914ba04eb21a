"""The one form that every sum of `L1`, `L2`, `ElasticNet` and `Box` takes."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxlearn.linalg import epsilon, largest
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.trees import Array, namespace


class Elastic(FlatPenalty):
    """lam * sum_j (l1_j |x_j| + l2_j x_j^2 / 2), on lower <= x <= upper.

    `max_free` bounds how many coordinates have neither a weight nor a bound. It sizes arrays, so it is static.
    """

    l1: Array
    l2: Array
    lower: Array
    upper: Array
    max_free: int = eqx.field(static=True, default=0)

    separable = True
    has_dual = True

    def plus(self, other: "Elastic") -> "Elastic":
        xp = namespace(self, other)
        lower, upper = xp.maximum(self.lower, other.lower), xp.minimum(self.upper, other.upper)
        return Elastic(self.l1 + other.l1, self.l2 + other.l2, lower, upper, max(self.max_free, other.max_free))

    def times(self, factor: Array) -> "Elastic":
        return dataclasses.replace(self, l1=factor * self.l1, l2=factor * self.l2)

    def with_intercept(self) -> "Elastic":
        """Append one free coordinate."""
        xp, free = namespace(self), Elastic(0.0, 0.0, -jnp.inf, jnp.inf, self.max_free)
        longer = jax.tree.map(lambda array, last: xp.append(array, xp.asarray(last, array.dtype)), self, free)
        return dataclasses.replace(longer, max_free=self.max_free + 1)

    def restrict(self, columns: Array) -> "Elastic":
        return jax.tree.map(lambda array: array[columns], self)

    def value(self, x: Array, lam: Array) -> Array:
        outside = (x < self.lower) | (x > self.upper)
        return jnp.sum(jnp.where(outside, jnp.inf, lam * (self.l1 * jnp.abs(x) + self.l2 * x * x / 2)))

    def prox(self, x: Array, step: Array, lam: Array) -> Array:
        # In one dimension, the prox over an interval is the clipped prox.
        return jnp.clip(_soft(x, step * lam * self.l1) / (1 + step * lam * self.l2), self.lower, self.upper)

    def violations(self, x: Array, grad: Array, lam: Array, scale: Array, grad_size: Array) -> Array:
        grad = grad + lam * self.l2 * x
        left = jnp.where(x <= self.lower, -jnp.inf, grad + lam * jnp.where(x > 0, self.l1, -self.l1))
        right = jnp.where(x >= self.upper, jnp.inf, grad + lam * jnp.where(x < 0, -self.l1, self.l1))
        return jnp.maximum(jnp.maximum(left, -right), 0) / scale

    def is_free(self) -> Array:
        return (self.l1 == 0) & (self.l2 == 0) & (self.lower == -jnp.inf) & (self.upper == jnp.inf)

    def is_valid(self) -> Array:
        return ((self.l1 >= 0) & (self.l2 >= 0)).all()

    def is_feasible(self) -> Array:
        return (self.lower <= self.upper).all()

    def entry_lams(self, pull: Array) -> Array:
        """For each coordinate, the smallest lam that holds it at zero against `pull`; infinite without an L1 weight."""
        xp = namespace(self, pull)
        can_move = xp.where(pull > 0, self.upper > 0, self.lower < 0)
        return xp.where(self.l1 > 0, can_move * xp.abs(pull) / xp.where(self.l1 > 0, self.l1, 1), xp.inf)

    def gap_closes(self, lam: Array) -> Array:
        held = (lam * (self.l1 + self.l2) > 0) | (self.upper - self.lower < jnp.inf)
        free = self.is_free()
        return jnp.all(held | free) & jnp.any(held) & (jnp.sum(free) <= self.max_free)

    def has_finite_conjugate(self, lam: Array) -> Array:
        return jnp.all((lam * self.l2 > 0) | (self.upper - self.lower < jnp.inf) | self.is_free())

    def dual_shrinks(self, pull: Array, lam: Array) -> Array:
        # The least shrinking that keeps the conjugate finite, and the one into the L1 term's dual ball, which is the
        # better choice when the L2 weights are tiny or the bounds far away.
        entries = jnp.where(self.l1 > 0, self.entry_lams(pull), 0)
        unbounded = (self.l2 == 0) & jnp.where(pull > 0, self.upper == jnp.inf, self.lower == -jnp.inf)
        norms = jnp.stack([largest(jnp.where(unbounded, entries, 0)), largest(entries)]) * (1 + 4 * epsilon(pull))
        return jnp.where(norms > lam, lam / norms, 1)

    def conjugate(self, pull: Array, lam: Array) -> Array:
        excess = _soft(pull, lam * self.l1)
        best = jnp.clip(jnp.where(excess == 0, 0, excess / (lam * self.l2)), self.lower, self.upper)
        gains = pull * best - lam * (self.l1 * jnp.abs(best) + self.l2 * best * best / 2)
        return jnp.sum(jnp.where(jnp.isfinite(gains), gains, jnp.inf))


def _soft(x: Array, threshold: Array) -> Array:
    return x - jnp.clip(x, -threshold, threshold)
