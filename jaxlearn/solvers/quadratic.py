"""Minimizing a quadratic model: restarted FISTA, scaled by the diagonal, and Newton steps where that is slow."""

from jaxlearn.lanes import wide
from jaxlearn.linalg import largest
from jaxlearn.solvers.curvature import MAX_NEWTON_SIZE
from jaxlearn.solvers.fista import excess, fista
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.semismooth import newton_steps
from jaxlearn.trees import Array, namespace, replace

ROUGH_REDUCTION = 1e-6  # past this, the rough products' own error would pass for convergence


def minimize_model(model: Model, scale: Array, reduction: Array, active: Array) -> Array:
    """Cut the active lanes' optimality violation by `reduction`, or get as far as a bounded effort allows."""
    xp, anchor, diagonal = namespace(model.anchor), model.anchor, model.curvature.hessian.diagonal
    steps = 1 / model.penalty.metric(wide(model.stretch * model.curvature.top) * diagonal + model.damping)
    units = 1 / (steps * scale)
    first = model.prox(anchor - steps * model.slope, steps)
    target = xp.where(active, reduction * step_violation(anchor, first, units), xp.inf)
    size = largest((first - anchor) * xp.sqrt(diagonal))

    x, left = fista(replace(model, size=xp.where(size > 0, size, 1)), steps, units, target)
    if model.source is not None or anchor.shape[-1] > MAX_NEWTON_SIZE:
        return x
    left = xp.where(reduction > ROUGH_REDUCTION, left, xp.inf)
    return newton_steps(
        model, steps / 2, x, left, target, lambda before, after: step_violation(before, after, 2 * units)
    )


def step_violation(before: Array, after: Array, units: Array) -> Array:
    """The length of a proximal gradient step."""
    return largest(excess(before, after) * units)
