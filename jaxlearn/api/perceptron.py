"""`solve` for the perceptron."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.api import options as driver
from jaxlearn.engine.implicit.rules import with_derivatives, without_derivatives
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import constant
from jaxlearn.problems.certificates.certificate import Certificate
from jaxlearn.problems.examples import Examples
from jaxlearn.problems.task import Task
from jaxlearn.results import Fit
from jaxlearn.solvers import loop
from jaxlearn.solvers.perceptron import Perceptron, PerceptronState


def solve_perceptron(task: Task, options: driver.Options) -> Fit:
    def find() -> loop.Run:
        examples, run = _start(task, options)
        return driver.run_to_the_end(examples, _certify, options, run)

    return _fit(task, without_derivatives(find))


def _examples(task: Task) -> Examples:
    weights = task.weights
    return Examples(task.X, task.y, weights / weights.max(), task.offset + 0 * weights, task.objective.intercept)


@compiled
def _start(task: Task, options: driver.Options) -> tuple[Examples, loop.Run]:
    task = task.checked()
    examples, (coef, intercept, *_) = _examples(task), task.start
    x = jnp.zeros(task.X.shape[1] + 1, task.X.dtype)
    x = x if coef is None else jnp.append(coef, task.objective.intercept * intercept)
    return examples, driver.first_run(examples, lambda: Perceptron().init(examples, x), task.valid, True, options)


def _certify(examples: Examples, state: PerceptronState) -> Certificate:
    margins, weights = examples.margins(state.x), examples.gains / examples.gains.sum()
    value, wrong = inner(weights, jnp.maximum(-margins, 0)), inner(weights, margins <= 0)
    return Certificate(value, jnp.nan * value, wrong, jnp.where(wrong > 0, jnp.inf, wrong), value == value)


@compiled
def _fit(task: Task, run: loop.Run) -> Fit:
    task = task.checked()
    examples = constant(_examples(task))
    coef, intercept = examples.unpack(run.x)
    dual_coef = run.state.mistakes * examples.gains * constant(task.y) + 0 * intercept
    values = {"coef": coef, "intercept": intercept, "value": run.certificate.value, "dual_coef": dual_coef}

    # The answer is one separator of many, and jumps with the data. So it has no derivative.
    def formula() -> dict[str, Array]:
        inputs = sum(array.sum() for array in (task.X, task.y, task.weights, task.offset))
        return jax.tree.map(lambda value: value + inputs, values)

    return Fit(lam=constant(task.lam), **(driver.result_fields(run) | with_derivatives(values, formula, False)))
