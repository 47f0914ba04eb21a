"""What the methods with a schedule of steps have in common."""

import abc
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Indices, Numbers, Scalar, ScalarLike, Vector
from jaxlearn.numerics.trees import at_least_one
from jaxlearn.problems.base import Problem
from jaxlearn.problems.data import DataProblem
from jaxlearn.problems.sampling import RowProblem
from jaxlearn.solvers.base import ProblemT, Solver, StateT
from jaxlearn.solvers.steps import StepRule

Schedule = float | Callable[[Array], Array] | None
Size = TypeVar("Size", float, Array)


class Decay(NamedTuple):
    """Step k is first / sqrt(1 + rate * k). `first` may have an entry for each coordinate."""

    first: Array
    rate: Scalar

    @classmethod
    def inverse_of(cls, curvature: Array, rate: ScalarLike = 0.0) -> "Decay":
        return cls(1 / jnp.where(curvature > 0, curvature, 1), jnp.asarray(rate, curvature.dtype))


class Scheduled(Solver[ProblemT, StateT]):
    """Its steps are a number, a schedule or a default. The default is costly, so the state keeps it."""

    rule: StepRule

    _takes_smooth_penalty = True  # a term without a prox, by its gradient
    _takes_models = False  # it needs only the gradients of batches of rows

    def __init__(self, step: Schedule, name: str = "step") -> None:
        if isinstance(step, str):
            raise ValueError(f"{name} must be a number, a schedule or None, but got {step!r}")
        self.rule = StepRule.of(step, name)

    def check(self, problem: object) -> None:
        if not isinstance(problem, RowProblem):
            raise ValueError(f"{type(self).__name__} needs a table of data: use solve, path or cross_validate")
        if not (isinstance(problem, DataProblem) or self._takes_models):
            raise ValueError(f"{type(self).__name__} needs a linear model. For a model=, use SGD or SVRG.")
        if problem.has_smooth_penalty and not self._takes_smooth_penalty:
            raise ValueError(f"{type(self).__name__} needs a prox for all of the penalty, and a term has none")

    @abc.abstractmethod
    def _default_steps(self, problem: DataProblem) -> Decay: ...

    def _steps(self, problem: Problem) -> Decay | None:
        """The default steps, to keep in the state. None if the user gave the steps."""
        if self.rule.is_given:
            return None
        if not isinstance(problem, DataProblem) or problem.has_smooth_penalty:
            raise ValueError(
                f"{type(self).__name__} cannot choose its steps, since a function of yours has no known curvature; "
                "pass step="
            )
        return self._default_steps(problem)

    def _step_size(self, steps: Decay | None, count: Count, dtype: DTypeLike) -> Array:
        return self.rule.given(count, dtype) if steps is None else steps.first / jnp.sqrt(1 + steps.rate * count)


class Stochastic(Scheduled[DataProblem, StateT]):
    """A solver that draws batches of rows."""

    key: Array
    batch_size: int = eqx.field(static=True)
    average: np.bool_

    def __init__(
        self, step: Schedule = None, *, key: int | Numbers = 0, batch_size: int = 1, average: bool = False
    ) -> None:
        super().__init__(step)
        self.key, self.batch_size = read_key(key), at_least_one(batch_size, "batch_size")
        self.average = np.bool_(average)

    def _rows(self, problem: DataProblem, k: Count) -> Indices:
        """The batch of step k."""
        return problem.sample_rows(jax.random.fold_in(self.key, k), self.batch_size)

    def _batch_smoothness(self, problem: DataProblem) -> Scalar:
        whole = 0.0 if self.batch_size == 1 else problem.loss_curvature() * problem.squared_norm()
        return batch_smoothness(problem.row_smoothness().max(), whole, self.batch_size)


def batch_smoothness(of_rows: Size, of_whole: Size | float, size: int) -> Size:
    """L_b for batches of this size. It is L_max (`of_rows`) for one row, and tends to L (`of_whole`) for many."""
    return (of_rows + (size - 1) * of_whole) / size


def averaged(mean: Vector, x: Vector, weight: ScalarLike, total: Array) -> Vector:
    """A running mean whose weights sum to `total`, after x has joined it."""
    share = jnp.where(total > 0, weight / (total + weight), 1).astype(x.dtype)
    # Clip, or rounding could take the mean outside a constraint that both points satisfy.
    return jnp.clip(mean + share * (x - mean), jnp.minimum(mean, x), jnp.maximum(mean, x))


def read_key(key: Any) -> Array:
    if isinstance(key, numbers.Integral):
        return jax.random.key(int(key))
    dtype, shape = getattr(key, "dtype", object), getattr(key, "shape", None)
    if shape == () and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if shape == () and jnp.issubdtype(dtype, jnp.integer):
        return jax.random.key(key)
    if shape == (2,) and dtype == jnp.uint32:
        return jax.random.wrap_key_data(key)
    raise ValueError(f"key must be a whole number or one JAX key, but got {key!r}; use jax.vmap for many")
