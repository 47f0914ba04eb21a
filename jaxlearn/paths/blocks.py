"""Solving one block of lambdas as lanes."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from jaxlearn.certificates import linear as certificates
from jaxlearn.certificates.settle import MAX_STEPS, settle
from jaxlearn.lanes import fetch, stack_groups
from jaxlearn.linalg import take
from jaxlearn.paths import rotation
from jaxlearn.paths.descent import Descent
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.working_set import WorkingSet
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import Direct, direct, loop
from jaxlearn.solving.primal import certify_state
from jaxlearn.status import Status
from jaxlearn.trees import Array

# The share of tol that a working set is solved to, after each time that the full certificate disagreed with the
# forecast. A negative one means until the steps stall.
STRICTNESS = np.array([0.25, 0.03, -1])


class Limits(NamedTuple):
    tol: float
    aim: float  # at most tol: a fit with a gap goes on to this, but has not failed if it ends between the two
    max_iter: int
    report: Callable[[int], object]  # is told how many more lambdas are finished, and 0 as a sign of life


class BlockSolver(Protocol):
    def __call__(self, block: Fits, grad: np.ndarray | None) -> np.ndarray | None:
        """Finish the block in place. `grad` is a guess at the risk's gradients; return the true ones, or None."""


class NewtonBlocks:
    """Alternate proximal Newton on a working set with a certificate on the full problem."""

    def __init__(self, problem: LinearProblem, limits: Limits) -> None:
        self.problem, (self.tol, self.aim, self.max_iter, self.report) = problem, limits
        self.working_set = WorkingSet(problem)
        self.columns: np.ndarray | None = None
        self.descent: Descent | None = None  # on `columns`

    def __call__(self, block: Fits, grad: np.ndarray | None) -> np.ndarray:
        problem = self.problem.at(block.lam)
        has_gap = problem.gap_closes & certificates.has_gap(problem)
        enough = np.where(has_gap, self.aim, self.tol)
        # With no penalty to hold them, nearly dependent columns hide much of the objective behind a small residual.
        aim = np.where(problem.penalty.gap_closes(block.lam), enough, self.tol**2)
        block.x = problem.feasible(block.x)
        grad = self._certify(problem, block, block.x, None, enough)[0] if grad is None else grad
        disagreements = np.zeros(block.lam.shape, int)
        while block.running.any():
            before = block.n_iter.copy()
            self._restrict(self.working_set.choose(block, grad, self.columns))
            tol = np.where(aim > 0, aim * STRICTNESS[disagreements], -1)
            x, z, inner_status = self._descend(problem, block, tol, not disagreements.any())
            grad, violated = self._certify(problem, block, x, z, enough)

            # These lanes did not fail for want of a column.
            stuck = block.running & (violated.sum(axis=-1) == self._kept(violated).sum(axis=-1))
            block.end(stuck & (inner_status == Status.PRECISION), Status.PRECISION)
            block.end(inner_status == Status.NOT_FINITE, Status.NOT_FINITE)
            # A round without a step counts too, so that no lane can go round for ever.
            disagreements += block.running & (inner_status == Status.CONVERGED) & (stuck | (block.n_iter == before))
        short = (block.status == Status.MAX_ITER) | (block.status == Status.PRECISION)
        block.status[short & (block.error <= self.tol)] = Status.CONVERGED
        return grad

    def _kept(self, array: np.ndarray) -> np.ndarray:
        return array if self.columns is None else take(array, self.columns)

    def _restrict(self, columns: np.ndarray | None) -> None:
        if self.descent is None or columns is not self.columns:
            self.descent = None  # which frees its columns first
            self.columns = columns
            self.descent = Descent(self.problem if columns is None else self.problem.restrict(columns), self.report)

    def _descend(
        self, problem: LinearProblem, block: Fits, tol: np.ndarray, trusting: bool
    ) -> tuple[np.ndarray, Array, np.ndarray]:
        assert self.descent is not None
        kept, status, steps = self.descent.run(
            problem, self._kept(block.x), block.status, tol, self.max_iter - block.n_iter, trusting
        )
        block.n_iter += steps
        x = kept
        if self.columns is not None:
            x = np.zeros_like(block.x)
            np.put_along_axis(x, np.broadcast_to(self.columns, kept.shape), kept, axis=-1)
        return x, self.descent.problem.predictions(kept), status

    def _certify(
        self, problem: LinearProblem, block: Fits, x: np.ndarray, z: Array, tol: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Record the running lanes. Return the gradients, and which columns would not stay at zero."""
        # A residual, unlike a gap, holds wherever the free coordinates are.
        settled = assessed = settle(problem, x, z, MAX_STEPS if certificates.has_gap(problem) else 0)
        violated = self.working_set.violated(settled.grad, block.lam)
        if self.working_set.is_used:
            # A coefficient that is zero and optimal adds nothing to the value, the gap or the residual.
            counts = violated.any(axis=(0, 1)) | problem.penalty.proximal.in_use(abs(settled.x).sum(axis=(0, 1)))
            counts[0] = True  # so that there is one
            columns = np.flatnonzero(counts)
            problem = problem.restrict_penalty(columns)
            assessed = settled._replace(x=settled.x[..., columns], grad=settled.grad[..., columns])
        certificate = certificates.certify_settled(problem, assessed)
        block.record(block.running, settled.x, certificate, certificate.verdict(tol))
        block.end(block.n_iter >= self.max_iter, Status.MAX_ITER)
        return settled.grad, violated


class RotatedBlocks:
    """Solve on the principal components, then certify on the columns as given, and go on there if need be."""

    def __init__(self, problem: LinearProblem, limits: Limits) -> None:
        self.rotation = rotation.Rotation(problem)
        self.small = NewtonBlocks(self.rotation.problem, limits._replace(tol=limits.tol / 10, aim=limits.aim / 10))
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
        on_host = fetch(problem)
        self.factors = stack_groups([direct.factorize(on_host.group(g)) for g in range(len(problem.risk.weights))])

    def __call__(self, block: Fits, grad: np.ndarray | None) -> None:
        problem, solver = self.problem.at(block.lam), Direct()
        state, steps = direct.first_state(block.x, self.factors), min(1, self.max_iter)
        if steps:  # a start that will not be used needs no certificate
            state = solver.step(problem, state)
        run = loop.start(problem, state, block.status)._replace(count=np.int32(steps))
        run = loop.advance(solver, problem, run, certify_state, self.tol, self.max_iter)
        block.n_iter += run.n_iter
        block.record(block.running, run.x, run.certificate, run.status)
