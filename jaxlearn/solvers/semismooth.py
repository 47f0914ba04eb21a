"""Newton steps on a quadratic plus any prox, for when columns are too correlated for a first-order method.

They solve x = prox(x - steps * grad(x)) through the prox's Jacobian. For the lasso that is a
Newton step on the support. Each is followed by an exact line search on the forward-backward envelope, a convex and
differentiable function with the same minimizers (Patrinos and Bemporad, 2013). A search that meets a kink stops on it,
so the next step holds that coordinate still.
"""

from collections.abc import Callable

import numpy as np

from jaxlearn.lanes import fetch, select, while_loop, wide
from jaxlearn.linalg import inner, solve_on
from jaxlearn.solvers.model import Model
from jaxlearn.trees import Array, namespace

MAX_STEPS = 20


def newton_steps(
    model: Model, steps: Array, x: Array, left: Array, target: Array, violation: Callable[[Array, Array], Array]
) -> Array:
    """Improve x, whose violation is `left`, until that reaches `target`. `steps` must be below 1 / curvature."""
    xp = namespace(x)

    def iterate(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        point, _, left, count = carry
        forward = point - steps * model.grad(point)
        d = _direction(model, steps, point, forward, left > target)
        forward_d = d - steps * model.times(d)

        def slope(t: Array) -> Array:
            return inner(forward_d / steps, point + wide(t) * d - model.prox(forward + wide(t) * forward_d, steps))

        t = wide(_first_root(slope, xp.zeros_like(left), left > target))
        point, image = point + t * d, model.prox(forward + t * forward_d, steps)
        improves = (left > target) & xp.isfinite(image).all(axis=-1)
        return *select(improves, (point, image), carry[:2]), xp.where(improves, violation(point, image), 0), count + 1

    return while_loop(lambda carry: (carry[2] > target) & (carry[3] < MAX_STEPS), iterate, (x, x, left, 0))[1]


def _direction(model: Model, steps: Array, point: Array, forward: Array, wanted: Array) -> Array:
    """Solve (I - J + J T H) d = prox(forward) - point, where J is the prox's Jacobian and T holds the steps."""
    xp, matrix = namespace(point), fetch(model.curvature.hessian.matrix)
    move, passes = model.prox(forward, steps) - point, model.penalty.prox_jacobian(forward, steps, model.lam)
    stretch = wide(model.stretch)
    if model.penalty.separable:
        # Coordinates that the prox holds have their move already. The others' rows divide into a symmetric system.
        support = (passes != 0) & wide(wanted)
        held, units = xp.where(support, 0, move), 1 / xp.where(support, passes * steps, 1)
        diagonal = (model.damping + (1 - passes) * units) / stretch
        return held + solve_on(support, matrix, diagonal, (move * units - model.times(held)) / stretch)
    identity = np.eye(matrix.shape[-1], dtype=point.dtype)
    hessian = steps[..., None] * (wide(stretch) * matrix + model.damping[..., None] * identity)
    return solve_on(wide(wanted) & (steps > 0), (identity - passes) + passes @ hessian, 0 * move, move)


def _first_root(slope: Callable[[Array], Array], zero: Array, wanted: Array) -> Array:
    """A point in (0, 1] where an increasing function has nearly reached zero, by bisection; or 1 if it stays below."""
    xp, eps = namespace(zero), np.finfo(zero.dtype).eps
    enough = -0.01 * slope(zero)

    def bisect(interval: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = interval
        middle = (low + high) / 2
        found = slope(middle)
        return xp.where(found < enough, middle, low), xp.where(found < -enough, high, middle)

    low = xp.where(slope(zero + 1) < enough, zero + 1, zero)
    return while_loop(lambda interval: wanted & (interval[1] - interval[0] > eps), bisect, (low, zero + 1))[1]
