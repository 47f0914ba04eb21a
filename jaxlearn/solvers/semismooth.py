"""Newton steps on a quadratic plus any prox, for when columns are too correlated for a first-order method.

They solve x = prox(x - steps * grad(x)) through the prox's Jacobian. For the lasso that is a
Newton step on the support. Each is followed by an exact line search on the forward-backward envelope, a convex and
differentiable function with the same minimizers (Patrinos and Bemporad, 2013). A search that meets a kink stops on it,
so the next step holds that coordinate still.
"""

from collections.abc import Callable

import numpy as np

from jaxlearn.lanes import fetch, select, while_loop, wide
from jaxlearn.linalg import inner
from jaxlearn.solvers.model import Model
from jaxlearn.trees import Array, namespace

MAX_STEPS = 20


def newton_steps(
    model: Model, steps: Array, x: Array, left: Array, target: Array, violation: Callable[[Array, Array], Array]
) -> Array:
    """Improve x, whose violation is `left`, until that reaches `target`. `steps` must be below the inverse curvature."""
    xp = namespace(x)

    def iterate(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        point, _, left, count = carry
        forward = point - steps * model.grad(point)
        d = _direction(model, steps, point, forward)
        forward_d = d - steps * model.times(d)

        def slope(t: Array) -> Array:
            return inner(forward_d / steps, point + wide(t) * d - model.prox(forward + wide(t) * forward_d, steps))

        t = wide(_first_root(slope, xp.zeros_like(left), left > target))
        point, image = point + t * d, model.prox(forward + t * forward_d, steps)
        improves = (left > target) & xp.isfinite(image).all(axis=-1)
        return *select(improves, (point, image), carry[:2]), xp.where(improves, violation(point, image), 0), count + 1

    return while_loop(lambda carry: (carry[2] > target) & (carry[3] < MAX_STEPS), iterate, (x, x, left, 0))[1]


def _direction(model: Model, steps: Array, point: Array, forward: Array) -> Array:
    """In coordinates divided by the roots of the steps, where the system is well scaled."""
    xp, size = namespace(point), point.shape[-1]
    roots, identity = xp.sqrt(steps), np.eye(size, dtype=point.dtype)
    rows, columns = roots[..., :, None], roots[..., None, :]
    hessian = wide(wide(model.stretch)) * fetch(model.curvature.hessian.matrix) + model.damping[..., None] * identity
    passes = model.penalty.prox_jacobian(forward, steps, model.lam)
    if model.penalty.separable:
        jacobian = (1 - passes[..., None]) * identity + passes[..., None] * (rows * hessian * columns)
    else:
        passes = passes * columns / rows
        jacobian = (identity - passes) + passes @ (rows * hessian * columns)
    jacobian = jacobian + np.finfo(point.dtype).eps ** 2 * identity  # NumPy raises on an exact zero pivot
    return roots * xp.linalg.solve(jacobian, ((model.prox(forward, steps) - point) / roots)[..., None])[..., 0]


def _first_root(slope: Callable[[Array], Array], zero: Array, wanted: Array) -> Array:
    """The root in (0, 1] of an increasing function, by bisection, or 1 if it has none there."""
    xp, eps = namespace(zero), np.finfo(zero.dtype).eps

    def bisect(interval: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = interval
        middle = (low + high) / 2
        below = slope(middle) < 0
        return xp.where(below, middle, low), xp.where(below, high, middle)

    low = xp.where(slope(zero + 0.999) < 0, zero + 1, zero)
    return while_loop(lambda interval: wanted & (interval[1] - interval[0] > eps), bisect, (low, zero + 1))[1]
