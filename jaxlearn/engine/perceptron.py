"""The perceptron's one fit. It has no lambda, and no gap."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine import runs
from jaxlearn.engine.implicit.rules import with_derivatives, without_derivatives
from jaxlearn.engine.jobs import max_iter_of, recording_of
from jaxlearn.engine.plan import Plan
from jaxlearn.engine.reductions import Solved
from jaxlearn.engine.reductions.derivatives import checked_in_program
from jaxlearn.engine.request import Request
from jaxlearn.engine.state import Outcome
from jaxlearn.numerics import storage
from jaxlearn.numerics.interrupts import interruptible
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import constant
from jaxlearn.operators import SparseMatrix
from jaxlearn.problems.certificates.certificate import Certificate
from jaxlearn.problems.examples import Examples
from jaxlearn.solvers import loop
from jaxlearn.solvers.perceptron import Perceptron, PerceptronState


def solve_perceptron(plan: Plan, request: Request) -> Solved:
    X = request.data.X
    if hasattr(X, "toarray") and plan.shape.cells > storage.max_cells():
        raise ValueError("solve would make this sparse X dense for the perceptron; use estimators.Perceptron")
    checked = checked_in_program(False, request)
    options = runs.Options(plan.solver, checked.tol, max_iter_of(plan, request), recording_of(plan, checked))
    solved = _solve(checked, options)
    return solved if request.traced else fetch(solved)


@interruptible
def _solve(request: Request, options: runs.Options) -> Solved:
    def find() -> loop.Run:
        examples, run = _start(request, options)
        return runs.run_to_the_end(examples, _certify, options, run)

    return _solved(request, without_derivatives(find))


def _examples(request: Request) -> Examples:
    data = request.data
    X = data.X.toarray() if isinstance(data.X, SparseMatrix) else data.X
    return Examples(X, data.y, data.weights / data.weights.max(), data.offset, request.objective.intercept)


@compiled
def _start(request: Request, options: runs.Options) -> tuple[Examples, loop.Run]:
    examples, start = _examples(request), request.start
    x = jnp.zeros(request.data.X.shape[1] + 1, request.dtype)
    if start is not None and start.coef is not None:
        x = jnp.append(start.coef, examples.intercept * start.intercept)
    return examples, runs.first_run(examples, lambda: Perceptron().init(examples, x), request.valid[0], True, options)


def _certify(examples: Examples, state: PerceptronState) -> Certificate:
    margins, weights = examples.margins(state.x), examples.gains / examples.gains.sum()
    value, wrong = inner(weights, jnp.maximum(-margins, 0)), inner(weights, margins <= 0)
    return Certificate(value, jnp.nan * value, wrong, jnp.where(wrong > 0, jnp.inf, wrong), value == value)


@compiled
def _solved(request: Request, run: loop.Run) -> Solved:
    examples = _examples(request)
    coef, intercept = examples.unpack(run.x)
    dual_coef = run.state.mistakes * constant(examples.gains * examples.y) + 0 * intercept
    values = {"coef": coef, "intercept": intercept, "value": run.certificate.value, "dual_coef": dual_coef}

    # The answer is one separator of many, and jumps with the data. So it has no derivative.
    def formula() -> dict[str, Array]:
        inputs = sum(array.sum() for array in (examples.X, examples.y, request.data.weights, examples.offset))
        return jax.tree.map(lambda value: value + inputs, values)

    fit = Outcome(**runs.result_fields(run) | with_derivatives(values, formula, False))
    fits, trace = take_lanes((fit, run.trace), (None, None))
    return Solved((0,), constant(request.lams[None]), fits, trace)
