"""The problem behind `solve` and `path`: a penalized risk of linear predictions."""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxlearn.design import Design
from jaxlearn.design.rough import rough
from jaxlearn.hardware import on_accelerator
from jaxlearn.lanes import compiled, fetch, of_group
from jaxlearn.linalg import inner, product, take
from jaxlearn.losses import Squared
from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.risk import Risk
from jaxlearn.losses.squared import SquaredOutputs
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.base import Hessian, PenalizedProblem, rough_diagonal
from jaxlearn.problems.free import FreeBasis, free_basis
from jaxlearn.trees import Array, PyTree, namespace, replace

# A Hessian up to the first size is always formed, and one above the second never.
SMALL_HESSIAN, MAX_DENSE_HESSIAN = 1024, 3072
MAX_ACCELERATED_HESSIAN = 8192


def largest_hessian(is_sparse: bool) -> int:
    return MAX_ACCELERATED_HESSIAN if on_accelerator() and not is_sparse else MAX_DENSE_HESSIAN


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
    null_blur: Array  # what rounding its predictions does to those slopes, relative to them and to epsilon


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
        problem, xp = replace(self, lam=lam), namespace(lam)
        lanes = () if isinstance(self.penalty.proximal, Elastic) and not self.penalty.smooth else lam.shape
        zero = problem.feasible(xp.zeros((*lanes, self.design.size), lam.dtype))
        _, grad = problem.add_smooth_penalty(zero, lam, self.baseline.start_grad)
        closes = self.penalty.gap_closes(lam)
        if self.risk.loss.lower_bound is None and not has_conjugate(self.risk.loss) and not self.penalty.lone_quadratic:
            closes &= self.penalty.proximal.has_finite_conjugate()
        return replace(problem, start_violation=problem.violation(zero, grad), gap_closes=closes)

    def at_lam_of(self, other: "LinearProblem") -> "LinearProblem":
        """A restricted problem at the lam of the whole one, and held to the whole one's standard."""
        return replace(self, lam=other.lam, start_violation=other.start_violation, gap_closes=other.gap_closes)

    def group(self, index: Array) -> "LinearProblem":
        """The problem of one weighting of the rows, with no lanes and no lam yet."""
        baseline = Baseline(
            of_group(self.baseline.start_grad, index), *(of_group(size, index, 0) for size in self.baseline[1:])
        )
        return replace(
            self,
            design=self.design.group(index),
            risk=self.risk.group(index),
            penalty=self.penalty.group(index),
            baseline=baseline,
            free=self.free and self.free.group(index),
        )

    def centre(self, x: Array) -> Array:
        """x in the design's centred coordinates."""
        return x.at[-1].add(inner(self.design.mean, x)) if self.raw and self.intercept else x

    def uncentre(self, x: Array) -> Array:
        """The inverse of `centre`."""
        return x.at[-1].add(-inner(self.design.mean, x)) if self.raw and self.intercept else x

    def centred(self) -> "LinearProblem":
        return replace(self, raw=False)

    def predictions(self, x: Array) -> Array:
        """Without the offset, which the risk adds."""
        return self.design.times(self.centre(x))

    def smooth_value(self, x: Array) -> Array:
        return self.risk(self.predictions(x)) + self.penalty.smooth_value(x, self.lam)

    def smooth_value_and_grad(self, x: Array) -> tuple[Array, Array]:
        value, slopes = self.risk.value_and_slopes(self.predictions(x))
        value, grad = fetch((value, self.design.transposed_times(slopes)))
        return self.add_smooth_penalty(x, value, self._uncentre_grad(grad) if self.raw and self.intercept else grad)

    def _uncentre_grad(self, grad: Array) -> Array:
        return grad + grad[-1] * self.design.mean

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
        return self.risk.loss.curvature * self.design.squared_norm_bound(self.risk.weights, self.raw)

    def unpack(self, x: Array) -> Parameters:
        if not self.intercept:
            return Parameters(x, namespace(x).zeros(x.shape[:-1], x.dtype))
        return Parameters(x[..., :-1], x[..., -1] if self.raw else x[..., -1] - inner(self.design.mean, x))

    def pack(self, parameters: tuple[Array, Array]) -> Array:
        coef, intercept = parameters
        if not self.intercept:
            return coef
        return jnp.append(coef, intercept if self.raw else intercept + inner(self.design.mean[:-1], coef))

    def canonical(self, x: Array) -> Array:
        """Of the points that the loss and the penalty cannot tell from x, the one to keep."""
        return x

    def reported(self, x: Array) -> Parameters:
        return self.unpack(self.canonical(x))

    def scale(self) -> Array:
        return self.design.scale

    def gradient_size(self) -> Array:
        return self.baseline.null_grad_size

    def rough(self) -> Self:
        return self if self.design.is_sparse else replace(self, design=rough(self.design))

    def precision(self) -> float:
        return self.design.precision

    def is_quadratic(self) -> bool:
        return type(self.risk.loss) in (Squared, SquaredOutputs) and not self.penalty.smooth

    def forms_hessian(self) -> bool:
        design = self.design
        return design.size <= min(max(design.largest_useful_gram, SMALL_HESSIAN), largest_hessian(design.is_sparse))

    def gram(self, row_weights: Array) -> Hessian:
        """A' diag(row_weights) A: formed, unless it is too large or products with A cost less."""
        if self.forms_hessian():
            return Hessian.dense(self.design.gram(row_weights))
        return Hessian(self.design.gram_diagonal(row_weights), recipe=row_weights)

    @compiled
    def risk_hessian(self, z: Array) -> Array:
        """The exact matrix, at one lane's predictions."""
        return self.design.gram(self.risk.bend(z, 1 + 0 * z))

    def _risk_model(self, x: Array, move: Array) -> Hessian:
        if type(self.risk.loss) is Squared:
            return self.gram(fetch(self.risk.weights))
        return self.gram(self.risk.curvatures_within(self.predictions(namespace(x).stack([x, move]))))

    def _bend(self, recipe: Array, shift: Array) -> Array:
        """The change of the slopes in z, for a shift of z."""
        return recipe * shift

    def hessian(self, x: Array, lam: Array, move: Array) -> Hessian:
        diagonal, matrix, recipe = self._risk_model(x, move)
        if not self.penalty.smooth:
            return Hessian(diagonal, matrix, recipe)
        if matrix is not None:
            return Hessian.dense(matrix + self.penalty.smooth_hessian(x, lam))
        extra = rough_diagonal(lambda d: self._penalty_bend(x, lam, d), x)
        return Hessian(diagonal + extra, recipe=(recipe, x, lam))

    def _penalty_bend(self, x: Array, lam: Array, d: Array) -> Array:
        xp = namespace(x, d)
        return self.penalty.smooth_hessian_times(d, xp.broadcast_to(x, d.shape), xp.broadcast_to(lam, d.shape[:-1]))

    def hessian_times(self, recipe: PyTree, d: Array) -> Array:
        rows, *point = recipe if isinstance(recipe, tuple) else (recipe,)
        image = self.design.transposed_times(self._bend(rows, self.design.times(d)))
        return image + self._penalty_bend(point[0], point[1], d) if point else image

    def feature_design(self) -> Design:
        """The design that has one column for each feature, however many outputs there are."""
        return self.design

    def _free_features(self) -> tuple[Array, int]:
        """Which of its columns are free, and a bound on their number."""
        return self.penalty.proximal.is_free(), self.penalty.proximal.max_free

    def free_columns(self) -> tuple[Array, Array]:
        """The indices of the unpenalized columns, padded to a static length, and which of them are real."""
        free, most = self._free_features()
        if most == self.intercept or self.penalty.smooth:  # which may hold any coefficient
            return np.full(int(self.intercept), free.shape[-1] - 1), np.ones(int(self.intercept), bool)
        free = of_group(free, 0)
        indices = namespace(free).argsort(free, stable=True)[-most:]  # never without the intercept
        return indices, free[indices]

    def with_free_basis(self) -> "LinearProblem":
        free = *self.free_columns(), self.penalty.free_directions()
        return replace(self, free=free_basis(self.feature_design(), self.risk.weights, *free, self.intercept))

    def free_move(self, shift: Array) -> Array:
        """The move of x, for a shift along the free basis."""
        assert self.free is not None
        return product(shift, self.free.to_x)

    def restrict(self, columns: Array) -> "LinearProblem":
        """The problem with every other coefficient held at zero. The intercept's column must stay last."""
        return self._restricted(columns, self.design.restrict(columns))

    def restrict_penalty(self, columns: Array) -> "LinearProblem":
        """Enough of `restrict` to assess a point whose gradient is known. It copies no data."""
        return self._restricted(columns, replace(self.design, scale=take(self.design.scale, columns)))

    def _restricted(self, columns: Array, design: Design) -> "LinearProblem":
        assert self.penalty.selects
        return replace(
            self,
            design=design,
            penalty=replace(self.penalty, proximal=self.penalty.proximal.restrict(columns)),
            free=None,
        )
