"""`solve` with a radius in place of lam."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.engine.batch import Batch
from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.state import Limits, Outcome
from jaxlearn.numerics.arrays import Count, Flag, Scalar
from jaxlearn.numerics.lanes import select, take_lanes
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.penalties.ball import Ball
from jaxlearn.problems.certificates.certificate import RUNNING, final_status
from jaxlearn.problems.task import Start
from jaxlearn.solvers.loop import Run
from jaxlearn.status import Status

MAX_SEARCH_STEPS = 80
NEGLIGIBLE = 1e-3  # a multiplier that is worth less than this share of the tolerance counts as zero


@compiled
def ball_multiplier(prepared: Prepared, runs: Run, fit: Outcome) -> Float[Array, "1"]:
    """The lam whose penalized problem has the same solution."""
    x = runs.x[0, 0]
    problem = prepared.as_solved(prepared.problem.lam)
    ball = problem.penalty.proximal
    assert isinstance(ball, Ball)
    return ball.multiplier(x, problem.centred().grad(problem.centre(x))) + 0 * fit.w.ravel()[:1]


class _RadiusSearch(NamedTuple):
    """The state of the search for the lam at which penalty(w) = radius. `excess` is log(penalty / radius)."""

    lam: Array  # to try next
    tried: Array  # log lam and the excess there
    ends: Array  # the last log lam with too large a penalty, and the last with too small a one
    fit: Outcome  # with the risk as its value, the gap of the constrained problem, and all the iterations so far
    steps: Count


class _Goal(NamedTuple):
    radius: Scalar
    strength: Scalar  # the penalty is strength * |w|^2 / 2
    tol: Scalar
    is_valid: Flag

    def is_solved(self, search: _RadiusSearch) -> Flag:
        return search.fit.gap <= self.tol * search.fit.value

    def is_tight(self, search: _RadiusSearch) -> Flag:
        return search.tried[1] >= -(self.tol**0.5)


def within_radius(batch: Batch, radius: Scalar, start: Start | None) -> tuple[Float[Array, "1"], Outcome]:
    """For a dual problem: the constraint's multiplier, and the fit.

    A fit within the radius is above the constrained optimum by at most its gap plus lam * (radius - penalty).
    """
    goal, limits, first = _start(radius, batch.embedding, batch.job.limits, batch.prepared.status, batch.unsolved())
    finer = batch._replace(job=batch.job._replace(limits=limits))

    def iterate(search: _RadiusSearch) -> _RadiusSearch:
        lam = fetch(search.lam)
        return _after(goal, search, finer.started(start, lam).solve(lam[None, None])[0])

    return _result(goal, batch.driver.while_loop(lambda search: _is_unfinished(goal, search), iterate, first))


@compiled
def _start(
    radius: Scalar, embedding: Embedding, limits: Limits, status: Array, unsolved: Outcome
) -> tuple[_Goal, Limits, _RadiusSearch]:
    space, strength, tol = embedding.space, embedding.strength, limits.tol
    finer = jnp.maximum(tol**2, 8 * epsilon(radius))
    lam = 0.1 * (space.variance / (2 * radius * strength)) ** 0.5  # a tenth of the most it can be
    nothing, ends = jnp.full(2, jnp.nan, lam.dtype), jnp.array([-jnp.inf, jnp.inf], lam.dtype)
    fit = jax.tree.map(jnp.zeros_like, take_lanes(unsolved, (0, 0)))._replace(gap=ends[1])
    goal = _Goal(radius, strength, tol, status[0] == RUNNING)
    return goal, Limits(finer, finer, limits.max_iter), _RadiusSearch(lam, nothing, ends, fit, jnp.int32(0))


@compiled
def _after(goal: _Goal, search: _RadiusSearch, fits: Outcome) -> _RadiusSearch:
    """The search, given the fit at its lam."""
    fit, radius, tol, eps = take_lanes(fits, (0, 0)), goal.radius, goal.tol, epsilon(goal.radius)
    assert fit.squared_norm is not None
    penalty = goal.strength * fit.squared_norm / 2
    risk = jnp.where(fit.value - search.lam * penalty > 8 * eps * fit.value, fit.value - search.lam * penalty, 0)
    gap = jnp.where(penalty <= radius, jnp.minimum(fit.gap + search.lam * (radius - penalty), risk), jnp.inf)
    inside = 0.25 * tol * jnp.minimum(1, risk / (search.lam * radius))
    t, excess = jnp.log(search.lam), jnp.log(penalty / radius) + inside
    ends = search.ends.at[(excess < 0).astype(int)].set(t)
    # The penalty falls no faster than lam^-2.
    slope = jnp.nan_to_num((excess - search.tried[1]) / (t - search.tried[0]), nan=-2.0, neginf=-2.0)
    secant = t + jnp.clip(excess / jnp.clip(-slope, 1e-6, 2), -3, 3)
    middle = jnp.nan_to_num(ends.mean(), posinf=t, neginf=t)
    lam = jnp.exp(jnp.where((ends[0] < secant) & (secant < ends[1]), secant, middle))
    fit = fit._replace(value=risk, gap=gap, n_iter=search.fit.n_iter + fit.n_iter)
    new = _RadiusSearch(lam, jnp.stack([t, excess]), ends, fit, search.steps + 1)
    # As lam falls, only rounding can make a fit worse.
    is_worse = goal.is_solved(search) & ~goal.is_solved(new)
    is_worse |= (search.steps > 0) & ~(risk <= (1 + 10 * tol) * search.fit.value)
    return select(is_worse & (ends[0] == -jnp.inf), search._replace(steps=jnp.int32(MAX_SEARCH_STEPS)), new)


@compiled
def _is_unfinished(goal: _Goal, search: _RadiusSearch) -> Flag:
    # The value can be right long before the multiplier is.
    is_negligible = jnp.exp(search.tried[0]) * goal.radius <= NEGLIGIBLE * goal.tol * search.fit.value
    is_settled = goal.is_tight(search) | is_negligible | (search.fit.value == 0)
    is_done = ~goal.is_valid | (goal.is_solved(search) & is_settled)
    return (search.steps == 0) | (~is_done & (search.steps < MAX_SEARCH_STEPS))


@compiled
def _result(goal: _Goal, last: _RadiusSearch) -> tuple[Float[Array, "1"], Outcome]:
    is_slack = ~goal.is_tight(last) & ((last.ends[0] == -jnp.inf) | (last.fit.value == 0))
    status = final_status(Status.PRECISION.value, last.fit.gap, goal.tol * last.fit.value)
    is_flagged = (last.fit.status == Status.INVALID_INPUT.value) | (last.fit.status == Status.INDEFINITE.value)
    fit = last.fit._replace(
        status=jnp.where(is_flagged, last.fit.status, status), gap=jnp.where(is_flagged, jnp.nan, last.fit.gap)
    )
    return jnp.where(is_slack, 0, jnp.exp(last.tried[0]))[None], take_lanes(fit, (None, None))
