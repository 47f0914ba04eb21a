from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Count, Numbers, Vector
from jaxlearn.numerics.trees import at_least_one
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.scheduled import Decay, Schedule, Stochastic, averaged


class SVRGState(NamedTuple):
    x: Vector
    steps: Decay | None
    k: Count  # the inner steps so far


class SVRG(Stochastic[SVRGState]):
    """Stochastic variance-reduced gradients: SGD's step, with g_batch(x) - g_batch(snapshot) + grad f(snapshot).

    An iteration is one snapshot and its inner steps, which by default make five passes.

    Args:
        step: as for `SGD`, where k counts the inner steps. None is 1 / (10 L_b).
        key, batch_size: as for `SGD`.
        inner_steps: for each snapshot. None draws twice as many rows as there are.
        average: the next snapshot is the mean of the inner iterates, and not the last of them.

    >>> import jaxlearn as jl
    >>> X, y = [[-1.0], [0.0], [1.0]], [-2.0, 1.0, 2.0]
    >>> fit = jl.solve(jl.Objective(jl.losses.Squared()), X, y, solver=SVRG(key=1))
    >>> round(float(fit.coef[0]), 1), bool(fit.converged)
    (2.0, True)
    """

    inner_steps: Count | None

    needs_smooth_loss = True
    default_max_iter = 1000
    _takes_models = True

    def __init__(
        self,
        step: Schedule = None,
        *,
        key: int | Numbers = 0,
        batch_size: int = 1,
        inner_steps: int | None = None,
        average: bool = False,
    ) -> None:
        super().__init__(step, key=key, batch_size=batch_size, average=average)
        self.inner_steps = None if inner_steps is None else jnp.int32(at_least_one(inner_steps, "inner_steps"))

    def _default_steps(self, problem: DataProblem) -> Decay:
        return Decay.inverse_of(10 * self._batch_smoothness(problem))

    def _epoch_length(self, n_rows: Count | int | np.integer) -> Count:
        return jnp.int32(-(-2 * n_rows // self.batch_size)) if self.inner_steps is None else self.inner_steps

    def init(self, problem: DataProblem, x: Vector) -> SVRGState:
        return SVRGState(x, self._steps(problem), jnp.int32(0))

    def step(self, problem: DataProblem, state: SVRGState) -> SVRGState:
        snapshot, steps, first = state
        full_grad, length = problem.grad(snapshot), self._epoch_length(jnp.count_nonzero(problem.weights))

        def inner_step(i: Count, carry: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
            (mean, x), step = carry, self._step_size(steps, first + i, snapshot.dtype)
            batch = problem.on_rows(self._rows(problem, first + i))
            x = problem.prox(x - step * (batch.grad(x) - batch.grad(snapshot) + full_grad), step)
            return jnp.where(self.average, averaged(mean, x, 1, i), x), x

        x, _ = jax.lax.fori_loop(jnp.int32(0), length, inner_step, (snapshot, snapshot))
        return SVRGState(x, steps, first + length)
