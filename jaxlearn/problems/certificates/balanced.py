"""The gap of any convex objective, from multipliers that balance.

Each term's multiplier is a subgradient at a known point, so its tangent there lies below the term. If the tangents'
slopes cancel, their sum is constant and bounds the minimum. The gap is then the terms' heights over their tangents.
No conjugate is needed, but the slopes must cancel to within rounding.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.linalg import epsilon, inner, largest, product
from jaxlearn.problems.certificates.certificate import Certificate, gap_error, primal_error, relative
from jaxlearn.problems.duals import Duals
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem

BALANCE, FEASIBILITY = 0.8, 0.6  # powers of epsilon
CANCELLATION = 32  # epsilons of the terms that make up a gradient


class _SmoothTangent(NamedTuple):
    """The tangent of the loss and the smooth penalties."""

    value: Scalar  # at the fit
    grad: Vector
    slack: Scalar  # the height of the terms over the tangent, at the fit
    allowance: Scalar  # for the rounding of that height
    rounding: Scalar  # of the loss's slopes


def _tangent(problem: LinearProblem, x: Vector, inner_x: Vector, duals: Duals) -> _SmoothTangent:
    (slope, spread), error = problem.slope_and_spread(), problem.prediction_error(x)
    if not isinstance(problem, NonsmoothProblem):
        value, (there, grad) = problem.smooth_value(x), problem.smooth_value_and_grad(inner_x)
        slack = abs(value - there - inner(grad, x - inner_x))
        return _SmoothTangent(value, grad, slack, allowance=slope / spread * error**2, rounding=slope / spread * error)
    rows, zero = problem.rows_at(duals.anchors), jnp.zeros_like(slope)
    assert duals.rows is not None
    a, residuals = rows.clip(duals.rows), rows.target - problem.predictions(x)
    slack = rows.slack(residuals, a)
    allowance = jnp.maximum(rows.slack(residuals, a, error) - slack, 0)
    here, (there, grad) = problem.penalty.smooth_value(x, problem.lam), problem.add_smooth_penalty(inner_x, zero, 0 * x)
    slack += abs(here - there - inner(grad, x - inner_x))
    rounding = zero if duals.anchors is None else slope / spread * error  # for the curved pieces of a user's loss
    value = inner(rows.weights, rows.losses(residuals)) + here
    return _SmoothTangent(value, grad + problem.risk_grad(a), slack, allowance, rounding)


def certify_balanced(problem: LinearProblem, x: Vector, inner_x: Vector, duals: Duals) -> Certificate:
    """The certificate of x. The smooth terms have their tangents at `inner_x`."""
    eps, scale, lam, penalty = epsilon(x), problem.scale(), problem.lam, problem.penalty
    slope, spread = problem.slope_and_spread()
    value, grad, slack, allowance, rounding = _tangent(problem, x, inner_x, duals)
    value, infeasibility = value + problem.prox_value(x), jnp.zeros_like(value)
    gradient_sizes, allowance = abs(grad) + penalty.smooth_sizes(x, lam), allowance + penalty.smooth_rounding(x, lam)
    for term, variable in zip(penalty.mapped, duals.split_variables, strict=True):
        term_slack, breach = term.slack(x, variable, lam)
        value += term.value(x, lam)
        slack += term_slack
        gradient_sizes += term.column_sizes(variable.multipliers)
        allowance += eps * inner(abs(variable.multipliers), term.row_sizes(x))
        sizes = term.row_sizes(abs(x) + eps**0.2 * spread / scale)
        infeasibility = jnp.maximum(infeasibility, largest(relative(breach, sizes)))
    grad = grad + penalty.push(duals.term_multipliers)

    # A proximal gradient step gives a subgradient of the proximal part. `left` is the slope that it fails to cancel.
    proximal = penalty.proximal.majorizer(x, lam)
    metric, is_free = proximal.metric(slope / spread * scale**2), proximal.is_free()
    image = proximal.prox(x - grad / metric, 1 / metric, lam)
    left, unseen = jnp.where(is_free, grad, metric * (x - image)), 2 * eps * metric * abs(x) * ~is_free
    slack += abs(proximal.value(x, lam) - proximal.value(image, lam) + inner(grad - left, x - image))
    noise = eps**BALANCE * slope + 8 * rounding + CANCELLATION * eps * largest(gradient_sizes / scale)
    imbalance = largest(jnp.maximum(abs(left) - 4 * unseen, 0) / scale)
    # The leftover slope costs its size times the distance to the optimum. Estimate that by the size of the fit.
    distance = spread + jnp.minimum(jnp.linalg.norm(x * scale), 10 * spread)
    remainder = distance * jnp.linalg.norm((abs(left) + unseen) / scale) + _hidden_gain(problem, left)

    gap_scale, gap = problem.baseline.gap_scale, jnp.full_like(value, np.nan)
    if problem.risk.loss.convex and penalty.is_known_convex:
        gap = jnp.where(imbalance <= noise, slack + remainder + allowance, np.inf) + 0 * value
    size = gap_scale.reference(value) + eps**0.5 * gap_scale.without_outliers()
    residual = jnp.maximum(relative(imbalance - noise, slope), gap_error(gap_scale, size, slack + remainder, allowance))
    error = jnp.where(gap == np.inf, np.inf, primal_error(gap_scale, value, gap, allowance, residual))
    error = jnp.where(infeasibility <= eps**FEASIBILITY, error, np.inf)
    return Certificate(value, gap, jnp.maximum(residual, infeasibility), error, jnp.ones((), bool))


def _hidden_gain(problem: LinearProblem, grad: Vector) -> Scalar | float:
    """How much the objective could still fall along nearly dependent columns, despite this small gradient."""
    if (whitening := problem.whitening) is None:
        return 0.0
    slope, spread = problem.slope_and_spread()
    whitened_norm = jnp.linalg.norm(product(whitening, grad.reshape(whitening.shape[1], -1)))
    return spread * whitened_norm * (4 * whitened_norm / slope if problem.risk.loss.smooth else 1)
