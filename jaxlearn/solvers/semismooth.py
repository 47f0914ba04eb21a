"""Newton steps on a quadratic plus any prox, for when columns are too correlated for a first-order method.

They solve x = prox(x - steps * grad(x)) through the prox's Jacobian.
Each is followed by an exact line search on the forward-backward envelope, a convex and
differentiable function with the same minimizers (Patrinos and Bemporad, 2013). A search that meets a kink stops on it,
so the next step holds that coordinate still.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import inner, product, solve_on
from jaxlearn.solvers.model import QuadraticModel

MAX_STEPS = 20


def newton_steps(
    model: QuadraticModel,
    steps: Vector,
    x: Vector,
    left: Array,
    target: Scalar,
    violation: Callable[[Array, Array], Array],
) -> Array:
    """Improve x, whose violation is `left`, until that reaches `target`. `steps` must be below 1 / curvature."""

    def iterate(carry: tuple[Vector, Vector, Scalar]) -> tuple[Vector, Vector, Scalar]:
        point, last_image, _ = carry
        forward = point - steps * model.grad(point)
        image = model.prox(forward, steps)
        d = _direction(model, steps, point, forward, image - point)
        forward_d = d - steps * model.times(d)

        def slope(t: Scalar, image: Vector) -> Array:
            return inner(forward_d / steps, point + t * d - image)

        t, image = _first_root(lambda t: model.prox(forward + t * forward_d, steps), slope, image)
        point = point + t * d
        improves = jnp.isfinite(image).all()
        point, image = select(improves, (point, image), (carry[0], last_image))
        return point, image, jnp.where(improves, violation(point, image), 0)

    return repeat(iterate, (x, x, left), lambda carry: carry[2] > target, MAX_STEPS)[1]


def _direction(model: QuadraticModel, steps: Vector, point: Array, forward: Array, move: Vector) -> Array:
    """Solve (I - J + J T H) d = move, where J is the prox's Jacobian and T holds the steps."""
    matrix = model.curvature.hessian.matrix
    assert matrix is not None
    jacobian = model.penalty.prox_jacobian(forward, steps, model.lam)
    curvature_scale = model.curvature_scale
    if model.penalty.separable:
        # Where the Jacobian is 0, d is the move. Dividing the other rows by J T makes their system symmetric.
        support = jacobian != 0
        held, units = jnp.where(support, 0, move), 1 / jnp.where(support, jacobian * steps, 1)
        diagonal = (model.damping + (1 - jacobian) * units) / curvature_scale
        return held + solve_on(support, matrix, diagonal, (move * units - model.times(held)) / curvature_scale)
    identity = np.eye(matrix.shape[-1], dtype=point.dtype)
    hessian = steps[..., None] * (curvature_scale * matrix + model.damping[..., None] * identity)
    return solve_on(steps > 0, (identity - jacobian) + product(jacobian, hessian), 0 * move, move)


def _first_root(
    image_at: Callable[[Array], Array], slope: Callable[[Array, Array], Array], first: Array
) -> tuple[Array, Array]:
    """By bisection, a t in (0, 1] where an increasing slope has nearly reached zero, or 1 if it stays below.

    Also return the image there. `first` is the image at 0.
    """
    zero, halvings = jnp.zeros((), first.dtype), np.finfo(first.dtype).nmant
    enough = -0.01 * slope(zero, first)

    def bisect(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, image, count = carry
        t = jnp.where(count == 0, high, (low + high) / 2)
        found = slope(t, new := image_at(t))
        is_short = (found < -enough) & (count > 0)
        return jnp.where(found < enough, t, low), *select(is_short, (high, image), (t, new)), count + 1

    start: tuple[Array, ...] = zero, zero + 1, first, jnp.int32(0)
    _, t, image, _ = jax.lax.while_loop(lambda carry: (carry[0] < carry[1]) & (carry[3] <= halvings), bisect, start)
    return t, image
