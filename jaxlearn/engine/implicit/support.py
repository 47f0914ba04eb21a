"""Exact support vectors. A small gap leaves doubt about which rows are free, and derivatives depend on that."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.features import without_kernel
from jaxlearn.engine.implicit.models import Expansion, Features, Found, Predictor
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics import costs
from jaxlearn.numerics.arrays import Weights
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.problems.spaces.columns import Columns
from jaxlearn.problems.task import Task
from jaxlearn.results import Fit
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.solvers.dual_finish import sharpen
from jaxlearn.status import Status


def with_exact_support(task: Task, fit: Fit, model: Predictor, found: Found, max_rows: int) -> Fit:
    """The fit after further Newton steps. Its status is CONVERGED if every row obeys its optimality condition."""
    objective, risk = task.objective, Risk(task.objective.loss, task.y, task.weights, task.offset)
    if not isinstance(model, Expansion):
        task = task._replace(
            objective=without_kernel(objective), X=model.columns if isinstance(model, Features) else task.X
        )
    size = min(2 * costs.PART_ROWS, max_rows)
    embedding = Embedding.of_task(task, Decomposition(size), found.standardized, max_rows, 0 * fit.lam)
    space, units = embedding.space, embedding.units
    problem = BoxProblem.of(space, embedding.health.definite, risk, objective.intercept).at(
        fit.lam * embedding.strength
    )
    if isinstance(space, Columns) and units is not None:
        beta, primal = sharpen(problem, fit.dual_coef, found.w / units)
        w, level = primal.w, primal.intercept
        fit = replace(fit, coef=w * units, intercept=level - inner(w, space.design.mean))
    else:
        beta, level = _near_kinks(problem, fit.dual_coef, fit.intercept, size)
        fit, w = replace(fit, intercept=level), beta
    violation = problem.worst_violation(beta, problem.target - space.times(w) - level)
    is_exact = violation <= epsilon(w) ** 0.5 * problem.spread + 30 * space.rounding_error(w)
    status = jnp.where(is_exact, Status.CONVERGED.value, Status.PRECISION.value)
    return replace(fit, dual_coef=beta, bounded_support=problem.is_bounded(beta), status=status)


def _near_kinks(problem: BoxProblem, beta: Weights, intercept: Array, count: int) -> tuple[Array, Array]:
    """Take Newton steps on the `count` rows that are nearest to a kink, with the others fixed."""
    residuals = problem.target - problem.space.times(beta) - intercept
    rows = jnp.argsort(-jnp.maximum(*problem.violations(beta, residuals)))[:count]
    part = problem.among(rows, beta[rows], residuals[rows])
    new, primal = sharpen(part, beta[rows], beta[rows])
    return beta.at[rows].set(new), intercept + primal.intercept
