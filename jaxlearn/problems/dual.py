"""Problems with an `L2` penalty, whose solution is w = sum_i beta_i phi_i.

They are scaled as support vector machines are, to |w|^2 / 2 + sum_i C_i loss_i with C_i = v_i / lam. A row's multiplier
is minus the slope of its term in z, and at the optimum that is its beta_i.
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.losses import HardMargin
from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Flag, Mask, Scalar, Vector, Weights
from jaxlearn.numerics.iterative import find_root
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import Module, replace
from jaxlearn.problems.gap_scale import GapScale
from jaxlearn.problems.rows import Rows
from jaxlearn.problems.spaces.base import Space
from jaxlearn.problems.spaces.hilbert import Hilbert


class Response(NamedTuple):
    """Each row's multiplier and second derivative, at its prediction."""

    multipliers: Weights
    curvatures: Weights

    def rounding_error(self, z: Weights) -> Scalar:
        """The rounding in the sum of the multipliers."""
        return 4 * epsilon(z) * (abs(self.multipliers) + abs(self.curvatures) * (1 + abs(z))).sum()


class DualProblem(Module):
    """What the dual solvers are given. Their iterate x is beta.

    Attributes:
        definite: the space's kernel shows no negative curvature.
        total: what beta must sum to, if there is an intercept. It is 0, unless other rows are being held still.
        spread: the size of the residuals before any fitting.
        gap_scale: in the units of P.
    """

    space: Space
    definite: Flag
    lam: Scalar
    total: Array
    spread: Scalar
    gap_scale: GapScale
    intercept: bool = eqx.field(static=True)

    def unpack(self, x: Vector) -> Array:
        return x

    def at(self, lam: Scalar) -> Self:
        """The problem at this lam. `self` must be at lam = 1."""
        return replace(self, lam=lam)


class BoxProblem(DualProblem):
    """Maximize beta . target - tube |beta|_1 - beta' K beta / 2 over lower <= beta <= upper.

    Attributes:
        margin: each row has a box on one side of zero, and no tube.
        hard: those boxes are unbounded, as for the hard margin.
        unit: what a gap is measured against, if not the value.
    """

    target: Weights
    lower: Array
    upper: Array
    tube: Scalar | None
    margin: bool = eqx.field(static=True)
    hard: bool = eqx.field(static=True)
    unit: Scalar | None = None

    @classmethod
    def of(cls, space: Space, definite: Flag, risk: Risk, intercept: bool) -> "BoxProblem":
        """At lam = 1."""
        assert isinstance(risk.loss, Piecewise)
        rows, hard, one = Rows.of(risk), isinstance(risk.loss, HardMargin), jnp.ones((), risk.weights.dtype)
        weights, target = rows.weights, rows.target
        size = jnp.inf if hard else weights
        lower, upper = (jnp.where(end == 0, 0, end * size) for end in (rows.lower, rows.upper))
        centres = intercept and not risk.loss.margin
        spread = inner(weights, abs(target - centres * inner(weights, target)))
        spread = jnp.where(spread > 8 * epsilon(spread) * largest(target), spread, 0)  # a constant leaves only rounding
        # The margin's accuracy follows the value's relative error, so the null model's value must not loosen the test.
        gap_scale = GapScale(0 * one, 0 * one) if risk.loss.margin else GapScale.of_kinks(rows, intercept, False)
        return cls(
            space=space,
            definite=definite,
            lam=one,
            total=0 * one,
            spread=jnp.where(spread > 0, spread, 1),
            gap_scale=gap_scale,
            intercept=intercept,
            target=target,
            lower=lower,
            upper=upper,
            tube=risk.loss._tube(),
            margin=risk.loss.margin,
            hard=hard,
        )

    def at(self, lam: Scalar) -> Self:
        factor = 1 if self.hard else 1 / lam  # unlike a quotient, a product rounds alike in every program
        return replace(self, lam=lam, lower=self.lower * factor, upper=self.upper * factor)

    def among(self, rows: Array, beta: Weights, residuals: Weights) -> "BoxProblem":
        """A kernel's problem in these rows, which have this beta and these residuals, with the others held still."""
        assert isinstance(self.space, Hilbert)
        space = self.space.part(rows)
        # A hard margin's part may be unbounded, so limit how much beta can grow.
        limit = 100 * self.typical_size(beta)
        lower, upper = jnp.maximum(self.lower[rows], -limit), jnp.minimum(self.upper[rows], limit)
        part = replace(self, space=space, total=beta.sum(), target=residuals + space.times(beta))
        return replace(part, lower=lower, upper=upper, margin=False, hard=False)

    def shrink(self, point: Array, step: Array) -> Array:
        """The prox, if there were no intercept."""
        if self.tube is not None:
            point = point - jnp.clip(point, -(step * self.tube), (step * self.tube))
        return jnp.minimum(jnp.maximum(point, self.lower), self.upper)

    def is_free(self, beta: Weights) -> Mask:
        inside = (self.lower < beta) & (beta < self.upper)
        return inside if self.tube is None else inside & ((beta != 0) | (self.tube == 0))

    def is_bounded(self, beta: Weights) -> Mask:
        return (beta != 0) & ((beta <= self.lower) | (beta >= self.upper))

    def balance(self, point: Array, step: Array) -> tuple[Array, Array]:
        """shrink(point - step * b), and the number b that makes it sum to the total: the prox, exactly."""
        if not self.intercept:
            return self.shrink(point, step), 0 * self.total

        def shortfall(shift: Array) -> tuple[Array, Array, Array]:
            beta = self.shrink(point - shift, step)
            count = self.is_free(beta).sum().astype(beta.dtype)
            return self.total - beta.sum(), count, 2 * epsilon(beta) * abs(beta).sum()

        shift = find_root(shortfall, 0 * self.total, 0.05 * step * self.spread)
        return self.shrink(point - shift, step), shift / step

    def violations(self, beta: Weights, residuals: Weights) -> tuple[Array, Array]:
        """The dual's slope as each beta_i rises and as it falls, or -inf where it cannot."""
        tube = 0.0 if self.tube is None else self.tube
        rising = jnp.where(beta < self.upper, residuals - jnp.where(beta >= 0, tube, -tube), -np.inf)
        falling = jnp.where(beta > self.lower, -residuals - jnp.where(beta <= 0, tube, -tube), -np.inf)
        return rising, falling

    def worst_violation(self, beta: Weights, residuals: Weights) -> Scalar:
        return jnp.maximum(*self.violations(beta, residuals)).max(initial=0)

    def typical_size(self, beta: Weights) -> Scalar:
        """The size of a beta_i at the optimum, estimated from this beta."""
        widest = largest(self.upper - self.lower)
        return jnp.minimum(widest, jnp.maximum(largest(beta), self.spread / self.space.variance))


class SmoothProblem(DualProblem):
    """A smooth convex loss with a kernel."""

    risk: Risk
    null_curvature: Scalar

    @classmethod
    def of(cls, space: Space, definite: Flag, risk: Risk, intercept: bool) -> "SmoothProblem":
        """At lam = 1."""
        one = jnp.ones((), risk.weights.dtype)
        problem = cls(
            space=space,
            definite=definite,
            lam=one,
            total=0 * one,
            spread=one,
            gap_scale=GapScale(one, one),
            intercept=intercept,
            risk=risk,
            null_curvature=one,
        )
        zero = 0 * risk.weights
        z = zero + problem.best_intercept(zero, 0 * one)
        value, slopes, curvatures = risk.derivatives(z)
        error = largest(jnp.where(risk.weights > 0, problem.rounding_error(z), 0))
        gap_scale = GapScale.of_risk(risk, z, value, slopes, abs(curvatures).sum(), error)
        return replace(problem, gap_scale=gap_scale, null_curvature=curvatures.sum())

    def derivatives(self, z: Weights) -> tuple[Scalar, Response]:
        """The sum of the rows' terms, and their response."""
        value, slopes, curvatures = self.risk.derivatives(z)
        return value / self.lam, Response(-slopes / self.lam, curvatures / self.lam)

    def rounding_error(self, z: Weights) -> Weights:
        """The rounding in z from adding the intercept and the offset."""
        return epsilon(z) * (abs(z) + abs(self.risk._masked(0 * z)))

    def best_intercept(self, image: Weights, start: Scalar) -> Scalar:
        """For these predictions, the intercept at which the multipliers sum to zero."""

        def excess(intercept: Scalar) -> tuple[Scalar, Scalar, Scalar]:
            response = self.derivatives(image + intercept)[1]
            return -response.multipliers.sum(), response.curvatures.sum(), response.rounding_error(image + intercept)

        return find_root(excess, start, 1.0) if self.intercept else jnp.zeros_like(start)

    def fenchel_gap(self, z: Weights, beta: Weights) -> Scalar:
        """The sum of the rows' Fenchel-Young gaps, or infinity if the loss does not give them."""
        risk = self.risk
        if not has_conjugate(risk.loss):
            return jnp.inf + self.lam
        gaps = risk._each_row(risk.loss.fenchel_gap, z + risk.offset, -beta * self.lam / risk.weights)
        return risk.mean(gaps.astype(z.dtype)) / self.lam
