"""What a solver may ask about the rows and the columns of a linear model."""

import abc
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics.arrays import Count, Indices, Predictions, Scalar, ScalarLike, Vector, Weights
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.passes import shared_by, uncounted
from jaxlearn.numerics.trees import replace
from jaxlearn.operators import Design, Stacked
from jaxlearn.operators.base import Visit
from jaxlearn.operators.sampled import Sampled
from jaxlearn.problems.kinks import KinkedRows
from jaxlearn.problems.rows import Rows
from jaxlearn.problems.sampling import RowProblem


class DataProblem(RowProblem):
    """The `Problem` of `solve`, `path` and `cross_validate`, where f(x) = sum_i v_i loss_i(a_i . x) plus any penalty
    without a prox.

    a_i is row i of A, which is X with its column of ones. loss_i has that row's y and offset. The weights v sum to 1,
    and are 0 in a fold's held-out rows. No method here reveals those rows. Predictions and slopes have the shape
    (rows,), or with several outputs (outputs, rows).

    >>> import jaxlearn as jl
    >>> class OneRowAtATime(jl.solvers.Solver):
    ...     def init(self, problem, x):
    ...         return x
    ...     def step(self, problem, x):
    ...         batch = problem.on_rows(problem.sample_rows(jax.random.key(0), 1))
    ...         return x - batch.grad(x) / problem.row_smoothness().max()
    >>> X, y, least_squares = [[1.0], [2.0]], [5.0, 6.0], jl.Objective(jl.losses.Squared(), intercept=False)
    >>> round(float(jl.solve(least_squares, X, y, sample_weight=[0, 1], solver=OneRowAtATime()).coef[0]), 3)
    3.0
    """

    design: Design
    intercept: bool = eqx.field(static=True)
    raw: bool = eqx.field(static=True, default=False, kw_only=True)

    @property
    def has_smooth_loss(self) -> bool:
        """Whether the loss has no kink."""
        return self.risk.loss.smooth

    def smooth_penalty_grad(self, x: Vector) -> Vector:
        """The gradient of the penalty in f."""
        return self.add_smooth_penalty(x, jnp.zeros((), x.dtype), jnp.zeros_like(x))[1]

    def times(self, x: Vector) -> Predictions:
        """A x."""
        return jnp.where(self.weights > 0, self.predictions(x), 0)

    def transposed_times(self, r: Predictions) -> Vector:
        """A' r. Several r may be stacked, and then count as one reading of the rows."""
        if r.ndim > self.risk.own_axes:
            with shared_by(len(r)):
                return jax.vmap(self.transposed_times)(r)
        return self._pulled_back(jnp.where(self.weights > 0, r, 0))

    def loss_slopes(self, z: Predictions) -> Predictions:
        """Each loss_i's derivative at z_i, or on a kink a subgradient. The loss's gradient in x is A' (v * slopes)."""
        is_used = self.weights > 0
        if couples_rows(self.risk.loss):
            return jnp.where(is_used, self.risk.value_and_slopes(z)[1] / self.weights, 0)
        return replace(self.risk, weights=is_used.astype(z.dtype)).value_and_slopes(z)[1]

    def loss_prox(self, z: Predictions, step: ScalarLike) -> Predictions:
        """For each row, the minimizer over u of loss_i(u) + (u - z_i)^2 / (2 step)."""
        self._require_separate_rows("the loss's prox")
        if self.risk.loss.outputs:
            raise ValueError(f"the loss's prox needs one prediction for each row, but '{self.description}' has several")
        if isinstance(self.risk.loss, Piecewise):
            rows = Rows.of(self.risk)
            return jnp.where(self.weights > 0, z + step * rows.clip((rows.target - z) / step, 1 / step), 0)
        rho = 1 / jnp.asarray(step, z.dtype)
        return KinkedRows(self.risk, z, *self.slope_and_spread()).respond(jnp.zeros_like(z), rho)[1]

    def _with_table_on(self, rows: Indices) -> Self:
        batch, outputs = Sampled.of(self.feature_design(), rows), self.risk.loss.outputs
        return replace(self, design=Stacked.of(batch, outputs) if outputs else batch)

    def coordinate_grad(self, x: Vector, z: Predictions, j: Count) -> Scalar:
        """Entry j of `grad(x)`, given z = `times(x)`. It reads one column."""
        slopes_at, output = self.risk.slopes_by_rows(z), self._output_of(j)

        def add(total: Scalar, rows: Indices | slice, column: Array) -> Scalar:
            return total + inner(jnp.where(self.weights[rows] > 0, column, 0), slopes_at(rows)[output])

        total = self._fold_column(j, add, jnp.zeros((), x.dtype))
        return total + self.smooth_penalty_grad(x)[j] if self.has_smooth_penalty else total

    def add_column(self, z: Predictions, j: Count, amount: Scalar) -> Predictions:
        """The predictions after `amount` is added to entry j of x. It reads one column."""

        def add(z: Predictions, rows: Indices | slice, column: Array) -> Predictions:
            return z.at[(*self._output_of(j), rows)].add(jnp.where(self.weights[rows] > 0, amount * column, 0))

        return self._fold_column(j, add, z)

    def coordinate_prox(self, value: Scalar, step: Scalar, j: Count) -> Scalar:
        """Entry j of `prox(x, step)`, for an x that has this value there."""
        if not self.penalty.proximal.separable:
            raise ValueError(
                f"one coordinate's prox needs a penalty that is a sum over the coordinates, unlike that in "
                f"'{self.description}'"
            )
        value, step = (jnp.asarray(number, self.lam.dtype) for number in (value, step))
        return self.penalty.proximal.coordinate_prox(value, step, self.lam, jnp.asarray(j))

    def loss_curvature(self) -> Scalar:
        """c, the loss's bound on its second derivative. Without one it is a typical slope over a typical residual."""
        slope, spread = self.slope_and_spread()
        return slope / spread if self.risk.loss.curvature is None else jnp.full_like(slope, self.risk.loss.curvature)

    def squared_norm(self) -> Scalar:
        """At least the top eigenvalue of A' diag(v) A. It is costly: keep it in the state."""
        with uncounted():
            return self.design.squared_norm_bound(self.weights, self.raw and self.intercept)

    def row_smoothness(self) -> Weights:
        """c |a_i|^2 for each row: a Lipschitz constant of the gradient of loss_i(a_i . x), if c is a bound.

        It is costly: keep it in the state.
        """
        with uncounted():
            norms = self.feature_design().squared_row_norms(self._column_means())
        return jnp.where(self.weights > 0, self.loss_curvature() * norms, 0)

    def coordinate_smoothness(self) -> Vector:
        """c sum_i v_i a_ij^2 for each entry j of x: the mean loss's smoothness along it, if c is a bound.

        It is costly: keep it in the state.
        """
        design, means = self.feature_design(), self._column_means()
        with uncounted():
            norms = design.gram_diagonal(self.weights)
            norms += means * (2 * design.rmv(self.weights) + means * self.weights.sum())
        return self.loss_curvature() * abs(norms).repeat(self.risk.loss.outputs or 1)

    def indexed(self) -> Self:
        return replace(super().indexed(), design=self.design.indexed())

    def centre(self, x: Array) -> Array:
        """x in the design's centred coordinates, where its last entry is the prediction at the mean row."""
        return x.at[-1].add(inner(self.design.mean, x)) if self.raw and self.intercept else x

    def uncentre(self, x: Array) -> Array:
        """The inverse of `centre`."""
        return x.at[-1].add(-inner(self.design.mean, x)) if self.raw and self.intercept else x

    def predictions(self, x: Array) -> Array:
        """Without the offset, which the risk adds."""
        return self.design.mv(self.centre(x))

    def _pulled_back(self, slopes: Array) -> Vector:
        grad = self.design.rmv(slopes)
        return self._uncentre_grad(grad) if self.raw and self.intercept else grad

    def _uncentre_grad(self, grad: Array) -> Array:
        return grad + grad[-1] * self.design.mean

    def add_smooth_penalty(self, x: Vector, value: Scalar, grad: Vector) -> tuple[Scalar, Vector]:
        if not self.penalty.smooth:
            return value, grad
        extra, extra_grad = self.penalty.smooth_value_and_grad(x, self.lam)
        return value + extra, grad + extra_grad

    def feature_design(self) -> Design:
        """The design that has one column for each feature, however many outputs there are."""
        return self.design.inner if isinstance(self.design, Stacked) else self.design

    def _column_means(self) -> Vector:
        """The constants to add to the design's centred columns to get those of A."""
        return self.feature_design().mean * (self.raw and self.intercept)

    def _output_of(self, j: Count) -> tuple[Count, ...]:
        return (j % self.risk.loss.outputs,) if self.risk.loss.outputs else ()

    def _fold_column(self, j: Count, visit: Visit[Array], carry: Array) -> Array:
        design, outputs = self.feature_design(), self.risk.loss.outputs or 1
        feature = jnp.asarray(j) // outputs
        with shared_by(outputs):
            return design.fold_column(feature, design.mean[feature] * (self.raw and self.intercept), visit, carry)

    @abc.abstractmethod
    def slope_and_spread(self) -> tuple[Scalar, Scalar]: ...
