"""Solving one block of lambdas as lanes."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxlearn.certificates import linear as certificates
from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.certificates.settle import settle
from jaxlearn.lanes import compiled
from jaxlearn.paths import rotation
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.working_set import WorkingSet
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import Direct, ProximalNewton, Solver, direct, loop
from jaxlearn.solvers.proximal_newton import NewtonState
from jaxlearn.solving.linear import certify_state
from jaxlearn.status import Status
from jaxlearn.trees import Array, cast_floats

CHUNK_SECONDS = 0.2
MAX_CHUNK = 1024

# The share of tol that a working set is solved to, after each time that the full certificate disagreed with the
# forecast. A negative one means until the steps stall.
STRICTNESS = np.array([0.5, 0.03, -1])


class Limits(NamedTuple):
    tol: float
    max_iter: int
    report: Callable[[int], object]  # is told how many more lambdas are finished, and 0 as a sign of life


class BlockSolver(Protocol):
    def __call__(self, block: Fits, grad: np.ndarray | None) -> np.ndarray | None:
        """Finish the block in place. `grad` is a guess at the risk's gradients; return the true ones, or None."""


def block_solver(solver: Solver, problem: LinearProblem, limits: Limits) -> BlockSolver:
    if type(solver) is ProximalNewton:
        return (RotatedBlocks if rotation.is_worthwhile(problem) else NewtonBlocks)(problem, limits)
    if type(solver) is Direct:
        return DirectBlocks(problem, limits)
    return SolverBlocks(cast_floats(solver, np.float64, np), problem, limits)


class NewtonBlocks:
    """Alternate proximal Newton on a working set with a certificate on the full problem."""

    def __init__(self, problem: LinearProblem, limits: Limits) -> None:
        self.problem, (self.tol, self.max_iter, self.report) = problem, limits
        self.working_set = WorkingSet(problem)
        self.solver = ProximalNewton()
        self.columns: np.ndarray | None = None
        self.restricted = problem
        self.curvature: Any = None  # on `columns`, from the last solve

    def __call__(self, block: Fits, grad: np.ndarray | None) -> np.ndarray:
        problem = self.problem.at(block.lam)
        block.x = problem.feasible(block.x)
        grad = self._certify(problem, block, block.x, None)[0] if grad is None else grad
        disagreements = np.zeros(len(block), int)
        # With no penalty to hold them, nearly dependent columns hide much of the objective behind a small residual.
        aim = np.where(problem.penalty.proximal.gap_closes(block.lam), self.tol, self.tol**2)
        while block.running.any():
            running, before = block.running, block.n_iter.copy()
            self._restrict(self.working_set.choose(block.x, grad[running], block.lam[running], self.columns))
            x, z, inner_status = self._descend(problem, block, np.where(aim > 0, aim * STRICTNESS[disagreements], -1))
            grad, violated = self._certify(problem, block, x, z)

            # These lanes did not fail for want of a column.
            violated[:, slice(None) if self.columns is None else self.columns] = False
            stuck = block.running & ~violated.any(axis=1)
            block.end(stuck & (inner_status == Status.PRECISION), Status.PRECISION)
            block.end(inner_status == Status.NOT_FINITE, Status.NOT_FINITE)
            # A round without a step counts too, so that no lane can go round for ever.
            disagreements += (inner_status == Status.CONVERGED) & (stuck | (block.n_iter == before))
        return grad

    def _restrict(self, columns: np.ndarray | None) -> None:
        if columns is not self.columns:
            self.columns, self.curvature = columns, None
            self.restricted = self.problem if columns is None else self.problem.restrict(columns)

    def _descend(self, problem: LinearProblem, block: Fits, tol: np.ndarray) -> tuple[np.ndarray, Array, np.ndarray]:
        kept = slice(None) if self.columns is None else self.columns
        restricted = self.restricted.at_lam_of(problem)
        state = self.solver.init(restricted, block.x[:, kept])
        if self.curvature is not None:
            state = state._replace(curvature=self.curvature, stale=np.zeros(len(block), bool))
        run = loop.start(restricted, state, block.status)
        run = loop.advance(self.solver, restricted, run, self._forecast, tol, self.max_iter - block.n_iter)
        self.curvature = run.state.curvature
        block.n_iter += run.n_iter
        x = np.zeros_like(block.x)
        x[:, kept] = run.x
        return x, restricted.predictions(run.x), run.status

    def _certify(self, problem: LinearProblem, block: Fits, x: np.ndarray, z: Array) -> tuple[np.ndarray, np.ndarray]:
        """Record the running lanes. Return the gradients, and which columns would not stay at zero."""
        settled = assessed = settle(problem, x, z)
        violated = self.working_set.violated(settled.grad, block.lam)
        if self.working_set.is_used:
            # A coefficient that is zero and optimal adds nothing to the value, the gap or the residual.
            columns = np.flatnonzero((violated | (settled.x != 0)).any(axis=0))
            problem = problem.restrict_penalty(columns)
            assessed = settled._replace(x=settled.x[:, columns], grad=settled.grad[:, columns])
        certificate = certificates.certify_settled(problem, assessed)
        block.record(block.running, settled.x, certificate, certificate.verdict(self.tol))
        block.end(block.n_iter >= self.max_iter, Status.MAX_ITER)
        return settled.grad, violated

    def _forecast(self, problem: Any, state: NewtonState) -> Certificate:
        self.report(0)
        return certificates.forecast(problem, state.x, state.value, state.grad)


class RotatedBlocks:
    """Solve on the principal components, then certify on the columns as given, and go on there if need be."""

    def __init__(self, problem: LinearProblem, limits: Limits) -> None:
        self.rotation = rotation.Rotation(problem)
        self.small = NewtonBlocks(self.rotation.problem, limits._replace(tol=limits.tol / 10))
        self.whole = NewtonBlocks(problem, limits)

    def __call__(self, block: Fits, grad: np.ndarray | None) -> None:
        rotated = Fits.unsolved(block.lam, self.rotation.forward(block.x))
        rotated.status[:] = block.status
        self.small(rotated, None)
        block.x, block.n_iter = self.rotation.back(rotated.x), rotated.n_iter
        self.whole(block, None)


class DirectBlocks:
    """Least squares and ridge, with one factorization for all blocks."""

    def __init__(self, problem: LinearProblem, limits: Limits) -> None:
        self.problem, self.tol = problem, np.float64(limits.tol)
        self.max_iter = min(limits.max_iter, Direct.default_max_iter)
        self.factors = direct.factorize(problem)

    def __call__(self, block: Fits, grad: np.ndarray | None) -> None:
        problem, solver = self.problem.at(block.lam), Direct()
        state, steps = direct.first_state(block.x, self.factors), min(1, self.max_iter)
        if steps:  # a start that will not be used needs no certificate
            state = solver.step(problem, state)
        run = loop.start(problem, state, block.status)._replace(count=np.int32(steps))
        run = loop.advance(solver, problem, run, certify_state, self.tol, self.max_iter)
        block.n_iter += run.n_iter
        block.record(block.running, run.x, run.certificate, run.status)


class SolverBlocks:
    """Run any solver on every column under `vmap`, returning to the host often enough for Ctrl-C."""

    def __init__(self, solver: Solver, problem: LinearProblem, limits: Limits) -> None:
        self.solver, self.problem = solver, dataclasses.replace(problem, raw=not solver.centred)
        self.tol, self.max_iter = np.float64(limits.tol), np.int32(limits.max_iter)
        self.report, self.chunk = limits.report, 4

    def __call__(self, block: Fits, grad: np.ndarray | None) -> None:
        run, pause_at = _begin(self.solver, self.problem, block.lam, block.x, block.status), 0
        while True:
            pause_at, began = min(pause_at + self.chunk, int(self.max_iter) + 1), time.perf_counter()
            run, x = _resume(self.solver, self.problem, block.lam, run, self.tol, self.max_iter, np.int32(pause_at))
            status = np.asarray(run.status)
            if not np.any(status == RUNNING):
                break
            self.report(0)
            if time.perf_counter() - began < CHUNK_SECONDS:
                self.chunk = min(2 * self.chunk, MAX_CHUNK)
        block.n_iter += np.asarray(run.n_iter)
        block.record(block.running, np.asarray(x), jax.device_get(run.certificate), status)


@compiled
def _begin(solver: Solver, problem: LinearProblem, lams: Array, x: Array, status: Array) -> loop.Run:
    def lane(lam: Array, x: Array, status: Array) -> loop.Run:
        own = problem.at(lam)
        return loop.start(own, solver.init(own, own.feasible(own.uncentre(x))), status)

    return jax.vmap(lane)(lams, x, status)


@compiled
def _resume(
    solver: Solver, problem: LinearProblem, lams: Array, run: loop.Run, tol: Array, max_iter: Array, pause_at: Array
) -> tuple[loop.Run, Array]:
    """Go on with a run. Also return its points in the centred coordinates."""

    def lane(lam: Array, run: loop.Run) -> tuple[loop.Run, Array]:
        run = loop.advance(solver, problem.at(lam), run, certify_state, tol, max_iter, pause_at)
        return run, problem.centre(run.x)

    return jax.vmap(lane)(lams, run)
