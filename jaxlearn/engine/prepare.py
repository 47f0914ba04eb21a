"""From a table and one weighting of its rows to a problem, and from that problem's solutions back to coefficients."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.annotations import HasShape
from jaxlearn.engine.families import Family, Nonsmooth, Smooth
from jaxlearn.engine.gram import GramRows, Moments, rounding_error
from jaxlearn.engine.lambda_max import LambdaMax, lambda_max
from jaxlearn.engine.method import Method, Scope
from jaxlearn.engine.state import Lane, Limits, Outcome, Point
from jaxlearn.engine.subproblems import RowSpace
from jaxlearn.losses.profiled import ProfiledRisk
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Count, Flag, FlagLike, Matrix, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import lane_by_lane
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.operators import Dense, Design, Sparse, SparseMatrix, matrix_free
from jaxlearn.operators.base import or_one
from jaxlearn.penalties.flat import Elastic, FlatPenalty
from jaxlearn.problems.build import Formulation
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.task import Start
from jaxlearn.solvers import Solver
from jaxlearn.solvers.base import StateT
from jaxlearn.solvers.loop import Run
from jaxlearn.status import Status

MAX_REACH = 10.0  # how far an extrapolation may go, in lengths of the stretch that it is taken from


class Table(NamedTuple):
    """The data that all the weightings share. `Moments` include y and the offset, and take one weight per part."""

    X: Any  # an array, a `SparseMatrix`, `Moments`, or the `Embedding` of a dual problem
    y: PyTree = None
    offset: Any = None


class Prepared(NamedTuple):
    """What all the lambdas of one weighting share.

    Attributes:
        solver: a solver that sees the whole problem, or None for the engine's own.
        status: RUNNING, or why nothing can be fitted.
        divisor: x is the coefficients times this.
        penalty: the proximal part, before its bounds were multiplied by the divisor.
        gram_sizes: the `sizes` of `GramRows`, if the problem is posed on those.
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

    def within(self, embedding: object) -> "Prepared":
        """Does nothing: unlike those of `PreparedDual`, these weightings share no embedding."""
        return self

    def problem_at(self, lam: Scalar, support: Vector | None = None) -> LinearProblem:
        """With `support`, only the features that are nonzero in it may be used."""
        problem = self.as_solved(lam)
        if support is not None:
            problem = problem.with_proximal(
                problem.penalty.proximal.on_support_of(support, problem.design.shape.outputs)
            )
        return problem.at(lam)

    def lambda_max(self) -> LambdaMax:
        return lambda_max(self.problem, self.family)

    def null(self) -> Point:
        null = self.family.null
        return null._replace(x=self.as_solved(self.problem.lam).uncentre(null.x))

    def point_from(self, start: Start, lam: Scalar) -> Point:
        problem = self.as_solved(lam)
        assert start.coef is not None and start.intercept is not None
        coef = self.divisor[: start.coef.size].reshape(start.coef.shape) * start.coef
        x, null = problem.pack((coef, jnp.asarray(start.intercept))), self.null().x
        if start.is_hint:
            x = problem.feasible(jnp.where(problem.design.gram_diagonal(problem.risk.weights) > 0, x, 0))
            x = jnp.where(problem.value(x) <= problem.value(null), x, null)
        return self.family.null._replace(x=x)

    def guess(self, lams: Float[Array, "2"], before: Point, last: Point, lam: Scalar, support: Vector | None) -> Point:
        """A start at this lam, extrapolated linearly from two fits. That is exact between the lasso's knots."""
        penalty = self.problem.penalty.proximal
        if support is not None:
            return last._replace(x=support)
        if last.multipliers is not None:
            return last._replace(multipliers=last.multipliers.rescaled(jnp.where(lams[1] > 0, lam / lams[1], 1)))
        if not penalty.convex:
            return last
        reach = jnp.where(lams[0] > lams[1], jnp.minimum((lams[1] - lam) / (lams[0] - lams[1]), MAX_REACH), 0)
        x, grad = last.x + reach * (last.x - before.x), last.grad + reach * (last.grad - before.grad)
        return Point(jnp.where(penalty.has_kink_at_zero() & (x * jnp.sign(last.x) <= 0), 0, x), grad)

    def begin(self, problem: LinearProblem, point: Point) -> object:
        assert self.solver is not None
        return self.solver.init(problem, problem.feasible(point.x))

    def aim(self, limits: Limits) -> Scalar:
        return limits.tol

    def certify(self, problem: LinearProblem, state: object) -> Certificate:
        return self.family.certify_iterate(problem, state)

    def reached(self, problem: LinearProblem, start: Point, run: Run[StateT]) -> Point:
        return start._replace(x=run.x, multipliers=self.family.multipliers(problem, run.state))

    def kept(self, point: Point, multipliers: bool) -> Point:
        """What `restore` needs."""
        return Point(point.x, None, point.multipliers if multipliers else None)  # type: ignore[arg-type]

    def restore(self, fit: Lane, tol: Scalar) -> Outcome:
        problem, penalty, status = self.as_solved(fit.lam), self.penalty, fit.status
        x, intercept = problem.canonical(fit.point.x), problem.reported(fit.point.x).intercept
        x = penalty.unscale(x, self.divisor) if isinstance(penalty, Elastic) else x / self.divisor
        coef, value, gap = problem.unpack(x).coef, fit.certificate.value, fit.certificate.gap
        if self.gram_sizes is not None:
            error = rounding_error(self.gram_sizes, coef)
            gap = gap + error
            unsure = (error > 0.01 * tol * value) | (gap > tol * value)
            status = jnp.where(unsure & (status == Status.CONVERGED.value), Status.PRECISION.value, status)
        is_refused = jnp.isnan(value) & (status != Status.NOT_FINITE.value)

        def reported(values: Array) -> Array:
            return jnp.where(is_refused, jnp.nan, jnp.where(values == 0, 0, values))  # no -0.0

        intercept, parameters = reported(intercept), None
        if isinstance(problem.risk, ProfiledRisk):
            parameters = lane_by_lane(_loss_parameters, problem, fit.point.x + 0 * intercept)  # NaN if it is refused
        return Outcome(
            coef=reported(coef),
            intercept=intercept,
            value=value,
            gap=gap,
            residual=fit.certificate.residual,
            status=status,
            n_iter=fit.n_iter,
            loss_parameters=parameters,
            multipliers=fit.point.multipliers,
        )


def _loss_parameters(problem: LinearProblem, x: Vector) -> dict[str, Array]:
    """The loss's fitted parameters. If the columns were centred without an intercept, these absorb their means."""
    assert isinstance(problem.risk, ProfiledRisk)
    return problem.risk.parameters(problem.predictions(x) + (0 if problem.intercept else inner(problem.design.mean, x)))


def shape_of(X: HasShape, extra_columns: int = 0, outputs: int = 1) -> Shape:
    entries = None
    if isinstance(X, SparseMatrix):
        entries = X.by_column.values.size
    elif isinstance(X, matrix_free.Operator):
        entries = storage.operator_entries(*X.shape)
    return Shape(X.shape[0], X.shape[1] + extra_columns, outputs, entries)


def design_of(
    X: Matrix | SparseMatrix, weights: Weights, intercept: bool, centre: bool, is_sharded: bool = False
) -> tuple[Design, Vector]:
    """The design, and each column's standard deviation."""
    if isinstance(X, SparseMatrix):
        return Sparse.of(X.astype(weights.dtype), weights, intercept, centre)
    if isinstance(X, matrix_free.Operator):
        return matrix_free.Products.of(X.astype(weights.dtype), weights, intercept, centre)
    design, deviation = Dense.of(X, weights, intercept, centre)
    return replace(design, is_sharded=is_sharded), deviation


def prepare(
    method: Method,
    model: Formulation,
    solver: Solver | None,
    table: Table,
    weights: Weights,
    standardize: FlagLike,
    valid: Flag,
    lowest_lam: Scalar,
) -> tuple[Prepared, Vector]:
    """Prepare one weighting. Also return each column's original size, to check that its square is in range."""
    X, y, offset = table.X, table.y, table.offset
    status, gram_sizes = jnp.int32(RUNNING), None
    design: Design
    if isinstance(X, Moments):
        rows = GramRows.of(X, weights, model.intercept)
        design, deviation, gram_sizes = rows.design, rows.deviation, rows.sizes
        y, weights, offset = 0 * rows.y, jnp.full_like(rows.y, 1 / len(rows.y)), -rows.y
        status = jnp.where(rows.resolved, status, Status.PRECISION.value)
    else:
        design, deviation = design_of(X, weights, model.intercept, model.centres, method.shards > 1)
    divisor = jnp.where(standardize, or_one(deviation), 1)
    problem = model.problem(design.divided_by(divisor), y, weights, offset)
    problem = replace(problem, shards=method.shards, algebra=method.algebra)

    penalty, divisor = problem.penalty.proximal, divisor.repeat(model.loss.outputs or 1)
    problem = replace(problem, penalty=problem.penalty.standardized(divisor))
    problem = problem.with_proximal(problem.penalty.proximal.suited_to(problem.scale()))
    if solver is not None:
        problem = problem.indexed()
        solver.check(problem)
        solver = solver._prepared(problem)
    problem, family = (Nonsmooth if model.by_multipliers else Smooth).of(problem.with_free_basis())
    if method.may_be_unpenalized:
        # In float32 the multipliers' rounding can exceed a small lam, so any fit may be unpenalized in effect.
        is_coarse = model.by_multipliers and weights.dtype == jnp.float32
        problem = problem.with_whitening((lowest_lam == 0) | ~problem.penalty.holds(lowest_lam) | is_coarse)
    status = jnp.where(penalty.is_feasible(), status, Status.INFEASIBLE.value)
    status = jnp.where(valid & problem.penalty.is_valid(), status, Status.INVALID_INPUT.value)
    row_space = RowSpace.of(problem) if method.scope is Scope.ROW_SPACE else None
    prepared = Prepared(
        problem=problem,
        family=family,
        solver=solver,
        status=status,
        divisor=divisor,
        penalty=penalty,
        row_space=row_space,
        gram_sizes=gram_sizes,
    )
    return prepared, design.scale
