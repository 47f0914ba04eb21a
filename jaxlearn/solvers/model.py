"""The subproblem of proximal Newton and of MM: a quadratic model of f, plus g."""

import functools
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Matrix, Scalar, ScalarLike, Vector
from jaxlearn.numerics.linalg import estimate_top_eigenvalue, inner, largest, product
from jaxlearn.penalties.flat import Elastic, FlatPenalty
from jaxlearn.problems.algebra import LinearAlgebra
from jaxlearn.problems.base import Hessian, PenalizedProblem, Problem

GUESSING_STEPS = 3  # of power iteration, where each takes two products with X
EIGENVALUE_MARGIN = 1.1  # FISTA stays stable up to a step of 4 / (3 L), which leaves more room still


def _has_active_set(problem: PenalizedProblem) -> bool:
    """Whether a model is a convex quadratic on each of the boxes that the penalty's kinks and bounds cut out."""
    return isinstance(problem.penalty.proximal, Elastic) and problem.has_convex_models()


class Curvature(NamedTuple):
    """A Hessian H. Where FISTA will run, it comes with a `top` such that H <= top * diag(H).

    If H is not formed, that is a guess, and FISTA corrects it.
    """

    hessian: Hessian
    top: Scalar | None = None
    unit: Matrix | None = None  # a formed H in float32, scaled to a unit diagonal

    @classmethod
    def of(cls, problem: PenalizedProblem, hessian: Hessian) -> "Curvature":
        if problem.algebra.by_cg:
            return cls(hessian)
        units = jnp.where(hessian.diagonal > 0, hessian.diagonal**-0.5, 0)
        if hessian.matrix is None:
            times = functools.partial(problem.hessian_times, hessian.recipe)
            top = estimate_top_eigenvalue(lambda v: units * times(units * v), units, GUESSING_STEPS)
            return cls(hessian, EIGENVALUE_MARGIN * top)
        if _has_active_set(problem) and problem.algebra.factorizes_at_once:
            return cls(hessian)
        unit = (hessian.matrix * units * units[:, None]).astype(jnp.float32)
        top = estimate_top_eigenvalue(lambda v: product(v, unit), unit[0]).astype(units.dtype)
        return cls(hessian if problem.algebra.factorizes else Hessian(hessian.diagonal), EIGENVALUE_MARGIN * top, unit)


class QuadraticModel(Problem):
    """slope . d + d' (curvature_scale * H + diag(damping)) d / 2 + g(x), with d = x - anchor.

    Attributes:
        source: the problem, kept only if H is not formed.
        size: the length of a typical move. If it is given, products with H are in float32.
    """

    penalty: FlatPenalty
    lam: Scalar
    anchor: Vector
    slope: Array
    curvature: Curvature
    curvature_scale: ScalarLike
    damping: Array
    source: PenalizedProblem | None
    has_active_set: bool = eqx.field(static=True)
    algebra: LinearAlgebra = eqx.field(static=True)
    size: Array | None

    def __init__(
        self,
        problem: PenalizedProblem,
        anchor: Vector,
        slope: Array,
        curvature: Curvature,
        damping: Array,
        curvature_scale: ScalarLike = 1.0,
    ) -> None:
        # The model of f is local, so that of g must be too. Under a concave g, a step could jump from a plateau to 0.
        penalty = problem.penalty.proximal
        self.penalty = penalty if problem.is_quadratic() else penalty.near(anchor, problem.lam)
        self.lam, self.algebra = problem.lam, problem.algebra
        self.anchor, self.slope = anchor, slope
        self.curvature, self.curvature_scale, self.damping = curvature, curvature_scale, damping
        self.source = problem if curvature.hessian.recipe is not None else None
        self.has_active_set = _has_active_set(problem)
        self.size = None

    def times(self, d: Vector) -> Array:
        (diagonal, matrix, recipe), unit, tiny = self.curvature.hessian, self.curvature.unit, jnp.finfo(d.dtype).tiny
        if self.source is not None:  # its products may be in float32, so scale d into their range
            size = largest(d * self.source.scale()) + tiny
            image = self.source.hessian_times(recipe, d / size) * size
        elif self.size is None and matrix is not None:
            image = product(d, matrix)
        else:  # d is a correction to x, so the seven digits of float32 add to those that x has already
            assert unit is not None
            roots = jnp.sqrt(diagonal)
            size = largest(d * roots) + tiny if self.size is None else self.size
            image = product((d * roots * (1 / size)).astype(jnp.float32), unit).astype(d.dtype) * roots * size
        return self.curvature_scale * image + self.damping * d

    def smooth_value(self, x: Vector) -> Scalar:
        return inner(self.slope + self.times(x - self.anchor) / 2, x - self.anchor)

    def grad(self, x: Vector) -> Vector:
        return self.slope + self.times(x - self.anchor)

    def prox_value(self, x: Vector) -> Scalar:
        return self.penalty.value(x, self.lam)

    def prox(self, x: Vector, step: Array) -> Vector:
        return self.penalty.prox(x, step, self.lam)
