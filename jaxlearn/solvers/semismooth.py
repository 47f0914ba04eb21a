"""Newton steps on a quadratic plus any prox, for when columns are too correlated for a first-order method.

They solve x = prox(x - steps * grad(x)) through the prox's Jacobian, which autodiff gives. For the lasso that is a
Newton step on the support. Each is followed by an exact line search on the forward-backward envelope, a convex and
differentiable function with the same minimizers (Patrinos and Bemporad, 2013). A search that meets a kink stops on it,
so the next step holds that coordinate still.
"""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.linalg import contract, inner
from jaxlearn.problems.lanes import Lanes
from jaxlearn.trees import Array

MAX_STEPS = 20


class Quadratic(Protocol):
    def grad(self, x: Array) -> Array: ...
    def times(self, d: Array) -> Array: ...
    def prox(self, x: Array, step: Array) -> Array: ...


def newton_steps(
    model: Quadratic,
    matrix: Callable[[], Array],
    separable: bool,
    steps: Array,
    x: Array,
    left: Array,
    target: Array,
    violation: Callable[[Array, Array], Array],
    lanes: Lanes,
) -> Array:
    """Improve x, whose violation is `left`, until that reaches `target`. `steps` must be below the inverse curvature."""
    roots = jnp.sqrt(steps)

    def prox(v: Array) -> Array:
        return model.prox(v, steps)

    def direction(point: Array, forward: Array) -> Array:
        hessian = roots[:, None] * matrix() * roots
        if separable:
            image, passes = jax.jvp(prox, (forward,), (jnp.ones_like(x),))
            jacobian = jnp.diag(1 - passes) + passes[:, None] * hessian
        else:
            # A norm's derivative at zero is NaN, exactly where its prox holds the coordinates still.
            image, passes = prox(forward), jnp.nan_to_num(jax.jacfwd(prox)(forward)) * roots / roots[:, None]
            jacobian = (jnp.eye(x.size, dtype=x.dtype) - passes) + contract(passes, hessian, 1, 0)
        return roots * jnp.linalg.solve(jacobian, (image - point) / roots)

    def iterate(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        point, best, left, count = carry
        forward = point - steps * model.grad(point)
        d = direction(point, forward)
        forward_d = d - steps * model.times(d)

        def bisect(_: int, interval: tuple[Array, Array]) -> tuple[Array, Array]:
            low, width = interval
            t = low + width / 2
            slope = inner(forward_d / steps, point + t * d - prox(forward + t * forward_d))
            return jnp.where(slope < 0, t, low), width / 2

        t, width = jax.lax.fori_loop(0, np.finfo(x.dtype).nmant, bisect, (jnp.zeros_like(left), jnp.ones_like(left)))
        point, image = point + (t + width) * d, prox(forward + (t + width) * forward_d)
        improves = (left > target) & jnp.all(jnp.isfinite(image))
        return point, jnp.where(improves, image, best), jnp.where(improves, 2 * violation(point, image), 0), count + 1

    def unfinished(carry: tuple[Array, Array, Array, Array]) -> Array:
        return lanes.any(carry[2] > target) & (carry[3] < MAX_STEPS)

    return jax.lax.while_loop(unfinished, iterate, (x, x, left, 0))[1]
