"""A linear problem whose loss has a kink."""

from jaxtyping import Array

from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics.arrays import Scalar, Vector, Weights
from jaxlearn.problems.base import Hessian
from jaxlearn.problems.kinks import KinkedRows
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.rows import Rows


class NonsmoothProblem(LinearProblem):
    @property
    def is_piecewise(self) -> bool:
        return isinstance(self.risk.loss, Piecewise)

    def rows(self) -> Rows:
        return Rows.of(self.risk)

    def rows_at(self, anchors: Weights | None) -> Rows | KinkedRows:
        """The rows of any loss with a kink. For a user's loss, the slopes are taken at the predictions `anchors`."""
        return self.rows() if anchors is None else KinkedRows(self.risk, anchors, *self.slope_and_spread())

    def slope_and_spread(self) -> tuple[Scalar, Scalar]:
        return (self.rows().slope(), self.rows().spread()) if self.is_piecewise else super().slope_and_spread()

    def residuals(self, x: Vector) -> Array:
        return self.rows().target - self.predictions(x)

    def risk_grad(self, a: Weights) -> Array:
        return -self.design.rmv(self.risk.weights * a)

    def gradient_size(self) -> Scalar:
        return self.slope_and_spread()[0]

    def gram_on_kinks(self, row_weights: Weights) -> Hessian:
        """`gram`, for weights that are mostly zero off the kinks. About one row per nonzero coefficient is on one."""
        if self.algebra.forms_hessian:
            return Hessian.dense(self.design.gram_of_few(row_weights))
        return self.gram(row_weights)
