"""The gap and the residual of a linear model."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from jaxlearn.certificates.certificate import Certificate, relative
from jaxlearn.certificates.settle import Settled, settle
from jaxlearn.lanes import fetch, wide
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.losses.base import has_conjugate
from jaxlearn.problems.linear import Baseline, LinearProblem
from jaxlearn.trees import Array, namespace


def has_gap(problem: LinearProblem) -> bool:
    return problem.risk.loss.convex and problem.penalty.has_dual


def with_baseline(problem: LinearProblem) -> tuple[LinearProblem, Settled]:
    """Measure the start from zero and the null model, which is returned too. It needs the free basis."""
    centred, scale = problem.centred(), problem.design.scale
    x = centred.feasible(namespace(problem.lam).zeros((*problem.lam.shape, problem.design.size), scale.dtype))
    z = centred.predictions(x)
    start_grad = fetch(problem.design.transposed_times(problem.risk.value_and_slopes(z)[1]))
    null = settle(centred, x, z)
    probe = null.probe
    blur = relative((probe.rounding * probe.curvature) ** 0.5, probe.slope_size * epsilon(x))
    baseline = Baseline(start_grad, largest(null.grad / scale), probe.slope_size, probe.risk, blur)
    return dataclasses.replace(problem, baseline=baseline), null


def certify(problem: LinearProblem, x: Array) -> Certificate:
    """The certificate of any point."""
    problem, x = problem.centred(), problem.centre(x)
    proof = _proven_bound(problem, settle(problem, x)) if has_gap(problem) else ()
    return _assess(problem, x, *problem.smooth_value_and_grad(x), *proof)


def certify_settled(problem: LinearProblem, settled: Settled) -> Certificate:
    """The certificate of a settled point, which costs no further product with the design."""
    proof = _proven_bound(problem, settled) if has_gap(problem) else ()
    return _assess(problem, settled.x, *problem.add_smooth_penalty(settled.x, settled.probe.risk, settled.grad), *proof)


def forecast(problem: LinearProblem, x: Array, smooth_value: Array, grad: Array) -> Certificate:
    """About what `certify` would say, without touching the data. It proves nothing: it says when to ask for proof."""
    if not has_gap(problem):
        return _assess(problem, x, smooth_value, grad)
    power = 2 if has_conjugate(problem.risk.loss) else 1
    bound = dual_bound(
        problem, x, smooth_value, grad, lambda shrink: _shrink_cost(problem, smooth_value, shrink, power)
    )
    # The free coordinates' error is of first order in the gap, as the others' is.
    free_grad = largest(problem.penalty.proximal.is_free() * grad / problem.design.scale)
    share = namespace(x).minimum(relative(free_grad, problem.baseline.null_slope_size), 1)
    return _assess(problem, x, smooth_value, grad, bound - share * abs(smooth_value))


def _shrink_cost(problem: LinearProblem, risk: Array, shrink: Array, power: int = 1) -> Array:
    """With power 1, a bound on the Fenchel-Young gap at shrink * slopes, because the conjugate is convex."""
    lower_bound = problem.risk.loss.lower_bound
    room = np.inf if lower_bound is None else risk - lower_bound
    return namespace(shrink).where(shrink < 1, (1 - shrink) ** power * room, 0)


def dual_bound(problem: LinearProblem, x: Array, risk: Array, grad: Array, cost: Callable[[Array], Array]) -> Array:
    """The dual value at the loss's slopes, shrunk until they are feasible; NaN where that bound would not close.

    `risk` and `grad` include any quadratic penalty.
    """
    xp, penalty, lam = namespace(x), problem.penalty.proximal, problem.lam
    if term := problem.penalty.lone_quadratic:  # it makes the objective strongly convex
        rows = grad[..., : term.layout.size].reshape(*grad.shape[:-1], len(term.penalty.matrix), -1).mT
        bound = risk - cost(xp.ones_like(risk)) - term.penalty._conjugate(rows) / (lam * term.factor)
        return xp.where(problem.gap_closes, bound, np.nan)
    pull = xp.where(penalty.is_free(), 0, -grad)
    shrinks = penalty.dual_shrinks(pull, lam)
    if xp is np and np.array_equal(shrinks[0], shrinks[-1]):  # as for the lasso
        shrinks = shrinks[:1]
    values = (risk - cost(s) + s * inner(pull, x) - penalty.conjugate(wide(s) * pull, lam) for s in shrinks)
    return xp.where(problem.gap_closes, functools.reduce(xp.fmax, values, -np.inf), np.nan)


def _proven_bound(problem: LinearProblem, settled: Settled) -> tuple[Array, Array, Array]:
    """A lower bound on min P, the risk's error from rounding z, and whether the loss keeps to its declarations."""
    xp, probe, loss = namespace(settled.x), settled.probe, problem.risk.loss

    smooth_value, grad = problem.add_smooth_penalty(settled.x, probe.risk, settled.grad)

    def cost(shrink: Array) -> Array:
        quadratic = (1 - shrink) ** 2 * (smooth_value - probe.risk)
        if has_conjugate(loss):
            return quadratic + xp.maximum(problem.risk.fenchel_gap(settled.z, shrink), 0)
        return quadratic + _shrink_cost(problem, probe.risk, shrink)

    bound = dual_bound(problem, settled.x, smooth_value, grad, cost)
    bound = xp.where(settled.optimal | xp.isnan(bound), bound - settled.remainder, -np.inf)
    if loss.lower_bound is not None:
        bound = xp.maximum(bound, loss.lower_bound)  # a penalty with a dual is never negative
    return xp.where(probe.honest, bound, np.nan), probe.rounding, probe.honest


def _assess(
    problem: LinearProblem,
    x: Array,
    smooth_value: Array,
    grad: Array,
    bound: Array = np.nan,
    rounding: Array = 0.0,
    valid: Array = True,
) -> Certificate:
    xp, baseline, eps = namespace(x), problem.baseline, epsilon(x)
    value = smooth_value + problem.prox_value(x)
    gap = xp.maximum(value - bound, 0)
    # A fit that is exact but for the rounding of its predictions, as to a constant y, has nothing left to prove.
    floor = 16 * eps * (abs(value) + abs(baseline.null_value)) + xp.where(
        abs(baseline.null_value) <= rounding, rounding, 0
    )

    noise = 8 * eps * baseline.null_slope_size
    violation = problem.violation(x, grad) - noise
    start = xp.maximum(problem.start_violation - noise, noise)
    # At zero, a large mean of y or a large offset would make any coefficients look converged, so the test also holds
    # the violation against the null model's gradient, unless that is only rounding.
    has_signal = baseline.null_grad_size > noise + 8 * eps**2 * start
    strict = xp.where(has_signal, xp.minimum(start, baseline.null_grad_size), start)

    error = xp.where(xp.isnan(gap), relative(violation, strict), relative(gap - floor, abs(value)))
    return Certificate(value, gap, relative(violation, start), error, xp.broadcast_to(valid, value.shape))
