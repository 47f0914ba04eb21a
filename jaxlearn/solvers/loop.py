"""The one loop that runs every solver. It owns stopping, status and traces."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.lanes import any_lane, if_any, select, while_loop
from jaxlearn.linalg import epsilon, largest
from jaxlearn.results import Trace
from jaxlearn.solvers.base import Solver, iterate_of
from jaxlearn.status import Status
from jaxlearn.trees import Array, PyTree, namespace

Certify = Callable[[Any, PyTree], Certificate]  # of a solver's state
Record = Callable[[PyTree], PyTree]  # of the unpacked iterate

NEVER = np.iinfo(np.int32).max


class Run(NamedTuple):
    """A run in progress. `x`, `certificate` and `n_iter` stop changing once `status` is set."""

    state: PyTree
    x: Array
    certificate: Certificate
    status: Array
    n_iter: Array
    count: Array  # the steps that the state has taken, the same in all lanes
    best: Array  # the lowest value, error and residual so far
    idle: Array  # steps since any of them fell
    trace: Trace | None


def start(problem: Any, state: PyTree, status: Array, trace_length: int = 0, record: Record | None = None) -> Run:
    """A run from a solver's first state. Lanes whose status is not RUNNING are left alone."""
    x = iterate_of(state)
    xp, lanes = namespace(x), x.shape[:-1]
    nan, zero = xp.full(lanes, np.nan, x.dtype), xp.zeros(lanes, np.int32)
    trace = None
    if trace_length:
        recorded = None if record is None else jax.eval_shape(lambda x: record(problem.unpack(x)), x)
        trace = jax.tree.map(
            lambda like: jnp.full((trace_length, *like.shape), jnp.nan, jnp.promote_types(like.dtype, x.dtype)),
            Trace(nan, nan, nan, recorded),
        )
    certificate = Certificate(nan, nan, nan, nan, zero == 0)
    best = xp.full((*lanes, 3), np.inf, x.dtype)
    return Run(state, x, certificate, xp.asarray(status, np.int32), zero, xp.zeros((), np.int32), best, zero, trace)


def advance(
    solver: Solver,
    problem: Any,
    run: Run,
    certify: Certify,
    tol: Array,
    max_iter: Array,
    pause_at: Array = NEVER,
    record: Record | None = None,
) -> Run:
    """Iterate until every lane has a status, or until `count` reaches `pause_at`.

    With tol = 0, only `max_iter` or a failure ends a run. With a negative tol, so does a stall.
    """
    xp = namespace(run.x)
    anywhere = np.any if xp is np else any_lane

    def iterate(run: Run) -> Run:
        # The certificate comes first, so that it is compiled once and covers the starting point too.
        x, certificate = iterate_of(run.state), certify(problem, run.state)
        scores = xp.stack([certificate.value, certificate.error, certificate.residual], axis=-1)
        moved = largest(x - run.x) > epsilon(x) ** 0.5 * largest(x)
        idle = xp.where((scores < run.best).any(axis=-1) | moved, 0, run.idle + solver._tried_in_earnest(run.state))

        status, out_of_iterations = certificate.verdict(tol), run.count >= max_iter
        go_on = ((tol == 0) | (run.count < solver._min_iter)) & ~out_of_iterations
        status = xp.where(go_on & (status == Status.CONVERGED.value), RUNNING, status)
        status = xp.where((status == RUNNING) & (tol != 0) & (idle >= solver.patience), Status.PRECISION.value, status)
        status = xp.where((status == RUNNING) & out_of_iterations, Status.MAX_ITER.value, status)

        trace = run.trace
        if trace is not None:
            entry = Trace(*certificate[:3], None if record is None else record(problem.unpack(x)))
            entry = jax.tree.map(lambda new: jnp.where(run.status == RUNNING, new, jnp.nan), entry)
            trace = jax.tree.map(lambda all_, new: all_.at[run.count].set(new.astype(all_.dtype)), trace, entry)

        x, certificate, status, n_iter = select(run.status == RUNNING, (x, certificate, status, run.count), run[1:5])
        active = status == RUNNING
        state = if_any(
            anywhere(active), lambda: solver._step_lanes(problem, run.state, active, tol / certificate.error), run.state
        )
        return Run(state, x, certificate, status, n_iter, run.count + 1, xp.minimum(scores, run.best), idle, trace)

    return while_loop(lambda run: anywhere((run.status == RUNNING) & (run.count < pause_at)), iterate, run)
