"""From checked data and a batch of weightings of its rows to one problem, and from its solutions back to a `Path`."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from scipy import sparse

from jaxlearn.design import Design
from jaxlearn.design.dense import device_design, host_design
from jaxlearn.design.recentred import recentre
from jaxlearn.design.sharded import beside_rows
from jaxlearn.design.sparse import sparse_design
from jaxlearn.hardware import mesh_of
from jaxlearn.lanes import stack_groups, stack_on_device
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.paths import padding
from jaxlearn.paths.compress import Compressed, compress
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.inputs import Data
from jaxlearn.paths.request import Request
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.build import linear_problem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path
from jaxlearn.status import Status
from jaxlearn.tables import column_name


class Prepared(NamedTuple):
    """A problem in NumPy, with one group for each weighting.

    Attributes:
        divisor: x is the coefficients times this.
        penalty: before its box was scaled to match.
        resolved: for each group, whether the design has enough digits for it. If not, it must be prepared alone.
    """

    request: Request
    problem: LinearProblem
    divisor: np.ndarray
    penalty: FlatPenalty
    resolved: np.ndarray
    compressed: Compressed | None

    def restore(self, fits: Fits) -> Path:
        """The fits in the data's own units."""
        data, problem = self.request.data, dataclasses.replace(self.problem, lam=fits.lam * self.request.relax)
        x, intercept = problem.canonical(fits.x), problem.reported(fits.x).intercept
        if self.request.standardize:
            x = self.penalty.unscale(x, self.divisor) if isinstance(self.penalty, Elastic) else x / self.divisor
        coef = dataclasses.replace(problem, raw=True).unpack(x).coef[:, :, : data.X.shape[1]]
        if self.compressed is not None:
            rounding, allowed = self.compressed.rounding(coef), self.request.tol * fits.value
            fits.gap += rounding
            unsure = (rounding > 0.01 * allowed) | (fits.gap > allowed)
            fits.status[unsure & (fits.status == Status.CONVERGED)] = Status.PRECISION
        return Path(
            coef=coef + 0.0,  # adding zero turns -0.0 into 0.0
            intercept=intercept + 0.0,
            lam=fits.lam,
            value=fits.value,
            gap=fits.gap,
            residual=fits.residual,
            status=fits.status,
            n_iter=fits.n_iter,
            labels=data.labels,
            feature_names=data.feature_names,
        )


def prepare(request: Request, counts: np.ndarray, compressed: bool = False, padded: bool = False) -> Prepared:
    """Row g of `counts` multiplies the data's weights for group g."""
    objective, data = request.objective, request.data
    if not (counts.all(axis=0) & (data.weights > 0)).all():  # a row that is left out shows in no column's scale
        data.check_finite()
    extra = padding.extra_columns(data, objective) if padded else 0
    small = compress(data, counts, objective.intercept, request.standardize, extra) if compressed else None
    if small is None:
        if padded:
            data, counts = padding.pad(data, counts, extra)
        weights = counts * data.weights
        weights /= weights.sum(axis=1, keepdims=True)
        centre = is_shiftless(objective.loss)
        design, divisor, resolved = build_design(data, weights, objective.intercept, request.standardize, centre, extra)
        y, weights, offset = data.y, weights[:, None], data.offset
    else:
        design, divisor, resolved = small.design, small.divisor, small.resolved[:, 0]
        y, weights, offset = np.zeros(small.y.shape[-1]), np.full_like(small.y, 1 / small.y.shape[-1]), -small.y
    problem = linear_problem(objective, design, y, weights, offset, np.zeros(()), extra)

    penalty, divisor = problem.penalty.proximal, divisor.repeat(objective.loss.outputs or 1, axis=-1)
    if not penalty.is_feasible():
        raise ValueError("the penalty's boxes have no point in common")
    scaled = penalty.with_scaled_box(divisor) if request.standardize and isinstance(penalty, Elastic) else penalty
    problem = eqx.tree_at(lambda problem: problem.penalty.proximal, problem, scaled.suited_to(problem.design.scale))
    return Prepared(request, problem, divisor, penalty, resolved, small)


def build_design(
    data: Data, weights: np.ndarray, intercept: bool, standardize: bool, centre: bool = False, extra: int = 0
) -> tuple[Design, np.ndarray, np.ndarray]:
    """One copy of X serves all the groups. A dense one gets `extra` columns of zeros."""
    X, alone = data.X, len(weights) == 1
    shared: Any
    if sparse.issparse(X):
        shared, divisor = sparse_design(X, weights.mean(axis=0), intercept, centre), None
    elif isinstance(X, jax.Array):
        shared = device_design(X, weights.mean(axis=0), intercept, centre)
        divisor = None if standardize else np.ones(shared.size)
    else:
        shared, divisor = host_design(X, weights.mean(axis=0), intercept, standardize and alone, centre, extra)
    _require_in_range(shared, data)
    if alone and divisor is not None:
        return shared, divisor, np.ones(1, bool)
    return recentre(X, shared, weights, intercept, standardize)


def _require_in_range(design: Design, data: Data) -> None:
    in_range = np.isfinite(design.scale)
    if not in_range.all():
        data.check_finite()
        column = column_name(int(np.argmin(in_range)), data.feature_names)
        raise ValueError(f"the scale of {column} of X is too large or too small to square; rescale it")


def ready(problem: LinearProblem) -> LinearProblem:
    """Add the free basis, and move the large arrays once. The small ones stay in NumPy for the bookkeeping."""
    alike = problem.free_columns()[0].size == problem.intercept  # at most the intercept, whose column all groups share
    alike &= problem.penalty.free_directions() is None
    bases: list[Any] = [
        problem.group(g).with_free_basis().free for g in range(1 if alike else len(problem.risk.weights))
    ]
    risk, free = problem.risk, bases[0]
    if len(bases) > 1:
        columns = (stack_groups if mesh_of(bases) is None else stack_on_device)([basis.columns for basis in bases])
        free = stack_groups([basis._replace(columns=None) for basis in bases])._replace(columns=columns)
    if not problem.design.is_sparse:
        weights, offset = beside_rows(problem.design, (risk.weights, risk.offset), -1)
        risk = dataclasses.replace(risk, y=beside_rows(problem.design, risk.y, 0), weights=weights, offset=offset)
        free = free._replace(columns=beside_rows(problem.design, free.columns, -2))
    # These are static, so each value would compile again. Only a solver's `check` reads them.
    problem = dataclasses.replace(problem, description="", differentiable=False, ridge=False)
    return dataclasses.replace(problem, design=problem.design.on_device(), risk=risk, free=free)
