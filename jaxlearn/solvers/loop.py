"""The one loop that runs every solver. It owns stopping, status and traces."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.linalg import epsilon, largest
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.results import Trace
from jaxlearn.solvers.base import Solver, iterate_of
from jaxlearn.status import Status
from jaxlearn.trees import Array, PyTree, select

Certify = Callable[[PenalizedProblem, PyTree], Certificate]  # of a solver's state
Record = Callable[[PyTree], PyTree]  # of the unpacked iterate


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


def start(
    solver: Solver,
    problem: PenalizedProblem,
    x: Array,
    status: Array = RUNNING,
    trace_length: int = 0,
    record: Record | None = None,
) -> Run:
    nan, zero = jnp.full((), jnp.nan, x.dtype), jnp.zeros((), jnp.int32)
    trace = None
    if trace_length:
        recorded = None if record is None else jax.eval_shape(lambda x: record(problem.unpack(x)), x)
        trace = jax.tree.map(
            lambda like: jnp.full((trace_length, *like.shape), jnp.nan, jnp.promote_types(like.dtype, x.dtype)),
            Trace(nan, nan, nan, recorded),
        )
    certificate = Certificate(nan, nan, nan, nan, jnp.array(True))
    best = jnp.full(3, jnp.inf, x.dtype)
    return Run(solver.init(problem, x), x, certificate, jnp.asarray(status, jnp.int32), zero, zero, best, zero, trace)


def advance(
    solver: Solver,
    problem: PenalizedProblem,
    run: Run,
    certify: Certify,
    tol: Array,
    max_iter: Array,
    pause_at: Array = None,
    record: Record | None = None,
) -> Run:
    """Iterate until every lane has a status, or until `count` reaches `pause_at`.

    With tol = 0, only `max_iter` or a failure ends a run. With a negative tol, so does a stall.
    """

    def with_status(status: Array) -> PenalizedProblem:
        return dataclasses.replace(problem, lanes=dataclasses.replace(problem.lanes, active=status == RUNNING))  # type: ignore[call-arg]

    def unfinished(run: Run) -> Array:
        return with_status(run.status).lanes.any(True if pause_at is None else run.count < pause_at)

    def iterate(run: Run) -> Run:
        # The certificate comes first, so that it is compiled once and covers the starting point too.
        x, certificate = iterate_of(run.state), certify(problem, run.state)
        scores = jnp.stack([certificate.value, certificate.error, certificate.residual])
        moved = largest(x - run.x) > epsilon(x) ** 0.5 * largest(x)
        # A lane that borrowed another's Hessian has not yet had its own chance.
        idle = jnp.where(jnp.any(scores < run.best) | moved, 0, run.idle + getattr(run.state, "own_hessian", True))

        status, out_of_iterations = certificate.verdict(tol), run.count >= max_iter
        status = jnp.where((tol == 0) & (status == Status.CONVERGED.value) & ~out_of_iterations, RUNNING, status)
        status = jnp.where((status == RUNNING) & (tol != 0) & (idle >= solver.patience), Status.PRECISION.value, status)
        status = jnp.where((status == RUNNING) & out_of_iterations, Status.MAX_ITER.value, status)

        trace = run.trace
        if trace is not None:
            entry = Trace(*certificate[:3], None if record is None else record(problem.unpack(x)))
            trace = jax.tree.map(lambda all_, new: all_.at[run.count].set(jnp.asarray(new, all_.dtype)), trace, entry)

        outcome = select(run.status == RUNNING, (x, certificate, status, run.count), run[1:5])
        going = with_status(outcome[2])
        state = jax.lax.cond(going.lanes.any(True), lambda: solver.step(going, run.state), lambda: run.state)
        return Run(state, *outcome, run.count + 1, jnp.minimum(scores, run.best), idle, trace)

    return jax.lax.while_loop(unfinished, iterate, run)
