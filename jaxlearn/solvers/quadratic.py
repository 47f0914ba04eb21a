"""Minimizing a quadratic model: by restarted FISTA, scaled by the diagonal, and by factorizations of its matrix."""

import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.iterative import conjugate_gradient
from jaxlearn.numerics.lanes import lane_by_lane, only_where
from jaxlearn.numerics.linalg import inner, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties.flat import Elastic
from jaxlearn.solvers.active_set import active_set_steps
from jaxlearn.solvers.fista import MAX_PRODUCTS, excess, fista
from jaxlearn.solvers.model import QuadraticModel
from jaxlearn.solvers.semismooth import newton_steps

DIAGONAL_SHARE = 0.01  # of the preconditioner of Hsia, Chiang and Lin (2018)
FLOAT32_REDUCTION = 1e-6  # FISTA's float32 products cannot confirm a larger reduction


def minimize_model(model: QuadraticModel, scale: Vector, reduction: Scalar | float) -> Vector:
    """Cut the optimality violation by `reduction`, or get as far as a bounded effort allows. Infinity does nothing."""
    anchor, top = model.anchor, model.curvature.top
    diagonal, matrix = model.curvature.hessian.diagonal, model.curvature.hessian.matrix
    model = replace(model, source=model.source and model.source.in_float32())
    if top is None and matrix is None:
        return _conjugate_gradients(model, reduction)
    if top is None:
        return active_set_steps(model, anchor, scale, reduction)
    steps = 1 / model.penalty.metric(model.stretch * top * diagonal + model.damping)
    units = 1 / (steps * scale)
    first = model.prox(anchor - steps * model.slope, steps)
    target = reduction * step_violation(anchor, first, units)
    target = jnp.maximum(target, largest(model.penalty.prox_rounding(first) * units))
    size = largest((first - anchor) * jnp.sqrt(diagonal))
    x, left = fista(replace(model, size=jnp.where(size > 0, size, 1)), steps, units, target)
    if matrix is None:
        return x
    left = jnp.where(reduction > FLOAT32_REDUCTION, left, jnp.inf)
    if model.has_active_set:
        arguments = model, x, scale, jnp.where(left > target, reduction, jnp.inf)
        if model.algebra.lanes_in_turn:
            return only_where(left > target, lambda: lane_by_lane(active_set_steps, *arguments), x)
        return only_where(left > target, lambda: active_set_steps(*arguments), x)
    return newton_steps(
        model, steps / 2, x, left, target, lambda before, after: step_violation(before, after, 2 * units)
    )


def _conjugate_gradients(model: QuadraticModel, reduction: Scalar | float) -> Vector:
    """For a ridge penalty."""
    assert isinstance(model.penalty, Elastic)
    l2, diagonal = model.lam * model.penalty.l2, model.stretch * model.curvature.hessian.diagonal
    # Conjugate gradients exploit the low rank of a wide table's Hessian. Scaling by all its diagonal would spoil that.
    units = jax.lax.rsqrt(jnp.where(l2 > 0, DIAGONAL_SHARE, 1) * diagonal + l2 + model.damping)
    units = units * (model.penalty.lower < model.penalty.upper)  # a `Box` may fix a coefficient
    rhs = -units * (model.slope + l2 * model.anchor)

    def times(d: Vector) -> Vector:
        return units * (model.times(units * d) + l2 * units * d)

    return model.anchor + units * conjugate_gradient(times, rhs, reduction**2 * inner(rhs, rhs), MAX_PRODUCTS)[0]


def step_violation(before: Vector, after: Vector, units: Vector) -> Scalar:
    """The length of a proximal gradient step."""
    return largest(excess(before, after) * units)
