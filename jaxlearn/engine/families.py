"""What differs between a smooth loss and one with a kink: the solver, the certificate and the null model."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.certificates import linear
from jaxlearn.certificates.certificate import Certificate
from jaxlearn.certificates.nonsmooth import certify_nonsmooth
from jaxlearn.engine.state import Limits, Point
from jaxlearn.engine.subproblems import Orthonormal, Subproblem
from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.problems.yardstick import Yardstick
from jaxlearn.solvers import Solver, loop
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solvers.mm import MMState
from jaxlearn.solvers.proximal_newton import BlockNewton, NewtonState, SharedHessian
from jaxlearn.solvers.reweighting import ReweightedLeastSquares
from jaxlearn.solvers.splitting import SplitState, Splitting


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
        # With no penalty to hold them, nearly dependent columns hide much of the objective behind a small residual.
        return enough, jnp.where(problem.penalty.gap_closes(problem.lam), enough, limits.tol**2)

    def blank_memory(self, part: LinearProblem) -> SharedHessian:
        return SharedHessian.blank(part)

    def begin(
        self, part: LinearProblem, x: Vector, point: Point, memory: Any, axis_name: str | None
    ) -> tuple[Solver, LinearProblem, PyTree]:
        solver = BlockNewton(axis_name)
        return solver, part, solver._resume(part, x, memory)

    def memory(self, state: NewtonState) -> SharedHessian:
        return state.shared

    def monitor(self, part: LinearProblem, state: NewtonState) -> Certificate:
        return linear.forecast(part, state.x, state.value, state.grad)

    def conclude(
        self, whole: LinearProblem, sub: Subproblem, part: LinearProblem, run: loop.Run, enough: Scalar, fits_null: bool
    ) -> tuple[Point, Certificate]:
        """The point where a run on the subproblem ended, and what is proven about it on the whole."""
        x = part.canonical(run.x)
        x, grad, certificate = linear.fit_unpenalized_and_certify(whole, sub.back(whole, x), part.predictions(x))
        return Point(x, grad), certificate

    def certify_iterate(self, problem: LinearProblem, state: PyTree) -> Certificate:
        return linear.certify(problem, iterate_of(state))

    def multipliers(self, problem: LinearProblem, state: PyTree) -> None:
        return None


class Nonsmooth(NamedTuple):
    """The method of multipliers. Its null model is only a start, until a fit has found it."""

    null: Point
    curvature: Scalar

    @classmethod
    def of(cls, problem: NonsmoothProblem) -> tuple[LinearProblem, "Nonsmooth"]:
        rows, zero = problem.rows(), jnp.zeros_like(problem.scale())
        x = zero.at[-1].set(problem.intercept * inner(rows.weights, rows.target))
        yardstick = Yardstick.of_kinks(rows, problem.intercept, problem.risk.loss.margin)
        problem = replace(problem, baseline=problem.baseline._replace(yardstick=yardstick))
        return problem, cls(Point(x, zero, jnp.zeros_like(rows.weights)), rows.slope() / rows.spread())

    def targets(self, problem: LinearProblem, limits: Limits) -> tuple[Scalar, Scalar]:
        return limits.aim, limits.aim

    def blank_memory(self, part: LinearProblem) -> None:
        return None

    def begin(
        self, part: Any, x: Vector, point: Point, memory: Any, axis_name: str | None
    ) -> tuple[Solver, LinearProblem, PyTree]:
        assert point.multipliers is not None
        part = part if part.free else part.with_free_basis()
        return Splitting(), part, Splitting().resume(part, x, point.multipliers)

    def memory(self, state: SplitState) -> None:
        return None

    def monitor(self, part: Any, state: SplitState) -> Certificate:
        return certify_nonsmooth(part, state.x, state.a)

    def conclude(
        self, whole: Any, sub: Subproblem, part: Any, run: loop.Run, enough: Scalar, fits_null: bool
    ) -> tuple[Point, Certificate]:
        x, a, certificate = sub.back(whole, run.x), run.state.a, run.certificate
        if isinstance(sub, Orthonormal):
            error = jnp.maximum(certificate.error, certify_nonsmooth(whole, x, a).error)  # for the rounding of x
            certificate = certificate._replace(error=jnp.where(sub.basis.resolved, error, jnp.inf))
        elif fits_null:  # the null model is kept while it passes, for its exact zeros
            both = jax.vmap(lambda x: certify_nonsmooth(whole, x, a))(jnp.stack([self.null.x, x]))
            null, certificate = (jax.tree.map(lambda pair, i=i: pair[i], both) for i in range(2))
            x, certificate = select(null.error <= enough, (self.null.x, null), (x, certificate))
        elif part is not whole:
            certificate = certify_nonsmooth(whole, x, a)
        return Point(x, whole.risk_grad(a), a), certificate

    def certify_iterate(self, problem: Any, state: SplitState | MMState) -> Certificate:
        return certify_nonsmooth(problem, state.x, self.multipliers(problem, state))

    def multipliers(self, problem: Any, state: SplitState | MMState) -> Vector:
        if isinstance(state, SplitState):
            return state.a
        return problem.rows().clip(ReweightedLeastSquares().multipliers(problem, state.x, state.anchor))


Family = Smooth | Nonsmooth


def family_of(problem: LinearProblem) -> tuple[LinearProblem, Family]:
    """Also return the problem, with its baseline."""
    return Nonsmooth.of(problem) if isinstance(problem, NonsmoothProblem) else Smooth.of(problem)
