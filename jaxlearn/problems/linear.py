"""The problem behind `solve` and `path`: a penalized risk of linear predictions."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.design import Design
from jaxlearn.lanes import fetch
from jaxlearn.linalg import epsilon, inner, product, squared_norm_bound, thin_svd
from jaxlearn.losses import Squared
from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.risk import Risk
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.base import Hessian, PenalizedProblem, hessian_product, rough_diagonal
from jaxlearn.trees import Array, PyTree, namespace

MAX_DENSE_HESSIAN = 3072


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


class FreeBasis(NamedTuple):
    """Orthonormal columns, under the sample weights, that span the unpenalized ones."""

    columns: Array
    to_x: Array  # from a move along each of them to the move of x
    resolved: Array  # False if the unpenalized columns are too nearly dependent to tell what they span


class LinearProblem(PenalizedProblem):
    """risk(A x + offset) + lam * penalty(x).

    The design's columns are centred. The last entry of x is then the prediction at the mean row, which second-order
    methods like. With `raw=True` it is the intercept itself, as in the textbook iterations.
    """

    design: Design
    risk: Risk
    baseline: Baseline
    start_violation: Array  # at zero, for this lam
    gap_closes: Array  # the penalty's dual bound is tight at the optimum, for this lam
    intercept: bool = eqx.field(static=True)
    ridge: bool = eqx.field(static=True)
    raw: bool = eqx.field(static=True, default=False)
    free: FreeBasis | None = None

    def at(self, lam: Array) -> "LinearProblem":
        """The problem at another lam, or at one lam per lane."""
        problem, xp = dataclasses.replace(self, lam=lam), namespace(lam)
        zero = problem.feasible(xp.zeros(lam.shape + self.design.scale.shape, lam.dtype))
        _, grad = problem.add_smooth_penalty(zero, lam, self.baseline.start_grad)
        closes = self.penalty.proximal.gap_closes(lam)
        if self.risk.loss.lower_bound is None and not has_conjugate(self.risk.loss):
            closes &= self.penalty.proximal.has_finite_conjugate()
        return dataclasses.replace(problem, start_violation=problem.violation(zero, grad), gap_closes=closes)

    def at_lam_of(self, other: "LinearProblem") -> "LinearProblem":
        """A restricted problem at the lam of the whole one, and held to the whole one's standard."""
        return dataclasses.replace(
            self, lam=other.lam, start_violation=other.start_violation, gap_closes=other.gap_closes
        )

    def centre(self, x: Array) -> Array:
        """x in the design's centred coordinates."""
        return x.at[-1].add(inner(self.design.mean, x)) if self.raw and self.intercept else x

    def uncentre(self, x: Array) -> Array:
        """The inverse of `centre`."""
        return x.at[-1].add(-inner(self.design.mean, x)) if self.raw and self.intercept else x

    def centred(self) -> "LinearProblem":
        return dataclasses.replace(self, raw=False)

    def predictions(self, x: Array) -> Array:
        """Without the offset, which the risk adds."""
        return self.design.times(self.centre(x))

    def smooth_value(self, x: Array) -> Array:
        return self.risk(self.predictions(x)) + self.penalty.smooth_value(x, self.lam)

    def smooth_value_and_grad(self, x: Array) -> tuple[Array, Array]:
        value, slopes = self.risk.value_and_slopes(self.predictions(x))
        value, grad = fetch((value, self.design.transposed_times(slopes)))
        if self.raw and self.intercept:
            grad = grad + grad[-1] * self.design.mean
        return self.add_smooth_penalty(x, value, grad)

    def add_smooth_penalty(self, x: Array, value: Array, grad: Array) -> tuple[Array, Array]:
        if not self.penalty.smooth:
            return value, grad
        extra, extra_grad = self.penalty.smooth_value_and_grad(x, self.lam)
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

    def scale(self) -> Array:
        return self.design.scale

    def gradient_size(self) -> Array:
        return self.baseline.null_grad_size

    def is_quadratic(self) -> bool:
        return type(self.risk.loss) is Squared and not self.penalty.smooth

    def gram(self, row_weights: Array) -> Hessian:
        """A' diag(row_weights) A: formed, unless it is too large or far wider than its rank."""
        if self.design.scale.size <= min(max(4 * row_weights.size, 1024), MAX_DENSE_HESSIAN):
            return Hessian.dense(self.design.gram(row_weights))
        return Hessian(self.design.gram_diagonal(row_weights), recipe=(row_weights, None))

    def hessian(self, x: Array, lam: Array, move: Array) -> Hessian:
        if type(self.risk.loss) is Squared:
            gram = self.gram(self.risk.weights)
        else:
            z, shift = self.predictions(jnp.stack([x, move]))
            gram = self.gram(self.risk.curvatures_within(z, jnp.sqrt(self.risk.mean(shift**2))))
        if not self.penalty.smooth:
            return gram
        if gram.matrix is not None:
            return Hessian.dense(gram.matrix + jnp.nan_to_num(jax.hessian(self.penalty.smooth_value)(x, lam), posinf=0))
        diagonal = gram.diagonal + rough_diagonal(lambda x: self.penalty.smooth_value(x, lam), x)
        return Hessian(diagonal, recipe=(gram.recipe[0], (x, lam)))

    def hessian_times(self, recipe: PyTree, d: Array) -> Array:
        row_weights, point = recipe
        product = self.design.transposed_times(row_weights * self.design.times(d))
        if point is None:
            return product
        return product + hessian_product(lambda x: self.penalty.smooth_value(x, point[1]), point[0], d)

    def free_columns(self) -> tuple[Array, Array]:
        """The indices of the unpenalized coordinates, padded to a static length, and which of them are real."""
        penalty, size = self.penalty.proximal, self.design.scale.size
        if penalty.max_free == self.intercept:
            return np.full(penalty.max_free, size - 1), np.ones(penalty.max_free, bool)
        free = penalty.is_free()
        indices = namespace(free).argsort(free, stable=True)[-penalty.max_free :]  # never without the intercept
        return indices, free[indices]

    def with_free_basis(self) -> "LinearProblem":
        design, (indices, real) = self.design, self.free_columns()
        if not indices.size:  # one column that does not count keeps the shapes regular
            indices, real = np.zeros(1, int), np.zeros(1, bool)
        columns, weights = fetch((design.restrict(indices).to_array(), self.risk.weights))
        xp, eps, mix = namespace(columns), epsilon(columns), np.eye(indices.size, dtype=columns.dtype)
        mix, resolved = mix * (real / design.scale[indices]), np.True_
        if indices.size > 1:
            _, s, vt = thin_svd(xp.sqrt(weights)[:, None] * product(columns, mix))
            clear, dependent = s > eps**0.5 / 8, s < eps**0.875
            mix, resolved = product(mix, vt.T * xp.where(clear, 1 / s, 0)), (clear | dependent).all()
        to_x = product(mix.T, (indices[:, None] == np.arange(design.scale.size)).astype(mix.dtype))
        return dataclasses.replace(self, free=FreeBasis(jax.device_put(product(columns, mix)), to_x, resolved))

    def restrict(self, columns: Array) -> "LinearProblem":
        """The problem with every other coefficient held at zero. The intercept's column must stay last."""
        return self._restricted(columns, self.design.restrict(columns))

    def restrict_penalty(self, columns: Array) -> "LinearProblem":
        """Enough of `restrict` to assess a point whose gradient is known. It copies no data."""
        return self._restricted(columns, dataclasses.replace(self.design, scale=self.design.scale[columns]))

    def _restricted(self, columns: Array, design: Design) -> "LinearProblem":
        assert isinstance(self.penalty.proximal, Elastic) and not self.penalty.smooth
        return dataclasses.replace(
            self, design=design, penalty=Split((), self.penalty.proximal.restrict(columns)), free=None
        )
