"""The subproblem of proximal Newton and of MM: a quadratic model of f, plus g."""

import equinox as eqx
import jax.numpy as jnp

from jaxlearn.numerics.linalg import inner, largest, product
from jaxlearn.numerics.trees import Array
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.base import PenalizedProblem, Problem
from jaxlearn.solvers.curvature import Curvature, has_active_set


class Model(Problem):
    """slope . d + d' (stretch * H + diag(damping)) d / 2 + g(x), with d = x - anchor.

    Attributes:
        source: the problem, kept only if H is not formed.
        size: of a typical move. If it is given, products with H are in float32.
    """

    penalty: FlatPenalty
    lam: Array
    anchor: Array
    slope: Array
    curvature: Curvature
    stretch: Array
    damping: Array
    source: PenalizedProblem | None
    has_active_set: bool = eqx.field(static=True)
    size: Array = None

    @classmethod
    def of(
        cls,
        problem: PenalizedProblem,
        anchor: Array,
        slope: Array,
        curvature: Curvature,
        stretch: Array,
        damping: Array,
    ) -> "Model":
        source = problem if curvature.hessian.recipe is not None else None
        # A model that holds only nearby would jump from a concave penalty's plateau to zero, in vain.
        penalty = problem.penalty.proximal
        penalty = penalty if problem.is_quadratic() else penalty.near(anchor, problem.lam)
        return cls(penalty, problem.lam, anchor, slope, curvature, stretch, damping, source, has_active_set(problem))

    def times(self, d: Array) -> Array:
        (diagonal, matrix, recipe), unit, tiny = self.curvature.hessian, self.curvature.unit, jnp.finfo(d.dtype).tiny
        if self.source is not None:  # whose products may lack the range for d
            size = largest(d * self.source.scale()) + tiny
            image = self.source.hessian_times(recipe, d / size) * size
        elif self.size is None and matrix is not None:
            image = product(d, matrix)
        else:  # d is a correction to x, so the seven digits of float32 add to those that x has already
            roots = jnp.sqrt(diagonal)
            size = largest(d * roots) + tiny if self.size is None else self.size
            image = product((d * roots * (1 / size)).astype(jnp.float32), unit).astype(d.dtype) * roots * size
        return self.stretch * image + self.damping * d

    def smooth_value(self, x: Array) -> Array:
        return inner(self.slope + self.times(x - self.anchor) / 2, x - self.anchor)

    def grad(self, x: Array) -> Array:
        return self.slope + self.times(x - self.anchor)

    def prox_value(self, x: Array) -> Array:
        return self.penalty.value(x, self.lam)

    def prox(self, x: Array, step: Array) -> Array:
        return self.penalty.prox(x, step, self.lam)
