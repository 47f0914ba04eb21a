"""From checked data to solved lambdas, in one precision."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxlearn.certificates.certificate import RUNNING
from jaxlearn.certificates.linear import with_baseline
from jaxlearn.design.dense import host_design
from jaxlearn.objective import Objective
from jaxlearn.paths import compress, sweep
from jaxlearn.paths.blocks import BlockSolver, DirectBlocks, NewtonBlocks, SolverBlocks
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.grid import Grid, Null
from jaxlearn.paths.inputs import Data
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.build import linear_problem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import Direct, ProximalNewton, Solver
from jaxlearn.status import Status
from jaxlearn.tables import check_finite, column_name
from jaxlearn.trees import cast_floats


class Settings(NamedTuple):
    standardize: bool
    solver: Solver
    automatic: bool  # the user chose no solver, so another may finish
    tol: float
    max_iter: int
    report: sweep.Report


def solve_path(objective: Objective, data: Data, lams: np.ndarray | Grid, settings: Settings, dtype: Any) -> Fits:
    """Solve decreasing lambdas. In the result, x is the coefficients in the data's units, then the intercept."""
    with jax.enable_x64(dtype == np.float64), np.errstate(all="ignore"):
        problem, divisor = _build(objective, data, settings.standardize, dtype)
        settings.solver.check(problem)
        fits = _solve(problem, lams, settings, tall=np.count_nonzero(data.weights) > data.X.shape[1])
    p = data.X.shape[1]
    intercept = fits.x[:, -1] - fits.x @ problem.design.mean if objective.intercept else np.zeros_like(fits.lam)
    coef = fits.x[:, :p] / divisor[:p] + 0.0  # adding zero turns -0.0 into 0.0
    penalty = problem.penalty.proximal
    if settings.standardize and isinstance(penalty, Elastic):
        # Dividing a scaled bound may round it to the wrong side of the user's.
        own = linear_problem(objective, problem.design, data.y, problem.risk.weights, 0.0, 0.0).penalty.proximal
        assert isinstance(own, Elastic)
        coef = np.where(fits.x[:, :p] <= penalty.lower[:p], own.lower[:p], coef)
        coef = np.where(fits.x[:, :p] >= penalty.upper[:p], own.upper[:p], coef)
    return dataclasses.replace(fits, x=np.column_stack([coef, intercept]))


def _build(objective: Objective, data: Data, standardize: bool, dtype: Any) -> tuple[LinearProblem, np.ndarray]:
    weights = data.weights.astype(dtype)
    design, divisor = host_design(data.X, weights, objective.intercept, standardize)
    in_range = np.isfinite(design.scale)
    if not (in_range.all() and weights.all()):
        check_finite(data.X, "X", data.feature_names)
    if not in_range.all():
        column = column_name(int(np.argmin(in_range)), data.feature_names)
        raise ValueError(f"the scale of {column} of X is too large or too small to square in {weights.dtype}; rescale it")
    problem = linear_problem(objective, design, data.y, weights, data.offset.astype(dtype), np.zeros((), dtype))
    penalty = problem.penalty.proximal
    if not penalty.is_feasible():
        raise ValueError("the penalty's boxes have no point in common")
    if standardize and isinstance(penalty, Elastic):
        scaled = dataclasses.replace(penalty, lower=penalty.lower * divisor, upper=penalty.upper * divisor)
        problem = eqx.tree_at(lambda p: p.penalty.proximal, problem, scaled)
    return problem, divisor


def _solve(problem: LinearProblem, lams: np.ndarray | Grid, settings: Settings, tall: bool) -> Fits:
    solver, tol, max_iter = settings.solver, settings.tol, settings.max_iter
    tuned = type(solver) is ProximalNewton
    compressed = None
    if tuned and problem.lam.dtype == np.float64 and compress.is_worthwhile(problem.risk.loss, *problem.design.to_array().shape):
        compressed = compress.compress(problem)
    lanes = sweep.lanes_for(lams.n_lams if isinstance(lams, Grid) else len(lams))
    first, null = _measure(_on_device(problem if compressed is None else compressed.problem), lanes)
    if isinstance(lams, Grid):
        lams = lams.lams(first, _fit_bounded(first, null, lanes, tol), tall)

    fits = Fits.unsolved(lams, null.x)
    penalty = first.penalty.proximal
    sparse = penalty.l1 > 0 if isinstance(penalty, Elastic) else ~penalty.is_free()
    sweep.sweep(_block_solver(first, settings), fits, null.grad, sparse, settings.report)

    # What a shortcut could not certify is finished by Newton steps on the data as given.
    unsure = ~fits.converged & (fits.n_iter < max_iter) & settings.automatic & isinstance(solver, Direct)
    if compressed is not None:
        rounding = compressed.rounding(fits.x)
        fits.gap += rounding
        unsure = ~((rounding <= 0.01 * tol * fits.value) & ~(fits.gap > tol * fits.value)) | (fits.status == Status.PRECISION)
        first = dataclasses.replace(_on_device(problem), baseline=first.baseline) if unsure.any() else first
    settings.report(-int(np.sum(unsure & fits.converged)))
    fits.status[unsure] = RUNNING
    fits.x[unsure & ~np.isfinite(fits.value)] = null.x
    sweep.finish(NewtonBlocks(first, tol, max_iter), fits, settings.report)
    return fits


def _on_device(problem: LinearProblem) -> LinearProblem:
    """Move the large arrays once. The small ones stay in NumPy for the bookkeeping."""
    return eqx.tree_at(lambda p: (p.design.matrix, p.risk), problem, replace_fn=_put_arrays)


def _put_arrays(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.device_put(leaf) if eqx.is_array(leaf) else leaf, tree)


def _block_solver(problem: LinearProblem, settings: Settings) -> BlockSolver:
    solver = cast_floats(settings.solver, problem.lam.dtype, np)
    if type(solver) is ProximalNewton:
        return NewtonBlocks(problem, settings.tol, settings.max_iter)
    if type(solver) is Direct:
        return DirectBlocks(problem, settings.tol, settings.max_iter)
    return SolverBlocks(solver, problem, settings.tol, settings.max_iter)


def _measure(problem: LinearProblem, lanes: int) -> tuple[LinearProblem, Null]:
    """Give the problem its baseline. It takes a full block of equal lanes, so that it compiles nothing of its own."""
    block, null = with_baseline(dataclasses.replace(problem, lam=np.zeros(lanes, problem.lam.dtype)))
    baseline = jax.tree.map(lambda array: array[0], block.baseline)
    if not all(np.isfinite(array).all() for array in baseline):
        raise ValueError(
            "the loss or its derivative is not finite at the start, where every coefficient is zero. "
            "Check the scale of y and of the offset, and that the loss is defined at z = offset."
        )
    return dataclasses.replace(problem, baseline=baseline), Null(null.x[0], null.grad[0], float(null.probe.curvature[0]))


def _fit_bounded(problem: LinearProblem, null: Null, lanes: int, tol: float) -> Null:
    """Complete the null model with the coefficients that have a bound but no penalty."""
    penalty = problem.penalty.proximal
    if not (isinstance(penalty, Elastic) and penalty.l1.any() and np.any((penalty.l1 + penalty.l2 == 0) & ~penalty.is_free())):
        return null
    block = Fits.unsolved(np.full(lanes, np.finfo(null.x.dtype).max ** 0.25), null.x)
    grad = NewtonBlocks(problem, tol**2, ProximalNewton.default_max_iter)(block, None)
    return Null(block.x[0], grad[0], null.curvature)
