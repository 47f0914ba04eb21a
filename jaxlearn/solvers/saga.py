from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Indices, Predictions, Vector
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.scheduled import Decay, Stochastic, averaged


class SAGAState(NamedTuple):
    x: Vector
    last: Vector
    table: Predictions  # each row's slope when it was last drawn
    table_grad: Vector  # the loss's gradient, with the slopes in the table
    rows: Indices  # the next batch
    remembered: Predictions  # its slopes in the table, read a step early so that XLA does not copy the table
    steps: Decay | None
    k: Count


class SAGA(Stochastic[SAGAState]):
    """SGD's step, with g_batch(x) less those rows' last gradients, plus the mean of all the rows' last gradients.

    An iteration is one batch. It keeps one slope for each row, which takes a pass at the start.

    Args:
        step: as for `SGD`. None is 1 / (3 L_b).
        key, batch_size: as for `SGD`.
        average: report the mean of x_1, ..., x_k.

    >>> import jaxlearn as jl
    >>> X, y = [[-1.0], [0.0], [1.0]], [-2.0, 1.0, 2.0]
    >>> fit = jl.solve(jl.Objective(jl.losses.Squared()), X, y, solver=SAGA(key=1))
    >>> round(float(fit.coef[0]), 1), bool(fit.converged)
    (2.0, True)
    """

    needs_smooth_loss = True
    default_max_iter = 1_000_000

    def _default_steps(self, problem: DataProblem) -> Decay:
        return Decay.inverse_of(3 * self._batch_smoothness(problem))

    def _draw(self, problem: DataProblem, table: Predictions, k: Count) -> tuple[Indices, Predictions]:
        rows = self._rows(problem, k).sort()
        return rows, table[..., rows]

    def init(self, problem: DataProblem, x: Vector) -> SAGAState:
        table, k = problem.loss_slopes(problem.times(x)), jnp.int32(0)
        table_grad = problem.transposed_times(problem.weights * table)
        (rows, remembered), steps = self._draw(problem, table, k), self._steps(problem)
        return SAGAState(
            x=x, last=x, table=table, table_grad=table_grad, rows=rows, remembered=remembered, steps=steps, k=k
        )

    def step(self, problem: DataProblem, state: SAGAState) -> SAGAState:
        mean, x, table, table_grad, rows, remembered, steps, k = state
        batch, step = problem.on_rows(rows), self._step_size(steps, k, x.dtype)
        slopes, is_first = batch.loss_slopes(batch.times(x)), jnp.diff(rows, prepend=-1) > 0
        change = slopes - remembered
        in_table = is_first * problem.weights[rows]  # a row that was drawn twice enters the table once
        correction, update = batch.transposed_times(jnp.stack([batch.weights * change, in_table * change]))
        x = problem.prox(x - step * (correction + table_grad + problem.smooth_penalty_grad(x)), step)
        mean, table = jnp.where(self.average, averaged(mean, x, 1, k), x), table.at[..., rows].set(slopes)
        rows, remembered = self._draw(problem, table, k + 1)
        return state._replace(
            x=mean, last=x, table=table, table_grad=table_grad + update, rows=rows, remembered=remembered, k=k + 1
        )
