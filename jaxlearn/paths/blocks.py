"""Solving one block of lambdas as lanes."""

import dataclasses
import time
from typing import Protocol

import jax
import numpy as np

from jaxlearn.certificates.certificate import RUNNING
from jaxlearn.paths import programs
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.working_set import WorkingSet
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import Solver
from jaxlearn.status import Status

NEWTON_CHUNK = 50  # iterations between returns to the host
CHUNK_SECONDS = 0.2

# The share of tol that a working set is solved to, after each time that the full certificate disagreed with the
# forecast. A negative one means until the steps stall.
STRICTNESS = np.array([0.5, 0.03, -1])


class BlockSolver(Protocol):
    def __call__(self, block: Fits, grad: np.ndarray | None) -> np.ndarray | None:
        """Finish the block in place. `grad` is a guess at the risk's gradients; return the true ones if they are known."""


class NewtonBlocks:
    """Alternate proximal Newton on a working set with a certificate on the full problem."""

    def __init__(self, problem: LinearProblem, tol: float, max_iter: int) -> None:
        self.problem, self.tol, self.max_iter = problem, tol, max_iter
        self.working_set = WorkingSet(problem)

    def _certify(self, block: Fits, x: np.ndarray) -> np.ndarray:
        found = programs.inspect(self.problem, block.lam, x)
        block.record(block.running, found.x, found.certificate, found.certificate.verdict(self.tol))
        block.end(block.n_iter >= self.max_iter, Status.MAX_ITER)
        return found.grad

    def __call__(self, block: Fits, grad: np.ndarray | None) -> np.ndarray:
        grad = self._certify(block, block.x) if grad is None else grad
        disagreements = np.zeros(len(block), int)
        while block.running.any():
            running = block.running
            columns = self.working_set.choose(block.x[running], grad[running], block.lam[running])
            kept = slice(None) if columns is None else columns
            tol = np.where(self.tol > 0, self.tol * STRICTNESS[disagreements], -1).astype(block.x.dtype)
            budget = np.minimum(self.max_iter - block.n_iter, NEWTON_CHUNK)
            part, inner_status, n_iter = programs.newton(
                self.problem, columns, block.lam, block.x[:, kept], block.status, tol, budget
            )
            block.n_iter += n_iter
            x = block.x.copy()
            x[:, kept] = part
            grad = self._certify(block, x)

            # These lanes did not fail for want of a column.
            stuck = block.running & ~self.working_set.misses(columns, grad, block.lam)
            block.end(stuck & (inner_status == Status.PRECISION), Status.PRECISION)
            block.end(inner_status == Status.NOT_FINITE, Status.NOT_FINITE)
            disagreements += stuck & (inner_status == Status.CONVERGED)
        return grad


class SolverBlocks:
    """Run any solver on every column, returning to the host often enough for Ctrl-C."""

    def __init__(self, solver: Solver, problem: LinearProblem, tol: float, max_iter: int) -> None:
        self.solver, self.problem = solver, dataclasses.replace(problem, raw=not solver.centred)
        self.tol, self.max_iter = np.asarray(tol, problem.design.scale.dtype), np.int32(max_iter)
        self.chunk = 4

    def __call__(self, block: Fits, grad: np.ndarray | None) -> None:
        run, pause_at = programs.begin(self.solver, self.problem, block.lam, block.x, block.status), 0
        while True:
            pause_at, began = min(pause_at + self.chunk, int(self.max_iter) + 1), time.perf_counter()
            run, x = programs.resume(self.solver, self.problem, block.lam, run, self.tol, self.max_iter, np.int32(pause_at))
            status = np.asarray(run.status)
            if not np.any(status == RUNNING):
                break
            if time.perf_counter() - began < CHUNK_SECONDS:
                self.chunk *= 2
        block.n_iter += np.asarray(run.n_iter)
        block.record(block.running, np.asarray(x), jax.device_get(run.certificate), status)
