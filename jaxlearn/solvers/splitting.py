"""The method of multipliers, for a loss with a kink or a penalty with no exact prox.

Each term with a kink has multipliers: the loss's rows, the penalty's proximal part, and its mapped terms. With those
held, the terms become envelopes whose sum is smooth, and for a linear or quadratic program piecewise quadratic. Newton
steps minimize it, and its slopes are the next multipliers. That is the proximal point method on the dual, so the
smoothing need not vanish, and tied targets do no harm. The fit is the penalty's prox, with exact zeros.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Flag, Scalar, Vector
from jaxlearn.numerics.lanes import any_lane, select
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import blank
from jaxlearn.penalties.mapped import Mapped, SplitVariable
from jaxlearn.problems.base import Hessian
from jaxlearn.problems.duals import Duals, has_closed_dual
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.solvers.augmented import (
    AugmentedLagrangian,
    Iterate,
    KinkedRisk,
    Linearization,
    MappedEnvelope,
    Slopes,
    SmoothRisk,
)
from jaxlearn.solvers.base import Solver

MAX_NEWTON_STEPS = 30
GROWTH = 4.0
LEAST_RHO = 0.1  # relative to a rho that smooths a kink over a typical residual. Less lets the fit drift.
WARM = 30  # the factor on the first rho, at a start from a nearby fit
FIRST_RHO = 1000  # of the penalties, relative to the curvature of the loss
EASING = 256  # at a new lambda, a mapped term's rho is divided by this
INEXACTNESS = 1e-2


class KeptHessian(NamedTuple):
    """The Hessian of a smooth loss. That of a quadratic loss is reused until the working set changes."""

    hessian: Hessian
    usable: Flag

    @classmethod
    def blank(cls, problem: LinearProblem) -> "KeptHessian | None":
        if isinstance(problem, NonsmoothProblem):
            return None
        return cls(blank(lambda: _hessian(problem, problem.scale())), jnp.array(False))


def _hessian(problem: LinearProblem, x: Vector) -> Hessian:
    return problem.hessian(x, problem.lam, 0 * x, precise=True)


class SplitState(NamedTuple):
    x: Vector
    duals: Duals
    b: Vector  # the multipliers of the proximal part
    inner_x: Vector  # the Newton iterate, which gives the predictions. x is its prox, and the two converge.
    rho: Scalar  # the envelope's curvature in a row on its kink
    kept: KeptHessian | None


class _NewtonLoop(NamedTuple):
    point: Iterate
    slopes: Slopes
    grad: Vector
    unsolved: Flag
    steps: Count


def first_duals(problem: LinearProblem, x: Vector) -> Duals:
    split_variables = tuple(term.untied(x) for term in problem.penalty.mapped)
    if not isinstance(problem, NonsmoothProblem):
        return Duals(split_variables=split_variables)
    return Duals(0 * problem.risk.weights, None if problem.is_piecewise else problem.predictions(x), split_variables)


def gradient(problem: LinearProblem, x: Vector, duals: Duals) -> Vector:
    """The gradient of the risk and the mapped terms, with the multipliers as their subgradients."""
    if duals.rows is None:
        slopes = problem.risk.value_and_slopes(problem.predictions(x))[1]
    else:
        slopes = -problem.risk.weights * duals.rows
    return problem.design.rmv(slopes) + problem.penalty.push(duals.term_multipliers)


class Splitting(Solver[LinearProblem, SplitState]):
    """An iteration is one update of the multipliers."""

    default_max_iter = 300
    patience = 12
    centred = True

    def init(self, problem: LinearProblem, x: Vector) -> SplitState:
        return self.resume(problem, x, first_duals(problem, x), KeptHessian.blank(problem))

    def resume(self, problem: LinearProblem, x: Vector, duals: Duals, kept: KeptHessian | None) -> SplitState:
        """The first state, from a guess at the multipliers too."""
        slope, spread = problem.slope_and_spread()
        guesses = zip(problem.penalty.mapped, duals.split_variables, strict=True)
        split_variables = tuple(_first_split_variable(problem, term, guess) for term, guess in guesses)
        duals, rho = duals._replace(split_variables=split_variables), FIRST_RHO * slope / spread
        if isinstance(problem, NonsmoothProblem):
            assert duals.rows is not None
            rows, z = problem.rows_at(duals.anchors), problem.predictions(x)
            typical = inner(rows.weights, abs(rows.target - z)) if problem.is_piecewise else spread
            typical = jnp.minimum(typical + epsilon(x) ** 0.25 * spread, spread)
            rho = jnp.where(duals.rows.any(), WARM, 1) * slope / typical
            duals = duals._replace(rows=rows.clip(duals.rows))
        b = -problem.add_smooth_penalty(x, 0 * slope, gradient(problem, x, duals))[1]
        return SplitState(x=x, duals=duals, b=b * ~problem.penalty.proximal.is_free(), inner_x=x, rho=rho, kept=kept)

    def step(self, problem: LinearProblem, state: SplitState) -> SplitState:
        state = _with_hessian(problem, state)
        function, x = _augmented(problem, state), state.inner_x
        eps, scale, (slope, spread) = epsilon(x), problem.scale(), problem.slope_and_spread()
        noise = 4 * eps * (slope + largest(function.metric * x * ~function.penalty.is_free() / scale))
        floor = noise + 4 * eps * largest(problem.penalty.smooth_sizes(x, problem.lam) / scale)
        is_exacting = not has_closed_dual(problem.risk.loss, problem.penalty)
        if is_exacting:
            sizes = (envelope.term.column_sizes(envelope.last.multipliers) for envelope in function.terms)
            cancelling = sum(sizes, 0 * x)
            floor += 4 * eps * largest(cancelling / scale) + slope / spread * problem.prediction_error(x)

        def assess(point: Iterate, count: Count) -> _NewtonLoop:
            slopes = function.slopes(point)
            grad, change = function.gradient(slopes), function.risk.change(slopes.duals)
            allowed = INEXACTNESS * change
            if is_exacting:  # as the multipliers converge, solve down to rounding, which the certificate needs
                moves = list(map(jnp.subtract, slopes.duals.term_multipliers, state.duals.term_multipliers))
                shifts = function.metric * (point.x - slopes.fit), problem.penalty.push(moves)
                change = change + sum(largest(shift / scale) for shift in shifts)
                allowed = jnp.minimum(change, slope) * jnp.minimum(INEXACTNESS, change / slope)
            return _NewtonLoop(point, slopes, grad, largest(grad / scale) > floor + allowed, count)

        def iterate(last: _NewtonLoop) -> _NewtonLoop:
            nowhere = jax.tree.map(jnp.zeros_like, (first.x_beyond, first.images_beyond))
            at = select(last.steps == 0, first, Linearization(last.point, last.slopes.duals, last.grad, *nowhere))
            return assess(function.descend(last.point, function.direction(at), last.grad, floor), last.steps + 1)

        def unfinished(last: _NewtonLoop) -> Flag:
            return (last.unsolved | (last.steps == 0)) & (last.steps < MAX_NEWTON_STEPS)

        start = function.iterate_at(x, state.b)
        first = _on_last_pieces(function, start, state)
        last = jax.lax.while_loop(unfinished, iterate, assess(start, jnp.int32(0)))
        new = _updated(function, state, last.point, last.slopes, noise, last.unsolved)
        # A step may end where the loss overflows or is undefined. The run then stalls at its last fit.
        is_finite = jnp.isfinite(new.x + new.b + last.grad).all()
        return select(is_finite, new._replace(kept=None), state._replace(kept=None))._replace(kept=state.kept)


def _first_split_variable(problem: LinearProblem, term: Mapped, guess: SplitVariable) -> SplitVariable:
    """The guess after one prox, which makes its multipliers a subgradient at this lam, as a certificate assumes."""
    envelope = MappedEnvelope.of(problem, term, guess._replace(rho=jnp.maximum(guess.rho / EASING, FIRST_RHO)))
    return envelope.updated(envelope.argument(guess.image))


def _with_hessian(problem: LinearProblem, state: SplitState) -> SplitState:
    if (kept := state.kept) is None:
        return state
    is_stale = any_lane(~kept.usable) | (not problem.is_quadratic())
    hessian = jax.lax.cond(is_stale, lambda: _hessian(problem, state.inner_x), lambda: kept.hessian)
    return state._replace(kept=KeptHessian(hessian, jnp.array(True)))


def _augmented(problem: LinearProblem, state: SplitState) -> AugmentedLagrangian:
    duals, penalty = state.duals, problem.penalty.proximal.majorizer(state.x, problem.lam)
    risk: KinkedRisk | SmoothRisk
    if state.kept is None:
        assert isinstance(problem, NonsmoothProblem) and duals.rows is not None
        risk = KinkedRisk(problem, problem.rows_at(duals.anchors), duals.rows, state.rho)
    else:
        risk = SmoothRisk(problem, state.kept.hessian)
    terms = tuple(map(functools.partial(MappedEnvelope.of, problem), problem.penalty.mapped, duals.split_variables))
    metric = penalty.metric(state.rho * risk.share() * problem.scale() ** 2)
    return AugmentedLagrangian(problem, risk, penalty, metric, terms)


def _on_last_pieces(function: AugmentedLagrangian, start: Iterate, state: SplitState) -> Linearization:
    """The first Newton step keeps the previous active set.

    New multipliers move many rows off their kinks, and plain Newton steps would bring them back one at a time.
    """
    images = tuple(envelope.argument(envelope.last.image) for envelope in function.terms)
    last = start._replace(coordinates=state.x + state.b / function.metric, images=images)
    slopes = function.penalty_slopes(last, function.risk.slopes_on_last_pieces(start.rows), state.duals)
    beyond = tuple(envelope.term.times(start.x) - envelope.last.image for envelope in function.terms)
    return Linearization(last, state.duals, function.gradient(slopes), start.x - state.x, beyond)


def _updated(
    function: AugmentedLagrangian, state: SplitState, point: Iterate, slopes: Slopes, noise: Scalar, unsolved: Flag
) -> SplitState:
    problem, b, fit, duals = function.problem, slopes.coordinates, slopes.fit, slopes.duals
    eps, scale, (slope, widest) = epsilon(fit), problem.scale(), problem.slope_and_spread()
    spread = jnp.minimum(widest, problem.baseline.gap_scale.without_outliers() / slope + eps * widest)

    def factor(apart: Scalar, rounding_error: Scalar) -> Scalar:
        """The factor on rho. A larger rho closes the primal residual sooner, but adds rounding to the multipliers."""
        rounding_error = jnp.minimum(rounding_error, eps**0.5)  # or a tiny lam would lower rho until the fit drifts
        growth = jnp.where(apart > GROWTH * rounding_error, GROWTH, 1)
        return jnp.where(unsolved | (apart < rounding_error), 1 / GROWTH**0.5, growth).astype(fit.dtype)

    def adapted(envelope: MappedEnvelope, variable: SplitVariable) -> SplitVariable:
        apart = largest((envelope.term.times(point.x) - variable.image) / envelope.lengths) / spread
        apart = jnp.maximum(apart, envelope.term.slack(point.x, variable, problem.lam)[0] / (slope * spread))
        sizes = envelope.term.column_sizes(envelope.metric * variable.image + variable.multipliers)
        rounding = eps * (1 + largest(sizes / scale) / slope)
        return variable._replace(rho=jnp.clip(variable.rho * factor(apart, 4 * rounding), LEAST_RHO, 0.01 / eps))

    apart = (function.risk.change(duals) / state.rho + largest((fit - point.x) * scale)) / spread
    if duals.anchors is not None:  # a user's loss has its kinks only to the rounding of z
        noise = noise + state.rho * function.risk.share() * problem.prediction_error(fit)
    rounding_error = noise / jnp.where(b.any() & (problem.lam > 0), largest(b / scale), slope)
    rho = jnp.maximum(state.rho * factor(apart, rounding_error), LEAST_RHO * slope / widest)
    duals = duals._replace(split_variables=tuple(map(adapted, function.terms, duals.split_variables)))
    x = fit
    for envelope, variable in zip(function.terms, duals.split_variables, strict=True):
        x = function.penalty.project(jnp.where(envelope.term.zeroed(variable.image), 0, x))
    b = function.penalty.envelope_slope(point.coordinates, fit, function.metric, problem.lam)
    return SplitState(x=x, duals=duals, b=b, inner_x=point.x, rho=rho, kept=state.kept)
