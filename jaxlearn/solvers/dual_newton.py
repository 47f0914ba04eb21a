"""Newton's method on w, for a smooth loss or the smoothed form of one with a kink."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Flag, Scalar, Vector, Weights
from jaxlearn.numerics.iterative import find_root
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.problems.certificates.dual import DualPoint, certify_smooth
from jaxlearn.problems.dual import DualProblem, Response, SmoothProblem
from jaxlearn.problems.spaces.base import RowCurvature
from jaxlearn.solvers.dual_loop import KeepsBest

SLACK = 1e-5  # of a step, as a share of the last one's gain


class Primal(NamedTuple):
    w: Vector
    image: Weights  # the predictions, without the intercept
    intercept: Scalar


class Step(NamedTuple):
    primal: Primal  # its intercept is only near the optimal one
    shift: Weights  # of the predictions, over the full step
    length: Scalar
    decrement: Scalar  # twice the fall that the full step promised


def newton_step(
    active: Flag,
    problem: DualProblem,
    primal: Primal,
    response: Response,
    respond: Callable[[Weights], Response],
    slack: Scalar | None,
) -> Step:
    """One step, searched to near the lowest point along it. `respond` takes a shift of the predictions."""
    space, multipliers, curvatures = problem.space, response.multipliers, jnp.where(active, response.curvatures, 0)
    descent = jnp.where(active, space.combine(multipliers) - primal.w, 0)
    move = space.newton(descent, RowCurvature.of(curvatures, problem.intercept), slack)
    move = jnp.where(jnp.isfinite(move).all(), move, 0)
    image, total = space.times(move), curvatures.sum()
    lift = jnp.where(problem.intercept & (total > 0), -inner(curvatures, image) / total, 0)
    shift, decrement, size = image + lift, space.dot(descent, move, image), space.dot(move, move, image)

    def slope(length: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        met = respond(length * shift)
        value = length * size + inner(multipliers - met.multipliers, shift) - decrement
        # A step with no decrement only corrects rounding or a part of w in K's null space, so it is taken in full.
        whole = (length >= 1) & ((value < 0) | (decrement <= 0) | ~problem.definite)
        value = jnp.where(active, jnp.where(jnp.isfinite(value), jnp.where(whole, 0, value), jnp.inf), 0)
        return value, size + inner(met.curvatures, shift * shift), 0.1 * abs(decrement)

    length = find_root(slope, jnp.ones_like(size), 0.5, low=0.0)
    moved = primal.w + length * move, primal.image + length * image, primal.intercept + length * lift
    return Step(Primal(*moved), shift, length, decrement)


class SmoothState(NamedTuple):
    point: DualPoint
    is_new: Flag
    primal: Primal
    response: Response
    unit: Scalar  # the size of the multipliers before any fitting
    decrement: Scalar  # of the last step; the next is usually much smaller
    falling: Flag  # that step gained more than rounding

    @property
    def x(self) -> Weights:
        return self.point.x


class KernelNewton(KeepsBest[SmoothProblem, SmoothState]):
    """The default for a smooth convex loss with a kernel: (I + D K) d = multipliers - beta, with the curvatures D."""

    default_max_iter = 200
    patience = 3

    def begin(self, problem: SmoothProblem, beta: Weights, w: Vector) -> SmoothState:
        zero, response = jnp.zeros_like(problem.total), problem.derivatives(jnp.zeros_like(w))[1]
        return SmoothState(
            point=DualPoint.uncertified(w, w),
            is_new=zero == 0,
            primal=Primal(w, w, zero),
            response=response,
            unit=largest(response.multipliers),
            decrement=zero + jnp.inf,
            falling=zero == 0,
        )

    def certify(self, problem: SmoothProblem, state: SmoothState) -> SmoothState:
        w, image = state.primal.w, problem.space.times(state.primal.w)
        primal = Primal(w, image, problem.best_intercept(image, state.primal.intercept))
        loss, response = problem.derivatives(image + primal.intercept)
        point = certify_smooth(problem, w, image, primal.intercept, loss, response, state.unit)
        decrement = jnp.where(state.decrement < jnp.inf, state.decrement, abs(loss) + point.norm)
        best, no = state.point.or_better(point), jnp.array(False)
        return state._replace(point=best, is_new=no, primal=primal, response=response, decrement=decrement)

    def step_if(self, active: Flag, problem: SmoothProblem, state: SmoothState) -> SmoothState:
        z, (multipliers, curvatures) = state.primal.image + state.primal.intercept, state.response
        is_curved = curvatures * problem.space.variance > epsilon(z) ** 0.5
        response = Response(multipliers, jnp.where(is_curved, curvatures, 0))

        def respond(shift: Weights) -> Response:
            return problem.derivatives(z + shift)[1]

        step = newton_step(active, problem, state.primal, response, respond, SLACK * state.decrement)
        share = problem.lam * step.decrement / abs(state.point.certificate.value)
        # A step that a new row cuts short gains little, so a stall is judged mainly by what the full step promised.
        falling = (share > epsilon(z) ** 0.5) & (share * step.length > 16 * epsilon(z))
        decrement = jnp.maximum(step.decrement, 0)
        return state._replace(is_new=active, primal=step.primal, decrement=decrement, falling=falling)

    def _step_counts_as_stall(self, state: SmoothState) -> Flag:
        return ~state.falling
