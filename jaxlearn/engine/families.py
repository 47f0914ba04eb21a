"""What differs between proximal Newton and the method of multipliers: the solver, certificate and null model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.engine.multipliers import WIDTHS, known_multipliers, rounded_off, shows_kinks
from jaxlearn.engine.state import Limits, Point
from jaxlearn.engine.subproblems import Orthonormal, Subproblem
from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.lanes import select, take_lanes
from jaxlearn.numerics.linalg import inner, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.certificates import linear
from jaxlearn.problems.certificates.balanced import certify_balanced
from jaxlearn.problems.certificates.certificate import Certificate
from jaxlearn.problems.certificates.nonsmooth import certify_nonsmooth
from jaxlearn.problems.duals import Duals, has_closed_dual
from jaxlearn.problems.gap_scale import GapScale
from jaxlearn.problems.kinks import KinkedRows
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.solvers import loop
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solvers.proximal_newton import BlockNewton, NewtonState, SharedHessian
from jaxlearn.solvers.splitting import KeptHessian, SplitState, Splitting, first_duals, gradient

Memory = SharedHessian | KeptHessian | None  # what a solver keeps from one run to the next


class Smooth(NamedTuple):
    """Proximal Newton, until a forecast of the certificate says that it is time to ask for one.

    Attributes:
        null: the fit with every penalized coefficient at zero, or as near to it as the constraints allow.
        curvature: the loss's mean second derivative there.
    """

    null: Point
    curvature: Scalar

    @classmethod
    def of(cls, problem: LinearProblem) -> tuple[LinearProblem, "Smooth"]:
        problem, null = linear.with_baseline(problem)
        return problem, cls(Point(null.x, null.grad), null.probe.curvature)

    def targets(self, problem: LinearProblem, limits: Limits) -> tuple[Scalar, Scalar]:
        """The error at which a fit has converged, and the one that its solver aims at."""
        enough = jnp.where(problem.gap_closes & linear.has_gap(problem), limits.aim, limits.tol)
        # With nearly dependent columns a small residual can leave a large error, so without a dual bound aim lower.
        aim = enough if problem.penalty.has_dual else limits.tol**1.5
        return enough, jnp.where(problem.penalty.gap_closes(problem.lam), aim, limits.tol**2)

    def blank_memory(self, part: LinearProblem) -> SharedHessian:
        return SharedHessian.blank(part)

    def begin(
        self, part: LinearProblem, x: Vector, point: Point, memory: Memory, axis_name: str | None
    ) -> tuple[BlockNewton, LinearProblem, NewtonState]:
        assert isinstance(memory, SharedHessian)
        solver = BlockNewton(axis_name)
        return solver, part, solver._resume(part, x, memory)

    def memory(self, state: NewtonState) -> SharedHessian:
        return state.shared

    def monitor(self, part: LinearProblem, state: NewtonState) -> Certificate:
        return linear.forecast(part, state.x, state.value, state.grad)

    def conclude(
        self,
        whole: LinearProblem,
        sub: Subproblem,
        part: LinearProblem,
        run: loop.Run[NewtonState],
        enough: Scalar,
        fits_null: bool,
    ) -> tuple[Point, Certificate]:
        """The point where a run on the subproblem ended, and what is proven about it on the whole."""
        x = part.canonical(run.x)
        x, grad, certificate = linear.fit_unpenalized_and_certify(whole, sub.back(whole, x), part.predictions(x))
        return Point(x, grad), certificate

    def certify_iterate(self, problem: LinearProblem, state: object) -> Certificate:
        return linear.certify(problem, iterate_of(state))

    def multipliers(self, problem: LinearProblem, state: object) -> None:
        return None


class Nonsmooth(NamedTuple):
    """The method of multipliers. `null` is only a guess at the null model, until `Batch` has fitted that."""

    null: Point
    curvature: Scalar

    @classmethod
    def of(cls, problem: LinearProblem) -> tuple[LinearProblem, "Nonsmooth"]:
        grad = jnp.zeros_like(problem.scale())
        if isinstance(problem, NonsmoothProblem):
            problem, level = _with_baseline_of_kinks(problem)
            x = grad.at[-1].set(problem.intercept * level)
        else:
            problem, null = linear.with_baseline(problem)
            x, grad = null.x, null.grad
        slope, spread = problem.slope_and_spread()
        return problem, cls(Point(x, grad, first_duals(problem, x)), slope / spread)

    def targets(self, problem: LinearProblem, limits: Limits) -> tuple[Scalar, Scalar]:
        return limits.aim, limits.aim

    def blank_memory(self, part: LinearProblem) -> KeptHessian | None:
        return KeptHessian.blank(part)

    def begin(
        self, part: LinearProblem, x: Vector, point: Point, memory: Memory, axis_name: str | None
    ) -> tuple[Splitting, LinearProblem, SplitState]:
        assert point.multipliers is not None and not isinstance(memory, SharedHessian)
        part = part if part.free or not has_closed_dual(part.risk.loss, part.penalty) else part.with_free_basis()
        return Splitting(), part, Splitting().resume(part, x, point.multipliers, memory)

    def memory(self, state: SplitState) -> KeptHessian | None:
        return state.kept

    def monitor(self, part: LinearProblem, state: SplitState) -> Certificate:
        return _certify(part, state.x, state.inner_x, state.duals)

    def conclude(
        self,
        whole: LinearProblem,
        sub: Subproblem,
        part: LinearProblem,
        run: loop.Run[SplitState],
        enough: Scalar,
        fits_null: bool,
    ) -> tuple[Point, Certificate]:
        x, inner_x = sub.back(whole, run.x), sub.back(whole, run.state.inner_x)
        duals, certificate = run.state.duals, run.certificate
        if isinstance(sub, Orthonormal):
            error = jnp.maximum(certificate.error, _certify(whole, x, inner_x, duals).error)  # for the rounding of x
            certificate = certificate._replace(error=jnp.where(sub.basis.resolved, error, jnp.inf))
        elif fits_null:  # prefer the null model while it is certified, since its zeros are exact
            both = jax.vmap(lambda x: _certify(whole, x, inner_x, duals))(jnp.stack([self.null.x, x]))
            null, certificate = take_lanes(both, 0), take_lanes(both, 1)
            x, certificate = select(null.error <= enough, (self.null.x, null), (x, certificate))
        elif part is not whole:
            certificate = _certify(whole, x, inner_x, duals)
        return Point(x, gradient(whole, inner_x, duals), duals), certificate

    def certify_iterate(self, problem: LinearProblem, state: object) -> Certificate:
        x, duals = iterate_of(state), known_multipliers(problem, state)
        if duals is not None:
            return _certify(problem, x, state.inner_x if isinstance(state, SplitState) else x, duals)
        assert isinstance(problem, NonsmoothProblem)
        tried = jax.vmap(lambda width: _certify(problem, x, x, rounded_off(problem, x, width)))(WIDTHS.astype(x.dtype))
        return take_lanes(tried, jnp.argmin(jnp.fmin(tried.error, jnp.inf)))

    def multipliers(self, problem: LinearProblem, state: object) -> Duals:
        """The multipliers, for derivatives. They are NaN where they would be a guess."""
        duals = known_multipliers(problem, state)
        is_known = duals is not None and shows_kinks(problem, state, duals)
        return jax.tree.map(lambda leaf: jnp.where(is_known, leaf, jnp.nan), duals or self.null.multipliers)


def _certify(problem: LinearProblem, x: Vector, inner_x: Vector, duals: Duals) -> Certificate:
    if has_closed_dual(problem.risk.loss, problem.penalty):
        assert isinstance(problem, NonsmoothProblem) and duals.rows is not None
        return certify_nonsmooth(problem, x, duals.rows)
    return certify_balanced(problem, x, inner_x, duals)


def _with_baseline_of_kinks(problem: NonsmoothProblem) -> tuple[LinearProblem, Scalar]:
    """The problem with its baseline set, and a first guess at the intercept."""
    baseline = problem.baseline
    if problem.is_piecewise:
        rows = problem.rows()
        gap_scale = GapScale.of_kinks(rows, problem.intercept, problem.risk.loss.margin)
        return replace(problem, baseline=baseline._replace(gap_scale=gap_scale)), inner(rows.weights, rows.target)
    kinked = KinkedRows.at_best_level(problem.risk, problem.intercept)
    baseline = baseline._replace(
        null_slope_size=kinked.slope(),
        null_curvature=kinked.slope() / kinked.spread(),
        offset_size=largest(problem.risk._masked(0 * kinked.target)),
        gap_scale=GapScale.of_users_kinks(kinked),
    )
    return replace(problem, baseline=baseline), kinked.target[0]


Family = Smooth | Nonsmooth
