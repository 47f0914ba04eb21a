"""From checked data to solved lambdas, by one method."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxlearn.certificates.linear import with_baseline
from jaxlearn.design import Design
from jaxlearn.design.dense import host_design
from jaxlearn.objective import Objective
from jaxlearn.paths import sweep
from jaxlearn.paths.blocks import Limits, NewtonBlocks, block_solver
from jaxlearn.paths.compress import compress
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.grid import Grid, Null
from jaxlearn.paths.inputs import Data
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.build import linear_problem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import ProximalNewton, Solver
from jaxlearn.status import Status
from jaxlearn.tables import check_finite, column_name

ZEROING_LAM = 1e77  # beyond any pull, and far from overflow


class Method(NamedTuple):
    solver: Solver
    compressed: bool = False


class Settings(NamedTuple):
    standardize: bool
    limits: Limits


def solve_path(objective: Objective, data: Data, lams: np.ndarray | Grid, method: Method, settings: Settings) -> Fits:
    """Solve decreasing lambdas. The result's x holds the coefficients and the intercept in the data's own units."""
    with jax.enable_x64(True), np.errstate(all="ignore"):
        compressed = compress(data, objective.intercept, settings.standardize) if method.compressed else None
        if compressed is None:
            weights, y, offset = data.weights, data.y, data.offset.astype(float)
            design, divisor = _checked_design(data, objective.intercept, settings.standardize)
        else:
            design, divisor, y, _ = compressed
            weights, offset = np.full(len(y), 1 / len(y)), np.zeros(len(y))
        problem = linear_problem(objective, design, y, weights, offset, np.zeros(()))
        method.solver.check(problem)
        problem = dataclasses.replace(problem, description="")  # it is static, so each wording would compile again
        penalty = problem.penalty.proximal
        if not penalty.is_feasible():
            raise ValueError("the penalty's boxes have no point in common")

        if settings.standardize and isinstance(penalty, Elastic):
            problem = eqx.tree_at(lambda problem: problem.penalty.proximal, problem, penalty.with_scaled_box(divisor))
        tall = np.count_nonzero(data.weights) > data.X.shape[1]
        fits = _solve(_on_device(problem), lams, method, settings, tall)

        intercept = fits.x[:, -1] - np.einsum("ij,j->i", fits.x, design.mean)
        if settings.standardize:
            fits.x = penalty.unscale(fits.x, divisor) if isinstance(penalty, Elastic) else fits.x / divisor
        if objective.intercept:
            fits.x[:, -1] = intercept
        if compressed is not None:
            rounding = compressed.rounding(fits.x[:, : data.X.shape[1]])
            fits.gap += rounding
            allowed = settings.limits.tol * fits.value
            unsure = (rounding > 0.01 * allowed) | (fits.gap > allowed)
            fits.status[unsure & fits.converged] = Status.PRECISION
        return fits


def _checked_design(data: Data, intercept: bool, standardize: bool) -> tuple[Design, np.ndarray]:
    design, divisor = host_design(data.X, data.weights, intercept, standardize)
    in_range = np.isfinite(design.scale)
    if not (in_range.all() and data.weights.all()):
        check_finite(data.X, "X", data.feature_names)
    if not in_range.all():
        column = column_name(int(np.argmin(in_range)), data.feature_names)
        raise ValueError(f"the scale of {column} of X is too large or too small to square; rescale it")
    return design, divisor


def _on_device(problem: LinearProblem) -> LinearProblem:
    """Move the large arrays once. The small ones stay in NumPy for the bookkeeping."""
    risk = problem.risk
    y, weights, offset = jax.device_put((risk.y, risk.weights, risk.offset))
    risk = dataclasses.replace(risk, y=y, weights=weights, offset=offset)
    return dataclasses.replace(problem, design=problem.design.on_device(), risk=risk)


def _solve(problem: LinearProblem, lams: np.ndarray | Grid, method: Method, settings: Settings, tall: bool) -> Fits:
    lanes = sweep.lanes_for(lams.n_lams if isinstance(lams, Grid) else len(lams), cheap=method.compressed)
    problem, null = _measure(problem, lanes)
    if isinstance(lams, Grid):
        lams = lams.lams(problem, _fit_bounded(problem, null, lanes, settings.limits), tall)
    fits, penalty = Fits.unsolved(lams, null.x), problem.penalty.proximal
    kinked = penalty.l1 > 0 if isinstance(penalty, Elastic) else ~penalty.is_free()
    solve_block = block_solver(method.solver, problem, settings.limits)
    sweep.sweep(solve_block, fits, lanes, null.grad, kinked, settings.limits.report)
    return fits


def _measure(problem: LinearProblem, lanes: int) -> tuple[LinearProblem, Null]:
    """Give the problem its baseline. It takes a full block of equal lanes, so that it compiles nothing of its own."""
    block, null = with_baseline(dataclasses.replace(problem, lam=np.zeros(lanes)))
    baseline = jax.tree.map(lambda array: array[0], block.baseline)
    if not all(np.isfinite(array).all() for array in baseline):
        raise ValueError(
            "the loss or its derivative is not finite at the start, where every coefficient is zero. "
            "Check the scale of y and of the offset, and that the loss is defined at z = offset."
        )
    problem = dataclasses.replace(block, lam=problem.lam, baseline=baseline)
    return problem, Null(null.x[0], null.grad[0], float(null.probe.curvature[0]))


def _fit_bounded(problem: LinearProblem, null: Null, lanes: int, limits: Limits) -> Null:
    """Complete the null model with the coefficients that have a bound but no penalty."""
    penalty = problem.penalty.proximal
    if not isinstance(penalty, Elastic) or not penalty.l1.any():
        return null
    if not np.any((penalty.l1 + penalty.l2 == 0) & ~penalty.is_free()):
        return null
    block = Fits.unsolved(np.full(lanes, ZEROING_LAM), null.x)
    grad = NewtonBlocks(problem, Limits(limits.tol**2, ProximalNewton.default_max_iter, limits.report))(block, None)
    return Null(block.x[0], grad[0], null.curvature)
