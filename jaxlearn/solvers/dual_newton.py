"""Newton's method on w, for a smooth loss or the smoothed form of one with a kink.

Only rows that have curvature enter its linear system. The space solves that among those rows or among the columns,
whichever are fewer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxlearn.certificates.dual import Point, certify_smooth, pull_noise
from jaxlearn.iterative import find_root
from jaxlearn.lanes import select, wide
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.problems.dual import DualProblem, Response, SmoothProblem
from jaxlearn.solvers.dual_loop import DualSolver
from jaxlearn.spaces.base import Bend
from jaxlearn.trees import Array, namespace

SLACK = 1e-5  # of a step, as a share of the last one's gain


class Primal(NamedTuple):
    w: Array
    image: Array  # the predictions, without the intercept
    intercept: Array  # optimal for w


class Step(NamedTuple):
    primal: Primal  # its intercept is only near the optimal one
    shift: Array  # of the predictions, over the full step
    length: Array
    decrement: Array  # twice the fall that the full step promised


def newton_step(
    problem: DualProblem, primal: Primal, response: Response, respond: Callable[[Array], Response], slack: Array
) -> Step:
    """One step, searched to near the lowest point along it. `respond` takes a shift of the predictions."""
    xp, space, (pull, curvature) = namespace(primal.w), problem.space, response
    bend, descent = Bend.of(curvature, problem.intercept), space.combine(pull) - primal.w
    move = space.newton(descent, bend, slack)
    move = xp.where(wide(xp.isfinite(move).all(axis=-1)), move, 0)
    image, total = space.times(move), curvature.sum(axis=-1)
    lift = xp.where(problem.intercept & (total > 0), -inner(curvature, image) / total, 0)
    shift, decrement, size = image + wide(lift), space.dot(descent, move, image), space.dot(move, move, image)

    def slope(length: Array) -> tuple[Array, Array, Array]:
        met = respond(wide(length) * shift)
        value = length * size + inner(pull - met.pull, shift) - decrement
        # Without a decrement to go by, the step only corrects rounding, or coefficients that K cannot see.
        whole = (length >= 1) & ((value < 0) | (decrement <= 0) | ~problem.definite)
        value = xp.where(xp.isfinite(value), xp.where(whole, 0, value), xp.inf)
        return value, size + inner(met.curvature, shift * shift), 0.1 * abs(decrement)

    length = find_root(slope, xp.ones_like(size), 0.5, low=0.0)
    moved = primal.w + wide(length) * move, primal.image + wide(length) * image, primal.intercept + length * lift
    return Step(Primal(*moved), shift, length, decrement)


class SmoothState(NamedTuple):
    point: Point  # the best so far
    primal: Primal
    response: Response
    start_pull: Array
    promise: Array  # the last decrement, which the next one is usually well below
    falling: Array  # the last step gained more than rounding

    @property
    def x(self) -> Array:
        return self.point.x


class KernelNewton(DualSolver):
    """The default for a smooth convex loss with a kernel: (I + D K) d = pull - beta, where D holds the curvatures."""

    default_max_iter = 200
    patience = 3

    def begin(self, problem: SmoothProblem, beta: Array, w: Array) -> SmoothState:
        primal, zero = Primal(w, problem.space.times(w), 0 * problem.total), 0 * problem.total
        return self._settled(problem, primal, largest(problem.derivatives(0 * w)[1].pull), None, zero == 0)

    def step(self, problem: SmoothProblem, state: SmoothState) -> SmoothState:  # type: ignore[override]
        xp, z, (pull, curvature) = namespace(state.x), state.primal.image + wide(state.primal.intercept), state.response
        curvature = xp.where(curvature * problem.space.variance > epsilon(z) ** 0.5, curvature, 0)
        step = newton_step(
            problem,
            state.primal,
            Response(pull, curvature),
            lambda shift: problem.derivatives(z + shift)[1],
            SLACK * state.promise,
        )
        falling = problem.lam * step.decrement > epsilon(z) ** 0.5 * abs(state.point.certificate.value)
        primal = step.primal._replace(image=problem.space.times(step.primal.w))
        new = self._settled(
            problem, primal, state.start_pull, xp.maximum(step.decrement, 0), falling & (step.length > 1e-3)
        )
        return new._replace(point=better(new.point, state.point))

    def _tried_in_earnest(self, state: SmoothState) -> Array:
        return ~state.falling

    def _settled(
        self, problem: SmoothProblem, primal: Primal, start_pull: Array, promise: Array, falling: Array
    ) -> SmoothState:
        def excess(intercept: Array) -> tuple[Array, Array, Array]:
            z = primal.image + wide(intercept)
            response = problem.derivatives(z)[1]
            return -response.pull.sum(axis=-1), response.curvature.sum(axis=-1), pull_noise(response, z)

        if problem.intercept:
            primal = primal._replace(intercept=find_root(excess, primal.intercept, 1.0))
        loss, response = problem.derivatives(primal.image + wide(primal.intercept))
        point = certify_smooth(problem, *primal, loss, response, start_pull)
        promise = abs(loss) + point.norm if promise is None else promise
        return SmoothState(point, primal, response, start_pull, promise, falling)


def better(new: Point, old: Point) -> Any:
    """In each lane the point with the smaller error. A loss that broke its declaration must not be forgotten."""
    return select((new.certificate.error <= old.certificate.error) | ~new.certificate.valid, new, old)
