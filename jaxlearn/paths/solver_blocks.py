"""A block of lambdas under plain `vmap`, for any solver."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.certificates.certificate import RUNNING
from jaxlearn.lanes import compiled, fetch
from jaxlearn.paths.blocks import Limits
from jaxlearn.paths.fits import Fits
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import Solver, loop
from jaxlearn.solving.primal import certify_state
from jaxlearn.trees import Array, PyTree, cast_floats

CHUNK_SECONDS = 0.2
MAX_CHUNK = 1024


class SolverBlocks:
    """Run any solver on every column under `vmap`, returning to the host often enough for Ctrl-C."""

    def __init__(self, solver: Solver, problem: LinearProblem, limits: Limits) -> None:
        self.solver = cast_floats(solver, np.float64, np)
        self.problem = dataclasses.replace(problem, design=problem.design.traceable(), raw=not solver.centred)
        self.tol, self.max_iter = np.float64(limits.tol), np.int32(limits.max_iter)
        self.report, self.chunk = limits.report, 4

    def __call__(self, block: Fits, grad: np.ndarray | None) -> None:
        run, pause_at = _begin(self.solver, self.problem, block.lam, block.x, block.status), 0
        while True:
            pause_at, began = min(pause_at + self.chunk, int(self.max_iter) + 1), time.perf_counter()
            run, x = _resume(self.solver, self.problem, block.lam, run, self.tol, self.max_iter, np.int32(pause_at))
            status = fetch(run.status)
            if not np.any(status == RUNNING):
                break
            self.report(0)
            # Processes must pause together, and their clocks differ.
            if jax.process_count() > 1 or time.perf_counter() - began < CHUNK_SECONDS:
                self.chunk = min(2 * self.chunk, MAX_CHUNK)
        block.n_iter += fetch(run.n_iter)
        block.record(block.running, fetch(x), fetch(run.certificate), status)


def _each_lane(fn: Callable[..., Any], problem: LinearProblem, lams: Array, *arrays: PyTree) -> PyTree:
    """fn(the lane's problem, ...) over the axes (groups, lambdas)."""

    def group(index: Array, *arrays: PyTree) -> PyTree:
        own = problem.group(index)
        return jax.vmap(lambda lam, *arrays: fn(own.at(lam), *arrays))(*arrays)

    return jax.vmap(group)(jnp.arange(len(lams)), lams, *arrays)


@compiled
def _begin(solver: Solver, problem: LinearProblem, lams: Array, x: Array, status: Array) -> loop.Run:
    def lane(own: LinearProblem, x: Array, status: Array) -> loop.Run:
        return loop.start(own, solver.init(own, own.feasible(own.uncentre(x))), status)

    return _each_lane(lane, problem, lams, x, status)


@compiled
def _resume(
    solver: Solver, problem: LinearProblem, lams: Array, run: loop.Run, tol: Array, max_iter: Array, pause_at: Array
) -> tuple[loop.Run, Array]:
    """Go on with a run. Also return its points in the centred coordinates."""

    def lane(own: LinearProblem, run: loop.Run) -> tuple[loop.Run, Array]:
        run = loop.advance(solver, own, run, certify_state, tol, max_iter, pause_at)
        return run, own.centre(run.x)

    return _each_lane(lane, problem, lams, run)
