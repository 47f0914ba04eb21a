"""One run of a solver, with no path: what `minimize` and the perceptron share."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlearn.annotations import Number
from jaxlearn.numerics.arrays import Count, CountLike, Flag, FlagLike, Scalar
from jaxlearn.numerics.interrupts import in_bursts
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.problems.certificates.certificate import RUNNING, default_tol
from jaxlearn.solvers import Solver, loop
from jaxlearn.solvers.base import Unpackable
from jaxlearn.status import Status


class RunOptions(NamedTuple):
    """The options of a run. `tol` and `max_iter` are arrays, so new values compile nothing."""

    solver: Solver
    tol: Number | None
    max_iter: CountLike
    recording: loop.Recording


def tolerance(options: RunOptions, dtype: np.dtype) -> Scalar:
    return jnp.asarray(default_tol(dtype) if options.tol is None else options.tol, dtype)


def first_run(
    problem: Unpackable, init: Callable[[], PyTree], valid: Flag, feasible: FlagLike, options: RunOptions
) -> loop.Run:
    """A run from the solver's first state, `init()`. One with bad inputs has ended already, at NaN."""
    run = loop.start_recording(problem, init, jnp.int32(RUNNING), options.recording)
    status = jnp.where(feasible, RUNNING, Status.INFEASIBLE.value)
    status = jnp.where(valid & (tolerance(options, run.x.dtype) >= 0), status, Status.INVALID_INPUT.value)
    return run._replace(status=status.astype(np.int32), x=jnp.where(status == RUNNING, run.x, jnp.nan))


@compiled
def take_steps(
    problem: object, certify: loop.Certify, options: RunOptions, run: loop.Run, steps: Count
) -> tuple[loop.Run, Flag]:
    """Take up to `steps` more steps, and say whether the run has ended."""
    solver, tol = cast_floats(options.solver, run.x.dtype), tolerance(options, run.x.dtype)
    pause_at = loop.count_after(run.count, steps)
    run = loop.iterate_until(solver, problem, run, certify, tol, options.max_iter, pause_at, options.recording)
    return run, run.status != RUNNING


def run_to_the_end(problem: object, certify: loop.Certify, options: RunOptions, run: loop.Run) -> loop.Run:
    return in_bursts(functools.partial(take_steps, problem, certify, options), run)


def result_fields(ended: loop.Run) -> dict[str, PyTree]:
    """The fields that an `Outcome` and a `Solution` both have."""
    certificate = ended.certificate
    proven = {"value": certificate.value, "gap": certificate.gap, "residual": certificate.residual}
    return proven | {"status": ended.status, "n_iter": ended.n_iter}
