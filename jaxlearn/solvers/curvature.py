"""The Hessians of proximal Newton and of MM, in the form that their quadratic models use."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Matrix, Scalar
from jaxlearn.numerics.linalg import estimate_top_eigenvalue, product
from jaxlearn.penalties.flat import Elastic
from jaxlearn.problems.base import Hessian, PenalizedProblem

GUESSING_STEPS = 3  # of power iteration, where each takes two products with X
EIGENVALUE_MARGIN = 1.1  # FISTA stays stable up to a step of 4 / (3 L), which leaves more room still


def has_active_set(problem: PenalizedProblem) -> bool:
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
            top = estimate_top_eigenvalue(
                lambda v: units * problem.hessian_times(hessian.recipe, units * v), units, GUESSING_STEPS
            )
            return cls(hessian, EIGENVALUE_MARGIN * top)
        if has_active_set(problem) and problem.algebra.factorizes_at_once:
            return cls(hessian)
        unit = (hessian.matrix * units * units[:, None]).astype(jnp.float32)
        top = estimate_top_eigenvalue(lambda v: product(v, unit), unit[0]).astype(units.dtype)
        return cls(hessian if problem.algebra.factorizes else Hessian(hessian.diagonal), EIGENVALUE_MARGIN * top, unit)
