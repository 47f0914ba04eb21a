"""The gap and the residual of a linear model."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlearn.certificates.certificate import Certificate, relative
from jaxlearn.certificates.settle import Settled, settle
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.losses.base import has_conjugate
from jaxlearn.problems.linear import Baseline, LinearProblem
from jaxlearn.trees import Array, namespace


def has_gap(problem: LinearProblem) -> bool:
    return problem.risk.loss.convex and problem.penalty.proximal.has_dual and not problem.penalty.smooth


def make_baseline(start_grad: Array, null_grad: Array, null_slope_size: Array, null_value: Array, scale: Array) -> Baseline:
    xp = namespace(null_grad)
    return Baseline(start_grad, xp.max(xp.abs(null_grad / scale)), null_slope_size, null_value)


def with_baseline(problem: LinearProblem) -> LinearProblem:
    """Measure the start from zero and the null model."""
    centred = problem.centred()
    x = centred.feasible(jnp.zeros_like(problem.design.scale))
    z = centred.predictions(x)
    null = settle(centred, x, z)
    start_grad, null_grad = jax.vmap(problem.design.transposed_times)(
        jnp.stack([problem.risk.value_and_slopes(z)[1], null.slopes])
    )
    baseline = make_baseline(start_grad, null_grad, jnp.sum(jnp.abs(null.slopes)), null.risk, problem.design.scale)
    return dataclasses.replace(problem, baseline=baseline)


def certify(problem: LinearProblem, x: Array) -> Certificate:
    """The certificate of any point."""
    problem, x = problem.centred(), problem.centre(x)
    z = problem.predictions(x)
    risk, slopes = problem.risk.value_and_slopes(z)
    if not has_gap(problem):
        return _certificate(problem, x, risk, problem.design.transposed_times(slopes))
    settled = settle(problem, x, z)
    grad, settled_grad = jax.vmap(problem.design.transposed_times)(jnp.stack([slopes, settled.slopes]))
    return _certificate(problem, x, risk, grad, *_proven_bound(problem, settled, settled_grad))


def certify_settled(problem: LinearProblem, settled: Settled, grad: Array) -> Certificate:
    """The certificate of a settled point, given the risk's gradient there."""
    bound = _proven_bound(problem, settled, grad) if has_gap(problem) else ()
    return _certificate(problem, settled.x, settled.risk, grad, *bound)


def forecast(problem: LinearProblem, x: Array, smooth_value: Array, grad: Array) -> Certificate:
    """About what `certify` would say, without touching the data. It proves nothing: it says when to ask for proof."""
    if not has_gap(problem):
        return _assess(problem, x, smooth_value, grad)
    power = 2 if has_conjugate(problem.risk.loss) else 1
    bound = _dual_bound(problem, x, smooth_value, grad, lambda shrink: _shrink_cost(problem, smooth_value, shrink, power))
    # The free coordinates' error is of first order in the gap, as the others' is.
    free_grad = largest(jnp.where(problem.penalty.proximal.is_free(), grad / problem.design.scale, 0))
    unsettled = jnp.minimum(relative(free_grad, problem.baseline.null_slope_size), 1) * jnp.abs(smooth_value)
    return _assess(problem, x, smooth_value, grad, bound - unsettled)


def _shrink_cost(problem: LinearProblem, risk: Array, shrink: Array, power: int = 1) -> Array:
    """With power 1, a bound on the Fenchel-Young gap at shrink * slopes, because the conjugate is convex."""
    lower_bound = problem.risk.loss.lower_bound
    room = jnp.inf if lower_bound is None else risk - lower_bound
    return jnp.where(shrink < 1, (1 - shrink) ** power * room, 0)


def _dual_bound(problem: LinearProblem, x: Array, risk: Array, grad: Array, cost: Callable[[Array], Array]) -> Array:
    """The dual value at the loss's slopes, shrunk until they are feasible; NaN where that bound would not close."""
    penalty, lam = problem.penalty.proximal, problem.lam
    pull = jnp.where(penalty.is_free(), 0, -grad)

    def dual_value(shrink: Array) -> Array:
        value = risk - cost(shrink) + shrink * inner(pull, x) - penalty.conjugate(shrink * pull, lam)
        return jnp.where(jnp.isnan(value), -jnp.inf, value)

    closes = penalty.gap_closes(lam)
    if problem.risk.loss.lower_bound is None and not has_conjugate(problem.risk.loss):
        closes &= penalty.has_finite_conjugate(lam)
    return jnp.where(closes, jnp.max(jax.vmap(dual_value)(penalty.dual_shrinks(pull, lam))), jnp.nan)


def _proven_bound(problem: LinearProblem, settled: Settled, grad: Array) -> tuple[Array, Array, Array]:
    """A lower bound on min P, the risk's error from rounding z, and whether the loss keeps to its declarations."""
    risk, loss, eps = problem.risk, problem.risk.loss, epsilon(grad)

    def cost(shrink: Array) -> Array:
        if has_conjugate(loss):
            return jnp.maximum(risk.fenchel_gap(settled.z, shrink), 0)
        return _shrink_cost(problem, settled.risk, shrink)

    bound = _dual_bound(problem, settled.x, settled.risk, grad, cost)
    proven = jnp.where(settled.optimal | jnp.isnan(bound), bound - settled.remainder, -jnp.inf)
    valid = jnp.array(True)
    if loss.lower_bound is not None:
        proven = jnp.maximum(proven, loss.lower_bound)  # the penalty is never negative
    if not has_conjugate(loss):
        slack = eps**0.5
        valid = jnp.all(settled.curvatures >= -slack * (largest(settled.curvatures) + largest(settled.slopes)))
        if loss.lower_bound is not None:
            lowest = loss.lower_bound - slack * (jnp.abs(loss.lower_bound) + jnp.abs(problem.baseline.null_value))
            valid &= ~jnp.any((risk.samples(settled.z) < lowest) & (risk.weights > 0))
    return jnp.where(valid, proven, jnp.nan), inner(settled.curvatures, (4 * eps * settled.z) ** 2), valid


def _certificate(problem: LinearProblem, x: Array, risk: Array, grad: Array, *bound: Array) -> Certificate:
    return _assess(problem, x, *problem.add_smooth_penalty(x, risk, grad), *bound)


def _assess(
    problem: LinearProblem,
    x: Array,
    smooth_value: Array,
    grad: Array,
    bound: Array = jnp.nan,
    rounding: Array = 0.0,
    valid: Array = True,
) -> Certificate:
    baseline, eps = problem.baseline, epsilon(x)
    value = smooth_value + problem.prox_value(x)
    gap = jnp.maximum(value - bound, 0)
    floor = 16 * eps * (jnp.abs(value) + jnp.abs(baseline.null_value)) + rounding

    noise = 8 * eps * baseline.null_slope_size
    violation = largest(problem.violations(x, grad)) - noise
    zero = problem.feasible(jnp.zeros_like(x))
    start_grad = problem.add_smooth_penalty(zero, value, baseline.start_grad)[1]
    start = jnp.maximum(largest(problem.violations(zero, start_grad)) - noise, noise)
    # At zero, a large mean of y or a large offset would make any coefficients look converged, so the test also holds
    # the violation against the null model's gradient, unless that is only rounding.
    has_signal = baseline.null_grad_size > noise + 8 * eps**2 * start
    strict = jnp.where(has_signal, jnp.minimum(start, baseline.null_grad_size), start)

    error = jnp.where(jnp.isnan(gap), relative(violation, strict), relative(gap - floor, jnp.abs(value)))
    return Certificate(value, gap, relative(violation, start), error, jnp.asarray(valid))
