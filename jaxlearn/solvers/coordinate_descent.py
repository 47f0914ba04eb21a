from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Numbers, Predictions, Scalar, Vector
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.scheduled import Decay, Schedule, Scheduled, read_key


class CoordinateState(NamedTuple):
    x: Vector
    z: Predictions
    j: Count  # the next coordinate
    value: Scalar  # x[j], read a step early. Reading and writing x in one step would make XLA copy it.
    steps: Decay | None
    k: Count


class CoordinateDescent(Scheduled[DataProblem, CoordinateState]):
    """x_j <- prox(x_j - step * d f / d x_j, step). An iteration is one coordinate j, and reads one column of X.

    The penalty must be a sum over the coordinates.

    Args:
        step: as for `SGD`. None is 1 / L_j, from `coordinate_smoothness`. For `Squared` that minimizes along j.
        order: "random" draws each j anew, and "cyclic" takes them in turn.
        key: a JAX key, or a seed.

    >>> import jaxlearn as jl
    >>> lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    >>> fit = jl.solve(lasso, [[-1.0], [1.0]], [-2.0, 2.0], 0.5, solver=CoordinateDescent(order="cyclic"))
    >>> round(float(fit.coef[0]), 3)
    1.5
    """

    key: Array | None

    needs_smooth_loss = True
    default_max_iter = 1_000_000

    def __init__(
        self, step: Schedule = None, *, order: Literal["random", "cyclic"] = "random", key: int | Numbers = 0
    ) -> None:
        if order not in ("random", "cyclic"):
            raise ValueError(f"order must be 'random' or 'cyclic', but got {order!r}")
        super().__init__(step)
        self.key = read_key(key) if order == "random" else None

    def _default_steps(self, problem: DataProblem) -> Decay:
        return Decay.inverse_of(problem.coordinate_smoothness())

    def _draw(self, x: Vector, k: Count) -> tuple[Count, Scalar]:
        draw = k if self.key is None else jax.random.bits(jax.random.fold_in(self.key, k), dtype=jnp.uint32)
        j = (draw % len(x)).astype(jnp.int32)
        return j, x[j]

    def init(self, problem: DataProblem, x: Vector) -> CoordinateState:
        j, value = self._draw(x, jnp.int32(0))
        return CoordinateState(x=x, z=problem.times(x), j=j, value=value, steps=self._steps(problem), k=jnp.int32(0))

    def step(self, problem: DataProblem, state: CoordinateState) -> CoordinateState:
        x, z, j, old, steps, k = state
        step = self._step_size(steps and steps._replace(first=steps.first[j]), k, x.dtype)
        new = problem.coordinate_prox(old - step * problem.coordinate_grad(x, z, j), step, j)
        x, z = x.at[j].set(new), problem.add_column(z, j, new - old)
        j, value = self._draw(x, k + 1)
        return state._replace(x=x, z=z, j=j, value=value, k=k + 1)
