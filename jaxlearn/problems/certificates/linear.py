"""The gap and the residual of a linear model."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.losses.base import has_conjugate
from jaxlearn.numerics.arrays import FlagLike, Scalar, ScalarLike, Vector
from jaxlearn.numerics.lanes import any_lane, only_where
from jaxlearn.numerics.linalg import epsilon, inner, largest, product
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.certificates.certificate import (
    Certificate,
    default_tol,
    gap_error,
    primal_error,
    relative,
    with_allowance,
)
from jaxlearn.problems.certificates.decrement import relative_decrement
from jaxlearn.problems.certificates.unpenalized import PartialFit, fit_unpenalized
from jaxlearn.problems.gap_scale import GapScale
from jaxlearn.problems.linear import Baseline, LinearProblem

HIDDEN_MARGIN = 4  # for a curvature that is lower than at the null model


def has_gap(problem: LinearProblem) -> bool:
    return problem.risk.loss.convex and problem.penalty.has_dual


def with_baseline(problem: LinearProblem) -> tuple[LinearProblem, PartialFit]:
    """Measure the start from zero and the null model, which is returned too. It needs the free basis."""
    centred, scale = problem.centred(), problem.design.scale
    x = centred.feasible(jnp.zeros_like(scale))
    z = centred.predictions(x)
    null = fit_unpenalized(centred, x, z)
    start_grad = problem.design.rmv(problem.risk.value_and_slopes(z)[1]) if null.probe.grad.size else null.grad
    probe, offset_size = null.probe, largest(problem.risk._masked(jnp.zeros_like(z)).ravel())
    baseline = Baseline(
        start_grad=start_grad,
        null_grad_size=largest(null.grad / scale),
        null_slope_size=probe.slope_size,
        null_curvature=probe.curvature,
        offset_size=offset_size,
        gap_scale=problem.baseline.gap_scale,
    )
    problem = replace(problem, baseline=baseline)
    # Count only the data's own rounding, and not the cancellation among large unpenalized coefficients.
    error = jnp.minimum(problem.prediction_error(null.x), 8 * epsilon(x) * (largest(probe.z.ravel()) + offset_size))
    gap_scale = GapScale.of_risk(problem.risk, probe.z, probe.risk, probe.slopes, _curvature(problem), error)
    return replace(problem, baseline=baseline._replace(gap_scale=gap_scale)), null


def certify(problem: LinearProblem, x: Vector) -> Certificate:
    """The certificate of any point."""
    problem, x = problem.centred(), problem.centre(x)
    # Inside a ball the constraint is inactive. A gap there would only be the gradient's rounding times the radius.
    problem = replace(problem, gap_closes=problem.gap_closes & problem.penalty.proximal.binds(x))
    proof = _proven_bound(problem, fit_unpenalized(problem, x, problem.predictions(x))) if has_gap(problem) else ()
    certificate = _assess(problem, x, *problem.smooth_value_and_grad(x), *proof)
    if problem.penalty.has_dual:  # then the gap already catches slow progress along nearly dependent columns
        return certificate
    # The decrement costs dozens of gradients, so it only vetoes a fit that would pass the default tolerance.
    tol = jnp.asarray(default_tol(x.dtype), x.dtype)
    decrement = only_where(certificate.error <= tol, lambda: relative_decrement(problem, x, 0 * x, tol), 0 * tol)
    return certificate._replace(error=jnp.where(decrement <= tol, certificate.error, decrement))


def fit_unpenalized_and_certify(problem: LinearProblem, x: Vector, z: Array) -> tuple[Array, Array, Certificate]:
    """Move x, which predicts z, to where its gap is proven. Return it with the risk's gradient and its certificate."""
    proof: tuple[Array, ...] = ()
    if has_gap(problem):
        fitted = fit_unpenalized(problem, x, z)
        x, risk, grad, proof = fitted.x, fitted.probe.risk, fitted.grad, _proven_bound(problem, fitted)
    else:  # a residual does not need the unpenalized coordinates to be optimal
        risk, slopes = problem.risk.value_and_slopes(z)
        grad = problem.design.rmv(slopes)
    return x, grad, _assess(problem, x, *problem.add_smooth_penalty(x, risk, grad), *proof)


def forecast(problem: LinearProblem, x: Vector, smooth_value: Scalar, grad: Vector) -> Certificate:
    """About what `certify` would say, without touching the data. It proves nothing: it says when to ask for proof."""
    if not has_gap(problem):
        return _assess(problem, x, smooth_value, grad, curvature=None)
    power = 2 if has_conjugate(problem.risk.loss) else 1
    cost = functools.partial(_shrink_cost, problem, smooth_value, power=power)
    bound = _forecast_bound(problem, x, smooth_value, grad, cost)
    return _assess(problem, x, smooth_value, grad, bound, None)


def _forecast_bound(
    problem: LinearProblem, x: Vector, smooth_value: Scalar, grad: Vector, cost: Callable[[Array], Array]
) -> Scalar:
    """`dual_bound` at a point whose unpenalized coordinates have not been solved for."""
    bound = dual_bound(problem, x, smooth_value, grad, cost)
    # A gradient in the unpenalized coordinates adds to the gap in first order, as one in the others does.
    free_grad = largest(problem.penalty.proximal.is_free() * grad / problem.design.scale)
    share = jnp.minimum(relative(free_grad, problem.baseline.null_slope_size), 1)
    return bound - share * problem.baseline.gap_scale.reference(smooth_value)


def _shrink_cost(problem: LinearProblem, risk: Array, shrink: Array, power: int = 1) -> Array:
    """The Fenchel-Young gap at shrink * slopes: with power 1 a bound, by convexity, and with power 2 an estimate."""
    lower_bound = problem.risk.loss.lower_bound
    excess = np.inf if lower_bound is None else risk - lower_bound
    return jnp.where(shrink < 1, (1 - shrink) ** power * excess, 0)


def dual_bound(problem: LinearProblem, x: Vector, risk: Array, grad: Vector, cost: Callable[[Array], Array]) -> Array:
    """The dual value at the loss's slopes, shrunk until they are feasible; NaN where that bound would not close.

    `risk` and `grad` include any quadratic penalty.
    """
    penalty, lam = problem.penalty.proximal, problem.lam
    if term := problem.penalty.lone_quadratic:  # it makes the objective strongly convex
        rows = grad[..., : term.layout.size].reshape(*grad.shape[:-1], len(term.penalty.matrix), -1).mT
        bound = risk - cost(jnp.ones_like(risk)) - term.penalty._conjugate(rows) / (lam * term.factor)
        return jnp.where(problem.gap_closes, bound, np.nan)
    neg_grad = jnp.where(penalty.is_free(), 0, -grad)
    shrinks = jnp.stack(penalty.dual_shrinks(neg_grad, lam))

    def value(shrink: Array) -> Scalar:
        return risk - cost(shrink) + shrink * inner(neg_grad, x) - penalty.conjugate(shrink * neg_grad, lam)

    # Trying a factor may take a pass over the rows, so try only one if all are equal, as for the lasso.
    count = jnp.where(any_lane(shrinks != shrinks[0]), len(shrinks), 1)
    best = jax.lax.fori_loop(0, count, lambda i, best: jnp.fmax(best, value(shrinks[i])), jnp.full_like(risk, -jnp.inf))
    return jnp.where(problem.gap_closes, best, np.nan)


def _proven_bound(problem: LinearProblem, fitted: PartialFit) -> tuple[Array, Array, Array]:
    """A lower bound on min P, the loss's mean curvature, and whether the loss keeps to its declarations."""
    probe, loss = fitted.probe, problem.risk.loss

    smooth_value, grad = problem.add_smooth_penalty(fitted.x, probe.risk, fitted.grad)

    def cost(shrink: Array) -> Array:
        quadratic = (1 - shrink) ** 2 * (smooth_value - probe.risk)
        if has_conjugate(loss):
            return quadratic + jnp.maximum(problem.risk.fenchel_gap(probe.z, shrink), 0)
        return quadratic + _shrink_cost(problem, probe.risk, shrink)

    bound = dual_bound(problem, fitted.x, smooth_value, grad, cost)
    bound = jnp.where(fitted.optimal | jnp.isnan(bound), bound - fitted.remainder, -np.inf)
    if loss.lower_bound is not None:
        bound = jnp.maximum(bound, loss.lower_bound)  # a penalty with a dual is never negative
    return jnp.where(probe.obeys_declarations, bound, np.nan), probe.curvature, probe.obeys_declarations


def _assess(
    problem: LinearProblem,
    x: Vector,
    smooth_value: Scalar,
    grad: Vector,
    bound: ScalarLike = np.nan,
    curvature: ScalarLike | None = 0.0,
    valid: FlagLike = True,
) -> Certificate:
    """The certificate, or with `curvature=None` a forecast, which leaves out rounding that no solver could remove."""
    baseline, eps = problem.baseline, epsilon(x)
    value = smooth_value + problem.prox_value(x)
    # The gap already includes the first-order effect of the rounding of z. Allow for the second-order one.
    allowance = jnp.zeros_like(value)
    if curvature is not None:
        allowance = _curvature(problem, curvature) * problem.prediction_error(x) ** 2 / 2
        if problem.penalty.smooth:
            allowance += problem.penalty.smooth_rounding(x, problem.lam)
    gap = with_allowance(value - bound, allowance)

    noise = 8 * eps * baseline.null_slope_size
    violation = problem.violation(x, grad) - noise
    start = jnp.maximum(problem.start_violation - noise, noise)
    # A large mean of y or a large offset inflates the violation at zero, and would make any point look converged. So
    # the violation is also compared with the null model's gradient, unless that is only rounding.
    has_signal = baseline.null_grad_size > noise + 8 * eps**2 * start
    strict = jnp.where(has_signal, jnp.minimum(start, baseline.null_grad_size), start)

    estimate = _estimated_gap(problem, x, smooth_value, grad, violation)
    residual = jnp.maximum(relative(violation, strict), gap_error(baseline.gap_scale, abs(value), estimate, allowance))
    error = primal_error(baseline.gap_scale, value, gap, allowance, residual)
    return Certificate(value, gap, relative(violation, start), error, jnp.broadcast_to(valid, value.shape))


def _curvature(problem: LinearProblem, here: ScalarLike = 0.0) -> ScalarLike:
    """The loss's curvature bound, or else the larger of its mean curvatures here and at the null model."""
    most = problem.risk.loss.curvature
    return jnp.maximum(here, problem.baseline.null_curvature) if most is None else most


def _estimated_gap(problem: LinearProblem, x: Vector, smooth_value: Scalar, grad: Vector, violation: Scalar) -> Scalar:
    """About how much a fit without a gap could still gain. A small residual alone does not make that small."""
    (slope, spread), loss = problem.slope_and_spread(), problem.risk.loss
    value = smooth_value + problem.prox_value(x)
    grad_norm = jnp.maximum(violation, _whitened_gradient_norm(problem, x, grad))
    estimate = HIDDEN_MARGIN * spread * grad_norm * (grad_norm / slope)  # the decrease that a Newton step predicts
    bounds_its_conjugate = loss.convex and (loss.lower_bound is not None or has_conjugate(loss))
    if problem.penalty.has_dual and not bounds_its_conjugate:
        # Use the gap that a convex, non-negative loss would have. It vanishes at any stationary point.
        as_convex = replace(problem, gap_closes=problem.penalty.gap_closes(problem.lam))
        bound = _forecast_bound(as_convex, x, smooth_value, grad, lambda shrink: (1 - shrink) ** 2 * abs(smooth_value))
        is_rounding = violation <= 4 * slope / spread * problem.prediction_error(x)
        estimate = jnp.where(is_rounding, estimate, jnp.fmax(estimate, value - bound))
    if loss.lower_bound is not None and problem.penalty.has_dual:  # a penalty with a dual is never negative
        return jnp.minimum(estimate, value - loss.lower_bound)
    return estimate


def _whitened_gradient_norm(problem: LinearProblem, x: Vector, grad: Vector) -> ScalarLike:
    """The gradient's norm on orthonormal columns, or 0 if a penalty is in effect.

    Nearly dependent columns can hide much of the value behind a small gradient. Orthonormal ones cannot.
    """
    if (whitening := problem.whitening) is None:
        return 0.0
    penalty = problem.penalty.proximal

    def grad_norm() -> Scalar:
        violated = penalty.violations(x, grad, problem.lam, problem.scale(), problem.gradient_size()) > 0
        return jnp.linalg.norm(product(whitening, jnp.where(violated, grad, 0).reshape(whitening.shape[1], -1)))

    is_penalized = problem.penalty.holds(problem.lam) & penalty.binds(x)
    return only_where(jnp.logical_not(is_penalized), grad_norm, jnp.zeros((), x.dtype))
