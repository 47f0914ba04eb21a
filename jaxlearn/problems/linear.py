"""The problem behind `solve` and `path`: a penalized risk of linear predictions."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxlearn.design import Design
from jaxlearn.linalg import inner, squared_norm_bound
from jaxlearn.losses import Squared
from jaxlearn.losses.risk import Risk
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.base import Operator, PenalizedProblem, autodiff_operator
from jaxlearn.problems.lanes import Lanes
from jaxlearn.trees import Array

MAX_DENSE_HESSIAN = 4096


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
    null_value: Array


class LinearProblem(PenalizedProblem):
    """risk(A x + offset) + lam * penalty(x).

    The design's columns are centred. The last entry of x is then the prediction at the mean row, which second-order
    methods like. With `raw=True` it is the intercept itself, as in the textbook iterations.
    """

    design: Design
    risk: Risk
    offset: Array
    penalty: Split
    lam: Array
    baseline: Baseline
    intercept: bool = eqx.field(static=True)
    description: str = eqx.field(static=True)
    differentiable: bool = eqx.field(static=True)
    ridge: bool = eqx.field(static=True)
    raw: bool = eqx.field(static=True, default=False)
    lanes: Lanes = eqx.field(default_factory=Lanes)

    def centre(self, x: Array) -> Array:
        """x in the design's centred coordinates."""
        return x.at[-1].add(inner(self.design.mean, x)) if self.raw and self.intercept else x

    def uncentre(self, x: Array) -> Array:
        """The inverse of `centre`."""
        return x.at[-1].add(-inner(self.design.mean, x)) if self.raw and self.intercept else x

    def centred(self) -> "LinearProblem":
        return dataclasses.replace(self, raw=False)

    def predictions(self, x: Array) -> Array:
        return self.design.times(self.centre(x)) + self.offset

    def smooth_value(self, x: Array) -> Array:
        return self.risk(self.predictions(x)) + self.penalty.smooth_value(x, self.lam)

    def smooth_value_and_grad(self, x: Array) -> tuple[Array, Array]:
        value, slopes = self.risk.value_and_slopes(self.predictions(x))
        grad = self.design.transposed_times(slopes)
        if self.raw and self.intercept:
            grad = grad + grad[-1] * self.design.mean
        return self.add_smooth_penalty(x, value, grad)

    def add_smooth_penalty(self, x: Array, value: Array, grad: Array) -> tuple[Array, Array]:
        if not self.penalty.smooth:
            return value, grad
        extra, extra_grad = jax.value_and_grad(self.penalty.smooth_value)(x, self.lam)
        return value + extra, grad + extra_grad

    def has_curvature_bound(self) -> bool:
        return self.risk.loss.curvature is not None and not self.penalty.smooth

    def curvature_bound(self) -> Array | None:
        if not self.has_curvature_bound():
            return None
        matrix = self.design.to_array() + (self.design.mean if self.raw else 0)
        return self.risk.loss.curvature * squared_norm_bound(jnp.sqrt(self.risk.weights)[:, None] * matrix)

    def unpack(self, x: Array) -> Parameters:
        if not self.intercept:
            return Parameters(x, jnp.zeros((), x.dtype))
        return Parameters(x[:-1], x[-1] if self.raw else x[-1] - inner(self.design.mean, x))

    def pack(self, parameters: tuple[Array, Array]) -> Array:
        coef, intercept = parameters
        if not self.intercept:
            return coef
        return jnp.append(coef, intercept if self.raw else intercept + inner(self.design.mean[:-1], coef))

    def scale(self, x: Array) -> Array:
        return self.design.scale

    def gradient_size(self) -> Array:
        return self.baseline.null_grad_size

    def is_quadratic(self) -> bool:
        return type(self.risk.loss) is Squared and not self.penalty.smooth

    def prefers_dense_hessian(self, x: Array) -> bool:
        return x.size <= min(max(4 * self.risk.weights.size, 1024), MAX_DENSE_HESSIAN)

    def _row_curvatures(self, z: Array) -> Array:
        # Clipped, so that a loss that is not convex still gives a descent direction.
        return jnp.maximum(self.risk.derivatives(z)[2], 0)

    def hessian(self, x: Array, leader: Array) -> Array:
        if type(self.risk.loss) is Squared:
            gram = self.design.gram(self.risk.weights)
        else:
            gram = self.design.gram(self._row_curvatures(self.predictions(self.lanes.take(x, leader))))
        if not self.penalty.smooth:
            return gram
        return gram + jnp.nan_to_num(jax.hessian(self.penalty.smooth_value)(x, self.lam), posinf=0)

    def gram_operator(self, row_weights: Array) -> Operator:
        design = self.design
        return lambda d: design.transposed_times(row_weights * design.times(d)), design.gram_diagonal(row_weights)

    def hessian_operator(self, x: Array) -> Operator:
        times, diagonal = self.gram_operator(self._row_curvatures(self.predictions(x)))
        if not self.penalty.smooth:
            return times, diagonal
        extra_times, extra_diagonal = autodiff_operator(lambda v: self.penalty.smooth_value(v, self.lam), x)
        return lambda d: times(d) + extra_times(d), diagonal + extra_diagonal

    def free_columns(self) -> tuple[Array, Array]:
        """The indices of the unpenalized coordinates, padded to a static length, and which of them are real."""
        penalty, size = self.penalty.proximal, self.design.scale.size
        if penalty.max_free == self.intercept:
            return jnp.full(penalty.max_free, size - 1), jnp.ones(penalty.max_free, bool)
        # From the end, so that the intercept is never the one left out.
        (reverse,) = jnp.nonzero(penalty.is_free()[::-1], size=min(penalty.max_free, size), fill_value=size)
        return jnp.maximum(size - 1 - reverse, 0), reverse < size

    def restrict(self, columns: Array) -> "LinearProblem":
        """The problem with every other coefficient held at zero. The intercept's column must stay last."""
        assert isinstance(self.penalty.proximal, Elastic) and not self.penalty.smooth
        return dataclasses.replace(
            self,
            design=self.design.restrict(columns),
            penalty=Split((), self.penalty.proximal.restrict(columns)),
            baseline=self.baseline._replace(start_grad=self.baseline.start_grad[columns]),
        )
