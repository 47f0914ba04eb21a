"""The space of a linear model."""

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Flag, Matrix, Scalar, Vector, Weights
from jaxlearn.numerics.iterative import conjugate_gradient
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.storage import Shape
from jaxlearn.operators import Dense, Design
from jaxlearn.operators.base import or_one
from jaxlearn.problems.algebra import DualAlgebra
from jaxlearn.problems.spaces.base import RowCurvature, Space, gram_of_columns, solve_among_rows

MAX_CG_STEPS = 200


class Columns(Space):
    """phi_i is row i of the design, and w has one number for each column.

    Attributes:
        gram: K, for a table with few rows and many columns.
    """

    design: Design
    gram: Matrix | None

    @classmethod
    def of(cls, design: Design, weights: Weights, algebra: DualAlgebra) -> "Columns":
        gram = design.gram_of_rows() if algebra.system == "rows" else None
        return cls(or_one(design.gram_diagonal(weights).sum()), design, gram, algebra=algebra)

    @property
    def shape(self) -> Shape:
        return self.design.shape

    def combine(self, beta: Weights) -> Vector:
        return self.design.rmv(beta)

    def times(self, w: Vector) -> Weights:
        return self.design.mv(w)

    def dot(self, u: Vector, w: Vector, image: Weights) -> Scalar:
        return inner(u, w)

    def rounding_error(self, w: Vector) -> Scalar:
        return 2 * epsilon(w) * inner(w * self.design.scale, w * self.design.scale) ** 0.5

    def intercept_error(self, w: Vector) -> Scalar:
        return self.design.centring_error(w)

    def vanishes(self, beta: Weights, w: Vector, image: Weights) -> Flag:
        return largest(w / self.design.scale) <= epsilon(w) ** 0.75 * abs(beta).sum()

    def newton(self, descent: Vector, curvature: RowCurvature, slack: Scalar | None) -> Vector:
        if self.gram is not None:
            rhs = curvature.mv(self.times(descent))
            among_rows = solve_among_rows(self.gram, curvature, rhs, self.algebra.system_sizes, definite=False)
            return descent - self.combine(curvature.rmv(among_rows))
        if self.algebra.system == "cg":
            return self._iterate(descent, curvature)
        system = self._hessian(curvature) + jnp.eye(len(descent), dtype=descent.dtype)
        units = system.diagonal() ** -0.5  # raw columns differ in scale by more than pivoting can bear
        return units * jnp.linalg.solve(system * units * units[:, None], units * descent)

    def _hessian(self, curvature: RowCurvature) -> Matrix:
        design = self.design
        if isinstance(design, Dense) and not design.is_sharded:
            return gram_of_columns(design.columns, curvature) * design.scale * design.scale[:, None]
        overlap = design.rmv(curvature.unit * curvature.roots)
        return design.gram(curvature.roots**2) - jnp.outer(overlap, overlap)

    def _iterate(self, descent: Vector, curvature: RowCurvature) -> Vector:
        """Conjugate gradients on w, which descend wherever they are cut off."""

        def times(d: Vector) -> Vector:
            return d + self.combine(curvature.rmv(curvature.mv(self.times(d))))

        inverse = 1 / (1 + inner(curvature.roots, curvature.roots) * self.design.scale**2)
        enough = 1e-3 * inner(descent, descent)
        return conjugate_gradient(times, descent, enough, MAX_CG_STEPS, lambda residual: inverse * residual)[0]
