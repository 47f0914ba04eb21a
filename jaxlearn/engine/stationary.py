"""One weighting's model, or the function of `minimize_path`, as the engine's loops see it.

It has the methods of a `Prepared` linear problem. Its fits are stationary points, and its lambdas rise: at a large lam
a network's weights fall to zero, where its gradient vanishes, and no smaller lam would bring them back.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.engine.lambda_max import LambdaMax
from jaxlearn.engine.prepare import Table
from jaxlearn.engine.state import Lane, Outcome
from jaxlearn.losses.profiled import ProfiledRisk
from jaxlearn.models import layout_of
from jaxlearn.numerics.arrays import Count, Flag, FlagLike, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import lane_by_lane, select
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.algebra import LinearAlgebra
from jaxlearn.problems.build import risk_of
from jaxlearn.problems.certificates.certificate import RUNNING
from jaxlearn.problems.certificates.function import with_baseline
from jaxlearn.problems.function import FunctionProblem, PytreeProblem
from jaxlearn.problems.nonlinear import ModelFormulation, ModelProblem, only_rows, scaling_of
from jaxlearn.results.fitted_model import Scaling
from jaxlearn.solvers import Solver
from jaxlearn.status import Status


class StartedFunction(NamedTuple):
    """What `minimize_path` has in place of a formulation."""

    problem: FunctionProblem
    start: Vector


class DescentPoint(NamedTuple):
    """Where one lambda's fit stands."""

    x: Vector
    target: Scalar  # the violation at which its decrement is due. It is infinite before the first fit.


class PreparedStationary(NamedTuple):
    """What all the lambdas of one weighting share.

    Attributes:
        problem: at lam = 0.
        status: RUNNING, or why nothing can be fitted.
        scaling: of a model's rows.
    """

    problem: PytreeProblem
    solver: Solver
    status: Count
    start: Vector
    scaling: Scaling | None = None

    @classmethod
    def of(cls, problem: PytreeProblem, start: Vector, solver: Solver, valid: Flag) -> "PreparedStationary":
        solver.check(problem)
        penalty = problem.penalty.proximal.suited_to(problem.scale())
        problem = replace(problem, penalty=replace(problem.penalty, proximal=penalty), lam=0 * problem.lam)
        status = jnp.where(penalty.is_feasible(), RUNNING, Status.INFEASIBLE.value)
        status = jnp.where(valid & penalty.is_valid() & jnp.isfinite(start).all(), status, Status.INVALID_INPUT.value)
        start = problem.feasible(start)
        return cls(with_baseline(problem, start), solver._prepared(problem), status.astype(jnp.int32), start)

    @classmethod
    def of_model(
        cls,
        formulation: ModelFormulation,
        algebra: LinearAlgebra,
        solver: Solver,
        table: Table,
        weights: Weights,
        standardize: FlagLike,
        valid: Flag,
    ) -> "PreparedStationary":
        X, layout = only_rows(table.X.astype(weights.dtype), weights > 0), layout_of(formulation.start)
        scaling = scaling_of(X, weights, standardize)
        problem = ModelProblem(
            penalty=formulation.penalty,
            lam=jnp.zeros((), weights.dtype),
            description=formulation.description,
            differentiable=formulation.differentiable,
            algebra=algebra,
            layout=layout,
            risk=risk_of(formulation.loss, table.y, weights, table.offset, order=1),
            X=scaling.apply(X),
        )
        start = problem.with_best_intercept(problem.feasible(layout.pack(formulation.start)))
        return cls.of(problem.indexed(), start, solver, valid)._replace(scaling=scaling)

    def within(self, embedding: object) -> "PreparedStationary":
        """There is no kernel to embed in."""
        return self

    def problem_at(self, lam: Scalar, support: None = None) -> PytreeProblem:
        return replace(self.problem, lam=lam)

    def measured_at(self, lam: Scalar) -> PytreeProblem:
        """With the start's violation at this lam, if that is larger than at 0. Either one may vanish."""
        problem = with_baseline(self.problem_at(lam), self.start)
        return replace(problem, start_violation=jnp.maximum(problem.start_violation, self.problem.start_violation))

    def starts_finite(self) -> Flag:
        value, grad = self.problem.smooth_value_and_grad(self.start)
        return jnp.isfinite(value) & jnp.isfinite(grad).all()

    def lambda_max(self) -> LambdaMax:
        """Unknown, until `thinning.py` has searched for it."""
        return LambdaMax(0 * self.problem.lam, jnp.array(False))

    def null(self) -> DescentPoint:
        return DescentPoint(self.start, jnp.full_like(self.problem.lam, jnp.inf))

    def guess(
        self, lams: Float[Array, "2"], before: DescentPoint, last: DescentPoint, lam: Scalar, support: None
    ) -> DescentPoint:
        """The last fit, or its linear extrapolation if that is lower. A path may jump, or leave the domain."""
        problem, reach = self.problem_at(lam), (lam - lams[1]) / (lams[1] - lams[0])
        x = last.x + reach * (last.x - before.x)
        x = problem.feasible(jnp.where(problem.penalty.proximal.has_kink_at_zero() & (last.x == 0), 0, x))
        return last._replace(x=select(problem.value(x) < problem.value(last.x), x, last.x))

    def begin(self, problem: PytreeProblem, point: DescentPoint) -> object:
        return self.solver.init(problem, point.x)

    def kept(self, point: DescentPoint, multipliers: bool) -> DescentPoint:
        """A point has no multipliers to drop."""
        return point

    def restore(self, fit: Lane, tol: Scalar) -> Outcome:
        """The fit as a result will hold it, with the flat parameters as `coef`."""
        problem, certificate = self.problem_at(fit.lam), fit.certificate
        x = select(self.status == RUNNING, jnp.where(fit.point.x == 0, 0, fit.point.x), jnp.nan * self.start)  # no -0.0
        found = Outcome(
            x, 0 * fit.lam, certificate.value, certificate.gap, certificate.residual, fit.status, fit.n_iter
        )
        if not isinstance(problem, ModelProblem):
            return found
        intercept, outputs = problem.unpack(x).intercept, problem.risk.loss.outputs
        if isinstance(problem.risk, ProfiledRisk):
            found = found._replace(loss_parameters=lane_by_lane(_loss_parameters, problem, x))
        if intercept is None:
            return found._replace(intercept=jnp.zeros(outputs or (), x.dtype), scaling=self.scaling)
        return found._replace(coef=x[: -intercept.size], intercept=intercept, scaling=self.scaling)


def _loss_parameters(problem: ModelProblem, x: Vector) -> dict[str, Array]:
    assert isinstance(problem.risk, ProfiledRisk)
    return problem.risk.parameters(problem.predictions(x))
