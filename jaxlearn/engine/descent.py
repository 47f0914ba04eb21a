"""The runs of `minimize`, without constraints and with them."""

import dataclasses
import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlearn.engine import runs
from jaxlearn.numerics.arrays import Count, Flag, Scalar, Vector
from jaxlearn.numerics.interrupts import in_bursts
from jaxlearn.numerics.lanes import only_where
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.problems.certificates import function
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate
from jaxlearn.problems.certificates.decrement import decrement_verdict, relative_decrement
from jaxlearn.problems.constrained import Constrained
from jaxlearn.problems.function import FunctionProblem
from jaxlearn.solvers import loop
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solvers.multipliers import MethodOfMultipliers, MultipliersState
from jaxlearn.status import Status


class _Approach(NamedTuple):
    """A Newton decrement costs dozens of gradients, so it waits until the gradient has fallen to `target`."""

    run: loop.Run
    target: Scalar


def find(problem: Constrained, x0: Vector, options: runs.RunOptions) -> loop.Run:
    objective, x0, first = _start(problem.objective, x0, options)
    return in_bursts(functools.partial(_descend, objective, x0, options), first).run


@compiled
def _start(problem: FunctionProblem, x0: Vector, options: runs.RunOptions) -> tuple[FunctionProblem, Vector, _Approach]:
    options.solver.check(problem)
    solver, tol = cast_floats(options.solver, x0.dtype), runs.tolerance(options, x0.dtype)
    penalty = problem.penalty.proximal
    valid, x0 = jnp.isfinite(x0).all() & penalty.is_valid(), problem.feasible(x0)
    problem = function.with_baseline(problem, x0)
    run = runs.first_run(problem, lambda: solver.init(problem, x0), valid, penalty.is_feasible(), options)
    return problem, x0, _Approach(run, _as_target(tol * problem.start_violation + problem.noise, tol))


def _as_target(violation: Scalar, tol: Scalar) -> Scalar:
    """The loop takes a target of 0 to mean that every iteration must run."""
    return jnp.where(tol > 0, jnp.fmax(violation, jnp.finfo(tol.dtype).tiny), 0)


def _monitor(problem: FunctionProblem, state: PyTree) -> Certificate:
    return function.monitor(problem, iterate_of(state))


@compiled
def _descend(
    problem: FunctionProblem, x0: Vector, options: runs.RunOptions, descent: _Approach, steps: Count
) -> tuple[_Approach, Flag]:
    """Step to the target. If the decrement is still too large there, set a lower target."""
    tol, was_running = runs.tolerance(options, x0.dtype), descent.run.status == RUNNING
    run, _ = runs.take_steps(problem, _monitor, options._replace(tol=descent.target), descent.run, steps)
    at_target, violation = run.status == Status.CONVERGED.value, run.certificate.error
    fell_short = (run.status == Status.MAX_ITER.value) | (run.status == Status.PRECISION.value)
    is_due = was_running & (at_target | fell_short)
    unknown = jnp.full_like(tol, jnp.nan)
    decrement = only_where(is_due, lambda: relative_decrement(problem, run.x, x0, tol), unknown)

    is_at_aim, has_steps_left = decrement <= tol**2, run.n_iter < options.max_iter
    target = _as_target(violation * tol / jnp.sqrt(jnp.fmin(decrement, 1)) / 2, tol)  # the aim, with a margin
    resumes = is_due & at_target & has_steps_left & ~is_at_aim & (target < violation)
    verdict = decrement_verdict(decrement, tol, has_steps_left)
    status = jnp.select([~is_due, resumes], [run.status, RUNNING], verdict).astype(np.int32)
    run = run._replace(status=status, count=jnp.where(resumes, run.n_iter, run.count))
    return _Approach(run, jnp.where(resumes, target, descent.target)), status != RUNNING


def find_within(problem: Constrained, x0: Vector, options: runs.RunOptions) -> loop.Run:
    options, run = _start_within(problem, x0, options)
    return runs.run_to_the_end(problem, _kept_certificate, options, run)


@compiled
def _start_within(problem: Constrained, x0: Vector, options: runs.RunOptions) -> tuple[runs.RunOptions, loop.Run]:
    assert isinstance(options.solver, MethodOfMultipliers)
    solver = cast_floats(dataclasses.replace(options.solver, tol=runs.tolerance(options, x0.dtype)), x0.dtype)
    solver.inner.check(problem.objective)
    init, penalty = functools.partial(solver.init, problem, problem.objective.feasible(x0)), problem.objective.penalty
    valid = jnp.isfinite(x0).all() & penalty.proximal.is_valid()
    run = runs.first_run(problem, init, valid, penalty.proximal.is_feasible(), options)
    return options._replace(solver=solver), run


def _kept_certificate(_: Constrained, state: MultipliersState) -> Certificate:
    return state.certificate
