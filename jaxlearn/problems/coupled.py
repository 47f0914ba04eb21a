"""A linear problem whose loss couples the rows."""

from jaxlearn.losses.coupled import CoupledRisk
from jaxlearn.numerics.arrays import FlagLike, Matrix, Predictions, Vector
from jaxlearn.numerics.trees import PyTree
from jaxlearn.problems.base import Hessian
from jaxlearn.problems.linear import LinearProblem


class CoupledProblem(LinearProblem):
    risk: CoupledRisk

    def risk_hessian(self, z: Predictions) -> Matrix:
        point = self.risk.linearized(z)
        return self.design.on_columns(lambda column: self.design.rmv(self.risk.change_of_slopes(point, column)))

    def _risk_model(self, x: Vector, move: Vector, precise: FlagLike) -> Hessian:
        z = self.predictions(x)
        if self.algebra.forms_hessian:
            return Hessian.dense(self.risk_hessian(z))
        return Hessian(
            self.design.gram_diagonal(self.risk.derivatives(z)[2]), recipe={"point": self.risk.linearized(z)}
        )

    def _change_of_slopes(self, recipe: PyTree, shift: Predictions) -> Predictions:
        return self.risk.change_of_slopes(recipe["point"], shift)
