"""A linear problem whose loss has a kink."""

from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, Vector, Weights
from jaxlearn.problems.base import Hessian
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

    def gram_on_kinks(self, row_weights: Weights) -> Hessian:
        """`gram`, if only the rows on a kink have a weight. There are about as many as coefficients in use."""
        return Hessian.dense(self.design.gram_of_few(row_weights)) if self.forms_hessian() else self.gram(row_weights)
