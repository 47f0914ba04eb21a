"""Proximal Newton on one working set: in float32 as far as that helps, and then in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlearn.certificates import linear as certificates
from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.design.rough import with_rough_gram
from jaxlearn.paths.working_set import TALL_ROWS
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import ProximalNewton, loop
from jaxlearn.solvers.curvature import Curvature
from jaxlearn.solvers.proximal_newton import NewtonState
from jaxlearn.status import Status
from jaxlearn.trees import replace

# Smaller designs gain less from float32 than the bookkeeping costs: first in their Hessian, and then in all products.
ROUGH_GRAM_CELLS, ROUGH_CELLS = 1 << 16, 1 << 20
ROUGH_RANGE = 1e15  # of the loss's slopes, around 1
ROUGH_TOL = 1e-5  # which the rounding of rough products seldom hides
ROUGH_BLUR = 50  # and it hides that much where predictions are this many times their errors
ROUGH_STEPS = 15


class Descent:
    """It keeps a Hessian that works for the next block. Its statuses are forecasts, until a certificate agrees."""

    def __init__(self, problem: LinearProblem, report: Callable[[int], object]) -> None:
        self.problem, self.report, self.solver = problem, report, ProximalNewton()
        self.curvature: Curvature | None = None
        self.shortcuts: list[tuple[LinearProblem, float]] = []  # each with the tol that it can reach
        rows, slopes = problem.risk.weights.shape[-1], problem.baseline.null_slope_size
        cells = rows * problem.design.size
        is_large = cells >= ROUGH_CELLS // (2 if rows >= TALL_ROWS else 1)  # on many rows, the loss gains too
        in_range = not problem.design.is_sparse and np.all((slopes > 1 / ROUGH_RANGE) & (slopes < ROUGH_RANGE))
        self.starts_rough = in_range and is_large and np.all(problem.baseline.null_blur < ROUGH_BLUR)
        if self.starts_rough:
            self.shortcuts.append((problem.rough(), ROUGH_TOL))
        if in_range and cells >= ROUGH_GRAM_CELLS:
            self.shortcuts.append((replace(problem, design=with_rough_gram(problem.design)), 0))

    def run(
        self, whole: LinearProblem, x: np.ndarray, status: np.ndarray, tol: np.ndarray, most: np.ndarray, trusting: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At the lambdas of the whole problem, take the running lanes to `tol`. Return x, statuses and counts of steps.

        A shortcut may only succeed. After it fails, or without `trusting`, float64 starts with a new Hessian.
        """
        exact, steps = self.problem.at_lam_of(whole), np.zeros_like(status)
        is_null = ~np.any((x != 0) & ~exact.penalty.proximal.is_free(), axis=-1)
        if self.starts_rough and np.any(is_null & (status == RUNNING)):  # rough steps would disturb exact zeros
            status = np.where(
                self._advance(exact, x, status, tol, 0).status == Status.CONVERGED, np.int32(Status.CONVERGED), status
            )
        running = status == RUNNING
        for shortcut, finest in self.shortcuts if trusting and np.all(tol > 0) else ():
            limit = np.minimum(most - steps, ROUGH_STEPS)
            run = self._advance(shortcut.at_lam_of(whole), x, status, np.maximum(tol, finest), limit)
            x, steps = run.x, steps + run.n_iter
            if np.any(run.status[running] != Status.CONVERGED):
                break
            if np.all(tol[running] >= finest):
                return exact.canonical(x), run.status, steps
        self.curvature = None if self.shortcuts else self.curvature
        run = self._advance(exact, x, status, tol, most - steps)
        return exact.canonical(run.x), run.status, steps + run.n_iter

    def _advance(self, problem: LinearProblem, x: np.ndarray, status: np.ndarray, tol: Any, most: Any) -> loop.Run:
        state = self.solver.init(problem, x)
        if self.curvature is not None:
            state = state._replace(curvature=self.curvature, stale=np.zeros(status.shape, bool))
        run = loop.advance(self.solver, problem, loop.start(problem, state, status), self._forecast, tol, most)
        self.curvature = run.state.curvature
        return run

    def _forecast(self, problem: Any, state: NewtonState) -> Certificate:
        self.report(0)
        return certificates.forecast(problem, state.x, state.value, state.grad)
