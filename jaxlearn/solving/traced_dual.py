"""`solve` through the dual."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.certificates.dual import Point
from jaxlearn.lanes import select
from jaxlearn.linalg import epsilon
from jaxlearn.losses.risk import Risk
from jaxlearn.operators import Dense
from jaxlearn.problems.dual import BoxProblem, DualProblem
from jaxlearn.results import Fit
from jaxlearn.solvers import Solver
from jaxlearn.solvers.dual_loop import certificate_of, finish
from jaxlearn.solving import driver
from jaxlearn.solving.dual import Embedding, is_hard, ridge_weights
from jaxlearn.solving.features import with_health
from jaxlearn.solving.task import Task
from jaxlearn.status import Status
from jaxlearn.trees import Array, blank, cast_floats

MAX_SEARCH_STEPS = 80
NEGLIGIBLE = 1e-3  # a multiplier that is worth less than this share of the tolerance counts as zero


def solve_dual(task: Task, options: driver.Options, room: int, eps: float) -> Fit:
    objective, X, y, weights, offset, lam, radius, _, valid = task
    embedding, risk = embed(task, options.solver, room, eps), Risk(objective.loss, y, weights, offset)
    valid &= (embedding.strength > 0) & jnp.isfinite(embedding.space.variance) & embedding.health.symmetric
    if objective.loss.margin and objective.intercept:
        valid &= jnp.any((y > 0) & (weights > 0)) & jnp.any((y < 0) & (weights > 0))
    if radius is not None:
        return _within_radius(task._replace(valid=valid & (radius > 0)), options, embedding, risk)

    problem = embedding.problem(objective, risk, lam)
    valid &= (lam > 0) | is_hard(objective)
    solver: Any = cast_floats(options.solver, X.dtype)
    solver.check(problem)
    state = solver.begin(problem, *start_of(task, embedding, problem))
    ended = driver.iterate(problem, state, valid & jnp.isfinite(state.x).all(), certificate_of, options)
    fields = embedding.fields(problem, ended.state.point, ended.status)
    return with_health(Fit(lam=lam, n_iter=ended.n_iter, trace=ended.trace, **fields), embedding.health)


def embed(task: Task, solver: Solver, room: int, eps: float) -> Embedding:
    objective, X, p = task.objective, task.X, task.X.shape[1]
    if objective.kernel is not None:
        return Embedding.of_kernel(objective, X, solver, room, eps)
    design = Dense.of(X, task.weights, False, objective.intercept)[0]
    return Embedding.of_columns(design.to_array().T, design.mean, design.scale, ridge_weights(objective, p, X.dtype))


def start_of(task: Task, embedding: Embedding, problem: DualProblem) -> tuple[Array, Array]:
    """A feasible beta and a w."""
    coef, _, beta = task.start
    if beta is None:
        beta = jnp.zeros_like(task.weights)
    elif isinstance(problem, BoxProblem):
        beta = problem.balance(beta, epsilon(beta) * problem.typical_size(beta) / problem.spread)[0]
    else:
        beta = beta * (task.weights > 0)
        beta = beta - problem.intercept * task.weights * beta.sum()
    return beta, problem.space.combine(beta) if coef is None else coef / embedding.units


class _Search(NamedTuple):
    """For the lam at which the penalty meets the radius. `excess` is the logarithm of their ratio."""

    lam: Array  # to try next
    tried: Array  # log lam and the excess there
    ends: Array  # the last log lam with too large a penalty, and the last with too small a one
    point: Point
    risk: Array
    gap: Array
    n_iter: Array
    steps: Array


def _within_radius(task: Task, options: driver.Options, embedding: Embedding, risk: Risk) -> Fit:
    """A fit within the radius is above the constrained optimum by at most its gap plus lam * (radius - penalty)."""
    objective, radius, dtype = task.objective, task.radius, task.X.dtype
    solver: Any = cast_floats(options.solver, dtype)
    tol, eps, zero = driver.tolerance(options, dtype), epsilon(radius), jnp.zeros((), dtype)

    def solved(search: _Search) -> Array:
        return search.gap <= tol * search.risk

    def is_tight(search: _Search) -> Array:
        return search.tried[1] >= -(tol**0.5)

    def iterate(search: _Search) -> _Search:
        problem = embedding.problem(objective, risk, search.lam)
        state = solver.begin(problem, *start_of(task, embedding, problem))
        point, _, n_iter = finish(solver, problem, state, jnp.maximum(tol**2, 8 * eps), options.max_iter)
        penalty, (value, gap, *_) = embedding.strength * point.norm / 2, point.certificate
        loss = jnp.where(value - search.lam * penalty > 8 * eps * value, value - search.lam * penalty, 0)
        gap = jnp.where(penalty <= radius, jnp.minimum(gap + search.lam * (radius - penalty), loss), jnp.inf)
        inside = 0.25 * tol * jnp.minimum(1, loss / (search.lam * radius))
        t, excess = jnp.log(search.lam), jnp.log(penalty / radius) + inside
        ends = search.ends.at[(excess < 0).astype(int)].set(t)
        # The penalty falls no faster than lam^-2.
        slope = jnp.nan_to_num((excess - search.tried[1]) / (t - search.tried[0]), nan=-2.0, neginf=-2.0)
        secant = t + jnp.clip(excess / jnp.clip(-slope, 1e-6, 2), -3, 3)
        t_next = jnp.where(
            (ends[0] < secant) & (secant < ends[1]), secant, jnp.nan_to_num(ends.mean(), posinf=t, neginf=t)
        )
        tried = jnp.stack([t, excess])
        new = _Search(jnp.exp(t_next), tried, ends, point, loss, gap, search.n_iter + n_iter, search.steps + 1)
        # As lam falls, only rounding can make a fit worse.
        is_worse = (solved(search) & ~solved(new)) | ((search.steps > 0) & ~(loss <= (1 + 10 * tol) * search.risk))
        is_too_fine = is_worse & (ends[0] == -jnp.inf)
        return select(is_too_fine, search._replace(steps=jnp.int32(MAX_SEARCH_STEPS)), new)

    problem = embedding.problem(objective, risk, zero + 1)
    solver.check(problem)
    point = blank(lambda: solver.init(problem, jnp.zeros_like(task.weights)).point)
    lam = 0.1 * (embedding.space.variance / (2 * radius * embedding.strength)) ** 0.5  # a tenth of the most it can be
    nothing, ends = jnp.full(2, jnp.nan, dtype), jnp.array([-jnp.inf, jnp.inf], dtype)
    first = _Search(lam, nothing, ends, point, zero, zero + jnp.inf, jnp.int32(0), jnp.int32(0))

    def unfinished(search: _Search) -> Array:
        # The value can be right long before the multiplier is.
        is_settled = is_tight(search) | (jnp.exp(search.tried[0]) * radius <= NEGLIGIBLE * tol * search.risk)
        return task.valid & ~(solved(search) & (is_settled | (search.risk == 0))) & (search.steps < MAX_SEARCH_STEPS)

    last = jax.lax.while_loop(unfinished, iterate, first)
    lam, status = jnp.exp(last.tried[0]), jnp.where(solved(last), Status.CONVERGED.value, Status.PRECISION.value)
    status = jnp.where(task.valid, status, Status.INVALID_INPUT.value)
    fields = embedding.fields(embedding.problem(objective, risk, lam), last.point, status)
    lam = jnp.where(
        ~is_tight(last) & ((last.ends[0] == -jnp.inf) | (last.risk == 0)), 0, lam
    )  # the constraint is slack
    fit = Fit(lam=lam, n_iter=last.n_iter, **fields | {"value": last.risk, "gap": last.gap})
    return with_health(fit, embedding.health)
