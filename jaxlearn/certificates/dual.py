"""The primal-dual gap of a problem with an `L2` penalty.

For any w and b, and any feasible beta, it is |w - sum_i beta_i phi_i|^2 / 2 plus the rows' Fenchel-Young gaps. No term
is negative, so nothing cancels.
"""

from typing import NamedTuple

import numpy as np

from jaxlearn.certificates.certificate import Certificate, relative
from jaxlearn.lanes import if_any, select, wide
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.problems.dual import BoxProblem, DualProblem, Response, SmoothProblem
from jaxlearn.trees import Array, namespace


class Point(NamedTuple):
    """A fit and what is proven about it. The certificate is in the units of P, and `gap` in those of the dual."""

    x: Array  # beta
    w: Array
    intercept: Array
    norm: Array  # |w|^2
    gap: Array
    infeasible: Array
    certificate: Certificate


class _Primal(NamedTuple):
    stretch: Array  # of w and beta
    intercept: Array
    value: Array
    gap: Array


def best_intercept(problem: BoxProblem, residuals: Array) -> Array:
    """The middle of the interval of intercepts that are optimal for this w: a weighted quantile of the residuals."""
    xp = namespace(residuals)
    kinks, jumps = residuals, problem.upper - problem.lower
    if problem.tube is not None:
        kinks = xp.concatenate([residuals - problem.tube, residuals + problem.tube], axis=-1)
        jumps = xp.concatenate([problem.upper, -problem.lower], axis=-1)
    order, unit = xp.argsort(kinks, axis=-1), wide(jumps.max(axis=-1))  # in which equal weights sum exactly
    passed = xp.cumsum(xp.take_along_axis(jumps / unit, order, -1), axis=-1)
    level = (problem.upper / unit).sum(axis=-1, keepdims=True) - wide(problem.total) / unit
    slack = epsilon(kinks) ** 0.5
    ends = xp.stack([(passed < level - slack).sum(axis=-1), (passed <= level + slack).sum(axis=-1)], axis=-1)
    rows = xp.take_along_axis(order, xp.minimum(ends, kinks.shape[-1] - 1), -1)
    return xp.take_along_axis(kinks, rows, -1).mean(axis=-1)


def certify_box(problem: BoxProblem, beta: Array, w: Array, image: Array, combined: Array) -> Point:
    """`image` is the space's times(w), and `combined` its combine(beta), which is w itself in a kernel's space."""
    xp, space = namespace(beta), problem.space
    norm, blur = space.dot(w, w, image), space.blur(w)

    def distance(stretch: Array) -> Array:
        apart = wide(stretch) * w - combined
        return space.dot(apart, apart, wide(stretch - 1) * image) / 2

    one, infeasible = xp.ones_like(norm), norm != norm
    if problem.hard:
        primal = _separating(problem, beta, image, norm, blur, distance)
        infeasible = space.vanishes(beta, combined, image) & (inner(beta, problem.target) > 0)
    else:
        primal = _soft(problem, beta, image, norm, blur, distance(one))

        def better() -> _Primal:
            # At a large C, the slightest shortfall of a margin costs far more than stretching w to remove it.
            other = _separating(problem, beta, image, norm, blur, distance)
            return select(other.gap < primal.gap, other, primal)

        if problem.margin:
            primal = if_any(~problem.is_bounded(beta).any(axis=-1), better, primal)

    residuals = problem.target - image - wide(primal.intercept / primal.stretch)
    violation = problem.worst_violation(beta, residuals) / problem.spread
    residual = xp.maximum(violation, relative(distance(one), abs(primal.value)) ** 0.5)
    stretch = wide(primal.stretch)
    fit = stretch * beta, stretch * w, primal.intercept, primal.stretch**2 * norm
    return _point(problem, fit, primal.value, primal.gap, residual, 0, infeasible, norm == norm)


def _soft(problem: BoxProblem, beta: Array, image: Array, norm: Array, blur: Array, distance: Array) -> _Primal:
    xp, tube, residuals = namespace(beta), problem.tube, problem.target - image
    intercept = best_intercept(problem, residuals) if problem.intercept else 0 * norm
    beyond = residuals = residuals - wide(intercept)
    gap, near = distance, abs(residuals)
    if tube is not None:
        inside = xp.clip(residuals, -tube, tube)
        beyond, near, gap = residuals - inside, abs(near - tube), gap + (tube * abs(beta) - beta * inside).sum(axis=-1)
    pull = xp.where(beyond > 0, problem.upper, problem.lower)
    gap = gap + inner(pull - beta, beyond)
    # Rounding may hide the gap of a row near its kink, and the sum of beta is the total only up to rounding.
    gap = gap + blur * inner(near < wide(blur), problem.upper - problem.lower)
    if problem.intercept:
        gap = gap + abs(beta.sum(axis=-1) - problem.total) * problem.spread
    return _Primal(xp.ones_like(norm), intercept, norm / 2 + inner(pull, beyond), gap)


def _separating(problem: BoxProblem, beta: Array, image: Array, norm: Array, blur: Array, distance: Array) -> _Primal:
    """w stretched until every row is beyond its margin. The gap is infinite if that cannot be done."""
    xp, sign, residuals = namespace(beta), namespace(beta).sign(problem.lower + problem.upper), problem.target - image
    intercept = 0 * norm
    if problem.intercept:
        lowest, highest = (xp.where(sign * side > 0, side * residuals, -np.inf).max(axis=-1) for side in (1, -1))
        intercept = (lowest - highest) / 2
    z, needed = image + wide(intercept), sign * problem.target
    reached = sign * z - wide(2 * blur + 4 * epsilon(z) * abs(intercept))
    stretch = xp.where((needed > 0) & (reached > 0), needed / reached, 1).max(axis=-1, initial=1) * (1 + 4 * epsilon(z))
    # Stretching does not help a row that its offset alone puts beyond the margin, so that one must be there already.
    slack = xp.where(needed > 0, 0, epsilon(z) ** 0.75 * wide(problem.spread) + wide(4 * blur))
    beta_fits = wide(stretch) * abs(beta) <= problem.upper - problem.lower
    feasible = ((sign == 0) | ((wide(stretch) * reached >= needed - slack) & beta_fits)).all(axis=-1)
    stretch = xp.where(feasible, stretch, 1)
    gap = distance(stretch) + inner(abs(beta), xp.maximum(wide(stretch) * sign * z - needed, 0))
    return _Primal(stretch, stretch * intercept, stretch**2 * norm / 2, xp.where(feasible, gap, np.inf))


def certify_smooth(
    problem: SmoothProblem, w: Array, image: Array, intercept: Array, loss: Array, response: Response, start_pull: Array
) -> Point:
    """The intercept must be optimal, so that the pulls sum to zero. They are one dual point, and w is another."""
    xp, eps, space, (pull, curvature) = namespace(w), epsilon(w), problem.space, response
    z, norm, bend = image + wide(intercept), inner(w, image), xp.maximum(curvature, 0)
    balanced = (abs(pull.sum(axis=-1)) <= 4 * pull_noise(response, z)) | (not problem.intercept)
    by_pull = xp.where(balanced, abs(inner(w - pull, space.times(w - pull))) / 2, np.inf)
    by_w = xp.maximum(problem.fenchel_gap(z, w), 0) + problem.intercept * abs(w.sum(axis=-1)) * (1 + largest(image))
    gap = xp.fmin(by_pull, by_w) + bend.sum(axis=-1) * space.blur(w) ** 2 / 2
    convex = (curvature >= -(eps**0.5) * (abs(pull) + problem.weights / wide(problem.lam))).all(axis=-1)
    residual = relative(largest(w - pull), xp.maximum(start_pull, largest(w)))
    floor = inner(bend, (4 * eps * (abs(z) + abs(problem.risk.offset))) ** 2)  # as for a constant y
    return _point(problem, (w, w, intercept, norm), norm / 2 + loss, gap, residual, floor, norm != norm, convex)


def pull_noise(response: Response, z: Array) -> Array:
    """What rounding does to the sum of the pulls."""
    return 4 * epsilon(z) * (abs(response.pull) + abs(response.curvature) * (1 + abs(z))).sum(axis=-1)


def _point(
    problem: DualProblem,
    fit: tuple[Array, Array, Array, Array],
    value: Array,
    gap: Array,
    residual: Array,
    floor: Array,
    infeasible: Array,
    valid: Array,
) -> Point:
    xp, unit = namespace(value), getattr(problem, "unit", None)
    gap = xp.maximum(gap, 0)
    error = relative(gap - floor - 16 * epsilon(value) * abs(value), abs(value) if unit is None else unit)
    error = xp.where(infeasible, 0, xp.where(problem.definite, error, residual))  # either ends the run
    scaled = xp.where(problem.definite, xp.where(gap < np.inf, problem.lam * gap, gap), np.nan)
    return Point(*fit, gap, infeasible, Certificate(problem.lam * value, scaled, residual, error, valid))
