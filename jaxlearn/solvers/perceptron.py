from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.programs import compiled
from jaxlearn.problems.examples import Examples
from jaxlearn.solvers.base import Solver


class PerceptronState(NamedTuple):
    x: Vector
    mistakes: Array  # of each row


class Perceptron(Solver):
    """Go through the rows in order, and add y_i (x_i, 1) to (w, b) wherever y_i z_i <= 0. An iteration is one pass.

    It solves `Objective(losses.Perceptron())`, and has converged once no row is misclassified. `residual` is the share
    of the rows that are. `dual_coef` is y times each row's count of updates, whose sum `theory.mistake_bound` bounds.
    Sample weights, over the largest, scale the updates. On classes that overlap it runs out of iterations.

    >>> import jaxlearn as jl
    >>> fit = jl.solve(jl.Objective(jl.losses.Perceptron()), [[1.0], [2.0]], [-1, 1], solver=Perceptron())
    >>> fit.coef.tolist(), float(fit.intercept), fit.dual_coef.tolist()
    ([2.0], -3.0, [-8.0, 5.0])
    """

    default_max_iter = 1000
    patience = 2**31 - 1  # a cycle is no limit of the precision

    def check(self, problem: Any) -> None:
        if not isinstance(problem, Examples):
            raise ValueError("solvers.Perceptron needs solve and Objective(losses.Perceptron())")

    def init(self, problem: Any, x: Vector) -> PerceptronState:
        return PerceptronState(x, jnp.zeros(len(problem.y), jnp.int32))

    def step(self, problem: Any, state: PerceptronState) -> PerceptronState:
        x, margins = one_pass(problem, state.x, jnp.arange(len(problem.y)))
        return PerceptronState(x, state.mistakes + (margins <= 0))


@compiled
def one_pass(examples: Examples, x: Vector, order: Array) -> tuple[Array, Array]:
    """The new iterate, and each row's y z when its turn came."""

    def visit(x: Vector, i: Array) -> tuple[Array, Array]:
        columns, entries = examples.row(i)
        margin = examples.y[i] * (inner(x[columns], entries) + x[-1] + examples.offset[i])
        update = jnp.where(margin <= 0, examples.gains[i] * examples.y[i], 0)
        return x.at[columns].add(update * entries).at[-1].add(update * examples.intercept), margin

    return jax.lax.scan(visit, x, order)
