"""The one loop that runs every solver. It owns stopping, status and traces."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate
from jaxlearn.results import Trace
from jaxlearn.solvers.base import Solver, iterate_of
from jaxlearn.status import Status

Certify = Callable[[Any, PyTree], Certificate]  # of a solver's state
Record = Callable[[PyTree], PyTree]  # of the unpacked iterate

CERTIFICATE_PASSES = 3  # about a certificate's cost. Steps on a few rows or columns run this long between two.


class Recording(NamedTuple):
    """What `trace=` asks for. A length of 0 is no trace."""

    length: int = 0
    record: Record | None = None
    every: int = 1


class Run(NamedTuple):
    """A run in progress. `x`, `certificate` and `n_iter` stop changing once `status` is set."""

    state: PyTree
    x: Vector
    certificate: Certificate
    status: Count
    n_iter: Count
    count: Any  # the steps that the state has taken, the same in all lanes
    best: Array  # the lowest value, error and residual so far
    idle: Scalar  # the iterations since any of them fell. A few rows or columns are a fraction of one.
    trace: Trace | None
    passes: Scalar | None  # with a trace: the passes so far, less the fixed passes of each step


def start(problem: Any, state: PyTree, status: Count) -> Run:
    """A run from a solver's first state. Lanes whose status is not RUNNING are left alone."""
    x = iterate_of(state)
    nan, zero = jnp.full((), np.nan, x.dtype), jnp.zeros((), np.int32)
    certificate, best = Certificate(nan, nan, nan, nan, zero == 0), jnp.full(3, np.inf, x.dtype)
    status, count = jnp.asarray(status, np.int32), jnp.zeros((), np.int32)
    return Run(state, x, certificate, status, zero, count, best, jnp.zeros((), np.float32), None, None)


def start_recording(problem: Any, init: Callable[[], PyTree], status: Count, recording: Recording) -> Run:
    """`start`, from the state `init()`, with room for any trace."""
    if not recording.length:
        return start(problem, init(), status)
    state, passes = with_passes(init)
    run, record = start(problem, state, status), recording.record
    recorded = None if record is None else jax.eval_shape(lambda x: record(problem.unpack(x)), run.x)
    nan = run.certificate.value
    trace = jax.tree.map(
        lambda like: jnp.full((recording.length, *like.shape), jnp.nan, jnp.promote_types(like.dtype, nan.dtype)),
        Trace(nan, nan, nan, recorded, nan, nan),
    )
    return run._replace(trace=trace, passes=passes)


def advance(
    solver: Solver,
    problem: Any,
    run: Run,
    certify: Certify,
    tol: ScalarLike,
    max_iter: CountLike,
    pause_at: CountLike = NEVER,
    recording: Recording | None = None,
) -> Run:
    """Iterate until every lane has a status, or until `count` reaches `pause_at`.

    With tol = 0, only `max_iter` or a failure ends a run. With a negative tol, so does a stall. The library's own
    inner loops have no `recording`, and their steps are not examined.
    """

    def step(state: PyTree, active: Flag, wanted: Scalar) -> PyTree:
        return solver._step_lanes(problem, state, active, wanted)

    def iterate(run: Run) -> Run:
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
            recorded = None if recording.record is None else recording.record(problem.unpack(x))
            entry = Trace(*certificate[:3], recorded, run.count, run.passes + metered.fixed * run.count)
            # Each entry is overwritten until its own iteration comes, so a run's last one is its last iterate.
            trace = _written(run.trace, -(-run.count // recording.every), entry, was_running)

        x, certificate, status, n_iter = select(was_running, (x, certificate, status, run.count), run[1:5])
        active, taken, spent = status == RUNNING, jnp.int32(1), jnp.zeros((), float)
        if recording and metered and metered.is_partial:
            stepped, taken, spent = _stretch(metered, state, active, max_iter - run.count, recording)
            # The next certificate adds 1. That must not depend on how often a trace asks for one.
            idle += (jnp.minimum((spent + metered.fixed * taken) / CERTIFICATE_PASSES, 1) - 1).astype(idle.dtype)
        elif metered and trace is not None:
            stepped, spent = jax.lax.cond(
                any_lane(active), lambda: metered(state, active, wanted), lambda: (state, spent)
            )
        else:
            plain = metered.without_count if metered else step
            stepped = jax.lax.cond(any_lane(active), lambda: plain(state, active, wanted), lambda: state)
        best, passes = jnp.minimum(scores, run.best), None if run.passes is None else run.passes + spent
        return Run(stepped, x, certificate, status, n_iter, run.count + taken, best, idle, trace, passes)

    return jax.lax.while_loop(lambda run: any_lane((run.status == RUNNING) & (run.count < pause_at)), iterate, run)


def count_after(count: Count, steps: CountLike) -> Count:
    """Where to pause after this many more steps, without overflow."""
    return jnp.minimum(count, NEVER - steps) + steps


def _written(trace: Trace | None, place: Count, entry: Trace, is_running: Flag) -> Trace:
    def write(all_: Array, new: Array) -> Array:
        return all_.at[place].set(jnp.where(is_running, new, all_[place]).astype(all_.dtype))

    return jax.tree.map(write, trace, entry)


def _stretch(
    step: Metered, state: PyTree, active: Flag, left: Count, recording: Recording
) -> tuple[PyTree, Any, Scalar]:
    """Step to the next certificate, at most `left` times, with a solver that reads a few rows or columns at a time.

    Return the state, the number of steps, and their passes beyond the fixed ones.
    """
    every, budget = (recording.every, np.inf) if recording.length else (NEVER, CERTIFICATE_PASSES)
    most = jnp.minimum(-max_over_lanes(-jnp.where(active, left, NEVER)), every) * any_lane(active)
    wanted = jnp.ones((), iterate_of(state).dtype)

    def goes_on(carry: tuple[PyTree, Count, Scalar]) -> Flag:
        _, taken, spent = carry
        return (taken < most) & ~any_lane(spent + step.fixed * taken >= budget)

    def iterate(carry: tuple[PyTree, Count, Scalar]) -> tuple[PyTree, Count, Scalar]:
        # Every lane steps, since choosing between whole states would cost more than a step.
        state, spent = step(carry[0], np.True_, wanted)
        return state, carry[1] + 1, carry[2] + spent

    stepped, taken, spent = jax.lax.while_loop(goes_on, iterate, (state, jnp.int32(0), jnp.zeros((), float)))
    return select(active, stepped, state), jnp.maximum(taken, 1), spent
