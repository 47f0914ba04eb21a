from typing import Any, NamedTuple

import equinox as eqx

from jaxlearn.certificates.dual import Point, certify_box
from jaxlearn.lanes import if_any, select, wide
from jaxlearn.linalg import inner
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.solvers.dual_loop import DualSolver
from jaxlearn.solvers.nesterov import momentum
from jaxlearn.trees import Array, namespace, positive

GROWTH = 1.05
LONGEST = 1e8  # times the step that suits one row alone


class Ascent(NamedTuple):
    """Each point has its product with K beside it, so an iteration needs only one."""

    beta: Array
    image: Array
    ahead: Array
    ahead_image: Array
    intercept: Array  # the last projection's shift, which starts the next one near its answer
    t: Array
    step_size: Array


class AscentState(NamedTuple):
    point: Point
    ascent: Ascent

    @property
    def x(self) -> Array:
        return self.point.x


class ProjectedDualAscent(DualSolver):
    """beta <- project(beta + step * (y - K beta)), on the dual of `Hinge` and the other losses with a kink.

    beta is `dual_coef`. The projection is exact, onto the box and the intercept's equality together: clip(v - t), with
    the one number t that makes the sum zero. A linear model's K is applied as two products with X.

    The default solver starts this way, and finishes with Newton steps if that is slow. This one never does.

    Args:
        step: a number, or None for a step that adapts: one that meets a curvature above 1 / step is taken back.
        accelerated: add Nesterov's momentum. Without it, the dual value never falls.
        restart: drop the momentum whenever it points downhill.

    >>> import jaxlearn as jl
    >>> svm = jl.Objective(jl.losses.Hinge(), jl.penalties.L2())
    >>> fit = jl.path(svm, [[-1.0], [1.0], [3.0]], [-1, 1, 1], [0.01], solver=ProjectedDualAscent())[0]
    >>> fit.dual_coef.round(3).tolist(), fit.coef.round(3).tolist()
    ([-0.5, 0.5, 0.0], [1.0])
    """

    step_size: Array
    accelerated: bool = eqx.field(static=True)
    restart: bool = eqx.field(static=True)

    patience = 1000

    def __init__(self, step: float | None = None, *, accelerated: bool = True, restart: bool = True) -> None:
        self.step_size = None if step is None else positive(step, "step")
        self.accelerated, self.restart = bool(accelerated), bool(restart)

    def check(self, problem: Any) -> None:
        if not isinstance(problem, BoxProblem):
            raise ValueError(
                "ProjectedDualAscent solves Hinge, HardMargin, EpsilonInsensitive, Pinball and Absolute with L2, "
                f"not '{getattr(problem, 'description', problem)}'. Leave solver=None."
            )

    def begin(self, problem: BoxProblem, beta: Array, w: Array) -> AscentState:
        ascent = self.first(problem, beta)
        return AscentState(certify_ascent(problem, ascent), ascent)

    def step(self, problem: BoxProblem, state: AscentState) -> AscentState:  # type: ignore[override]
        ascent = self.ascend(problem, state.ascent)
        return AscentState(certify_ascent(problem, ascent), ascent)

    def first(self, problem: BoxProblem, beta: Array) -> Ascent:
        image, one = problem.gram_times(beta), 1 + 0 * problem.total
        step_size = 1 / problem.space.variance if self.step_size is None else self.step_size
        return Ascent(beta, image, beta, image, 0 * one, one, one * step_size)

    def ascend(self, problem: BoxProblem, old: Ascent) -> Ascent:
        xp = namespace(old.beta)
        slope = problem.target - old.ahead_image - wide(old.intercept)
        beta, shift = problem.balance(old.ahead + wide(old.step_size) * slope, old.step_size)
        image, move, progress = problem.gram_times(beta), beta - old.ahead, beta - old.beta
        t, share = momentum(old.t)
        reset = (self.restart & (inner(move, progress) < 0)) | (not self.accelerated)
        share = wide(xp.where(reset, 0, share))
        ahead = beta + share * progress, image + share * (image - old.image)
        new = Ascent(beta, image, *ahead, old.intercept + shift, xp.where(reset, 1, t), old.step_size)
        if self.step_size is not None:
            return new

        # The trace of K bounds its curvature, so below `safe` only rounding can refuse a step.
        curvature, variance = inner(move, image - old.ahead_image) / inner(move, move), problem.space.variance
        safe = 0.5 / (beta.shape[-1] * variance)
        refused = (curvature * old.step_size > 1) & (old.step_size > safe)
        longer = xp.where(curvature * old.step_size < 0.9, GROWTH, 1) * old.step_size
        shorter = xp.maximum(xp.minimum(0.7 * old.step_size, 0.9 / curvature), safe)
        new = if_any(refused, lambda: select(refused, old, new), new)
        return new._replace(step_size=xp.where(refused, shorter, xp.minimum(longer, LONGEST / variance)))


def certify_ascent(problem: BoxProblem, ascent: Ascent) -> Point:
    w = problem.space.combine(ascent.beta)
    return certify_box(problem, ascent.beta, w, ascent.image, w)
