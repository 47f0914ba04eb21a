"""A user's convex loss with kinks, row by row. Only its values and the slopes that autodiff gives are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxlearn.annotations import Targets
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Count, Mask, Scalar, Weights
from jaxlearn.numerics.iterative import find_root
from jaxlearn.numerics.lanes import batched_like, select, take_lanes
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.quantiles import weighted_median
from jaxlearn.numerics.watch import watched

PATIENT_STEPS, MAX_STEPS = 8, 150
REACH = 16  # epsilons of a prediction's size, within which a kink counts as being there


class Tangent(NamedTuple):
    """Each row's loss and its derivatives, at a shift from the row's target."""

    shift: Weights
    value: Weights
    slope: Weights
    curvature: Weights


class _Bracket(NamedTuple):
    """The tangents are carried so that XLA evaluates the loss once, and not again for each of their uses."""

    shift: Weights
    sides: Tangent  # just below the shift, and just above
    is_wrong: Bool[Array, "2 rows"]  # the shift is too long, or too short
    ends: Tangent  # at the upper end, and at the lower
    steps: Count


class KinkedRows(NamedTuple):
    """`Rows` for a user's loss. A row's multiplier is minus a slope of its loss at the prediction `target`."""

    risk: Risk
    target: Weights
    typical_slope: Scalar
    typical_residual: Scalar

    @classmethod
    def at_best_level(cls, risk: Risk, intercept: bool) -> "KinkedRows":
        """With the null model's predictions as the targets, and the typical slope and residual there."""
        zeros, zero = jnp.zeros_like(risk.weights), jnp.zeros((), risk.weights.dtype)

        def mean_slope(level: Scalar) -> tuple[Scalar, Scalar, float]:
            return risk.value_and_slopes(zeros + level)[1].sum(), zero, 0.0

        target = zeros + (find_root(mean_slope, zero, 1.0) if intercept else zero)
        rows = cls(risk, target, zero + 1, zero)
        near = 4 * rows.reach()
        first = rows.tangent(zeros).slope

        def try_distance(rung: Count, distances: Weights) -> Weights:
            distance = (4.0 ** (25 - rung)).astype(zero.dtype)
            has_turned = rows.tangent(-jnp.sign(first) * distance).slope * jnp.sign(first) < abs(first) / 2
            return jnp.where(has_turned, distance, distances)

        # Estimate a row's residual as the distance over which its slope halves. Rows on a kink are left out.
        distances = jax.lax.fori_loop(0, 50, try_distance, zeros)
        counted = risk.weights * (distances > jnp.maximum(near, 4.0**-23))
        spread = jnp.where(counted.any(), weighted_median(distances, counted) / 2, 1e-6 * abs(target[0]))
        spread = jnp.where(spread > 0, spread, 1)
        slope = sum(risk.mean(abs(rows.tangent(zeros + side * spread).slope)) for side in (-1, 1)) / 2
        return cls(risk, target, jnp.where(slope > 0, slope, 1), spread)

    @property
    def weights(self) -> Weights:
        return self.risk.weights

    def slope(self) -> Scalar:
        return self.typical_slope

    def spread(self) -> Scalar:
        return self.typical_residual

    def reach(self) -> Weights:
        return REACH * epsilon(self.target) * (abs(self.target) + abs(self.risk.offset) + self.typical_residual)

    def tangent(self, shift: Weights) -> Tangent:
        def of_row(y: Targets, z: Scalar) -> tuple[Scalar, Scalar, Scalar]:
            with_slope = jax.value_and_grad(lambda z: self.risk._sample(y, z))
            (value, slope), (_, curvature) = jax.jvp(with_slope, (z,), (z * 0 + 1,))
            return value, slope, jnp.where(curvature < np.inf, jnp.maximum(curvature, 0), 0)

        return Tangent(shift, *self.risk._each_row(of_row, self.risk._masked(self.target + shift)))

    def _both_sides(self, shift: Weights | float) -> Tangent:
        reach = self._replace(target=self.target + shift).reach()
        return self.tangent(shift + np.array([[-1], [1]], reach.dtype) * reach)

    def sides(self) -> tuple[Tangent, Tangent]:
        """The tangents just below and just above the target. Every slope between theirs is a subgradient there."""
        return _pair(self._both_sides(0.0))

    def _within(self, a: Weights, below: Tangent, above: Tangent) -> Weights:
        return jnp.where(self.weights > 0, jnp.minimum(jnp.maximum(a, -above.slope), -below.slope), 0)

    def clip(self, a: Weights) -> Weights:
        return self._within(a, *self.sides())

    def are_free(self, a: Weights) -> Mask:
        below, above = self.sides()
        smooth_rise = 4 * (above.shift - below.shift) * (below.curvature + above.curvature)
        is_kink = above.slope - below.slope > smooth_rise + epsilon(a) ** 0.5 * (abs(below.slope) + abs(above.slope))
        return is_kink & (below.slope < -a) & (-a < above.slope) & (self.weights > 0)

    def curvatures(self, a: Weights, anchors: Weights | None, rho: Scalar) -> Weights:
        assert anchors is not None
        there = self._replace(target=anchors)
        curvature = there.sides()[1].curvature
        return jnp.where(there.are_free(a), 1, curvature / (rho + curvature))

    def on_last_pieces(self, a: Weights, unclipped: Weights, rho: Scalar) -> Weights:
        return a + self.curvatures(a, self.target, rho) * (unclipped - a)

    def _given_prox(self, unclipped: Weights, rho: Scalar) -> Weights:
        """The user's prox, less the target. A row that stays on its kink gets exactly 0, for an accurate multiplier."""
        loss, point = self.risk.loss, self.risk._masked(self.target - unclipped / rho)
        if getattr(loss, "prox", None) is None:
            return jnp.zeros_like(unclipped)
        found = self.risk._each_row(lambda y, z: jnp.reshape(watched(loss, "prox", y, z, 1 / rho), ()), point)
        shift = found.astype(unclipped.dtype) - self.risk.offset - self.target
        return jnp.where(abs(shift) > self.reach(), shift, 0)

    def respond(self, unclipped: Weights, rho: Scalar) -> tuple[Weights, Weights]:
        """`Rows.respond`, and the prox: the predictions where unclipped + rho * shift + slope changes its sign."""

        signs = np.array([[1], [-1]], unclipped.dtype)

        def excess(tangent: Tangent) -> Weights:
            found = unclipped + rho * tangent.shift + tangent.slope
            return jnp.where(jnp.isnan(found), tangent.shift * np.inf, found)  # a shift that overflows is too long

        def at(shift: Weights, ends: Tangent, steps: Count) -> _Bracket:
            sides, is_open = self._both_sides(shift), (self.weights > 0) & (ends.shift[0] > ends.shift[1])
            return _Bracket(shift, sides, (excess(sides) * signs > 0) & is_open, ends, steps)

        def iterate(last: _Bracket) -> _Bracket:
            high, low = _pair(ends := select(last.is_wrong, last.sides, last.ends))
            # Take Newton steps from both ends. If a kink lies between them they cross, so try where the tangents meet.
            up, down = (end.shift - excess(end) / (rho + end.curvature) for end in (low, high))
            width, (is_long, is_short) = high.shift - low.shift, last.is_wrong
            kink = low.shift + (high.slope * width - (high.value - low.value)) / (high.slope - low.slope)
            guess = jnp.fmin(jnp.fmax(kink, jnp.fmin(up, down)), jnp.fmax(up, down))
            is_patient = (last.steps < PATIENT_STEPS) | (last.steps % 2 == 0)
            guess = jnp.where(is_patient & (low.shift <= guess) & (guess <= high.shift), guess, low.shift + width / 2)
            guess = jnp.where(width < np.inf, guess, jnp.where(is_short, up, down))
            return at(jnp.where(is_long | is_short, guess, last.shift), ends, last.steps + 1)

        far = jnp.broadcast_to(signs * np.inf, (2, len(unclipped)))
        ends = Tangent(shift=far, value=far, slope=far, curvature=far)
        first = batched_like((unclipped, rho), at(self._given_prox(unclipped, rho), ends, jnp.int32(0)))
        last = jax.lax.while_loop(lambda last: last.is_wrong.any() & (last.steps < MAX_STEPS), iterate, first)
        multipliers = self._within(unclipped + rho * last.shift, *_pair(last.sides))
        return multipliers, jnp.where(self.weights > 0, self.target + last.shift, 0)

    def losses(self, residuals: Weights) -> Array:
        return jnp.where(self.weights > 0, self.risk.samples(self.target - residuals), 0)

    def slack(self, residuals: Weights, a: Weights, error: Array | None = None) -> Array:
        """The mean height of the losses over their tangents at the targets. With `error`, allow for rounding."""
        here, there = self.losses(residuals), self.losses(0 * residuals)
        heights, rounding = here - there - a * residuals, 4 * epsilon(a) * (abs(here) + abs(there))
        if error is None:
            return inner(self.weights, abs(heights))
        below, above = self.sides()
        jumps = jnp.where(self.weights > 0, above.slope - below.slope, 0)
        return inner(self.weights, abs(heights) + rounding + abs(jumps) * (self.reach() + error))


def _pair(tangents: Tangent) -> tuple[Tangent, Tangent]:
    return take_lanes(tangents, 0), take_lanes(tangents, 1)
