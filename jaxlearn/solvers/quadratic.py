"""Minimizing a quadratic model: by restarted FISTA, scaled by the diagonal, and by factorizations of its matrix."""

import jax.numpy as jnp

from jaxlearn import costs
from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.lanes import lane_by_lane
from jaxlearn.numerics.linalg import largest
from jaxlearn.numerics.trees import replace
from jaxlearn.solvers.active_set import active_set_steps
from jaxlearn.solvers.fista import excess, fista
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.semismooth import newton_steps

FLOAT32_REDUCTION = 1e-6  # past this, the error of FISTA's products would pass for convergence


def minimize_model(model: Model, scale: Vector, reduction: Scalar | float) -> Vector:
    """Cut the optimality violation by `reduction`, or get as far as a bounded effort allows. Infinity does nothing."""
    anchor, (diagonal, matrix, _), top = model.anchor, model.curvature.hessian, model.curvature.top
    if top is None:
        return active_set_steps(model, anchor, scale, reduction)
    steps = 1 / model.penalty.metric(model.stretch * top * diagonal + model.damping)
    units = 1 / (steps * scale)
    first = model.prox(anchor - steps * model.slope, steps)
    target = reduction * step_violation(anchor, first, units)
    size = largest((first - anchor) * jnp.sqrt(diagonal))
    x, left = fista(replace(model, size=jnp.where(size > 0, size, 1)), steps, units, target)
    if matrix is None:
        return x
    left = jnp.where(reduction > FLOAT32_REDUCTION, left, jnp.inf)
    if model.has_active_set:
        finish = model, x, scale, jnp.where(left > target, reduction, jnp.inf)
        return lane_by_lane(active_set_steps, *finish) if costs.takes_turns() else active_set_steps(*finish)
    return newton_steps(
        model, steps / 2, x, left, target, lambda before, after: step_violation(before, after, 2 * units)
    )


def step_violation(before: Vector, after: Vector, units: Vector) -> Scalar:
    """The length of a proximal gradient step."""
    return largest(excess(before, after) * units)
