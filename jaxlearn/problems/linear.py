"""The problem behind `solve` and `path`: a penalized risk of linear predictions."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses import Squared
from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.coupled import CoupledRisk
from jaxlearn.losses.risk import Risk
from jaxlearn.losses.squared import SquaredOutputs
from jaxlearn.numerics.arrays import Flag, FlagLike, Indices, Mask, Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import only_where
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.operators import Design
from jaxlearn.operators.base import or_one
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.base import Hessian, estimated_diagonal
from jaxlearn.problems.data import DataProblem
from jaxlearn.problems.free import FreeBasis, free_basis, whitening
from jaxlearn.problems.gap_scale import GapScale


class Parameters(NamedTuple):
    """The iterate of a linear model, as `trace=callable` and a user's surrogate see it."""

    coef: Array
    intercept: Array


class Baseline(NamedTuple):
    """Sizes that give residuals and rounding floors their units. None depends on lam.

    The null model has the intercept and the unpenalized coefficients fitted, and the others at zero.
    """

    start_grad: Array  # the risk's gradient at zero
    null_grad_size: Array  # the largest entry of the null model's gradient, on unit-scale columns
    null_slope_size: Array  # the mean absolute slope of its loss
    null_curvature: Array  # its mean second derivative
    offset_size: Array
    gap_scale: GapScale


class LinearProblem(DataProblem):
    """risk(A x + offset) + lam * penalty(x).

    The design's columns are centred. The last entry of x is then the prediction at the mean row, which second-order
    methods like. With `raw=True` it is the intercept itself, as in the textbook iterations.
    """

    baseline: Baseline
    start_violation: Array  # at zero, for this lam
    gap_closes: Array  # the penalty's dual bound is tight at the optimum, for this lam
    ridge: bool = eqx.field(static=True)
    shards: int = eqx.field(static=True, default=1)  # the devices that hold its rows
    free: FreeBasis | None = None
    whitening: Matrix | None = None  # of the design's columns, for fits that are in effect unpenalized

    def at(self, lam: Array) -> "LinearProblem":
        problem = replace(self, lam=lam)
        zero = problem.feasible(jnp.zeros_like(self.design.scale))
        _, grad = problem.add_smooth_penalty(zero, lam, self.baseline.start_grad)
        closes = self.penalty.gap_closes(lam)
        if self.risk.loss.lower_bound is None and not has_conjugate(self.risk.loss) and not self.penalty.lone_quadratic:
            closes &= self.penalty.proximal.has_finite_conjugate()
        return replace(problem, start_violation=problem.violation(zero, grad), gap_closes=closes)

    def centred(self) -> "LinearProblem":
        return replace(self, raw=False)

    def prediction_error(self, x: Vector) -> Scalar:
        """How far rounding can put `predictions` from those of the coefficients and the intercept as reported."""
        terms = abs(x * self.design.scale)
        length = largest(terms) * jnp.linalg.norm(terms / or_one(largest(terms)))
        return epsilon(x) * (length + self.baseline.offset_size) + self.intercept * self.design.centring_error(x)

    def smooth_value(self, x: Array) -> Array:
        return self.risk(self.predictions(x)) + self.penalty.smooth_value(x, self.lam)

    def smooth_value_and_grad(self, x: Array) -> tuple[Array, Array]:
        value, slopes = self.risk.value_and_slopes(self.predictions(x))
        return self.add_smooth_penalty(x, value, self._pulled_back(slopes))

    def has_curvature_bound(self) -> bool:
        return self.risk.loss.curvature is not None and not self.penalty.smooth

    def curvature_bound(self) -> Array | None:
        curvature = self.risk.loss.curvature
        return None if curvature is None or self.penalty.smooth else curvature * self.squared_norm()

    def unpack(self, x: Array) -> Parameters:
        if not self.intercept:
            return Parameters(x, jnp.zeros(x.shape[:-1], x.dtype))
        return Parameters(x[..., :-1], x[..., -1] if self.raw else x[..., -1] - inner(self.design.mean, x))

    def pack(self, parameters: tuple[Array, Array]) -> Array:
        coef, intercept = parameters
        if not self.intercept:
            return coef
        return jnp.append(coef, intercept if self.raw else intercept + inner(self.design.mean[:-1], coef))

    def canonical(self, x: Array) -> Array:
        """The representative of the points that have the same loss and penalty as x, such as a softmax's shifts."""
        return x

    def reported(self, x: Array) -> Parameters:
        return self.unpack(self.canonical(x))

    def scale(self) -> Array:
        return self.design.scale

    def gradient_size(self) -> Array:
        return self.baseline.null_grad_size

    def slope_and_spread(self) -> tuple[Scalar, Scalar]:
        """The sizes of a typical slope of the loss and of a typical residual, before any fitting."""
        slope, curvature = or_one(self.baseline.null_slope_size), self.baseline.null_curvature
        return slope, jnp.where(curvature > 0, slope / curvature, 1)

    def in_float32(self) -> Self:
        return replace(self, design=self.design.in_float32())

    def has_convex_models(self) -> bool:
        is_clipped = type(self.risk) is Risk  # as `curvatures_within` does
        return (is_clipped or self.risk.loss.convex) and self.penalty.has_convex_smooth_terms

    def is_quadratic(self) -> bool:
        return type(self.risk.loss) in (Squared, SquaredOutputs) and not self.penalty.smooth

    def _in_chosen_precision(self, form: Callable[[bool], Matrix], precise: FlagLike) -> Matrix:
        """form(in_float32), in float32 if that is faster and `precise` is false."""
        if precise is True or not self.algebra.in_float32:
            return form(False)
        return jax.lax.cond(precise, lambda: form(False), lambda: form(True))

    def gram(self, row_weights: Array, precise: FlagLike = True) -> Hessian:
        """A' diag(row_weights) A: formed, unless it is too large or products with A cost less."""
        if self.algebra.forms_hessian:
            return Hessian.dense(self._in_chosen_precision(functools.partial(self.design.gram, row_weights), precise))
        return Hessian(self._diagonal(self.design, row_weights), recipe=row_weights)

    def _diagonal(self, design: Design, row_weights: Weights) -> Vector:
        """The Gram matrix's diagonal. Conjugate gradients need only an estimate, which takes no pass over X."""
        return row_weights.sum() * design.scale**2 if self.algebra.by_cg else design.gram_diagonal(row_weights)

    def risk_hessian(self, z: Array) -> Array:
        """The exact matrix, at these predictions."""
        return self.design.gram(self.risk.hessian_times(z, 1 + 0 * z))

    def _risk_model(self, x: Vector, move: Vector, precise: FlagLike) -> Hessian:
        if type(self.risk.loss) is Squared:
            return self.gram(self.risk.weights, precise)
        return self.gram(self.risk.curvatures_within(jax.vmap(self.predictions)(jnp.stack([x, move]))), precise)

    def hessian(self, x: Array, lam: Array, move: Array, precise: FlagLike) -> Hessian:
        of_risk = self._risk_model(x, move, precise)
        if not self.penalty.smooth:
            return of_risk
        if of_risk.matrix is not None:
            return Hessian.dense(of_risk.matrix + self.penalty.smooth_hessian(x, lam))
        extra = estimated_diagonal(lambda d: self.penalty.smooth_hessian_times(d, x, lam), x)
        return Hessian(of_risk.diagonal + extra, recipe=(of_risk.recipe, x, lam))

    def hessian_times(self, recipe: PyTree, d: Array) -> Array:
        rows, *point = recipe if isinstance(recipe, tuple) else (recipe,)
        shift = self.design.mv(d)
        if isinstance(rows, dict):  # the Hessian in z is not diagonal
            image = self.design.rmv(self.risk.change_of_slopes(rows["point"], shift))
        else:
            image = self.design.rmv(self.risk.like_z(rows) * shift)
        return image + self.penalty.smooth_hessian_times(d, *point) if point else image

    def _free_features(self) -> tuple[Array, int]:
        """Which of its columns are free, and a bound on their number."""
        return self.penalty.proximal.is_free(), self.penalty.proximal.max_free

    def free_columns(self) -> tuple[Indices, Mask]:
        """The indices of the unpenalized columns, padded to a static length, and which of them are real."""
        free, most = self._free_features()
        if most == self.intercept or self.penalty.has_other_terms:
            return jnp.full(int(self.intercept), len(free) - 1), jnp.ones(int(self.intercept), bool)
        indices = jnp.argsort(free, stable=True)[-most:]  # the intercept is last, so it is always among them
        return indices, free[indices]

    def with_free_basis(self) -> Self:
        design, (indices, real) = self.feature_design(), self.free_columns()
        directions = ((indices[:, None] == jnp.arange(design.size)) & real[:, None]).astype(design.scale.dtype)
        if (more := self.penalty.free_directions()) is not None:
            directions = jnp.vstack([directions, jnp.pad(more, ((0, 0), (0, int(self.intercept))))])
        term = self.penalty.lone_quadratic
        errors = term and jnp.pad(term.penalty._null_space_error(), (0, int(self.intercept)))
        return replace(self, free=free_basis(design, self.risk.weights, directions, self.shards, errors))

    def with_whitening(self, is_needed: Flag) -> Self:
        design, weights = self.feature_design(), self.risk.weights
        blank = jnp.zeros((min(design.shape.rows, design.shape.features), design.size), weights.dtype)
        return replace(self, whitening=only_where(is_needed, lambda: whitening(design, weights, self.shards), blank))

    def restrict(self, columns: Indices, needed: Mask) -> Self:
        """The problem with every other coefficient held at zero. The intercept's column must stay last."""
        assert self.penalty.selects
        penalty, design = self.penalty.restrict(columns), self.design.take(columns, needed)
        return replace(self, penalty=penalty, design=design, free=None, whitening=None)

    def with_proximal(self, proximal: FlatPenalty) -> Self:
        return replace(self, penalty=replace(self.penalty, proximal=proximal))


class CoupledProblem(LinearProblem):
    """The loss couples the rows."""

    risk: CoupledRisk

    def risk_hessian(self, z: Predictions) -> Matrix:
        point = self.risk.linearized(z)
        return self.design.on_columns(lambda column: self.design.rmv(self.risk.change_of_slopes(point, column)))

    def _risk_model(self, x: Vector, move: Vector, precise: FlagLike) -> Hessian:
        z = self.predictions(x)
        if self.algebra.forms_hessian:
            return Hessian.dense(self.risk_hessian(z))
        diagonal = self.design.gram_diagonal(self.risk.derivatives(z)[2])
        return Hessian(diagonal, recipe={"point": self.risk.linearized(z)})
