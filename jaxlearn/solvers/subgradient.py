from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Count, Predictions, Scalar, Vector
from jaxlearn.problems.base import Problem
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.scheduled import Decay, Schedule, Scheduled, averaged


class SubgradientState(NamedTuple):
    x: Vector
    last: Vector
    slopes: Predictions | None  # under a loss with a kink, their recent mean, which certifies x
    total: Scalar  # of the steps so far
    steps: Decay | None
    k: Count


class Subgradient(Scheduled[Problem, SubgradientState]):
    """x <- prox(x - step * g, step), where g is a subgradient of f. The loss may have kinks.

    Its error falls as 1 / sqrt(k), so give it a loose `tol`, or `tol=0` and a `max_iter`.

    Args:
        step: as for `SGD`. None is 1 / (c |A|^2 sqrt(k + 1)), from `loss_curvature` and `squared_norm`.
        average: report the mean of x_0, ..., x_k-1, weighted by their steps.

    >>> import jaxlearn as jl
    >>> solver = Subgradient(lambda k: 1 / (k + 1))
    >>> round(float(jl.minimize(lambda x: abs(x - 3), 0.0, solver=solver, tol=0, max_iter=500).x), 2)
    3.0
    """

    average: np.bool_

    def __init__(self, step: Schedule = None, *, average: bool = False) -> None:
        super().__init__(step)
        self.average = np.bool_(average)

    def check(self, problem: object) -> None:
        """Accept every problem, including those of `minimize`."""

    def _default_steps(self, problem: DataProblem) -> Decay:
        return Decay.inverse_of(problem.loss_curvature() * problem.squared_norm(), 1.0)

    def init(self, problem: Problem, x: Vector) -> SubgradientState:
        slopes = None
        if isinstance(problem, DataProblem) and not problem.has_smooth_loss:
            slopes = jnp.zeros_like(problem.weights)
        total, steps = jnp.zeros((), x.dtype), self._steps(problem)
        return SubgradientState(x=x, last=x, slopes=slopes, total=total, steps=steps, k=jnp.int32(0))

    def step(self, problem: Problem, state: SubgradientState) -> SubgradientState:
        mean, x, slopes, total, steps, k = state
        if slopes is None:
            grad = problem.grad(x)
        else:
            assert isinstance(problem, DataProblem)
            here = problem.loss_slopes(problem.times(x))
            grad = problem.transposed_times(problem.weights * here) + problem.smooth_penalty_grad(x)
            slopes = averaged(slopes, here, 4, k)
        step = self._step_size(steps, k, x.dtype)
        new = problem.prox(x - step * grad, step)
        mean = jnp.where(self.average, averaged(mean, x, step, total), new)
        return state._replace(x=mean, last=new, slopes=slopes, total=total + step, k=k + 1)
