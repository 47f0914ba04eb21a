"""A loss with a kink and any penalty, by the method of multipliers.

The rows have multipliers a, and the penalty has b. With those held, the loss and the penalty become their Moreau
envelopes, whose sum is smooth and for a linear program piecewise quadratic. Newton steps minimize it, and its slopes
are the next multipliers. That is the proximal point method on the dual, so the smoothing need not vanish, and tied
targets do no harm. The fit is the penalty's prox, with exact zeros.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Scalar, Vector, Weights
from jaxlearn.numerics.iterative import conjugate_gradient, find_root
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import epsilon, inner, largest, product, solve_on, solve_semidefinite
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.problems.rows import Rows
from jaxlearn.solvers.base import Solver

MAX_NEWTON_STEPS = 30
MAX_CG_STEPS = 500
GROWTH = 4.0
SOFTEST = 0.1  # of the stiffness that rounds a kink over the targets' spread; softer envelopes let the fit drift
INEXACTNESS = 1e-2


class SplitState(NamedTuple):
    x: Vector
    a: Weights
    b: Array
    inner_x: Vector  # which the predictions come from; it meets x in the end
    stiffness: Array  # the envelope's curvature in a row on its kink


class _Point(NamedTuple):
    """The arguments of the two proxes move by increments, so that the rounding of the predictions is not amplified."""

    x: Vector
    rows: Array
    coordinates: Array


class _Envelope(NamedTuple):
    problem: NonsmoothProblem
    rows: Rows
    penalty: FlatPenalty
    stiffness: Array
    metric: Array  # the curvature in a coordinate that the penalty holds

    def slopes(self, point: _Point) -> tuple[Array, Array, Array]:
        """a, b with the smooth penalty's gradient, and the fit."""
        fit = self.penalty.prox(point.coordinates, 1 / self.metric, self.problem.lam)
        b = self.problem.add_smooth_penalty(point.x, 0 * self.stiffness, self.metric * (point.coordinates - fit))[1]
        return self.rows.clip(point.rows, self.stiffness), b, fit

    def direction(self, point: _Point, a: Weights, grad: Vector, beyond: Vector) -> Array:
        """Newton's, on the pieces of `a` and of the point. The coordinates are `beyond` those of the point."""
        problem, scale = self.problem, self.problem.scale()
        passes = self.penalty.prox_jacobian(point.coordinates, 1 / self.metric, problem.lam)
        grad = grad + self.metric * (beyond - (passes * beyond if passes.ndim == 1 else product(beyond, passes, 1)))
        # Where too few rows have curvature, this keeps the step within the size of the targets and of the fit so far.
        radius = self.rows.spread() + largest(point.x * scale * ~self.penalty.is_free())
        damping = largest(grad / scale) / radius * scale**2
        diagonal, matrix, recipe = problem.gram_on_kinks(self.stiffness * self.rows.weights * self.rows.are_free(a))
        damping = damping + 4 * epsilon(grad) * (diagonal + self.metric)
        own = damping + self.metric * (1 - (passes if passes.ndim == 1 else 0))
        if matrix is None:
            recipe = (recipe, point.x, problem.lam) if problem.penalty.smooth else recipe

            def times(d: Vector) -> Array:
                coupled = 0 if passes.ndim == 1 else self.metric * product(d, passes, 1)
                return problem.hessian_times(recipe, d) + own * d - coupled

            enough = 1e-4 * inner(grad, grad)
            return conjugate_gradient(times, -grad, enough, MAX_CG_STEPS, lambda left: left / (diagonal + own))[0]
        matrix = matrix if passes.ndim == 1 else matrix - self.metric[:, None] * passes
        matrix = matrix + problem.penalty.smooth_hessian(point.x, problem.lam) if problem.penalty.smooth else matrix
        system = matrix / scale / scale[:, None], own / scale**2, -grad / scale
        is_convex = passes.ndim == 1 and problem.penalty.has_convex_smooth_terms
        return (solve_semidefinite(*system) if is_convex else solve_on(scale > 0, *system)) / scale

    def descend(self, point: _Point, d: Vector, grad: Vector) -> _Point:
        dz = self.problem.predictions(d)
        weighted = self.rows.weights * dz

        def at(t: Scalar) -> _Point:
            return _Point(point.x + t * d, point.rows - t * self.stiffness * dz, point.coordinates + t * d)

        def slope(t: Scalar) -> Array:
            a, b, _ = self.slopes(at(t))
            return inner(b, d) - inner(a, weighted)

        return at(_search(slope, 0.01 * abs(inner(grad, d))))


def _search(slope: Callable[[Array], Array], enough: Array) -> Array:
    def with_derivative(t: Scalar) -> tuple[Array, Array, Array]:
        here = slope(t)
        return here, (here - slope(0.99 * t)) / (0.01 * t), enough

    one = jnp.ones_like(enough)
    return find_root(with_derivative, one, one, 0.0)


class Splitting(Solver):
    """An iteration is one update of the multipliers."""

    default_max_iter = 300
    patience = 12
    centred = True

    def init(self, problem: NonsmoothProblem, x: Vector) -> SplitState:  # type: ignore[override]
        return self.resume(problem, x, 0 * problem.risk.weights)

    def resume(self, problem: NonsmoothProblem, x: Vector, a: Weights) -> SplitState:
        """The first state, from a guess at the multipliers too."""
        rows = problem.rows()
        b = -problem.add_smooth_penalty(x, 0 * problem.lam, problem.risk_grad(a))[1]
        typical = inner(rows.weights, abs(problem.residuals(x))) + epsilon(x) ** 0.25 * rows.spread()
        return SplitState(x, a, b, x, jnp.where(a.any(), 30, 1) * rows.slope() / jnp.minimum(typical, rows.spread()))

    def step(self, problem: NonsmoothProblem, state: SplitState) -> SplitState:  # type: ignore[override]
        eps, rows, scale = epsilon(state.x), problem.rows(), problem.scale()
        penalty, stiffness = problem.penalty.proximal.majorizer(state.x, problem.lam), state.stiffness
        share = jnp.maximum(inner(rows.weights, rows.are_free(state.a)), inner(rows.weights, rows.weights))
        metric = penalty.metric(stiffness * share * scale**2)
        envelope = _Envelope(problem, rows, penalty, stiffness, metric)
        x = state.inner_x
        noise = 4 * eps * (rows.slope() + largest(metric * x * ~penalty.is_free() / scale))

        def assess(point: _Point, count: Count) -> tuple[_Point, Array, Array, Array, Array]:
            a, b, _ = envelope.slopes(point)
            grad = problem.risk_grad(a) + b
            allowed = noise + INEXACTNESS * inner(rows.weights, abs(a - state.a))
            return point, a, grad, largest(grad / scale) > allowed, count

        def iterate(carry: tuple[_Point, Array, Array, Array, Array]) -> tuple[_Point, Array, Array, Array, Array]:
            point, a, grad, _, count = carry
            pieces = select(count == 0, last_pieces, (point, a, grad, 0 * grad))
            return assess(envelope.descend(point, envelope.direction(*pieces), grad), count + 1)

        start = _Point(x, state.a + stiffness * problem.residuals(x), x + state.b / metric)
        # New multipliers throw many rows off their kinks, and Newton's steps would win those back one at a time. So the
        # first step takes every row and coordinate to be on its last piece still.
        last, unclipped = (
            start._replace(coordinates=state.x + state.b / metric),
            start.rows - stiffness * rows.tube * jnp.sign(state.a),
        )
        last_grad = problem.risk_grad(jnp.where(rows.are_free(state.a), unclipped, state.a)) + envelope.slopes(last)[1]
        last_pieces, first = (last, state.a, last_grad, x - state.x), assess(start, jnp.int32(0))
        point, a, _, unsolved, _ = jax.lax.while_loop(
            lambda carry: (carry[3] | (carry[4] == 0)) & (carry[4] < MAX_NEWTON_STEPS), iterate, first
        )
        _, b, fit = envelope.slopes(point)
        # Stiffer envelopes bring the two points together sooner, and put more rounding in the multipliers.
        spread = jnp.minimum(
            rows.spread(), problem.baseline.yardstick.without_outliers() / rows.slope() + eps * rows.spread()
        )
        apart = (inner(rows.weights, abs(a - state.a)) / stiffness + largest((fit - point.x) * scale)) / spread
        rounding_error = noise / jnp.where(b.any() & (problem.lam > 0), largest(b / scale), rows.slope())
        rounding_error = jnp.minimum(rounding_error, eps**0.5)  # a tiny lam must not make them soft, and the fit drift
        factor = jnp.where(
            unsolved | (apart < rounding_error), 1 / GROWTH**0.5, jnp.where(apart > GROWTH * rounding_error, GROWTH, 1)
        )
        stiffness = jnp.maximum(stiffness * factor, SOFTEST * rows.slope() / rows.spread())
        return SplitState(fit, a, metric * (point.coordinates - fit), point.x, stiffness.astype(x.dtype))
