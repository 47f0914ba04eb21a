"""`solve` for a loss with a kink and any penalty. `path` shares its certificate."""

import jax.numpy as jnp

from jaxlearn.certificates.certificate import Certificate
from jaxlearn.certificates.kinked import certify_kinked
from jaxlearn.design.dense import traced_design
from jaxlearn.linalg import inner
from jaxlearn.problems.build import linear_problem
from jaxlearn.problems.kinked import KinkedProblem
from jaxlearn.results import Fit
from jaxlearn.solvers.mm import MMState
from jaxlearn.solvers.reweighting import ReweightedLeastSquares
from jaxlearn.solvers.splitting import SplitState
from jaxlearn.solving import driver
from jaxlearn.solving.task import Task
from jaxlearn.trees import Array, namespace


def multipliers_of(problem: KinkedProblem, state: SplitState | MMState) -> Array:
    if isinstance(state, SplitState):
        return state.a
    return problem.rows().clip(ReweightedLeastSquares().multipliers(problem, state.x, state.anchor))


def certify_state(problem: KinkedProblem, state: SplitState | MMState) -> Certificate:
    return certify_kinked(problem, state.x, multipliers_of(problem, state))


def centre_start(problem: KinkedProblem) -> Array:
    """Zero, with the mean target as its intercept."""
    rows, scale = problem.rows(), problem.scale()
    xp = namespace(scale, rows)
    return (xp.arange(scale.size) == scale.size - problem.intercept) * inner(rows.weights, rows.target)


def solve_kinked(task: Task, options: driver.Options) -> tuple[Fit, Array]:
    """Also return the rows' multipliers."""
    objective, X, y, weights, offset, lam, _, start, valid = task
    problem = linear_problem(objective, traced_design(X, weights, objective.intercept), y, weights, offset, lam)
    options.solver.check(problem)
    problem = problem.with_free_basis().at(lam)
    assert isinstance(problem, KinkedProblem)
    x = centre_start(problem) if start.coef is None else problem.pack(start[:2])
    ended = driver.run(problem, x, valid, certify_state, options)
    coef, intercept = problem.reported(ended.x)
    fit = Fit(coef=coef, intercept=intercept, lam=lam, **driver.result_fields(ended))
    return fit, jnp.asarray(multipliers_of(problem, ended.state))
