"""The primal-dual gap of a problem with an `L2` penalty.

For any w and b, and any feasible beta, it is |w - sum_i beta_i phi_i|^2 / 2 plus the rows' Fenchel-Young gaps. No term
is negative, so nothing cancels.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Flag, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import only_where, select
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.quantiles import weighted_quantiles
from jaxlearn.operators.base import or_one
from jaxlearn.problems.certificates.certificate import FLOOR, Certificate, gap_error, relative, with_allowance
from jaxlearn.problems.dual import BoxProblem, DualProblem, Response, SmoothProblem
from jaxlearn.problems.rows import Rows


class DualPoint(NamedTuple):
    """A fit and what is proven about it. The certificate is in the units of P, and `gap` in those of the dual."""

    x: Weights  # beta
    w: Vector
    intercept: Scalar
    norm: Scalar  # |w|^2
    gap: Scalar
    infeasible: Flag
    certificate: Certificate

    @classmethod
    def uncertified(cls, beta: Weights, w: Vector) -> "DualPoint":
        nan = jnp.full((), jnp.nan, beta.dtype)
        certificate = Certificate.unknown(nan)._replace(error=jnp.full_like(nan, jnp.inf))
        return cls(beta, w, intercept=nan, norm=nan, gap=nan, infeasible=nan < 0, certificate=certificate)

    def or_better(self, new: "DualPoint") -> "DualPoint":
        """The one with the smaller error, or the far smaller gap. An invalid or infeasible new point wins."""
        is_better = (new.certificate.error <= self.certificate.error) | (new.certificate.gap < self.certificate.gap / 2)
        return select((is_better & ~self.infeasible) | new.infeasible | ~new.certificate.valid, new, self)


class _PrimalBound(NamedTuple):
    """A primal point, whose value bounds the minimum from above."""

    stretch: Scalar  # the factor on w and beta
    intercept: Scalar
    value: Scalar
    gap: Scalar
    allowance: Scalar  # the part of it that stands for rounding


def best_intercept(problem: BoxProblem, residuals: Weights) -> Scalar:
    """The middle of the interval of intercepts that are optimal for this w: a weighted quantile of the residuals."""
    kinks, jumps = residuals, problem.upper - problem.lower
    if problem.tube is not None:
        kinks = jnp.concatenate([residuals - problem.tube, residuals + problem.tube])
        jumps = jnp.concatenate([problem.upper, -problem.lower])
    unit, slack = jumps.max(), epsilon(kinks) ** 0.5  # in this unit, equal weights sum exactly
    level = (problem.upper / unit).sum() - problem.total / unit
    return weighted_quantiles(kinks, jumps / unit, level + jnp.array([-slack, slack], kinks.dtype)).mean()


def certify_box(problem: BoxProblem, beta: Weights, w: Vector, image: Weights, combined: Vector) -> DualPoint:
    """`image` is the space's times(w), and `combined` its combine(beta), which is w itself in a kernel's space."""
    space = problem.space
    norm, noise = space.dot(w, w, image), space.rounding_error(w) + space.intercept_error(w)

    def distance(stretch: Scalar) -> Scalar:
        apart = stretch * w - combined
        return space.dot(apart, apart, (stretch - 1) * image) / 2

    one, infeasible = jnp.ones_like(norm), norm != norm
    if problem.hard:
        primal = _separating(problem, beta, image, norm, noise, distance)
        infeasible = space.vanishes(beta, combined, image) & (inner(beta, problem.target) > 0)
    else:
        primal = _soft(problem, beta, image, norm, noise, distance(one))

        def stretched() -> _PrimalBound:
            # At a large C a tiny violation of a margin adds much to the value. Scaling w up to remove it adds less.
            other = _separating(problem, beta, image, norm, noise, distance)
            return select(other.gap < primal.gap, other, primal)

        if problem.margin:
            primal = only_where(~problem.is_bounded(beta).any(), stretched, primal)

    residuals = problem.target - image - primal.intercept / primal.stretch
    violation = problem.worst_violation(beta, residuals) / problem.spread
    residual = jnp.maximum(violation, relative(distance(one), abs(primal.value)) ** 0.5)
    stretch = primal.stretch
    gap = jnp.maximum(primal.gap, 0)
    certificate = _certificate(problem, primal.value, gap, primal.allowance, residual, infeasible, valid=norm == norm)
    beta, w, norm = stretch * beta, stretch * w, stretch**2 * norm
    return DualPoint(beta, w, primal.intercept, norm=norm, gap=gap, infeasible=infeasible, certificate=certificate)


def _soft(
    problem: BoxProblem, beta: Weights, image: Weights, norm: Scalar, noise: Scalar, distance: Scalar
) -> _PrimalBound:
    tube = 0.0 if problem.tube is None else problem.tube
    rows = Rows(jnp.ones_like(beta), problem.target, problem.lower, problem.upper, tube)
    intercept = best_intercept(problem, problem.target - image) if problem.intercept else 0 * norm
    residuals = problem.target - image - intercept
    if problem.unit is None:  # the gap of a working set of rows only guides the solver, and proves nothing
        noise = noise + epsilon(beta) * abs(problem.target)
    slack, most = rows.slack(residuals, beta), rows.slack(residuals, beta, noise)
    # The sum of beta is the total only up to rounding.
    gap = distance + most + (abs(beta.sum() - problem.total) * problem.spread if problem.intercept else 0)
    return _PrimalBound(jnp.ones_like(norm), intercept, norm / 2 + rows.losses(residuals).sum(), gap, most - slack)


def _separating(
    problem: BoxProblem,
    beta: Weights,
    image: Weights,
    norm: Scalar,
    noise: Scalar,
    distance: Callable[[Scalar], Scalar],
) -> _PrimalBound:
    """w stretched until every row is beyond its margin. The gap is infinite if that cannot be done."""
    sign, residuals = jnp.sign(problem.lower + problem.upper), problem.target - image
    intercept = 0 * norm
    if problem.intercept:
        lowest, highest = (jnp.where(sign * side > 0, side * residuals, -np.inf).max() for side in (1, -1))
        intercept = (lowest - highest) / 2
    z, needed = image + intercept, sign * problem.target
    reached = sign * z - (2 * noise + 4 * epsilon(z) * abs(intercept))
    stretch = jnp.where((needed > 0) & (reached > 0), needed / reached, 1).max(initial=1) * (1 + 4 * epsilon(z))
    # If a row's offset alone exceeds the margin, stretching w cannot help it. It must meet its margin to rounding.
    slack = jnp.where(needed > 0, 0, epsilon(z) ** 0.75 * problem.spread + 4 * noise)
    beta_fits = stretch * abs(beta) <= problem.upper - problem.lower
    feasible = ((sign == 0) | ((stretch * reached >= needed - slack) & beta_fits)).all()
    stretch = jnp.where(feasible, stretch, 1)
    gap = distance(stretch) + inner(abs(beta), jnp.maximum(stretch * sign * z - needed, 0))
    return _PrimalBound(stretch, stretch * intercept, stretch**2 * norm / 2, jnp.where(feasible, gap, np.inf), 0 * norm)


def certify_smooth(
    problem: SmoothProblem,
    w: Weights,
    image: Weights,
    intercept: Scalar,
    loss: Scalar,
    response: Response,
    unit: Scalar,
) -> DualPoint:
    """The intercept must be optimal, so that the multipliers sum to zero. They are one dual point, and w is another.

    `unit` is the size of the multipliers before any fitting.
    """
    eps, space, (multipliers, curvatures) = epsilon(w), problem.space, response
    z, norm, positive = image + intercept, inner(w, image), jnp.maximum(curvatures, 0)
    # The intercept is optimal only to its rounding. The multipliers at the exact one are a Newton step away.
    excess = problem.intercept * multipliers.sum()
    lift = excess / or_one(positive.sum())
    apart, balanced = w - (multipliers - lift * positive), abs(excess) <= 4 * response.rounding_error(z)
    by_multipliers = (abs(inner(apart, space.times(apart))) + excess * lift * positive.any()) / 2
    by_multipliers = jnp.where(balanced, by_multipliers, jnp.inf)
    by_w = jnp.maximum(problem.fenchel_gap(z, w), 0) + problem.intercept * abs(w.sum()) * (1 + largest(image))
    allowance = inner(positive, (space.rounding_error(w) + problem.rounding_error(z)) ** 2) / 2
    gap = with_allowance(jnp.fmin(by_multipliers, by_w), allowance)
    convex = (curvatures >= -(eps**0.5) * (abs(multipliers) + problem.risk.weights / problem.lam)).all()
    residual = relative(largest(apart), jnp.maximum(unit, largest(w)))
    gap, infeasible = jnp.maximum(gap, 0), norm != norm
    certificate = _certificate(problem, norm / 2 + loss, gap, allowance, residual, infeasible, valid=convex)
    return DualPoint(x=w, w=w, intercept=intercept, norm=norm, gap=gap, infeasible=infeasible, certificate=certificate)


def _certificate(
    problem: DualProblem, value: Scalar, gap: Scalar, allowance: Scalar, residual: Scalar, infeasible: Flag, valid: Flag
) -> Certificate:
    """The certificate in the units of P, from a value and a gap in those of the dual."""
    unit = getattr(problem, "unit", None)
    if unit is None:
        size = problem.gap_scale.reference(problem.lam * value)
        error = gap_error(problem.gap_scale, size, problem.lam * gap, problem.lam * allowance)
    else:
        error = relative(gap - FLOOR * epsilon(value) * abs(value), unit)
    error = jnp.where(infeasible, 0, jnp.where(problem.definite, error, residual))  # an error of 0 ends the run
    scaled = jnp.where(problem.definite, jnp.where(gap < np.inf, problem.lam * gap, gap), np.nan)
    return Certificate(problem.lam * value, scaled, residual, error, valid)
