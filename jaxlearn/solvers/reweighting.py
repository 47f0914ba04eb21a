"""MM's surrogates that reweight a simpler problem."""

import functools

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses import Absolute, Pinball
from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties.concave import Concave
from jaxlearn.problems.base import PenalizedProblem, Problem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.solvers.model import Curvature, QuadraticModel
from jaxlearn.solvers.proximal_newton import ProximalNewton
from jaxlearn.solvers.quadratic import minimize_model
from jaxlearn.solvers.surrogates import Surrogate, no_worse

MAX_NEWTON_STEPS = 30


class ReweightedL1(Surrogate[PenalizedProblem]):
    """For `MCP` and `SCAD`: each p(|w_j|) becomes its tangent p'(|a_j|) |w_j| at the anchor a, plus a constant.

    So each iteration is a weighted lasso, and the first one from zero is the lasso itself. `value` is f plus the
    tangents' excess over the penalty.

    >>> from jaxlearn.solvers import MM
    >>> solver = MM(ReweightedL1())
    """

    centred = True

    def check(self, problem: Problem) -> None:
        if not (isinstance(problem, PenalizedProblem) and isinstance(problem.penalty.proximal, Concave)):
            raise ValueError(f"ReweightedL1 needs MCP or SCAD, not '{getattr(problem, 'description', problem)}'")

    def _tangent(self, problem: PenalizedProblem, anchor: Vector) -> PenalizedProblem:
        lasso = problem.penalty.proximal.majorizer(anchor, problem.lam)
        return replace(problem, penalty=replace(problem.penalty, proximal=lasso))

    def value(self, problem: PenalizedProblem, x: Vector, anchor: Vector) -> Scalar:
        tangent = self._tangent(problem, anchor)
        return tangent.value(x) - tangent.prox_value(anchor) + problem.prox_value(anchor) - problem.prox_value(x)

    def minimize(self, problem: PenalizedProblem, anchor: Vector, prepared: None) -> Array:
        tangent, newton = self._tangent(problem, anchor), ProximalNewton()
        first = newton.init(tangent, anchor)
        enough = epsilon(anchor) ** 0.5 * first.violation + 8 * epsilon(anchor) * problem.gradient_size()
        step = functools.partial(newton.step, tangent)
        last = repeat(step, first, lambda state: state.violation > enough, MAX_NEWTON_STEPS)
        return no_worse(tangent, last.x, anchor)


class ReweightedLeastSquares(Surrogate[NonsmoothProblem]):
    """For `Absolute` and `Pinball`: each |r| becomes r^2 / (2 c) + c / 2, where c is its size at the anchor.

    So each iteration is a penalized weighted least squares. c is kept above a floor of rounding's size, and the
    surrogate touches f to within that. It converges slowly: `solver=None` is the fast way.

    >>> from jaxlearn.solvers import MM
    >>> solver = MM(ReweightedLeastSquares())
    """

    centred = True
    _takes_kinks = True

    def check(self, problem: Problem) -> None:
        if not (
            isinstance(problem, NonsmoothProblem)
            and type(problem.risk.loss) in (Absolute, Pinball)
            and not problem.penalty.smooth
        ):
            raise ValueError(
                "ReweightedLeastSquares needs Absolute or Pinball, and a penalty with a prox, "
                f"not '{getattr(problem, 'description', problem)}'"
            )

    def _parabolas(self, problem: NonsmoothProblem, anchor: Vector) -> tuple[Array, Array, Array]:
        """Each row's bound is tilt * r + curvature * (r^2 + c^2) / 2."""
        rows = problem.rows()
        sizes = jnp.maximum(abs(problem.residuals(anchor)), epsilon(anchor) ** 0.6 * rows.spread())
        return (rows.upper + rows.lower) / 2, (rows.upper - rows.lower) / (2 * sizes), sizes

    def value(self, problem: NonsmoothProblem, x: Vector, anchor: Vector) -> Scalar:
        (tilt, curvatures, sizes), r = self._parabolas(problem, anchor), problem.residuals(x)
        return inner(problem.risk.weights, tilt * r + curvatures * (r**2 + sizes**2) / 2)

    def multipliers(self, problem: NonsmoothProblem, x: Vector, anchor: Vector) -> Array:
        """Minus the parabolas' slopes at x. At their minimizer they are nearly a dual point."""
        tilt, curvatures, _ = self._parabolas(problem, anchor)
        return tilt + curvatures * problem.residuals(x)

    def minimize(self, problem: NonsmoothProblem, anchor: Vector, prepared: None) -> Array:
        curvature = Curvature.of(problem, problem.gram(problem.risk.weights * self._parabolas(problem, anchor)[1]))
        grad = problem.risk_grad(self.multipliers(problem, anchor, anchor))
        eps, diagonal = epsilon(anchor), curvature.hessian.diagonal
        model = QuadraticModel(problem, anchor, grad, curvature, jnp.where(diagonal > 0, 16 * eps * diagonal, 1))
        return no_worse(model, minimize_model(model, problem.scale(), eps**0.6), anchor)
