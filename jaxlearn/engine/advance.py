"""The loop over blocks of lambdas. Each block starts from an extrapolation of the ones before."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.engine import rounds
from jaxlearn.engine.dual import PreparedDual
from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.method import Capacity, Method, Scope
from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.rounds import Shared
from jaxlearn.engine.state import Cursor, Lane, Limits, PathState, Point, Segment
from jaxlearn.engine.stationary import DescentPoint, PreparedStationary
from jaxlearn.numerics.arrays import Count
from jaxlearn.numerics.lanes import any_lane, over_lanes, select, take_lanes
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import Static, Tree, blank
from jaxlearn.problems.certificates.certificate import RUNNING, SKIPPED, Certificate
from jaxlearn.problems.certificates.dual import DualPoint
from jaxlearn.solvers.loop import Recording
from jaxlearn.status import Status

AnyPrepared = Prepared | PreparedDual | PreparedStationary
AnyPoint = Point | DualPoint | DescentPoint
EXTRAPOLATION_SPAN = 4  # the last lambdas of a block from which the next is extrapolated


def first_state(method: Method, prepared: AnyPrepared, start: AnyPoint, recording: Recording) -> PathState:
    """The state of a path that starts at this point, which is in its solver's coordinates."""
    lane = _unsolved(jnp.zeros((), start.x.dtype), start, jnp.int32(RUNNING))
    run = None
    if method.scope is Scope.WHOLE:
        run = blank(lambda: rounds.first_run(prepared, prepared.problem_at(lane.lam), lane, recording))
    fits, block = _repeat(_kept(method, prepared, lane), method.segment), _repeat(lane, method.lanes)
    return PathState(fits, block, _repeat((lane.lam, start), 2), _repeat(run, method.lanes))


@functools.partial(compiled, is_heavy=lambda method, *others: method.is_heavy)
def advance(
    method: Method,
    capacity: Capacity,
    recording: Recording,
    embedding: Embedding | None,
    prepared: AnyPrepared,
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

    def of_weighting(prepared: Any, segment: Segment, state: PathState, cursor: Cursor) -> tuple[PathState, Cursor]:
        prepared = prepared.within(embedding)

        def unfinished(carry: tuple[PathState, Cursor, Shared]) -> Array:
            _, cursor, shared = carry
            return (cursor.done < count) & (shared.steps < budget) & ~shared.overflowed

        def iterate(carry: tuple[PathState, Cursor, Shared]) -> tuple[PathState, Cursor, Shared]:
            state, cursor, shared = carry
            done, fresh = cursor.done, cursor.fresh
            lams, supports = jax.tree.map(
                lambda array: jax.lax.dynamic_slice_in_dim(array, done, method.lanes), segment
            )
            status = jnp.where(done + jnp.arange(method.lanes) < count, prepared.status, SKIPPED)
            block, runs = select(fresh, _next_block(prepared, state, lams, supports, status), state.block), state.runs
            if method.scope is Scope.WHOLE:
                kind = rounds.stationary_round if isinstance(prepared, PreparedStationary) else rounds.whole_round
                whole_round = functools.partial(kind, prepared, limits, budget, recording, fresh)
                (block, runs), steps = over_lanes(whole_round, block, supports, runs)
                shared = shared._replace(steps=shared.steps + steps)
            else:
                one_round = functools.partial(
                    rounds.working_set_round, method, capacity, prepared, limits, budget, shared
                )
                block, shared = over_lanes(one_round, block, supports, axis_name=rounds.axis_name(method))
            is_finished = ~any_lane(block.status == RUNNING)
            fits = jax.tree.map(
                lambda fits, new: jax.lax.dynamic_update_slice_in_dim(fits, new, done, 0),
                state.fits,
                _kept(method, prepared, block),
            )
            state = PathState(fits, block, select(is_finished, _last_two(state, block), state.previous), runs)
            return state, Cursor(done + method.lanes * is_finished, is_finished, shared.overflowed), shared

        first = state, cursor, rounds.first_shared(method, capacity, prepared)
        state, cursor, _ = jax.lax.while_loop(unfinished, iterate, first)
        return state, cursor

    if method.takes_turns:
        static, arrays = Static.split((prepared, segment, state, cursor))
        return jax.lax.map(lambda weighting: of_weighting(*static.join(weighting)), arrays)
    return over_lanes(functools.partial(of_weighting, cursor=cursor), prepared, segment, state)


def _unsolved(lam: Array, point: AnyPoint, status: Count) -> Lane:
    zero = jnp.zeros_like(status)
    return Lane(lam, point, Certificate.unknown(lam), status=status, n_iter=zero, n_rejections=zero)


def _repeat(tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda array: jnp.broadcast_to(array, (count, *array.shape)), tree)


def _kept(method: Method, prepared: AnyPrepared, lane: Any) -> Lane:
    """What a result needs of a lane."""
    point, certificate = prepared.kept(lane.point, method.keeps_multipliers), lane.certificate
    return lane._replace(point=point, certificate=certificate._replace(error=None, valid=None), n_rejections=None)


def _next_block(
    prepared: Any, state: PathState, lams: Float[Array, " lanes"], supports: Array | None, status: Array
) -> Lane:
    known, points = state.previous
    guess = functools.partial(prepared.guess, known, take_lanes(points, 0), take_lanes(points, 1))
    return _unsolved(lams, jax.vmap(guess)(lams, supports), status)


def _last_two(state: PathState, block: Lane) -> tuple[Array, AnyPoint]:
    """The two finished lambdas and points that the next block is extrapolated from. A failed block is skipped."""

    def ends(old: Array, new: Array) -> Array:
        return jnp.stack([old[1] if len(new) == 1 else new[-min(EXTRAPOLATION_SPAN, len(new))], new[-1]])

    stretch = jax.tree.map(ends, state.previous, (block.lam, block.point))
    return select((block.status != Status.NOT_FINITE.value).all(), stretch, state.previous)
