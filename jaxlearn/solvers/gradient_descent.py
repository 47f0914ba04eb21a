from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.problems.base import Problem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.steps import StepArgument, StepRule


class DescentState(NamedTuple):
    x: Array
    step_size: Array
    count: Array  # type: ignore[assignment]


class GradientDescent(Solver[Problem, DescentState]):
    """x <- prox(x - step * grad f(x), step), with no preconditioning.

    Args:
        step: a number; a schedule `step(k)` for k = 0, 1, ..., such as one of optax's; "backtracking"; or None, which
            is 1/L for a safe L where the loss has a curvature bound, and backtracking elsewhere.

    >>> import jaxlearn as jl
    >>> float(jl.minimize(lambda x: x**2 / 2, 8.0, solver=GradientDescent(step=0.5), tol=0, max_iter=3).x)
    1.0
    """

    rule: StepRule

    needs_smooth_loss = True

    def __init__(self, step: StepArgument = None) -> None:
        self.rule = StepRule.of(step)

    def init(self, problem: Problem, x: Array) -> DescentState:
        return DescentState(x, self.rule.first(problem, x), jnp.zeros((), jnp.int32))

    def step(self, problem: Problem, state: DescentState) -> DescentState:
        x, step_size = self.rule.descend(problem, state.x, state.step_size, state.count, grow=True)
        return DescentState(x, step_size, state.count + 1)
