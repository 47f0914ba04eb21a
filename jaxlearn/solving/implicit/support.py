"""Exact support vectors. A small gap leaves doubt about which rows are free, and derivatives depend on that."""

import jax.numpy as jnp

from jaxlearn.certificates.dual import certify_box
from jaxlearn.linalg import epsilon
from jaxlearn.losses.risk import Risk
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.results import Fit
from jaxlearn.solvers.decomposition import MOST_ROWS, Decomposition
from jaxlearn.solvers.dual_finish import sharpen
from jaxlearn.solving.dual import is_hard
from jaxlearn.solving.features import without_kernel
from jaxlearn.solving.implicit.models import Expansion, Features, Model
from jaxlearn.solving.task import Task
from jaxlearn.solving.traced_dual import embed
from jaxlearn.spaces.hilbert import Hilbert
from jaxlearn.status import Status
from jaxlearn.trees import Array


def with_exact_support(task: Task, fit: Fit, model: Model, w: Array, room: int) -> Fit:
    """It has converged if every row obeys its optimality condition."""
    objective, lam, beta = task.objective, jnp.where(is_hard(task.objective), 1, fit.lam), fit.dual_coef
    if not isinstance(model, Expansion):
        task = task._replace(
            objective=without_kernel(objective), X=model.columns if isinstance(model, Features) else task.X
        )
    embedding = embed(task, Decomposition(room), room, 0.0)
    problem, space = (
        embedding.problem(objective, Risk(objective.loss, task.y, task.weights, task.offset), lam),
        embedding.space,
    )
    assert isinstance(problem, BoxProblem)
    if isinstance(space, Hilbert):
        beta, intercept = _near_kinks(problem, space, beta, fit.intercept, min(room, MOST_ROWS))
        w = beta
    else:
        beta, (w, _, intercept) = sharpen(problem, beta, w / embedding.units)
    image = space.times(w)
    violation = problem.worst_violation(beta, problem.target - image - intercept)
    is_exact = violation <= epsilon(w) ** 0.5 * problem.spread + 30 * space.blur(w)
    point = certify_box(problem, beta, w, image, space.combine(beta))._replace(x=beta, w=w, intercept=intercept)
    status = jnp.where(is_exact, Status.CONVERGED.value, Status.PRECISION.value)
    return Fit(lam=lam, n_iter=0, **embedding.fields(problem, point, status))


def _near_kinks(problem: BoxProblem, space: Hilbert, beta: Array, intercept: Array, count: int) -> tuple[Array, Array]:
    """Sharpen the rows in most doubt, and hold the others."""
    residuals = problem.target - space.times(beta) - intercept
    rows = jnp.argsort(-jnp.maximum(*problem.violations(beta, residuals)))[:count]
    part = problem.among(rows, beta[rows], residuals[rows])
    new, primal = sharpen(part, beta[rows], beta[rows])
    return beta.at[rows].set(new), intercept + primal.intercept
