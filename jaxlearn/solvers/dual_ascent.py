from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, Vector, Weights
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.trees import positive
from jaxlearn.problems.certificates.dual import DualPoint, certify_box
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.solvers.dual_loop import DualSolver
from jaxlearn.solvers.nesterov import momentum

GROWTH = 1.05
LONGEST = 1e8  # times the step that suits one row alone


class Ascent(NamedTuple):
    """The state of dual ascent. Each point is kept with its product with K, so an iteration needs only one product."""

    beta: Weights
    image: Weights
    ahead: Vector
    ahead_image: Weights
    intercept: Array  # the last projection's shift, which starts the next one near its answer
    t: Scalar
    step_size: Scalar


class AscentState(NamedTuple):
    point: DualPoint
    ascent: Ascent

    @property
    def x(self) -> Array:
        return self.point.x


class ProjectedDualAscent(DualSolver[BoxProblem, AscentState]):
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

    step_size: Scalar | None
    accelerated: bool = eqx.field(static=True)
    restart: bool = eqx.field(static=True)

    patience = 1000

    def __init__(self, step: float | None = None, *, accelerated: bool = True, restart: bool = True) -> None:
        self.step_size = None if step is None else positive(step, "step")
        self.accelerated, self.restart = bool(accelerated), bool(restart)

    def check(self, problem: object) -> None:
        if not isinstance(problem, BoxProblem):
            raise ValueError(
                "ProjectedDualAscent solves Hinge, HardMargin, EpsilonInsensitive, Pinball and Absolute with L2, "
                f"not '{getattr(problem, 'description', problem)}'. Leave solver=None."
            )

    def begin(self, problem: BoxProblem, beta: Weights, w: Vector) -> AscentState:
        return _certified(problem, self.first(problem, beta, problem.space.times(problem.space.combine(beta))))

    def step(self, problem: BoxProblem, state: AscentState) -> AscentState:
        space = problem.space
        return _certified(problem, self.ascend(problem, state.ascent, lambda beta: space.times(space.combine(beta))))

    def first(self, problem: BoxProblem, beta: Weights, image: Weights) -> Ascent:
        one = jnp.ones_like(problem.total)
        step_size = 1 / problem.space.variance if self.step_size is None else self.step_size
        return Ascent(beta, image, ahead=beta, ahead_image=image, intercept=0 * one, t=one, step_size=one * step_size)

    def ascend(self, problem: BoxProblem, old: Ascent, gram_times: Callable[[Weights], Weights]) -> Ascent:
        slope = problem.target - old.ahead_image - old.intercept
        beta, shift = problem.balance(old.ahead + old.step_size * slope, old.step_size)
        image, move, progress = gram_times(beta), beta - old.ahead, beta - old.beta
        t, share = momentum(old.t)
        reset = (self.restart & (inner(move, progress) < 0)) | (not self.accelerated)
        share = jnp.where(reset, 0, share)
        new = Ascent(
            beta=beta,
            image=image,
            ahead=beta + share * progress,
            ahead_image=image + share * (image - old.image),
            intercept=old.intercept + shift,
            t=jnp.where(reset, 1, t),
            step_size=old.step_size,
        )
        if self.step_size is not None:
            return new

        # The trace of K bounds its curvature, so a step below `safe` can seem too long only by rounding.
        curvature, variance = inner(move, image - old.ahead_image) / inner(move, move), problem.space.variance
        safe = 0.5 / (beta.shape[-1] * variance)
        refused = (curvature * old.step_size > 1) & (old.step_size > safe)
        longer = jnp.where(curvature * old.step_size < 0.9, GROWTH, 1) * old.step_size
        shorter = jnp.maximum(jnp.minimum(0.7 * old.step_size, 0.9 / curvature), safe)
        new = select(refused, old, new)
        return new._replace(step_size=jnp.where(refused, shorter, jnp.minimum(longer, LONGEST / variance)))


def _certified(problem: BoxProblem, ascent: Ascent) -> AscentState:
    w = problem.space.combine(ascent.beta)
    return AscentState(certify_box(problem, ascent.beta, w, ascent.image, w), ascent)
