"""Newton steps on the augmented Lagrangian of a linear model, which the method of multipliers minimizes.

With its multipliers held, a term with a kink becomes its Moreau envelope, whose slopes are the next multipliers. Each
takes the argument of its prox, which moves by increments, so that rho does not amplify the rounding of x.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.iterative import Band, conjugate_gradient, find_root
from jaxlearn.numerics.linalg import epsilon, inner, largest, product, solve_on, solve_semidefinite
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.penalties.mapped import Mapped, SplitVariable
from jaxlearn.problems.base import Hessian
from jaxlearn.problems.duals import Duals
from jaxlearn.problems.kinks import KinkedRows
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.problems.rows import Rows

MAX_CG_STEPS = 500
SMOOTH_DAMPING = 1e-3  # a smooth loss has curvature of its own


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


class _TermHessian(NamedTuple):
    """The Hessian of one mapped term's envelope."""

    term: Mapped
    in_image: Callable[[Vector], Vector]  # the product with its Hessian in D x
    weights: Vector  # about the diagonal of that

    def times(self, d: Vector) -> Vector:
        return self.term.transposed_times(self.in_image(self.term.times(d)))

    def diagonal(self) -> Vector:
        return self.term.squared().transposed_times(self.weights)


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

    def hessian(self, argument: Vector) -> _TermHessian:
        if self.penalty.separable:
            diagonal = self.metric * (1 - self.penalty.prox_jacobian(argument, 1 / self.metric, self.lam))
            return _TermHessian(self.term, lambda d: diagonal * d, diagonal)
        image, passed = jax.linearize(self._prox, argument)
        held = jnp.where(image == 0, 1, abs(argument - image) / (abs(argument - image) + abs(image)))
        # A norm's derivative at zero is NaN, exactly where its prox holds the entries still.
        return _TermHessian(self.term, lambda d: self.metric * (d - jnp.nan_to_num(passed(d))), self.metric * held)


class Iterate(NamedTuple):
    """x, with the argument of each envelope there."""

    x: Vector
    rows: Predictions
    coordinates: Vector
    images: tuple[Vector, ...]


class Slopes(NamedTuple):
    rows: Predictions
    coordinates: Vector  # with the smooth penalties' gradient
    fit: Vector
    duals: Duals


class Linearization(NamedTuple):
    """Where a Newton step takes its model: each term is on the piece that `point` and `duals` show.

    Attributes:
        x_beyond, images_beyond: how far the penalties' actual arguments are from those in `point`.
    """

    point: Iterate
    duals: Duals
    grad: Vector
    x_beyond: Vector
    images_beyond: tuple[Vector, ...]


class AugmentedLagrangian(NamedTuple):
    problem: LinearProblem
    risk: KinkedRisk | SmoothRisk
    penalty: FlatPenalty
    metric: Vector  # the curvature in a coordinate that the penalty holds
    terms: tuple[MappedEnvelope, ...]

    def iterate_at(self, x: Vector, b: Vector) -> Iterate:
        images = tuple(envelope.argument(envelope.term.times(x)) for envelope in self.terms)
        return Iterate(x, self.risk.argument(self.problem.predictions(x)), x + b / self.metric, images)

    def slopes(self, point: Iterate) -> Slopes:
        return self.penalty_slopes(point, *self.risk.slopes(point.rows))

    def penalty_slopes(self, point: Iterate, rows: Predictions, duals: Duals) -> Slopes:
        """The penalties' slopes, joined to the risk's `rows` and `duals`."""
        fit = self.penalty.prox(point.coordinates, 1 / self.metric, self.problem.lam)
        b = self.penalty.envelope_slope(point.coordinates, fit, self.metric, self.problem.lam)
        b = self.problem.add_smooth_penalty(point.x, 0 * self.problem.lam, b)[1]
        split_variables = tuple(map(MappedEnvelope.updated, self.terms, point.images))
        return Slopes(rows, b, fit, duals._replace(split_variables=split_variables))

    def gradient(self, slopes: Slopes) -> Vector:
        grad = self.problem.design.rmv(slopes.rows) + slopes.coordinates
        return grad + self.problem.penalty.push(slopes.duals.term_multipliers)

    def direction(self, at: Linearization) -> Vector:
        """Newton's direction."""
        point, duals, grad = at.point, at.duals, at.grad
        problem, scale, (slope, spread) = self.problem, self.problem.scale(), self.problem.slope_and_spread()
        jacobian = self.penalty.prox_jacobian(point.coordinates, 1 / self.metric, problem.lam)
        is_separable = jacobian.ndim == 1
        passed = jacobian * at.x_beyond if is_separable else product(at.x_beyond, jacobian, 1)
        grad += self.metric * (at.x_beyond - passed)
        mapped = list(map(MappedEnvelope.hessian, self.terms, point.images))
        for hessian, beyond in zip(mapped, at.images_beyond, strict=True):
            grad += hessian.term.transposed_times(hessian.in_image(beyond))
        # If few rows have curvature, damping keeps the step within the size of the targets and of the fit so far.
        force = jnp.minimum(largest(grad / scale), slope) if mapped else largest(grad / scale)
        force = force * (SMOOTH_DAMPING if isinstance(self.risk, SmoothRisk) else 1)
        damping = force / (spread + largest(point.x * scale * ~self.penalty.is_free())) * scale**2
        diagonal, matrix, recipe = self.risk.hessian(point.x, duals)
        # Damp by the Hessian's rounding too, or a large rho could send the fit far along a flat direction.
        damping = damping + 4 * epsilon(grad) * sum((term.diagonal() for term in mapped), diagonal + self.metric)
        extra_diagonal = damping + self.metric * (1 - (jacobian if is_separable else 0))
        if matrix is None:

            def times(d: Vector) -> Array:
                coupled = 0 if is_separable else self.metric * product(d, jacobian, 1)
                image = problem.hessian_times(recipe, d) + extra_diagonal * d - coupled
                return sum((term.times(d) for term in mapped), image)

            precondition = _preconditioner(diagonal + extra_diagonal, mapped, problem.algebra.bandwidth)
            return conjugate_gradient(times, -grad, 1e-4 * inner(grad, grad), MAX_CG_STEPS, precondition)[0]
        matrix = matrix if is_separable else matrix - self.metric[:, None] * jacobian
        matrix = sum((jax.vmap(term.times)(jnp.eye(len(grad), dtype=grad.dtype)) for term in mapped), matrix)
        is_convex = problem.has_convex_models() or (problem.risk.loss.convex and problem.penalty.is_known_convex)
        if is_separable and is_convex:
            return solve_semidefinite(matrix, extra_diagonal, -grad)
        return solve_on(scale > 0, matrix / scale / scale[:, None], extra_diagonal / scale**2, -grad / scale) / scale

    def descend(self, point: Iterate, d: Vector, grad: Vector, noise: Scalar) -> Iterate:
        """Search along d. A slope within the gradient's `noise` counts as zero, or rounding would set the length."""
        dz, changes = self.problem.predictions(d), [envelope.term.times(d) for envelope in self.terms]

        def at(t: Scalar) -> Iterate:
            images = tuple(image + t * change for image, change in zip(point.images, changes, strict=True))
            return Iterate(point.x + t * d, self.risk.moved(point.rows, t * dz), point.coordinates + t * d, images)

        def slope(t: Scalar) -> Array:
            slopes = self.slopes(at(t))
            along = inner(slopes.coordinates, d) + inner(slopes.rows.ravel(), dz.ravel())
            return sum(map(inner, slopes.duals.term_multipliers, changes), along)

        def with_derivative(t: Scalar) -> tuple[Array, Array, Array]:
            here, before = slope(t), slope(0.99 * t)
            return here, (here - before) / (0.01 * t), enough

        enough = 0.01 * abs(inner(grad, d)) + noise * inner(abs(d), self.problem.scale())
        one = jnp.ones_like(enough)
        return at(find_root(with_derivative, one, one, 0.0))


def _preconditioner(diagonal: Vector, mapped: list[_TermHessian], width: int | None) -> Callable[[Vector], Vector]:
    """The diagonal, plus the terms that lie within the band.

    Differences of neighbours, as in trend filtering, are too ill-conditioned for a diagonal preconditioner.
    """
    banded = []
    for hessian in mapped:
        if width and hessian.term.bandwidth is not None and hessian.term.bandwidth <= width:
            banded.append(hessian)
        else:
            diagonal = diagonal + hessian.diagonal()
    if not width:
        return lambda residual: residual / diagonal
    return Band.of(lambda d: sum((hessian.times(d) for hessian in banded), 0 * d), diagonal, width).solve
