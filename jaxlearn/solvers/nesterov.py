from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Scalar, Vector
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.trees import positive
from jaxlearn.problems.base import Problem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.steps import StepArgument, StepRule


class NesterovState(NamedTuple):
    x: Vector
    ahead: Vector  # where the next gradient is taken
    t: Scalar
    step_size: Scalar
    count: Count  # type: ignore[assignment]


def momentum(t: Scalar) -> tuple[Array, Array]:
    """The next t, and the share of the last move that is added."""
    after = (1 + (1 + 4 * t**2) ** 0.5) / 2
    return after, (t - 1) / after


class Nesterov(Solver[Problem, NesterovState]):
    """Accelerated proximal gradient (FISTA): x' = prox(y - step * grad f(y), step), then y = x' + beta * (x' - x).

    beta is (t - 1) / t' with t' = (1 + sqrt(1 + 4 t^2)) / 2, from t = 1.

    Args:
        step: as for `GradientDescent`.
        restart: drop the momentum whenever it points uphill. That gives a linear rate on a strongly convex problem
            without knowing its constant. False is the textbook iteration.
        strong_convexity: a known constant m > 0. beta is then (1 - q) / (1 + q), with q = sqrt(m / L). L is 1 / step,
            plus the curvature of an `L2` penalty.

    >>> import jaxlearn as jl
    >>> bool(jl.minimize(lambda x: (x - 3) ** 2 + x**4, 0.0, solver=Nesterov()).converged)
    True
    """

    rule: StepRule
    strong_convexity: Scalar | None
    restart: bool = eqx.field(static=True)

    needs_smooth_loss = True
    patience = 1000

    def __init__(
        self, step: StepArgument = None, *, restart: bool = True, strong_convexity: float | None = None
    ) -> None:
        self.rule = StepRule.of(step)
        self.restart = bool(restart)
        self.strong_convexity = None if strong_convexity is None else positive(strong_convexity, "strong_convexity")

    def init(self, problem: Problem, x: Vector) -> NesterovState:
        t, step_size = jnp.ones(x.shape[:-1], x.dtype), self.rule.first(problem, x)
        return NesterovState(x=x, ahead=x, t=t, step_size=step_size, count=jnp.zeros((), jnp.int32))

    def step(self, problem: Problem, state: NesterovState) -> NesterovState:
        # The textbook bound needs steps that never grow.
        x, step_size = self.rule.descend(problem, state.ahead, state.step_size, state.count, grow=self.restart)
        reset = jnp.array(False)
        if self.rule.searches(problem):
            # Momentum can carry `ahead` out of the domain of f, where no step is found.
            reset = jnp.any(jnp.isnan(x)) & jnp.any(state.ahead != state.x)
            x = jnp.where(reset, state.x, x)
        if self.restart:
            reset = reset | (inner((state.ahead - x) / step_size, x - state.x) > 0)
        t, beta = momentum(state.t)
        if self.strong_convexity is not None:
            q = jnp.sqrt(jnp.minimum(self.strong_convexity / (1 / step_size + problem._prox_curvature()), 1))
            beta = (1 - q) / (1 + q)
        ahead = x + jnp.where(reset, 0, beta) * (x - state.x)
        return NesterovState(x, ahead, jnp.where(reset, 1, t), step_size, state.count + 1)
