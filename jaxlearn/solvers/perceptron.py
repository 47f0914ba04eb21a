import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.passes import counted
from jaxlearn.numerics.programs import compiled
from jaxlearn.problems.examples import Examples
from jaxlearn.solvers.base import Solver


class PerceptronState(NamedTuple):
    x: Vector
    mistakes: Array  # of each row


class Perceptron(Solver[Examples, PerceptronState]):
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
    patience = 2**31 - 1  # its iterates may cycle, which is not a stall from rounding

    def check(self, problem: object) -> None:
        if not isinstance(problem, Examples):
            raise ValueError("solvers.Perceptron needs solve and Objective(losses.Perceptron())")

    def init(self, problem: Examples, x: Vector) -> PerceptronState:
        return PerceptronState(x, jnp.zeros(len(problem.y), jnp.int32))

    def step(self, problem: Examples, state: PerceptronState) -> PerceptronState:
        x, margins = one_pass(problem, state.x, jnp.arange(len(problem.y)))
        return PerceptronState(counted(x, 1.0), state.mistakes + (margins <= 0))


def _visit(examples: Examples, x: Vector, i: Array, decay: Array | None = None) -> tuple[Array, Array]:
    columns, entries = examples.row(i)
    margin = examples.y[i] * (inner(x[columns], entries) + x[-1] + examples.offset[i])
    update = jnp.where(margin <= 0, examples.gains[i] * examples.y[i], 0)
    x = x if decay is None else x.at[:-1].multiply(decay)
    return x.at[columns].add(update * entries).at[-1].add(update * examples.intercept), margin


@compiled
def one_pass(examples: Examples, x: Vector, order: Array) -> tuple[Array, Array]:
    """The new iterate, and each row's y z when its turn came."""
    return jax.lax.scan(functools.partial(_visit, examples), x, order)


class Truncation(NamedTuple):
    """An L1 penalty as Tsuruoka, Tsujii and Ananiadou (2009) apply it: each weight is shrunk at most to zero."""

    owed: Array  # the total shrinkage that a weight could have had
    paid: Vector  # the sum of the changes that the penalty has made to each


@compiled
def penalized_pass(
    examples: Examples, x: Vector, truncation: Truncation, order: Array, l1: Array, l2: Array
) -> tuple[tuple[Array, Truncation], tuple[Array, Array]]:
    """`one_pass`, with a step on l1 |w|_1 + l2 |w|^2 / 2 after each row. Also return that penalty before each row."""

    def visit(carry: tuple[Vector, Truncation], i: Array) -> tuple[tuple[Vector, Truncation], tuple[Array, Array]]:
        x, (owed, paid) = carry
        penalty = inner(l1 + l2 / 2 * abs(x[:-1]), abs(x[:-1]))
        x, margin = _visit(examples, x, i, jnp.maximum(1 - l2, 0))
        w, owed = x[:-1], owed + l1
        new = jnp.sign(w) * jnp.maximum(abs(w) - owed - jnp.sign(w) * paid, 0)
        return (x.at[:-1].set(new), Truncation(owed, paid + new - w)), (margin, penalty)

    return jax.lax.scan(visit, (x, truncation), order)
