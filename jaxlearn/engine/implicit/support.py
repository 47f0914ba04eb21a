"""Exact support vectors. A small gap leaves doubt about which rows are free, and derivatives depend on that."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine.algebra import space_choices
from jaxlearn.engine.embedding import Embedding, ridge_weights
from jaxlearn.engine.features import without_kernel
from jaxlearn.engine.implicit.models import Expansion, Features, Found, Predictor
from jaxlearn.engine.prepare import shape_of
from jaxlearn.engine.state import Outcome
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics import costs
from jaxlearn.numerics.arrays import Flag, Mask, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.problems.spaces.columns import Columns
from jaxlearn.problems.task import Task
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.solvers.dual_finish import sharpen


class Support(NamedTuple):
    """A fit under a loss with a kink, after further Newton steps.

    Attributes:
        w: as the model takes it.
        free: the rows on a kink, whose `dual_coef` is strictly inside its bounds.
        is_exact: every row obeys its optimality condition.
    """

    w: Vector
    intercept: Scalar
    dual_coef: Weights
    free: Mask
    is_exact: Flag


def exact_support(task: Task, fit: Outcome, model: Predictor, found: Found, max_rows: int) -> Support:
    objective, size = task.objective, min(2 * costs.PART_ROWS, max_rows)
    if objective.kernel is not None and isinstance(model, Expansion):
        choices = space_choices(objective.kernel, shape_of(task.X), Decomposition(size), task.X.dtype, max_rows)
        l2, count = jnp.asarray(ridge_weights(objective, 1, task.X.dtype)), jnp.int32(task.X.shape[0])
        embedding = Embedding.of_kernel(choices, objective.kernel, task.X, count, l2, objective.intercept, 0 * task.lam)
    else:
        X = model.columns if isinstance(model, Features) else task.X
        embedding = Embedding.of_task(task._replace(objective=without_kernel(objective), X=X), found.standardized)
    space, units = embedding.space, embedding.units
    risk = Risk(objective.loss, task.y, task.weights, task.offset)
    problem = BoxProblem.of(space, embedding.health.definite, risk, objective.intercept).at(
        task.lam * embedding.strength
    )
    assert fit.dual_coef is not None
    if isinstance(space, Columns) and units is not None:
        beta, primal = sharpen(problem, fit.dual_coef, found.w / units)
        w, level = primal.w, primal.intercept
        coef, intercept = w * units, level - inner(w, space.design.mean)
    else:
        beta, level = _near_kinks(problem, fit.dual_coef, fit.intercept, size)
        w, coef, intercept = beta, beta, level
    violation = problem.worst_violation(beta, problem.target - space.times(w) - level)
    is_exact = violation <= epsilon(w) ** 0.5 * problem.spread + 30 * space.rounding_error(w)
    return Support(coef, intercept, beta, (abs(beta) > 0) & ~problem.is_bounded(beta), is_exact)


def _near_kinks(problem: BoxProblem, beta: Weights, intercept: Array, count: int) -> tuple[Array, Array]:
    """Take Newton steps on the `count` rows that are nearest to a kink, with the others fixed."""
    residuals = problem.target - problem.space.times(beta) - intercept
    rows = jnp.argsort(-jnp.maximum(*problem.violations(beta, residuals)))[:count]
    part = problem.among(rows, beta[rows], residuals[rows])
    new, primal = sharpen(part, beta[rows], beta[rows])
    return beta.at[rows].set(new), intercept + primal.intercept
