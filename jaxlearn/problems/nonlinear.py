"""The problem of an objective with a `model`."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.losses import Loss
from jaxlearn.losses.profiled import newton_minimum
from jaxlearn.models import ModelLike, layout_of, predictions_of
from jaxlearn.numerics.arrays import FlagLike, Indices, Mask, Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import product
from jaxlearn.numerics.passes import PRODUCT, counted
from jaxlearn.numerics.trees import cast_floats, constant, replace
from jaxlearn.objective import Objective
from jaxlearn.penalties.sums import Split, is_smooth, split
from jaxlearn.problems.function import Product, PytreeProblem
from jaxlearn.problems.sampling import RowProblem
from jaxlearn.results.fitted_model import Scaling


class ModelParameters(NamedTuple):
    """The iterate of a model, as `trace=callable` and optax see it. Without an intercept, that is None."""

    model: ModelLike
    intercept: Array | None

    def predictions(self, X: Matrix, outputs: int | None) -> Predictions:
        z = predictions_of(self.model, X, outputs)
        return z if self.intercept is None else z + self.intercept[..., None]


class ModelProblem(PytreeProblem, RowProblem):
    """risk(model(X) + b + offset) + lam * penalty(model), where x is the model's floats and then b.

    Attributes:
        share: of the table's rows that X holds, for the count of passes.
    """

    X: Matrix
    share: float = eqx.field(static=True, default=1.0)

    def predictions(self, x: Vector) -> Predictions:
        """Without the offset, which the risk adds."""
        return self.unpack(counted(x, PRODUCT * self.share)).predictions(self.X, self.risk.loss.outputs)

    def unpenalized_value(self, x: Vector) -> Scalar:
        return self.risk(self.predictions(x))

    def _curvature_at(self, x: Vector) -> Product:
        """Gauss-Newton: J' H J, the Hessian of the linearized model's risk. The model's own curvature is left out."""
        z, pull_back = jax.vjp(self.predictions, x)
        push_forward, point = jax.linear_transpose(pull_back, z), self.risk.linearized(z)

        def times(d: Vector) -> Vector:
            (image,) = pull_back(self.risk.change_of_slopes(point, *push_forward((d,))))
            image += self.penalty.smooth_hessian_times(d, x, self.lam) if self.penalty.smooth else 0
            return jnp.nan_to_num(image, posinf=0, neginf=0)

        return times

    def _with_table_on(self, rows: Indices) -> Self:
        return replace(self, X=self.X[rows], share=self.share * len(rows) / len(self.X))

    def with_best_intercept(self, x: Vector) -> Vector:
        """Fit b alone. A network that had to reach the mean of y by itself would saturate its units."""
        model, intercept = self.unpack(x)
        if intercept is None:
            return x
        z = predictions_of(model, self.X, self.risk.loss.outputs)

        def risk_at(level: Vector) -> Scalar:
            return self.risk(z + level.reshape(*intercept.shape, 1))

        best, _ = newton_minimum(risk_at, intercept.ravel(), np.zeros(intercept.size, bool))
        return x.at[-intercept.size :].set(jnp.where(jnp.isfinite(best), best, 0))


class ModelFormulation(NamedTuple):
    """`Formulation` for an objective with a model, whose penalty has been `located` on it."""

    loss: Loss
    penalty: Split
    start: ModelParameters
    description: str
    differentiable: bool

    @classmethod
    def of(cls, objective: Objective, dtype: DTypeLike) -> "ModelFormulation":
        assert objective.model is not None
        intercept = np.zeros(objective.loss.outputs or ()) if objective.intercept else None
        loss, start = cast_floats((objective.loss, ModelParameters(objective.model, intercept)), dtype)  # type: ignore[arg-type]
        penalty = split(objective.penalty, layout_of(start), dtype)
        return cls(loss, penalty, start, str(objective), is_smooth(objective.penalty))


def scaling_of(X: Matrix, weights: Weights, standardize: FlagLike) -> Scaling:
    """Each column's weighted mean and standard deviation, or without `standardize` 0 and 1."""
    first = constant(_first_row(X, weights > 0))  # a constant column is then exactly zero
    shift = product(weights, X - first)
    variance = product(weights, (X - first - shift) ** 2)
    deviation = jnp.sqrt(jnp.where(standardize & (variance > 0), variance, 1))
    return Scaling(jnp.where(standardize, first + shift, 0), deviation)


def only_rows(X: Matrix, is_kept: Mask) -> Matrix:
    """The other rows become copies of a kept one. The model may be NaN there, which a weight of 0 would not hide."""
    return jnp.where(is_kept[:, None], X, constant(_first_row(X, is_kept)))


def _first_row(X: Matrix, among: Mask) -> Vector:
    """By a sum, since an index would gather the rows of a mesh."""
    return jnp.where((jnp.arange(len(X)) == jnp.argmax(among))[:, None], X, 0).sum(axis=0)
