"""The descent to a stationary point of a function or a model, and the runs of `minimize` with constraints."""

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
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.problems.certificates import function
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate
from jaxlearn.problems.certificates.decrement import decrement_verdict, relative_decrement
from jaxlearn.problems.constrained import Constrained
from jaxlearn.problems.function import Evaluated, FunctionProblem, PytreeProblem
from jaxlearn.solvers import loop
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solvers.multipliers import MethodOfMultipliers, MultipliersState
from jaxlearn.status import Status

MAX_LOOSENING = 100  # of a target, from one lam to the next


class Approach(NamedTuple):
    """A Newton decrement costs dozens of gradients, so it waits until the violation has fallen to `target`."""

    run: loop.Run
    target: Scalar


def find(problem: Constrained, x0: Vector, options: runs.RunOptions) -> loop.Run:
    objective, x0, first = _start(problem.objective, x0, options)
    return in_bursts(functools.partial(_descend, objective, x0, options), first).run


@compiled
def _start(problem: FunctionProblem, x0: Vector, options: runs.RunOptions) -> tuple[FunctionProblem, Vector, Approach]:
    options.solver.check(problem)
    solver, tol = cast_floats(options.solver, x0.dtype), runs.tolerance(options, x0.dtype)
    penalty = problem.penalty.proximal
    valid, x0 = jnp.isfinite(x0).all() & penalty.is_valid(), problem.feasible(x0)
    problem = function.with_baseline(problem, x0)
    run = runs.first_run(problem, lambda: solver.init(problem, x0), valid, penalty.is_feasible(), options)
    return problem, x0, Approach(run, first_target(problem, tol**2))


@compiled
def _descend(
    problem: FunctionProblem, x0: Vector, options: runs.RunOptions, approach: Approach, steps: Count
) -> tuple[Approach, Flag]:
    aim = runs.tolerance(options, x0.dtype) ** 2  # the value's error is the square of x's, so this gives x to about tol
    approach = descend(problem, x0, options, aim, approach, steps)
    return approach, approach.run.status != RUNNING


def first_target(problem: PytreeProblem, aim: Scalar) -> Scalar:
    return _as_target(jnp.sqrt(aim) * problem.start_violation + problem.noise, aim)


def _as_target(violation: Scalar, aim: Scalar) -> Scalar:
    """The loop takes a target of 0 to mean that every iteration must run."""
    return jnp.where(aim > 0, jnp.fmax(violation, jnp.finfo(aim.dtype).tiny), 0)


def _monitor(problem: PytreeProblem, state: object) -> Certificate:
    point = getattr(state, "point", None)  # the default solvers have evaluated their iterate already
    return function.monitor(
        problem, point if isinstance(point, Evaluated) else Evaluated.at(problem, iterate_of(state))
    )


def descend(
    problem: PytreeProblem, x0: Vector, options: runs.RunOptions, aim: Scalar, approach: Approach, steps: Count
) -> Approach:
    """Step to the target. If the relative decrement is still above `aim` there, set a lower target."""
    tol, was_running = runs.tolerance(options, x0.dtype), approach.run.status == RUNNING
    run, _ = runs.take_steps(problem, _monitor, options._replace(tol=approach.target), approach.run, steps)
    at_target, violation = run.status == Status.CONVERGED.value, run.certificate.error
    fell_short = (run.status == Status.MAX_ITER.value) | (run.status == Status.PRECISION.value)
    is_due = was_running & (at_target | fell_short)
    decrement = only_where(is_due, lambda: relative_decrement(problem, run.x, x0, tol), jnp.full_like(tol, jnp.nan))

    has_steps_left = run.n_iter < options.max_iter
    # The decrement goes as the violation's square. A target that was too strict rises, for the next lam of a path.
    to_aim = jnp.fmin(jnp.sqrt(aim / jnp.fmin(decrement, 1)), MAX_LOOSENING)
    target = _as_target(violation * to_aim / 2, aim)  # with a margin
    resumes = is_due & at_target & has_steps_left & ~(decrement <= aim) & (target < violation)
    verdict = decrement_verdict(decrement, aim, tol, has_steps_left)
    status = jnp.select([~is_due, resumes], [run.status, RUNNING], verdict).astype(np.int32)
    # The loop counts on while a lane waits for the others, so a lane that resumes takes back its own count.
    run = run._replace(status=status, count=jnp.where(resumes, run.n_iter, run.count))
    return Approach(run, jnp.where(is_due, target, approach.target))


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
