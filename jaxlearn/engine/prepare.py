"""From a table and one weighting of its rows to a problem, and from that problem's solutions back to coefficients."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.arrays import Count, Flag, Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.certificates.certificate import RUNNING
from jaxlearn.costs import Shape
from jaxlearn.engine.families import Family, family_of
from jaxlearn.engine.gram import Moments, Reduced, rounding_error
from jaxlearn.engine.plan import Method, Scope
from jaxlearn.engine.state import Lane
from jaxlearn.engine.subproblems import RowSpace
from jaxlearn.operators import Dense, Operator, Sparse, SparseMatrix
from jaxlearn.operators.base import or_one
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.build import Model
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import Solver
from jaxlearn.status import Status
from jaxlearn.trees import PyTree, replace


class Table(NamedTuple):
    """The data that all the weightings share. `Moments` stand for all three, and weight parts in place of rows."""

    X: Matrix | SparseMatrix | Moments
    y: PyTree = None
    offset: Predictions | None = None


class Prepared(NamedTuple):
    """What all the lambdas of one weighting share.

    Attributes:
        solver: one that sees the whole problem, or None.
        status: RUNNING, or why nothing can be fitted.
        divisor: x is the coefficients times this.
        penalty: before its bounds were scaled to match.
        gram_sizes: those of a `Reduced` table.
    """

    problem: LinearProblem
    family: Family
    solver: Solver | None
    status: Count
    divisor: Vector
    penalty: FlatPenalty
    row_space: RowSpace | None
    gram_sizes: Vector | None

    def as_solved(self, lam: Scalar) -> LinearProblem:
        """The problem in the coordinates of its solver."""
        return replace(self.problem, lam=lam, raw=self.solver is not None and not self.solver.centred)


def shape_of(X: Matrix | SparseMatrix, model: Model) -> Shape:
    entries = X.by_column.values.size if isinstance(X, SparseMatrix) else None
    return Shape(X.shape[0], X.shape[1] + model.intercept, model.loss.outputs or 1, entries)


def design_of(X: Matrix | SparseMatrix, weights: Weights, intercept: bool, centre: bool) -> tuple[Operator, Vector]:
    """The design, and each column's standard deviation."""
    if isinstance(X, SparseMatrix):
        return Sparse.of(X.astype(weights.dtype), weights, intercept, centre)
    return Dense.of(X.astype(weights.dtype), weights, intercept, centre)


def prepare(
    method: Method, model: Model, solver: Solver | None, table: Table, weights: Weights, standardize: Flag, valid: Flag
) -> tuple[Prepared, Vector]:
    """Also return the size of each column as it came, for a check that it can be squared."""
    (X, y, offset), status, gram_sizes = table, jnp.int32(RUNNING), None
    design: Operator
    if isinstance(X, Moments):
        design, deviation, targets, gram_sizes, resolved = Reduced.of(X, weights, model.intercept)
        y, weights, offset = 0 * targets, jnp.full_like(targets, 1 / len(targets)), -targets
        status = jnp.where(resolved, status, Status.PRECISION.value)
    else:
        design, deviation = design_of(X, weights, model.intercept, model.centres)
    divisor = jnp.where(standardize, or_one(deviation), 1)
    problem = replace(model.problem(design.divided_by(divisor), y, weights, offset), shards=method.shards)

    penalty, divisor = problem.penalty.proximal, divisor.repeat(model.loss.outputs or 1)
    scaled = penalty.with_scaled_box(divisor) if isinstance(penalty, Elastic) else penalty
    problem = problem.with_proximal(scaled.suited_to(problem.scale()))
    if solver is not None:
        solver.check(problem)
        solver = solver._prepared(problem)
    problem, family = family_of(problem.with_free_basis())
    status = jnp.where(penalty.is_feasible(), status, Status.INFEASIBLE.value)
    status = jnp.where(valid & penalty.is_valid(), status, Status.INVALID_INPUT.value)
    row_space = RowSpace.of(problem) if method.scope is Scope.ROW_SPACE else None
    return Prepared(problem, family, solver, status, divisor, penalty, row_space, gram_sizes), design.scale


class Solution(NamedTuple):
    """One fit, in the data's own units. `coef` includes any padding."""

    coef: Vector
    intercept: Scalar
    value: Scalar
    gap: Scalar
    residual: Scalar
    status: Count
    n_iter: Count
    multipliers: Weights | None


def restore(prepared: Prepared, fit: Lane, tol: Scalar) -> Solution:
    problem, penalty, status = prepared.as_solved(fit.lam), prepared.penalty, fit.status
    x, intercept = problem.canonical(fit.point.x), problem.reported(fit.point.x).intercept
    x = penalty.unscale(x, prepared.divisor) if isinstance(penalty, Elastic) else x / prepared.divisor
    coef, (value, gap, residual) = problem.unpack(x).coef, fit.certificate[:3]
    if prepared.gram_sizes is not None:
        error = rounding_error(prepared.gram_sizes, coef)
        gap = gap + error
        unsure = (error > 0.01 * tol * value) | (gap > tol * value)
        status = jnp.where(unsure & (status == Status.CONVERGED.value), Status.PRECISION.value, status)
    is_refused = jnp.isnan(value) & (status != Status.NOT_FINITE.value)
    coef, intercept = (
        jnp.where(is_refused, jnp.nan, jnp.where(own == 0, 0, own)) for own in (coef, intercept)
    )  # no -0.0
    return Solution(coef, intercept, value, gap, residual, status, fit.n_iter, fit.point.multipliers)
