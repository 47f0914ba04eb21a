from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Count, Predictions, Scalar, Vector
from jaxlearn.numerics.trees import positive
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.scheduled import Decay, Schedule, Scheduled, averaged


class PrimalDualState(NamedTuple):
    x: Vector
    last: Vector
    slopes: Predictions
    squared_norm: Scalar
    steps: Decay | None
    k: Count


class PrimalDual(Scheduled[DataProblem, PrimalDualState]):
    """The primal-dual hybrid gradient method of Chambolle and Pock, on x and the rows' slopes s.

    x' = prox(x - step * A'(v s), step), and then s' is the prox of the loss's conjugate at
    s + dual_step * A (2 x' - x). An iteration is one pass. The loss may have kinks.

    Args:
        step: as for `SGD`. None is 1 / (dual_step |A|^2), or without that 1 / sqrt(L mean_j L_j).
        dual_step: a number. None is 1 / (step |A|^2), the longest that is proven to converge.
        average: report the mean of x_1, ..., x_k.

    >>> import jaxlearn as jl
    >>> median = jl.Objective(jl.losses.Absolute(), jl.penalties.L1(), intercept=False)
    >>> fit = jl.solve(median, [[1.0], [1.0], [1.0]], [1.0, 2.0, 9.0], 0.1, solver=PrimalDual())
    >>> round(float(fit.coef[0]), 2), bool(fit.converged)
    (2.0, True)
    """

    dual_step: Scalar | None
    average: np.bool_

    _takes_smooth_penalty = False

    def __init__(self, step: Schedule = None, *, dual_step: float | None = None, average: bool = False) -> None:
        super().__init__(step)
        self.dual_step = None if dual_step is None else positive(dual_step, "dual_step")
        self.average = np.bool_(average)

    def _default_steps(self, problem: DataProblem) -> Decay:
        if self.dual_step is not None:
            return Decay.inverse_of(self.dual_step * problem.squared_norm())
        # The best step is 1 / sqrt(m L). A mean eigenvalue stands in for the lowest, which is not known.
        top = problem.loss_curvature() * problem.squared_norm()
        return Decay.inverse_of(jnp.sqrt(problem.coordinate_smoothness().mean() * top))

    def init(self, problem: DataProblem, x: Vector) -> PrimalDualState:
        norm = problem.squared_norm()
        slopes = jnp.zeros(jax.eval_shape(problem.times, x).shape, x.dtype)
        norm, steps = jnp.where(norm > 0, norm, 1), self._steps(problem)
        return PrimalDualState(x=x, last=x, slopes=slopes, squared_norm=norm, steps=steps, k=jnp.int32(0))

    def step(self, problem: DataProblem, state: PrimalDualState) -> PrimalDualState:
        mean, x, slopes, squared_norm, steps, k = state
        step = self._step_size(steps, k, x.dtype)
        dual_step = 1 / (step * squared_norm) if self.dual_step is None else self.dual_step
        new = problem.prox(x - step * problem.transposed_times(problem.weights * slopes), step)
        point = slopes / dual_step + problem.times(2 * new - x)
        slopes = dual_step * (point - problem.loss_prox(point, 1 / dual_step))  # by Moreau's identity
        mean = jnp.where(self.average, averaged(mean, new, 1, k), new)
        return state._replace(x=mean, last=new, slopes=slopes, k=k + 1)
