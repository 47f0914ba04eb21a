"""One weighting's dual problem, as the engine's loops see it. It has the methods of a `Prepared` linear one."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.lambda_max import LambdaMax
from jaxlearn.engine.prepare import Table
from jaxlearn.engine.state import Lane, Limits, Outcome
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics.arrays import Count, Flag, Scalar, Weights
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.build import Formulation, risk_of
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate
from jaxlearn.problems.certificates.dual import DualPoint
from jaxlearn.problems.dual import BoxProblem, DualProblem, SmoothProblem
from jaxlearn.problems.spaces.columns import Columns
from jaxlearn.problems.task import Start
from jaxlearn.solvers import Solver
from jaxlearn.solvers.dual_loop import DualSolver, DualState
from jaxlearn.solvers.loop import Run
from jaxlearn.status import Status


class PreparedDual(NamedTuple):
    """What all the lambdas of one weighting share.

    Attributes:
        problem: at lam = 1, and without its space.
        embedding: only `within` sets it, so that `vmap` over the weightings makes no copies.
    """

    problem: DualProblem
    solver: DualSolver[DualProblem, DualState]
    status: Count
    embedding: Any = None

    @classmethod
    def of(
        cls, model: Formulation, solver: Solver | None, table: Table, weights: Weights, valid: Flag
    ) -> "PreparedDual":
        assert isinstance(solver, DualSolver)
        embedding, risk = table.X, risk_of(model.loss, table.y, weights, table.offset)
        kind = BoxProblem if isinstance(model.loss, Piecewise) else SmoothProblem
        problem = replace(kind.of(embedding.space, embedding.health.definite, risk, model.intercept), space=None)
        solver.check(problem)
        if model.loss.margin and model.intercept:
            valid &= jnp.any((risk.y > 0) & (weights > 0)) & jnp.any((risk.y < 0) & (weights > 0))
        status = jnp.where(valid & embedding.is_valid, RUNNING, Status.INVALID_INPUT.value)
        return cls(problem, solver, status.astype(jnp.int32))

    def within(self, embedding: Embedding | None) -> "PreparedDual":
        return self._replace(embedding=embedding)

    def problem_at(self, lam: Scalar, support: None = None) -> DualProblem:
        return replace(self.problem, space=self.embedding.space).at(lam * self.embedding.strength)

    def lambda_max(self) -> LambdaMax:
        """A lam at which the fit is nearly a constant."""
        problem, space, strength = self.problem, self.embedding.space, self.embedding.strength
        if isinstance(problem, SmoothProblem):  # as for a linear model
            top = 10 * jnp.where(problem.null_curvature == 0, 1, problem.null_curvature)
        else:  # no prediction can then move by much more than the targets' spread
            top = 1 / problem.spread
        return LambdaMax(jnp.nan_to_num(top * space.variance / strength, posinf=0), jnp.array(False))

    def null(self) -> DualPoint:
        shape, dtype = self.embedding.space.shape, self.problem.lam.dtype
        return DualPoint.uncertified(jnp.zeros(shape.rows, dtype), jnp.zeros(shape.features, dtype))

    def point_from(self, start: Start, lam: Scalar) -> DualPoint:
        """A user's start, made feasible."""
        problem = self.problem_at(lam)
        beta = self.null().x if start.dual_coef is None else jnp.asarray(start.dual_coef)
        if start.dual_coef is not None and isinstance(problem, BoxProblem):
            beta = problem.balance(beta, epsilon(beta) * problem.typical_size(beta) / problem.spread)[0]
        elif isinstance(problem, SmoothProblem):
            beta = beta * (problem.risk.weights > 0)
            beta = beta - problem.intercept * problem.risk.weights * beta.sum()
        w = problem.space.combine(beta) if start.coef is None else start.coef / self.embedding.units
        return DualPoint.uncertified(beta, w)

    def guess(
        self, lams: Float[Array, "2"], before: DualPoint, last: DualPoint, lam: Scalar, support: None
    ) -> DualPoint:
        """A start at this lam from the last fit. Rows at a bound move with the bound, and the others in proportion."""
        start = select(jnp.isfinite(last.x).all() & ~last.infeasible, last, self.null())
        beta, w = start.x, start.w
        old, new = self.problem_at(jnp.where(lams[1] > 0, lams[1], lam)), self.problem_at(lam)
        if isinstance(old, BoxProblem) and isinstance(new, BoxProblem):
            bounded = old.is_bounded(beta)
            beta = jnp.clip(beta * jnp.where(bounded.any(), old.lam / new.lam, 1), new.lower, new.upper)
            beta = jnp.where(bounded, jnp.where(beta > 0, new.upper, new.lower), beta)
        return DualPoint.uncertified(beta, w)

    def begin(self, problem: DualProblem, point: DualPoint) -> DualState:
        return self.solver.begin(problem, point.x, point.w)

    def aim(self, limits: Limits) -> Scalar:
        return limits.aim

    def certify(self, problem: DualProblem, state: DualState) -> Certificate:
        return state.point.certificate

    def reached(self, problem: DualProblem, start: DualPoint, run: Run[DualState]) -> DualPoint:
        return run.state.point

    def kept(self, point: DualPoint, multipliers: bool) -> DualPoint:
        return point._replace(w=None if self.embedding.units is None else point.w, gap=None, certificate=None)  # type: ignore[arg-type]

    def restore(self, fit: Lane, tol: Scalar) -> Outcome:
        problem, point, certificate = self.problem_at(fit.lam), fit.point, fit.certificate
        space, value, gap = problem.space, certificate.value, certificate.gap
        w = point.x if point.w is None else point.w
        has_run = fit.status != Status.INVALID_INPUT.value
        is_infeasible = has_run & point.infeasible
        # K's check allows negative eigenvalues of rounding's size. At a tiny lam they can still make |w|^2 negative.
        is_indefinite = has_run & (point.norm < -space.rounding_error(w) * abs(point.x).sum())
        status = jnp.where(is_indefinite, Status.INDEFINITE.value, fit.status)
        status = jnp.where(is_infeasible, Status.INFEASIBLE.value, status)
        status, gap = self.embedding.health.flagged(status, jnp.where(is_infeasible | is_indefinite, jnp.nan, gap))
        beta, w, intercept, norm = (
            jnp.where(has_run & ~is_infeasible, jnp.where(values == 0, 0, values), jnp.nan)  # no -0.0
            for values in (point.x, w, point.intercept, point.norm)
        )
        value = jnp.where(is_infeasible, jnp.inf, value)
        found = Outcome(
            coef=None,
            intercept=intercept,
            value=value,
            gap=gap,
            residual=certificate.residual,
            status=status,
            n_iter=fit.n_iter,
            dual_coef=beta,
            squared_norm=norm,
        )
        if isinstance(space, Columns):
            found = found._replace(coef=w * self.embedding.units, intercept=intercept - inner(w, space.design.mean))
        if isinstance(problem, BoxProblem):
            margin = jnp.where(problem.definite, 2 / jnp.sqrt(abs(norm)), jnp.nan) if problem.margin else None
            found = found._replace(bounded_support=problem.is_bounded(beta), margin=margin)
        return found
