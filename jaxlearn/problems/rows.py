"""A loss with a kink, row by row. It is the largest a * r - tube * |a| over a box, for the residual r."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Mask, Scalar, ScalarLike, Weights
from jaxlearn.numerics.linalg import inner
from jaxlearn.penalties.flat import soft


class Rows(NamedTuple):
    """A row's multiplier a is minus a slope of its loss. A row without a weight has an empty box."""

    weights: Weights
    target: Weights
    lower: Array
    upper: Array
    tube: ScalarLike

    @classmethod
    def of(cls, risk: Risk) -> "Rows":
        loss = risk.loss
        assert isinstance(loss, Piecewise)
        weights, y, tube = risk.weights, risk.y, loss._tube()
        target, lower, upper = (
            jnp.where(weights > 0, values, 0 * weights) for values in (y - risk.offset, *loss._slopes(y))
        )
        return cls(weights, target, lower, upper, 0.0 if tube is None else tube)

    def clip(self, a: Weights, shrink: ScalarLike = 0.0) -> Array:
        return jnp.minimum(jnp.maximum(soft(a, shrink * self.tube), self.lower), self.upper)

    def are_free(self, a: Weights) -> Mask:
        """Which multipliers hold their row on a kink."""
        return (self.lower < a) & (a < self.upper) & ((a != 0) | (self.tube == 0))

    def respond(self, unclipped: Weights, rho: Scalar) -> tuple[Weights, None]:
        """The next multipliers. `unclipped` is the last multipliers plus rho times the residuals."""
        return self.clip(unclipped, rho), None

    def curvatures(self, a: Weights, anchors: Weights | None, rho: Scalar) -> Weights:
        """The second derivatives of the loss's Moreau envelope, over rho."""
        return self.are_free(a)

    def on_last_pieces(self, a: Weights, unclipped: Weights, rho: Scalar) -> Weights:
        """What `respond` would give if no row could leave the piece that `a` is on."""
        return jnp.where(self.are_free(a), unclipped - rho * self.tube * jnp.sign(a), a)

    def losses(self, residuals: Weights) -> Array:
        beyond = soft(residuals, self.tube)
        return jnp.maximum(self.upper * beyond, self.lower * beyond)

    def slack(self, residuals: Weights, a: Weights, error: Array | None = None) -> Array:
        """The mean Fenchel-Young gap, which is 0 if each a is a slope at its residual.

        With `error`, it is the largest over residuals that far from these.
        """

        def gaps(residuals: Weights) -> Weights:  # in this form an outlier's large terms cancel exactly
            inside = jnp.clip(residuals, -self.tube, self.tube)
            slopes = jnp.where(residuals > inside, self.upper, self.lower)
            return (slopes - a) * (residuals - inside) + (self.tube * abs(a) - a * inside)

        if error is None:
            return inner(self.weights, gaps(residuals))
        return inner(self.weights, jnp.maximum(gaps(residuals - error), gaps(residuals + error)))

    def slope(self) -> Array:
        """The size of a typical multiplier."""
        return inner(self.weights, self.upper - self.lower) / 2

    def spread(self) -> Scalar:
        """The size of a typical residual before any fitting."""
        spread = inner(self.weights, abs(self.target - inner(self.weights, self.target)))
        size = inner(self.weights, abs(self.target))
        return jnp.where(size > 0, spread + 1e-6 * size, 1)
