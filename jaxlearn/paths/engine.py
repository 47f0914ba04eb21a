"""Solving one batch of weightings by one method."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxlearn.certificates.linear import with_baseline
from jaxlearn.hardware import on_accelerator
from jaxlearn.paths import padding, rotation
from jaxlearn.paths.blocks import BlockSolver, DirectBlocks, Limits, NewtonBlocks, RotatedBlocks
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.grid import Null, Top
from jaxlearn.paths.prepare import prepare, ready
from jaxlearn.paths.relaxed import on_support, relaxed_fits
from jaxlearn.paths.request import Request
from jaxlearn.paths.solver_blocks import SolverBlocks
from jaxlearn.paths.sweep import sweep
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path
from jaxlearn.solvers import Direct, ProximalNewton, Solver
from jaxlearn.status import Status

LANES = 10  # lambdas in a block
CHEAP_LANES = 20  # where a lane costs little beside the host's work on a block
ACCELERATED_LANES = 50
ZEROING_LAM = 1e77  # beyond any pull, and far from overflow


class Method(NamedTuple):
    solver: Solver
    compressed: bool = False


def block_width(compressed: bool) -> int:
    return ACCELERATED_LANES if on_accelerator() else CHEAP_LANES if compressed else LANES


class Engine:
    """Row g of `counts` multiplies the data's weights for group g. It must run with x64 on."""

    def __init__(self, request: Request, counts: np.ndarray, n_lams: int, method: Method, limits: Limits) -> None:
        # Any other solver sees the coefficients, so it must not see the padding.
        padded = type(method.solver) in (ProximalNewton, Direct) and not isinstance(request.data.X, jax.Array)
        self.prepared = prepare(request, counts, method.compressed, padded)
        method.solver.check(self.prepared.problem)
        self.solver, self.limits = method.solver, limits
        lanes = min(block_width(method.compressed), n_lams)
        if padded and n_lams > 1 and padding.is_small(request.data):
            lanes = block_width(compressed=False)
        # Without convexity the start decides which minimum is found, so each lam follows the one before.
        self.shape = len(counts), lanes if self.prepared.problem.penalty.proximal.convex else 1
        self.problem, self.null = _measure(ready(self.prepared.problem), self.shape)

    def tops(self, groups: np.ndarray) -> list[Top]:
        """Where these groups' default grids would start."""
        problem, null = dataclasses.replace(self.prepared.problem, baseline=self.problem.baseline), self._fit_bounded()
        return [Top.of(problem.group(g), Null(*(array[g, 0] for array in null))) for g in groups]

    def _fit_bounded(self) -> Null:
        """Complete the null model with the coefficients that have a bound but no penalty."""
        penalty, tol = self.problem.penalty.proximal.outline(), self.limits.tol**2
        if penalty is None or not penalty.l1.any():
            return self.null
        if not np.any((penalty.l1 + penalty.l2 == 0) & ~penalty.is_free() & (penalty.lower < penalty.upper)):
            return self.null
        block = Fits.unsolved(np.full(self.shape, ZEROING_LAM), self.null.x)
        limits = Limits(tol, tol, ProximalNewton.default_max_iter, self.limits.report)
        grad = NewtonBlocks(self.problem, limits)(block, None)
        return Null(block.x, grad, self.null.curvature)

    def solve(self, lams: np.ndarray) -> Path:
        """Each group's decreasing lambdas. A group that the design does not resolve is left unsolved."""
        fits, penalty = Fits.unsolved(lams, self.null.x), self.problem.penalty.proximal
        fits.status[~self.prepared.resolved] = Status.PRECISION
        simple = getattr(penalty, "rest", penalty)
        kinked = simple.l1 > 0 if isinstance(simple, Elastic) else ~penalty.is_free()
        sweep(self._block_solver(self.problem), fits, self.shape[1], self.null.grad, kinked, self.limits.report)
        relax = self.prepared.request.relax
        return self.prepared.restore(fits if relax == 1 else self._relaxed(fits, relax))

    def _relaxed(self, fits: Fits, relax: float) -> Fits:
        refits = Fits.unsolved(relax * fits.lam, fits.x)
        refits.status[~self.prepared.resolved] = Status.PRECISION
        for index in range(fits.lam.shape[1]):  # a support is part of the design, which a group's lanes share
            block = refits[:, index : index + 1]
            self._block_solver(on_support(self.problem, block.x))(block, None)
            refits[:, index : index + 1] = block
        return relaxed_fits(fits, refits)

    def _block_solver(self, problem: LinearProblem) -> BlockSolver:
        if type(self.solver) is ProximalNewton:
            return (RotatedBlocks if rotation.is_worthwhile(problem) else NewtonBlocks)(problem, self.limits)
        if type(self.solver) is Direct:
            return DirectBlocks(problem, self.limits)
        return SolverBlocks(self.solver, problem, self.limits)


def _measure(problem: LinearProblem, shape: tuple[int, int]) -> tuple[LinearProblem, Null]:
    """Give the problem its baseline. It takes a full block of equal lanes, so that it compiles nothing of its own."""
    block, null = with_baseline(dataclasses.replace(problem, lam=np.zeros(shape)))
    baseline, *model = jax.tree.map(
        lambda array: array[:, :1], (block.baseline, null.x, null.grad, null.probe.curvature)
    )
    if not all(np.isfinite(array).all() for array in baseline._replace(null_blur=0)):
        raise ValueError(
            "the loss or its derivative is not finite at the start, where every coefficient is zero. "
            "Check the scale of y and of the offset, and that the loss is defined at z = offset."
        )
    return dataclasses.replace(block, lam=problem.lam, baseline=baseline), Null(*model)
