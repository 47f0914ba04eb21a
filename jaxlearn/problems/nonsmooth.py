"""A linear problem whose loss has a kink. The loss is the largest a * r - tube * |a| over a box."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Mask, Scalar, ScalarLike, Vector, Weights
from jaxlearn.numerics.linalg import inner
from jaxlearn.penalties.elastic import soft
from jaxlearn.problems.linear import LinearProblem


class Rows(NamedTuple):
    """A row's multiplier a is minus a slope of its loss. A row without a weight has an empty box."""

    weights: Weights
    target: Weights
    lower: Array
    upper: Array
    tube: ScalarLike

    def clip(self, a: Weights, shrink: ScalarLike = 0.0) -> Array:
        return jnp.minimum(jnp.maximum(soft(a, shrink * self.tube), self.lower), self.upper)

    def are_free(self, a: Weights) -> Mask:
        """Which multipliers hold their row on a kink."""
        return (self.lower < a) & (a < self.upper) & ((a != 0) | (self.tube == 0))

    def losses(self, residuals: Weights) -> Array:
        beyond = soft(residuals, self.tube)
        return jnp.maximum(self.upper * beyond, self.lower * beyond)

    def slack(self, residuals: Weights, a: Weights) -> Array:
        """The mean Fenchel-Young gap, which is 0 if each a is a slope at its residual."""
        return inner(self.weights, self.losses(residuals) + self.tube * abs(a) - a * residuals)

    def slope(self) -> Array:
        """The size of a typical multiplier."""
        return inner(self.weights, self.upper - self.lower) / 2

    def spread(self) -> Scalar:
        """The size of a typical residual before any fitting."""
        spread = inner(self.weights, abs(self.target - inner(self.weights, self.target)))
        size = inner(self.weights, abs(self.target))
        return jnp.where(size > 0, spread + 1e-6 * size, 1)


class NonsmoothProblem(LinearProblem):
    def rows(self) -> Rows:
        loss: Any = self.risk.loss
        weights, y, tube = self.risk.weights, self.risk.y, loss._tube()
        used = weights > 0
        target, lower, upper = (jnp.where(used, own, 0 * weights) for own in (y - self.risk.offset, *loss._slopes(y)))
        return Rows(weights, target, lower, upper, 0.0 if tube is None else tube)

    def residuals(self, x: Vector) -> Array:
        return self.rows().target - self.predictions(x)

    def risk_grad(self, a: Weights) -> Array:
        return -self.design.rmv(self.risk.weights * a)

    def gradient_size(self) -> Scalar:
        return self.rows().slope()
