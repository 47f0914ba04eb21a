"""Running a dual solver, whose lanes drop out as they finish."""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.certificates.dual import Point
from jaxlearn.lanes import if_any, join_lanes, take_lanes, with_lanes
from jaxlearn.problems.dual import DualProblem
from jaxlearn.solvers import loop
from jaxlearn.solvers.base import Solver
from jaxlearn.trees import Array, PyTree, is_traced


class DualSolver(Solver):
    """Its state holds the certified `point` to report, whose beta is the state's `x`."""

    @abc.abstractmethod
    def begin(self, problem: Any, beta: Array, w: Array) -> PyTree:
        """The state at a feasible beta, given a guess at w."""

    def init(self, problem: Any, x: Array) -> PyTree:
        return self.begin(problem, x, problem.space.combine(x))

    def _step_lanes(self, problem: Any, state: PyTree, active: Array, wanted: Array) -> PyTree:
        if is_traced(active):
            return super()._step_lanes(problem, state, active, wanted)
        return on_lanes(active, self.step, problem, state)


def on_lanes(lanes: Array, fn: Callable[[Any, PyTree], PyTree], problem: DualProblem, state: PyTree) -> PyTree:
    """Apply fn to the state of the lanes where the flag is set. The others cost nothing."""
    if is_traced(lanes) or lanes.all() or not lanes.any():
        return if_any(lanes, lambda: fn(problem, state), state)
    return with_lanes(state, lanes, fn(problem.lanes(lanes), take_lanes(state, lanes)))


def certificate_of(problem: DualProblem, state: PyTree) -> Certificate:
    return state.point.certificate


def finish(
    solver: DualSolver,
    problem: DualProblem,
    state: PyTree,
    tol: Array,
    max_iter: Array,
    report: Callable[[int], object] = lambda finished: None,
) -> tuple[Point, Array, Array]:
    """Run every lane to its end, and return its point, status and count of iterations."""
    run = loop.start(problem, state, np.full(problem.lam.shape, RUNNING))
    if is_traced(state):
        run = loop.advance(solver, problem, run, certificate_of, tol, max_iter)
        return run.state.point, run.status, run.n_iter

    places, ended = np.arange(len(problem.lam)), []
    while len(places):
        # A lane that the next certificate ends takes no further step, so it leaves before it is copied.
        done = certificate_of(problem, run.state).verdict(tol) != RUNNING
        if tol == 0 or not done.any():
            run = loop.advance(solver, problem, run, certificate_of, tol, max_iter, run.count + 1)
            done, status, n_iter = run.status != RUNNING, run.status, run.n_iter
        else:
            status, n_iter = certificate_of(problem, run.state).verdict(tol), np.full(len(done), run.count)
        if done.any():
            ended.append(take_lanes((places, run.state.point, status, n_iter), done))
            places, problem = places[~done], problem.lanes(~done)
            run = take_lanes(run._replace(count=None), ~done)._replace(count=run.count)
        report(int(done.sum()))
    places, *results = join_lanes(ended)
    return take_lanes(tuple(results), np.argsort(places))
