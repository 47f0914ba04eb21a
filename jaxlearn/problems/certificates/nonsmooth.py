"""The gap and the residual of a linear model with a kink in its loss. Autodiff cannot give its dual point."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.linalg import epsilon, inner, product, solve_on
from jaxlearn.problems.certificates.certificate import Certificate, gap_error, primal_error, relative
from jaxlearn.problems.certificates.linear import dual_bound, has_gap
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.problems.rows import Rows

MAX_REPAIRS = 6


def certify_nonsmooth(problem: NonsmoothProblem, x: Array, a: Array) -> Certificate:
    """The certificate of any x, from any multipliers `a` of the rows."""
    assert problem.free is not None
    eps, rows, residuals = epsilon(x), problem.rows(), problem.residuals(x)
    a, is_balanced = _balance(rows, problem.free.columns, rows.clip(a))
    risk = inner(rows.weights, rows.losses(residuals))
    smooth_value, grad = problem.add_smooth_penalty(x, risk, problem.risk_grad(a))
    value, gap = smooth_value + problem.prox_value(x), np.nan * risk
    # The loss has a slope on both sides of a kink, so a residual's rounding adds to the gap in first order.
    slack = rows.slack(residuals, a)
    allowance = jnp.maximum(rows.slack(residuals, a, problem.prediction_error(x)) - slack, 0)
    allowance += problem.penalty.smooth_rounding(x, problem.lam)
    if has_gap(problem):

        def cost(shrink: Array) -> Array:
            return rows.slack(residuals, shrink * a) + (1 - shrink) ** 2 * (smooth_value - risk)

        bound = dual_bound(problem, x, smooth_value, grad, cost)
        gap = jnp.maximum(value - jnp.maximum(bound * (is_balanced & problem.free.resolved), 0), 0) + allowance

    gap_scale = problem.baseline.gap_scale
    size = gap_scale.reference(value) + eps**0.5 * gap_scale.without_outliers()
    violation = relative(problem.violation(x, grad), rows.slope())
    residual = jnp.maximum(violation, gap_error(gap_scale, size, slack, allowance))
    error = primal_error(gap_scale, value, gap, allowance, residual)
    return Certificate(value, gap, residual, error, jnp.ones((), bool))


def _balance(rows: Rows, columns: Array, a: Array) -> tuple[Array, Array]:
    """Move the multipliers within their box until the free columns' gradient is zero, as the dual bound needs."""
    if not len(columns):
        return a, jnp.array(True)
    eps = epsilon(a)

    def neg_grad(a: Array) -> Array:
        return product(rows.weights * a, columns, 1)

    noise = 16 * eps * product(rows.weights * (rows.upper - rows.lower), abs(columns), 1)

    def repair(a: Array) -> Array:
        slack = jnp.minimum(a - rows.lower, rows.upper - a) * rows.are_free(a)
        system = product(columns * (rows.weights * slack), columns, 1)
        shift = solve_on(noise > 0, system, 0 * noise + 16 * eps * jnp.trace(system) + eps**2, neg_grad(a))
        return rows.clip(a - slack * product(shift, columns))

    a = repeat(repair, a, lambda a: (abs(neg_grad(a)) > noise).any(), MAX_REPAIRS)
    return a, (abs(neg_grad(a)) <= noise).all()
