from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Scalar, Vector
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.scheduled import Decay, Stochastic, averaged


class SGDState(NamedTuple):
    x: Vector
    last: Vector
    total: Scalar  # of the steps so far
    steps: Decay | None
    k: Count


class SGD(Stochastic[SGDState]):
    """Stochastic gradient descent: x <- prox(x - step * g, step), where g is the mean gradient of a batch of rows.

    An iteration is one batch. The noise in g never fades, so give it a loose `tol`, or `tol=0` and a `max_iter`.

    Args:
        step: a number, or a schedule `step(k)` for k = 0, 1, ..., such as one of optax's. None is
            1 / (8 L_b sqrt(1 + passes)), where L_b = L_max / b + (1 - 1 / b) L for a batch of b rows.
        key: a JAX key, or a seed.
        batch_size: the rows are drawn with replacement, in proportion to their weights.
        average: report the mean of x_0, ..., x_k-1, weighted by their steps.

    >>> import jaxlearn as jl
    >>> X, y = [[-1.0], [0.0], [1.0]], [-2.0, 1.0, 2.0]
    >>> fit = jl.solve(jl.Objective(jl.losses.Squared()), X, y, solver=SGD(key=1, batch_size=2), tol=0, max_iter=5000)
    >>> round(float(fit.coef[0]), 1)
    2.0
    """

    default_max_iter = 100_000
    _takes_models = True

    def _default_steps(self, problem: DataProblem) -> Decay:
        share = self.batch_size / jnp.count_nonzero(problem.weights)
        return Decay.inverse_of(8 * self._batch_smoothness(problem), share)

    def init(self, problem: DataProblem, x: Vector) -> SGDState:
        return SGDState(x, x, jnp.zeros((), x.dtype), self._steps(problem), jnp.int32(0))

    def step(self, problem: DataProblem, state: SGDState) -> SGDState:
        mean, x, total, steps, k = state
        step = self._step_size(steps, k, x.dtype)
        batch = problem.on_rows(self._rows(problem, k))
        new = problem.prox(x - step * batch.grad(x), step)
        return SGDState(jnp.where(self.average, averaged(mean, x, step, total), new), new, total + step, steps, k + 1)
