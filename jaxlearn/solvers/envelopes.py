"""The terms of the function that each step of the method of multipliers minimizes.

With its multipliers held, a term with a kink becomes its Moreau envelope, whose slopes are the next multipliers. Each
takes the argument of its prox, which moves by increments, so that rho does not amplify the rounding of x.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import inner
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.penalties.mapped import Mapped, SplitVariable
from jaxlearn.problems.base import Hessian
from jaxlearn.problems.duals import Duals
from jaxlearn.problems.kinks import KinkedRows
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.problems.rows import Rows


class KinkedRisk(NamedTuple):
    """The envelope of a loss with a kink. Its argument is the last multipliers plus rho times the residuals."""

    problem: NonsmoothProblem
    rows: Rows | KinkedRows
    last: Weights
    rho: Scalar

    def argument(self, z: Predictions) -> Weights:
        return self.last + self.rho * (self.rows.target - z)

    def moved(self, argument: Weights, dz: Predictions) -> Weights:
        return argument - self.rho * dz

    def slopes(self, argument: Weights) -> tuple[Predictions, Duals]:
        """The gradient in z, and the rows' part of the next multipliers."""
        a, anchors = self.rows.respond(argument, self.rho)
        return -self.rows.weights * a, Duals(a, anchors)

    def slopes_on_last_pieces(self, argument: Weights) -> Predictions:
        return -self.rows.weights * self.rows.on_last_pieces(self.last, argument, self.rho)

    def change(self, duals: Duals) -> Scalar:
        assert duals.rows is not None
        return inner(self.rows.weights, abs(self.last - duals.rows))

    def share(self) -> Scalar:
        """About its mean curvature, over rho."""
        weights = self.rows.weights
        return jnp.maximum(inner(weights, self.rows.are_free(self.last)), inner(weights, weights))

    def hessian(self, x: Vector, duals: Duals) -> Hessian:
        """The envelope's Hessian, plus that of the smooth penalties."""
        assert duals.rows is not None
        problem, curvatures = self.problem, self.rows.curvatures(duals.rows, duals.anchors, self.rho)
        of_risk = problem.gram_on_kinks(self.rho * self.rows.weights * curvatures)
        if not problem.penalty.smooth:
            return of_risk
        if of_risk.matrix is None:
            return of_risk._replace(recipe=(of_risk.recipe, x, problem.lam))
        return Hessian.dense(of_risk.matrix + problem.penalty.smooth_hessian(x, problem.lam))


class SmoothRisk(NamedTuple):
    """A smooth loss needs no envelope, so its argument is z. One Hessian serves a whole step."""

    problem: LinearProblem
    kept: Hessian

    def argument(self, z: Predictions) -> Predictions:
        return z

    def moved(self, argument: Predictions, dz: Predictions) -> Predictions:
        return argument + dz

    def slopes(self, argument: Predictions) -> tuple[Predictions, Duals]:
        return self.problem.risk.value_and_slopes(argument)[1], Duals()

    def slopes_on_last_pieces(self, argument: Predictions) -> Predictions:
        return self.slopes(argument)[0]

    def change(self, duals: Duals) -> float:
        return 0.0

    def share(self) -> float:
        return 1.0

    def hessian(self, x: Vector, duals: Duals) -> Hessian:
        return self.kept


class MappedEnvelope(NamedTuple):
    """The envelope of a term penalty(D x). Its argument is D x plus the last multipliers over the metric."""

    term: Mapped
    penalty: FlatPenalty
    lam: Scalar
    last: SplitVariable
    lengths: Vector  # of the rows of D, on columns of unit scale
    metric: Vector  # the curvature in an entry of D x that the penalty holds

    @classmethod
    def of(cls, problem: LinearProblem, term: Mapped, last: SplitVariable) -> "MappedEnvelope":
        (slope, spread), penalty = problem.slope_and_spread(), term.penalty.majorizer(last.image, problem.lam)
        lengths = term.row_sizes(1 / problem.scale())
        lengths = jnp.where(lengths > 0, lengths, jnp.where(lengths.any(), lengths.max(), 1))
        return cls(term, penalty, problem.lam, last, lengths, penalty.metric(last.rho * slope / spread / lengths**2))

    def argument(self, image: Vector) -> Vector:
        return image + self.last.multipliers / self.metric

    def _prox(self, argument: Vector) -> Vector:
        return self.penalty.prox(argument, 1 / self.metric, self.lam)

    def updated(self, argument: Vector) -> SplitVariable:
        """The next split variable and its multipliers."""
        image = self._prox(argument)
        multipliers = self.penalty.envelope_slope(argument, image, self.metric, self.lam)
        return self.last._replace(image=image, multipliers=multipliers)

    def curvature(self, argument: Vector) -> tuple[Callable[[Vector], Vector], Vector]:
        """Its Hessian in D x: the product with a vector, and about its diagonal."""
        if self.penalty.separable:
            diagonal = self.metric * (1 - self.penalty.prox_jacobian(argument, 1 / self.metric, self.lam))
            return lambda d: diagonal * d, diagonal
        image, passed = jax.linearize(self._prox, argument)
        # A norm's derivative at zero is NaN, exactly where its prox holds the entries still.
        return lambda d: self.metric * (d - jnp.nan_to_num(passed(d))), self.metric * _held_share(argument, image)


def _held_share(argument: Vector, image: Vector) -> Array:
    return jnp.where(image == 0, 1, abs(argument - image) / (abs(argument - image) + abs(image)))
