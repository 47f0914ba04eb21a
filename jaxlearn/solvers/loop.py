"""The one loop that runs every solver. It owns stopping, status and traces."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, CountLike, Flag, Scalar, ScalarLike, Vector
from jaxlearn.numerics.interrupts import NEVER
from jaxlearn.numerics.lanes import any_lane, max_over_lanes, select
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.passes import Metered, with_passes
from jaxlearn.numerics.trees import PyTree
from jaxlearn.numerics.watch import watched
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate
from jaxlearn.results import Trace
from jaxlearn.solvers.base import ProblemT, Solver, StateT, Unpackable, iterate_of
from jaxlearn.status import Status

Certify = Callable[[ProblemT, StateT], Certificate]
Record = Callable[[PyTree, PyTree], object]  # of the unpacked iterate and the state

CERTIFICATE_PASSES = 3  # about a certificate's cost. Steps on a few rows or columns run this long between two.


class Recording(NamedTuple):
    """What `trace=` asks for. A length of 0 is no trace."""

    length: int = 0
    record: Record | None = None
    every: int = 1

    def of_state(self, problem: Unpackable, state: object) -> object:
        if self.record is None:
            return None
        return watched(self.record, "__call__", problem.unpack(iterate_of(state)), state)


class Run(NamedTuple, Generic[StateT]):
    """A run in progress. `x`, `certificate` and `n_iter` stop changing once `status` is set."""

    state: StateT
    x: Vector
    certificate: Certificate
    status: Count
    n_iter: Count
    count: Count  # type: ignore[assignment]  # the steps that the state has taken, the same in all lanes
    best: Array  # the lowest value, error and residual so far
    idle: Scalar  # the iterations since any of them fell. A step on a few rows or columns counts as a fraction.
    trace: Trace | None
    passes: Scalar | None  # with a trace: the passes so far, less the fixed passes of each step


def start(state: StateT, status: Count) -> Run[StateT]:
    """A run from a solver's first state. Lanes whose status is not RUNNING are left alone."""
    x = iterate_of(state)
    return Run(
        state=state,
        x=x,
        certificate=Certificate.unknown(jnp.zeros((), x.dtype)),
        status=jnp.asarray(status, np.int32),
        n_iter=jnp.zeros((), np.int32),
        count=jnp.zeros((), np.int32),
        best=jnp.full(3, np.inf, x.dtype),
        idle=jnp.zeros((), np.float32),
        trace=None,
        passes=None,
    )


def start_recording(
    problem: Unpackable, init: Callable[[], StateT], status: Count, recording: Recording
) -> Run[StateT]:
    """`start`, from the state `init()`, with room for any trace."""
    if not recording.length:
        return start(init(), status)
    state, passes = with_passes(init)
    run, recorded = start(state, status), jax.eval_shape(lambda: recording.of_state(problem, state))
    nan = run.certificate.value
    trace = jax.tree.map(
        lambda like: jnp.full((recording.length, *like.shape), jnp.nan, jnp.promote_types(like.dtype, nan.dtype)),
        Trace(nan, nan, nan, recorded, nan, nan),
    )
    return run._replace(trace=trace, passes=passes)


def iterate_until(
    solver: Solver[ProblemT, StateT],
    problem: ProblemT,
    run: Run[StateT],
    certify: Certify[ProblemT, StateT],
    tol: ScalarLike,
    max_iter: CountLike,
    pause_at: CountLike = NEVER,
    recording: Recording | None = None,
) -> Run[StateT]:
    """Iterate until every lane has a status, or until `count` reaches `pause_at`.

    With tol = 0, only `max_iter` or a failure ends a run. With a negative tol, so does a stall. The library's own
    inner loops have no `recording`, and their passes are not counted.
    """

    def step(state: StateT, active: Flag, wanted: Scalar) -> StateT:
        return solver._step_lanes(problem, state, active, wanted)

    def iterate(run: Run[StateT]) -> Run[StateT]:
        # The certificate comes first, so that it is compiled once and covers the starting point too.
        state = solver._certified(problem, run.state)
        x, certificate = iterate_of(state), certify(problem, state)
        scores = jnp.stack([certificate.value, certificate.error, certificate.residual])
        moved = largest(x - run.x) > epsilon(x) ** 0.5 * largest(x)
        idle = jnp.where((scores < run.best).any() | moved, 0, run.idle + solver._step_counts_as_stall(state))

        status, out_of_iterations = certificate.verdict(tol), run.count >= max_iter
        go_on = ((tol == 0) | (run.count < solver._min_iter)) & ~out_of_iterations
        status = jnp.where(go_on & (status == Status.CONVERGED.value), RUNNING, status)
        status = jnp.where((status == RUNNING) & (tol != 0) & (idle >= solver.patience), Status.PRECISION.value, status)
        status = jnp.where((status == RUNNING) & out_of_iterations, Status.MAX_ITER.value, status)

        wanted, was_running = tol / certificate.error, run.status == RUNNING
        metered, trace = recording and Metered(step, state, was_running, wanted), None
        if recording and recording.length:
            assert metered and run.passes is not None
            recorded = recording.of_state(problem, state)
            passes = run.passes + metered.fixed * run.count
            entry = Trace(certificate.value, certificate.gap, certificate.residual, recorded, run.count, passes)
            # Every iterate is written to the next entry, so that the trace ends with the last iterate of the run.
            trace = _written(run.trace, -(-run.count // recording.every), entry, was_running)

        ended = run.x, run.certificate, run.status, run.n_iter
        x, certificate, status, n_iter = select(was_running, (x, certificate, status, run.count), ended)
        active, taken, spent = status == RUNNING, jnp.int32(1), jnp.zeros((), float)
        if recording and metered and metered.is_partial:
            stepped, taken, spent = _steps_until_certificate(metered, state, active, max_iter - run.count, recording)
            # The next certificate adds 1 to `idle`. Scale that by the work done, so that `trace_every` has no effect.
            idle += (jnp.minimum((spent + metered.fixed * taken) / CERTIFICATE_PASSES, 1) - 1).astype(idle.dtype)
        elif metered and trace is not None:
            stepped, spent = jax.lax.cond(
                any_lane(active), lambda: metered(state, active, wanted), lambda: (state, spent)
            )
        else:
            plain = metered.without_count if metered else step
            stepped = jax.lax.cond(any_lane(active), lambda: plain(state, active, wanted), lambda: state)
        return Run(
            state=stepped,
            x=x,
            certificate=certificate,
            status=status,
            n_iter=n_iter,
            count=run.count + taken,
            best=jnp.minimum(scores, run.best),
            idle=idle,
            trace=trace,
            passes=None if run.passes is None else run.passes + spent,
        )

    return jax.lax.while_loop(lambda run: any_lane((run.status == RUNNING) & (run.count < pause_at)), iterate, run)


def count_after(count: Count, steps: CountLike) -> Count:
    """Where to pause after this many more steps, without overflow."""
    return jnp.minimum(count, NEVER - steps) + steps


def _written(trace: Trace | None, place: Count, entry: Trace, is_running: Flag) -> Trace:
    def write(entries: Array, new: Array) -> Array:
        return entries.at[place].set(jnp.where(is_running, new, entries[place]).astype(entries.dtype))

    return jax.tree.map(write, trace, entry)


def _steps_until_certificate(
    step: Metered[StateT], state: StateT, active: Flag, left: Count, recording: Recording
) -> tuple[StateT, Count, Scalar]:
    """Step to the next certificate, at most `left` times, with a solver that reads a few rows or columns at a time.

    Return the state, the number of steps, and their passes beyond the fixed ones.
    """
    every, budget = (recording.every, np.inf) if recording.length else (NEVER, CERTIFICATE_PASSES)
    most = jnp.minimum(-max_over_lanes(-jnp.where(active, left, NEVER)), every) * any_lane(active)
    wanted = jnp.ones((), iterate_of(state).dtype)

    def goes_on(carry: tuple[StateT, Count, Scalar]) -> Flag:
        _, taken, spent = carry
        return (taken < most) & ~any_lane(spent + step.fixed * taken >= budget)

    def iterate(carry: tuple[StateT, Count, Scalar]) -> tuple[StateT, Count, Scalar]:
        # Every lane steps, since choosing between whole states would cost more than a step.
        state, spent = step(carry[0], np.True_, wanted)
        return state, carry[1] + 1, carry[2] + spent

    stepped, taken, spent = jax.lax.while_loop(goes_on, iterate, (state, jnp.int32(0), jnp.zeros((), float)))
    return select(active, stepped, state), jnp.maximum(taken, 1), spent
