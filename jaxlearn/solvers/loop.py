"""The one loop that runs every solver. It owns stopping, status and traces."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.numerics.arrays import Count, CountLike, ScalarLike, Vector
from jaxlearn.numerics.lanes import any_lane, select
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.trees import PyTree
from jaxlearn.results import Trace
from jaxlearn.solvers.base import Solver, iterate_of
from jaxlearn.status import Status

Certify = Callable[[Any, PyTree], Certificate]  # of a solver's state
Record = Callable[[PyTree], PyTree]  # of the unpacked iterate

NEVER = np.iinfo(np.int32).max


class Run(NamedTuple):
    """A run in progress. `x`, `certificate` and `n_iter` stop changing once `status` is set."""

    state: PyTree
    x: Vector
    certificate: Certificate
    status: Count
    n_iter: Count
    count: Any  # the steps that the state has taken, the same in all lanes
    best: Array  # the lowest value, error and residual so far
    idle: Count  # steps since any of them fell
    trace: Trace | None


def start(problem: Any, state: PyTree, status: Count, trace_length: int = 0, record: Record | None = None) -> Run:
    """A run from a solver's first state. Lanes whose status is not RUNNING are left alone."""
    x = iterate_of(state)
    nan, zero = jnp.full((), np.nan, x.dtype), jnp.zeros((), np.int32)
    trace = None
    if trace_length:
        recorded = None if record is None else jax.eval_shape(lambda x: record(problem.unpack(x)), x)
        trace = jax.tree.map(
            lambda like: jnp.full((trace_length, *like.shape), jnp.nan, jnp.promote_types(like.dtype, x.dtype)),
            Trace(nan, nan, nan, recorded),
        )
    certificate = Certificate(nan, nan, nan, nan, zero == 0)
    best = jnp.full(3, np.inf, x.dtype)
    return Run(state, x, certificate, jnp.asarray(status, np.int32), zero, jnp.zeros((), np.int32), best, zero, trace)


def advance(
    solver: Solver,
    problem: Any,
    run: Run,
    certify: Certify,
    tol: ScalarLike,
    max_iter: CountLike,
    pause_at: CountLike = NEVER,
    record: Record | None = None,
) -> Run:
    """Iterate until every lane has a status, or until `count` reaches `pause_at`.

    With tol = 0, only `max_iter` or a failure ends a run. With a negative tol, so does a stall.
    """

    def iterate(run: Run) -> Run:
        # The certificate comes first, so that it is compiled once and covers the starting point too.
        state = solver._certified(problem, run.state)
        x, certificate = iterate_of(state), certify(problem, state)
        scores = jnp.stack([certificate.value, certificate.error, certificate.residual])
        moved = largest(x - run.x) > epsilon(x) ** 0.5 * largest(x)
        idle = jnp.where((scores < run.best).any() | moved, 0, run.idle + solver._tried_in_earnest(state))

        status, out_of_iterations = certificate.verdict(tol), run.count >= max_iter
        go_on = ((tol == 0) | (run.count < solver._min_iter)) & ~out_of_iterations
        status = jnp.where(go_on & (status == Status.CONVERGED.value), RUNNING, status)
        status = jnp.where((status == RUNNING) & (tol != 0) & (idle >= solver.patience), Status.PRECISION.value, status)
        status = jnp.where((status == RUNNING) & out_of_iterations, Status.MAX_ITER.value, status)

        trace = run.trace
        if trace is not None:
            entry = Trace(*certificate[:3], None if record is None else record(problem.unpack(x)))
            entry = jax.tree.map(lambda new: jnp.where(run.status == RUNNING, new, jnp.nan), entry)
            trace = jax.tree.map(lambda all_, new: all_.at[run.count].set(new.astype(all_.dtype)), trace, entry)

        x, certificate, status, n_iter = select(run.status == RUNNING, (x, certificate, status, run.count), run[1:5])
        active = status == RUNNING
        stepped = jax.lax.cond(
            any_lane(active), lambda: solver._step_lanes(problem, state, active, tol / certificate.error), lambda: state
        )
        return Run(stepped, x, certificate, status, n_iter, run.count + 1, jnp.minimum(scores, run.best), idle, trace)

    return jax.lax.while_loop(lambda run: any_lane((run.status == RUNNING) & (run.count < pause_at)), iterate, run)
