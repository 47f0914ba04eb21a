"""The perceptron's one fit. It has no lambda, and no gap."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine import runs
from jaxlearn.engine.implicit.rules import with_derivatives
from jaxlearn.engine.jobs import max_iter_of
from jaxlearn.engine.plan import Plan
from jaxlearn.engine.reductions import Solved
from jaxlearn.engine.reductions.derivatives import checked_in_program
from jaxlearn.engine.request import Request
from jaxlearn.engine.state import Outcome
from jaxlearn.numerics import storage
from jaxlearn.numerics.interrupts import interruptible
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.programs import compiled, fetch, without_derivatives
from jaxlearn.numerics.trees import constant
from jaxlearn.operators import SparseMatrix
from jaxlearn.problems.certificates.certificate import Certificate
from jaxlearn.problems.examples import Examples
from jaxlearn.problems.task import Task
from jaxlearn.solvers import loop
from jaxlearn.solvers.perceptron import Perceptron, PerceptronState


def solve_perceptron(plan: Plan, request: Request) -> Solved:
    if hasattr(request.data.X, "toarray") and plan.shape.cells > storage.max_cells():
        raise ValueError("solve would make this sparse X dense for the perceptron; use estimators.Perceptron")
    checked = checked_in_program(False, request)
    options = runs.RunOptions(plan.solver, checked.tol, max_iter_of(plan, request), plan.recording)
    solved = _solve(checked, options)
    return solved if request.traced else fetch(solved)


@interruptible
def _solve(request: Request, options: runs.RunOptions) -> Solved:
    def find() -> loop.Run:
        examples, run = _start(request, options)
        return runs.run_to_the_end(examples, _certify, options, run)

    return _solved(request.task(), without_derivatives(find))


def _examples(task: Task) -> Examples:
    X = task.X.toarray() if isinstance(task.X, SparseMatrix) else task.X
    return Examples(X, task.y, task.weights / task.weights.max(), task.offset, task.objective.intercept)


@compiled
def _start(request: Request, options: runs.RunOptions) -> tuple[Examples, loop.Run]:
    task = request.task()
    examples, start = _examples(task), task.start
    x = jnp.zeros(task.X.shape[1] + 1, request.dtype)
    if start.coef is not None and start.intercept is not None:
        x = jnp.append(start.coef, examples.intercept * start.intercept)
    return examples, runs.first_run(
        examples, lambda: Perceptron().init(examples, x), jnp.all(request.valid), True, options
    )


def _certify(examples: Examples, state: PerceptronState) -> Certificate:
    margins, weights = examples.margins(state.x), examples.gains / examples.gains.sum()
    value, wrong = inner(weights, jnp.maximum(-margins, 0)), inner(weights, margins <= 0)
    return Certificate(value, jnp.nan * value, wrong, jnp.where(wrong > 0, jnp.inf, wrong), value == value)


@compiled
def _solved(task: Task, run: loop.Run) -> Solved:
    examples = _examples(task)
    coef, intercept = examples.unpack(run.x)
    dual_coef = run.state.mistakes * constant(examples.gains * examples.y) + 0 * intercept
    values = {"coef": coef, "intercept": intercept, "value": run.certificate.value, "dual_coef": dual_coef}

    # The answer is one separator of many, and jumps with the data. So it has no derivative.
    def formula() -> dict[str, Array]:
        inputs = sum(array.sum() for array in jax.tree.leaves((examples.X, task.y, task.weights, task.offset)))
        return jax.tree.map(lambda value: value + inputs, values)

    fit = Outcome(**runs.result_fields(run) | with_derivatives(values, formula, False))
    fits, trace = take_lanes((fit, run.trace), (None, None))
    return Solved((0,), constant(task.lam[None]), fits, trace)
