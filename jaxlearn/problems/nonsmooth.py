"""A linear problem whose loss has a kink."""

from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, Vector, Weights
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.rows import Rows


class NonsmoothProblem(LinearProblem):
    def rows(self) -> Rows:
        return Rows.of(self.risk)

    def residuals(self, x: Vector) -> Array:
        return self.rows().target - self.predictions(x)

    def risk_grad(self, a: Weights) -> Array:
        return -self.design.rmv(self.risk.weights * a)

    def gradient_size(self) -> Scalar:
        return self.rows().slope()
