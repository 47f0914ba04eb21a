"""What `solve` and `minimize` share: their options, and the run from a start to a result's fields."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import AnyArray, Count, Flag, FlagLike, Scalar
from jaxlearn.numerics.interrupts import in_bursts
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import PyTree, as_pytree, at_least_one, cast_floats, is_traced
from jaxlearn.problems.certificates.certificate import RUNNING, default_tol
from jaxlearn.solvers import Solver, loop
from jaxlearn.status import Status


class Options(NamedTuple):
    """The options of a run. Numbers such as `tol` and `max_iter` are arrays, so new values compile nothing."""

    solver: Solver
    tol: Scalar
    max_iter: Count
    recording: loop.Recording
    each_iterate: bool = False  # every iterate must be certified on the whole problem, and left as it is
    n_zero: int = 0  # how many lambdas are known to be zero


def read_max_iter(max_iter: Any, solver: Solver) -> int:
    max_iter = solver.default_max_iter if max_iter is None else max_iter
    if not (isinstance(max_iter, numbers.Real) and max_iter >= 0 and float(max_iter).is_integer()):  # type: ignore[operator]
        raise ValueError(f"max_iter must be a whole number that is not negative, but got {max_iter!r}")
    return min(int(max_iter), np.iinfo(np.int32).max - 1)  # type: ignore[call-overload]


def read_options(solver: Solver, tol: Any, max_iter: Any, trace: Any, trace_every: Any = None) -> Options:
    every, trace = (1, trace) if trace_every is None else (at_least_one(trace_every, "trace_every"), trace or True)
    if not is_traced(max_iter):
        max_iter = np.int32(read_max_iter(max_iter if max_iter is None else np.asarray(max_iter).item(), solver))
    elif trace:
        raise ValueError("with trace=, max_iter sets the length of the trace, so it cannot be a traced value")
    record = as_pytree(trace, "trace") if trace and trace is not True else None
    tol = None if tol is None else one_number(tol, "tol")
    each_iterate = bool(trace) or any(not is_traced(own) and bool(own == 0) for own in (tol, max_iter))
    recording = loop.Recording(-(-int(max_iter) // every) + 1 if trace else 0, record, every)
    return Options(solver, tol, max_iter, recording, each_iterate)


def one_number(value: Any, name: str) -> AnyArray:
    if np.ndim(value):
        hint = "; use path() or jax.vmap for many" if name == "lam" else ""
        raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}{hint}")
    return value if isinstance(value, jax.Array) else np.asarray(value, float)


def tolerance(options: Options, dtype: Any) -> Scalar:
    return jnp.asarray(default_tol(dtype) if options.tol is None else options.tol, dtype)


def first_run(problem: Any, init: Callable[[], PyTree], valid: Flag, feasible: FlagLike, options: Options) -> loop.Run:
    """A run from the solver's first state, `init()`. One with bad inputs has ended already, at NaN."""
    run = loop.start_recording(problem, init, jnp.int32(RUNNING), options.recording)
    status = jnp.where(feasible, RUNNING, Status.INFEASIBLE.value)
    status = jnp.where(valid & (tolerance(options, run.x.dtype) >= 0), status, Status.INVALID_INPUT.value)
    return run._replace(status=status.astype(np.int32), x=jnp.where(status == RUNNING, run.x, jnp.nan))


@compiled
def advance(
    problem: Any, certify: loop.Certify, options: Options, run: loop.Run, steps: Count
) -> tuple[loop.Run, Flag]:
    """Take up to `steps` more steps, and say whether the run has ended."""
    solver, tol = cast_floats(options.solver, run.x.dtype), tolerance(options, run.x.dtype)
    pause_at = loop.count_after(run.count, steps)
    run = loop.advance(solver, problem, run, certify, tol, options.max_iter, pause_at, options.recording)
    return run, run.status != RUNNING


def run_to_the_end(problem: Any, certify: loop.Certify, options: Options, run: loop.Run) -> loop.Run:
    return in_bursts(functools.partial(advance, problem, certify, options), run)


def result_fields(ended: loop.Run) -> dict[str, Any]:
    (value, gap, residual), trace = ended.certificate[:3], ended.trace
    return dict(value=value, gap=gap, residual=residual, status=ended.status, n_iter=ended.n_iter, trace=trace)
