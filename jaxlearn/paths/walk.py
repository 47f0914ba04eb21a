"""From one fit of a loss with a kink to the next, on working sets, in NumPy."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlearn.certificates.certificate import RUNNING
from jaxlearn.certificates.kinked import certify_kinked
from jaxlearn.design import Dense
from jaxlearn.lanes import compiled, fetch
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.request import FINEST_AIM
from jaxlearn.paths.working_set import WorkingSet
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.free import FreeBasis
from jaxlearn.problems.kinked import KinkedProblem, Rows
from jaxlearn.solvers import Solver, loop
from jaxlearn.solvers.splitting import Splitting
from jaxlearn.solving.kinked import centre_start, certify_state, multipliers_of
from jaxlearn.status import Status
from jaxlearn.trees import Array

MAX_WHITENED_CELLS = 1 << 25


class Walk:
    """The last fit and its multipliers. The null model is kept while it passes, for its exact zeros."""

    def __init__(self, problem: Any, x: Array = None, a: Array = None) -> None:
        self.problem, self.working_set = problem, WorkingSet(problem)
        self.columns: np.ndarray | None = None
        self.is_null, self.tol_share = False, _share_without_outliers(problem.rows())
        self.x = centre_start(problem) if x is None else x
        self.a = np.zeros_like(problem.risk.weights) if a is None else a

    def fit(self, lam: float, solver: Solver, tol: float, aim: float, max_iter: int) -> Fits:
        whitened = _whitened(self.problem) if lam == 0 else None
        if whitened is None:
            return self._fit(lam, solver, tol, aim, max_iter)
        # With no penalty to hold them, nearly dependent columns hide much of the objective behind a small residual.
        problem, basis = whitened
        weighted = problem.risk.weights * fetch(self.problem.predictions(self.x))
        walk = Walk(problem, fetch(problem.design.transposed_times(weighted)), self.a)
        block = walk._fit(lam, solver, tol, aim, max_iter)
        block.x = block.x @ basis.to_x
        block.status[(block.status == Status.CONVERGED) & ~basis.resolved] = Status.PRECISION
        self.x, self.a, self.is_null = block.x[0, 0], walk.a, False
        return block

    def _fit(self, lam: float, solver: Solver, tol: float, aim: float, max_iter: int) -> Fits:
        problem = self.problem.at(np.float64(lam))
        aim = min(aim, max(tol * self.tol_share, FINEST_AIM))
        block, before = Fits.unsolved(np.full((1, 1), lam), problem.feasible(self.x)), None
        grad = problem.risk_grad(self.a)
        while block.running.all():
            columns = self.working_set.choose(block, grad[None, None], before if before is not None else self.columns)
            kept, x = slice(None) if columns is None else columns, np.zeros_like(self.x)
            part = problem if columns is None else problem.restrict(columns).with_free_basis()
            left = np.int32(max_iter - block.n_iter.item())
            x[kept], a, status, n_iter = _descend(solver, part, block.x[0, 0, kept], self.a, np.float64(aim), left)
            block.n_iter += n_iter
            certificate, grad = certify_kinked(problem, x, a), problem.risk_grad(a)
            if self.is_null and (held := certify_kinked(problem, self.x, a)).error <= max(aim, certificate.error):
                x, certificate = self.x, held
            self.is_null &= x is self.x
            lane = jax.tree.map(lambda own: np.asarray(own)[None, None], (x, certificate, certificate.verdict(aim)))
            block.record(block.running, *lane)
            missed = self.working_set.violated(grad, np.asarray(lam))
            if status == Status.MAX_ITER or missed.sum() == missed[kept].sum() or (before is not None and not n_iter):
                block.end(block.running, Status.CONVERGED if certificate.error <= tol else status or Status.PRECISION)
            if np.isfinite(certificate.value):
                self.x, self.a, self.columns, before = x, a, columns, columns
        return block


def _share_without_outliers(rows: Rows) -> float:
    """An outlier inflates the value but not the fit, so a gap relative to the value must be this much smaller."""
    targets = rows.target[rows.weights > 0]
    distances = abs(targets - np.median(targets))
    return min(10 * np.median(distances[distances > 0]) / rows.spread(), 1) if distances.any() else 1


def _whitened(problem: Any) -> tuple[Any, FreeBasis] | None:
    """The problem at lam = 0 on orthonormal columns, and their basis; or None if it has bounds or is too large."""
    outline, weights = problem.penalty.proximal.outline(), problem.risk.weights
    used = fetch(problem.design.gram_diagonal(weights)) > 0
    is_small = 0 < used.sum() <= min(len(weights), MAX_WHITENED_CELLS // len(weights))
    if outline is None or np.isfinite([outline.lower, outline.upper]).any() or not is_small:
        return None
    zeros = np.zeros(len(used))
    unpenalized = Elastic(1.0 - used, zeros, zeros - np.inf, zeros + np.inf, int(used.sum()))
    basis = dataclasses.replace(problem, penalty=Split((), unpenalized)).with_free_basis().free
    zeros = np.zeros(len(basis.to_x))
    problem = dataclasses.replace(
        problem,
        design=Dense(zeros, zeros + 1, basis.columns),
        penalty=Split((), Elastic(zeros, zeros, zeros - np.inf, zeros + np.inf)),
        baseline=problem.baseline._replace(start_grad=zeros),
        intercept=False,
    )
    return problem.with_free_basis(), basis


def _descend(solver: Solver, problem: KinkedProblem, x: Array, a: Array, tol: Array, max_iter: Array) -> Any:
    if isinstance(solver, Splitting):
        return _run(solver, problem, solver.resume(problem, x, a), tol, max_iter)
    return fetch(
        _run_compiled(solver, dataclasses.replace(problem, design=problem.design.traceable()), x, tol, max_iter)
    )


def _run(solver: Solver, problem: KinkedProblem, state: Any, tol: Array, max_iter: Array) -> Any:
    run = loop.advance(solver, problem, loop.start(problem, state, RUNNING), certify_state, tol, max_iter)
    return run.x, multipliers_of(problem, run.state), run.status, run.n_iter


@compiled
def _run_compiled(solver: Solver, problem: KinkedProblem, x: Array, tol: Array, max_iter: Array) -> Any:
    return _run(solver, problem, solver.init(problem, x), tol, max_iter)
