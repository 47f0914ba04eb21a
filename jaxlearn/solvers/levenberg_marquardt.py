from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Flag, Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.operators.base import or_one
from jaxlearn.problems.function import Evaluated, PytreeProblem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.model import Curvature, QuadraticModel
from jaxlearn.solvers.quadratic import minimize_model
from jaxlearn.solvers.steps import judge_step

FIRST_DAMPING = 100.0  # short first steps keep a poor start from leaping onto a plateau
MAX_TRIALS = 12  # with one Hessian. The damping then has grown by 2^78.
REDUCTION = 1e-3  # of the violation, by each damped model


class DampedState(NamedTuple):
    point: Evaluated
    diagonal: Vector  # the largest that the Hessian's has been
    damping: Scalar

    @property
    def x(self) -> Vector:
        return self.point.x


class _DampedTrial(NamedTuple):
    point: Evaluated
    accepted: Flag
    damping: Scalar  # for the next trial or step
    growth: Scalar  # of the damping, if this trial fails


class LevenbergMarquardt(Solver[PytreeProblem, DampedState]):
    """x <- x + d, where d minimizes grad . d + d' (H + damping * D) d / 2 + g(x + d). The default for few parameters.

    For a model, H is the Gauss-Newton matrix, which is the Hessian of its linearization. For `minimize` it is the
    function's Hessian. Negative eigenvalues change their sign. D is the largest diagonal of H so far, so the units of x
    hardly matter (More, 1978). The damping rises until the objective falls, also if a step leaves its domain.

    >>> import jaxlearn as jl
    >>> valley = lambda x: (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2
    >>> [round(float(u), 3) for u in jl.minimize(valley, [-1.0, 2.0], solver=LevenbergMarquardt()).x]
    [1.0, 1.0]
    """

    needs_smooth_loss = True
    patience = 4

    def check(self, problem: object) -> None:
        if not isinstance(problem, PytreeProblem):
            raise ValueError("LevenbergMarquardt is for a model= or minimize. For a linear model, use ProximalNewton.")

    def init(self, problem: PytreeProblem, x: Vector) -> DampedState:
        return DampedState(Evaluated.at(problem, x), jnp.zeros_like(x), jnp.full((), FIRST_DAMPING, x.dtype))

    def step(self, problem: PytreeProblem, state: DampedState) -> DampedState:
        problem, old = replace(problem, convexified=True), state.point
        hessian = problem.hessian(old.x, problem.lam, move=0 * old.x, precise=True)
        curvature, diagonal = Curvature.of(problem, hessian), jnp.maximum(state.diagonal, hessian.diagonal)
        # Where f has been linear so far, take the curvature that keeps a step within the size of x.
        metric = jnp.where(diagonal > 0, diagonal, or_one(abs(old.grad) / or_one(abs(old.x))))
        # A coordinate that hardly matters yet, such as a rate whose amplitude is small, would leap onto a plateau.
        metric = jnp.maximum(metric, abs(old.grad * old.x).sum() / or_one(largest(old.x) ** 2))

        def attempt(last: _DampedTrial) -> _DampedTrial:
            ridge = last.damping * metric + 4 * epsilon(old.x) * hessian.diagonal
            model = QuadraticModel(problem, old.x, old.grad, curvature, ridge)
            new = Evaluated.at(problem, minimize_model(model, jnp.sqrt(metric), REDUCTION))
            accepted, change = judge_step(old, new)
            # Nielsen's rule: the better the model's forecast, the less damping.
            agreement = change / (model.smooth_value(new.x) + new.penalty - old.penalty)
            factor = jnp.fmin(jnp.fmax(1 - (2 * agreement - 1) ** 3, 0.1), 2)
            damping = last.damping * jnp.where(accepted, factor, last.growth)
            return _DampedTrial(new, accepted, jnp.clip(damping, *_damping_range(old.x)), 2 * last.growth)

        first = _DampedTrial(old, jnp.array(False), state.damping, jnp.full_like(state.damping, 2))
        last = repeat(attempt, first, lambda trial: ~trial.accepted, MAX_TRIALS)
        return DampedState(select(last.accepted, last.point, old), diagonal, last.damping)


def _damping_range(x: Vector) -> tuple[float, float]:
    limits = jnp.finfo(x.dtype)
    return float(limits.tiny) ** 0.5, float(limits.max) ** 0.5
