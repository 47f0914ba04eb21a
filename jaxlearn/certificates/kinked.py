"""The gap and the residual of a linear model with a kink in its loss. Autodiff cannot give its dual point."""

import numpy as np

from jaxlearn.certificates.certificate import Certificate, relative
from jaxlearn.certificates.linear import dual_bound, has_gap
from jaxlearn.lanes import while_loop
from jaxlearn.linalg import epsilon, inner, product, solve_on
from jaxlearn.problems.kinked import KinkedProblem, Rows
from jaxlearn.trees import Array, namespace

MAX_REPAIRS = 6


def certify_kinked(problem: KinkedProblem, x: Array, a: Array) -> Certificate:
    """From any x, and any multipliers of the rows."""
    assert problem.free is not None
    xp, eps, rows, residuals = namespace(x), epsilon(x), problem.rows(), problem.residuals(x)
    a, is_balanced = _balance(rows, problem.free.columns, rows.clip(a))
    risk = inner(rows.weights, rows.losses(residuals))
    smooth_value, grad = problem.add_smooth_penalty(x, risk, problem.risk_grad(a))
    value, gap = smooth_value + problem.prox_value(x), np.nan * risk
    if has_gap(problem):

        def cost(shrink: Array) -> Array:
            return rows.slack(residuals, shrink * a) + (1 - shrink) ** 2 * (smooth_value - risk)

        bound = dual_bound(problem, x, smooth_value, grad, cost)
        gap = xp.maximum(value - xp.maximum(bound * (is_balanced & problem.free.resolved), 0), 0)

    # A residual's rounding counts in full, since the loss has a slope on either side of the kink.
    floor = 8 * eps * inner(rows.weights * (rows.upper - rows.lower), abs(rows.target) + abs(residuals))
    slack = relative(rows.slack(residuals, a) - floor, abs(value) + eps**0.5 * rows.slope() * rows.spread())
    residual = xp.maximum(relative(problem.violation(x, grad), rows.slope()), slack)
    error = xp.where(xp.isnan(gap), residual, relative(gap - floor, abs(value)))
    return Certificate(value, gap, residual, error, xp.ones((), bool))


def _balance(rows: Rows, columns: Array, a: Array) -> tuple[Array, Array]:
    """Move the multipliers within their box until they do not pull on the free columns. No bound holds before."""
    xp, eps = namespace(a), epsilon(a)

    def pull(a: Array) -> Array:
        return product(rows.weights * a, columns)

    noise = 16 * eps * product(rows.weights * (rows.upper - rows.lower), abs(columns))

    def repair(carry: tuple[Array, int]) -> tuple[Array, int]:
        a = carry[0]
        room = xp.minimum(a - rows.lower, rows.upper - a) * rows.are_free(a)
        system = product(columns.T * (rows.weights * room), columns)
        shift = solve_on(noise > 0, system, 0 * noise + 16 * eps * xp.trace(system) + eps**2, pull(a))
        return rows.clip(a - room * product(shift, columns, 1)), carry[1] + 1

    a = while_loop(lambda carry: (abs(pull(carry[0])) > noise).any() & (carry[1] < MAX_REPAIRS), repair, (a, 0))[0]
    return a, (abs(pull(a)) <= noise).all()
