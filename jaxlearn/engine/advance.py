"""The loop over blocks of lambdas. Each block starts from an extrapolation of the ones before."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.arrays import Count
from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.engine import rounds
from jaxlearn.engine.families import Smooth
from jaxlearn.engine.plan import Method, Scope
from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.rounds import Recording, Shared
from jaxlearn.engine.state import Cursor, Lane, Limits, PathState, Point, Segment
from jaxlearn.lanes import any_lane, over_lanes, select
from jaxlearn.programs import compiled
from jaxlearn.status import Status
from jaxlearn.trees import PyTree, blank

MAX_REACH = 10.0  # how far an extrapolation may go, in lengths of the stretch that it is taken from
STRETCH = 4  # the last lambdas of a block that this stretch spans


def first_state(method: Method, prepared: Prepared, start: Point, recording: Recording) -> PathState:
    """Of a path that starts at this point, which is in its solver's coordinates."""
    lane = _unsolved(jnp.zeros((), start.x.dtype), start, jnp.int32(RUNNING))
    run = None
    if method.scope is Scope.WHOLE:
        run = blank(lambda: rounds.first_run(prepared, rounds.problem_at(prepared, lane, None), lane, recording))
    fits, block = _repeat(_kept(method, lane), method.segment), _repeat(lane, method.lanes)
    return PathState(fits, block, _repeat((lane.lam, start), 2), _repeat(run, method.lanes))


@functools.partial(compiled, is_heavy=lambda method, *_: method.lanes > 1)
def advance(
    method: Method,
    capacity: int,
    recording: Recording,
    prepared: Prepared,
    segment: Segment,
    count: Count,
    limits: Limits,
    budget: Count,
    state: PathState,
    cursor: Cursor,
) -> tuple[PathState, Cursor]:
    """Go on until `count` lambdas are done, `budget` steps are spent, or a working set needs more than `capacity`.

    `prepared`, `segment` and `state` start with an axis of weightings.
    """

    def of_weighting(prepared: Prepared, segment: Segment, state: PathState) -> tuple[PathState, Cursor]:
        def unfinished(carry: tuple[PathState, Cursor, Shared]) -> Array:
            _, cursor, shared = carry
            return (cursor.done < count) & (shared.steps < budget) & ~shared.overflowed

        def iterate(carry: tuple[PathState, Cursor, Shared]) -> tuple[PathState, Cursor, Shared]:
            state, (done, fresh, _), shared = carry
            lams, supports = jax.tree.map(lambda own: jax.lax.dynamic_slice_in_dim(own, done, method.lanes), segment)
            status = jnp.where(done + jnp.arange(method.lanes) < count, prepared.status, Status.CONVERGED.value)
            block, runs = select(fresh, _next_block(prepared, state, lams, supports, status), state.block), None
            if method.scope is Scope.WHOLE:
                whole_round = functools.partial(rounds.whole_round, prepared, limits, budget, recording, fresh)
                (block, runs), _ = over_lanes(whole_round, block, supports, state.runs)
                shared = shared._replace(steps=shared.steps + jnp.where(any_lane(block.status == RUNNING), budget, 1))
            else:
                one_round = functools.partial(rounds.screened_round, method, prepared, limits, budget, shared)
                block, shared = over_lanes(one_round, block, supports, axis_name=rounds.axis_name(method))
            is_finished = ~any_lane(block.status == RUNNING)
            fits = jax.tree.map(
                lambda all_, new: jax.lax.dynamic_update_slice_in_dim(all_, new, done, 0),
                state.fits,
                _kept(method, block),
            )
            state = PathState(fits, block, select(is_finished, _last_stretch(state, block), state.behind), runs)
            return state, Cursor(done + method.lanes * is_finished, is_finished, shared.overflowed), shared

        first = state, cursor, rounds.first_shared(method, capacity, prepared)
        return jax.lax.while_loop(unfinished, iterate, first)[:2]

    return over_lanes(of_weighting, prepared, segment, state)


def _unsolved(lam: Array, point: Point, status: Count) -> Lane:
    nan, zero = jnp.full_like(lam, jnp.nan), jnp.zeros_like(status)
    return Lane(lam, point, Certificate(nan, nan, nan, nan, zero == 0), status, zero, zero)


def _repeat(tree: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda array: jnp.broadcast_to(array, (count, *array.shape)), tree)


def _kept(method: Method, lane: Lane) -> Lane:
    """What a result needs of a lane."""
    point = Point(lane.point.x, None, lane.point.multipliers if method.keeps_multipliers else None)  # type: ignore[arg-type]
    return lane._replace(point=point, certificate=lane.certificate._replace(error=None, valid=None), disagreements=None)  # type: ignore[arg-type]


def _next_block(
    prepared: Prepared, state: PathState, lams: Float[Array, " lanes"], supports: Array | None, status: Array
) -> Lane:
    """Linearly in lambda, which is exact for the lasso between its knots. No coefficient crosses its kink at zero."""
    (before, last), points = state.behind
    point = _repeat(jax.tree.map(lambda pair: pair[1], points), len(lams))
    penalty = prepared.problem.penalty.proximal
    if supports is not None:
        point = point._replace(x=supports)
    elif isinstance(prepared.family, Smooth) and penalty.convex:
        reach = jnp.where(before > last, jnp.minimum((last - lams) / (before - last), MAX_REACH), 0)[:, None]
        x, grad = (pair[1] + reach * (pair[1] - pair[0]) for pair in points[:2])
        point = Point(jnp.where(penalty.has_kink_at_zero() & (x * jnp.sign(point.x) <= 0), 0, x), grad)
    return _unsolved(lams, point, status)


def _last_stretch(state: PathState, block: Lane) -> tuple[Array, Point]:
    def ends(old: Array, new: Array) -> Array:
        return jnp.stack([old[1] if len(new) == 1 else new[-min(STRETCH, len(new))], new[-1]])

    stretch = jax.tree.map(ends, state.behind, (block.lam, block.point))
    return select((block.status != Status.NOT_FINITE.value).all(), stretch, state.behind)
