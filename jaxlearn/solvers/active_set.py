"""Newton steps on a convex quadratic plus an elastic net with bounds.

Between its kinks and bounds the sum is quadratic. Each step factorizes it on the active set: the coordinates that lie
inside such a piece, or whose gradient points into one. It then takes the best of a few step lengths. A coordinate that
reaches a kink or a bound is held there until the others are optimal, so the method cannot zigzag.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Flag, Mask, Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.linalg import cholesky_solve_on, epsilon, inner, largest
from jaxlearn.penalties.flat import Elastic
from jaxlearn.solvers.model import QuadraticModel

MAX_STEPS = 50
LENGTHS = 1.0, 0.5, 0.125  # tried as well as the step to the nearest kink or bound


class _ActiveSetState(NamedTuple):
    x: Vector
    grad: Vector  # of the model's quadratic
    held: Mask
    jitter: Scalar  # added to the diagonal, after rounding has made a factorization fail
    going: Flag


def active_set_steps(model: QuadraticModel, x: Vector, scale: Vector, reduction: Scalar | float) -> Vector:
    """Step from x until the violation is `reduction` times that at the model's anchor."""
    penalty, diagonal, matrix = model.penalty, model.curvature.hessian.diagonal, model.curvature.hessian.matrix
    assert isinstance(penalty, Elastic) and matrix is not None
    l1, l2 = model.lam * penalty.l1, model.lam * penalty.l2

    def least_slope(x: Vector, grad: Vector) -> Vector:
        up, down = grad + l2 * x + jnp.where(x < 0, -l1, l1), grad + l2 * x + jnp.where(x > 0, l1, -l1)
        return jnp.where((up < 0) & (x < penalty.upper), up, jnp.where((down > 0) & (x > penalty.lower), down, 0))

    target = reduction * largest(least_slope(model.anchor, model.slope) / scale)

    def iterate(state: _ActiveSetState) -> _ActiveSetState:
        x, slope = state.x, least_slope(state.x, state.grad)
        side = jnp.sign(jnp.where(x == 0, -slope, x)) * l1
        low = jnp.where(side > 0, jnp.maximum(penalty.lower, 0), penalty.lower)
        high = jnp.where(side < 0, jnp.minimum(penalty.upper, 0), penalty.upper)
        moving = (penalty.moves(x, model.lam) | (slope != 0)) & ~state.held
        shift = (model.damping + l2) / model.curvature_scale + state.jitter * diagonal
        d = cholesky_solve_on(moving, matrix, shift, -slope / model.curvature_scale)

        end = jnp.where(d > 0, high, low)
        reach = jnp.where(d == 0, jnp.inf, (end - x) / d)  # 0 if an entering coordinate would move the wrong way
        first = jnp.where(reach > 0, reach, 1).min(initial=1)
        lengths = jnp.append(jnp.array(LENGTHS, x.dtype), first)
        trials = jnp.where(lengths[:, None] >= reach, end, x + lengths[:, None] * d)
        images = jax.vmap(model.times)(trials - x)
        changes = inner(trials - x, slope + (images + l2 * (trials - x)) / 2)
        best = jnp.argmin(changes)
        gains, failed = changes[best] < 0, ~jnp.isfinite(changes[0])
        new, grad = jnp.where(gains, trials[best], x), state.grad + jnp.where(gains, images[best], 0)

        stopped = gains * lengths[best] >= reach
        is_face_solved = (reach > 1).all() | ~(gains | stopped.any())
        held = (state.held | stopped) & ~is_face_solved
        can_gain = gains | stopped.any() | state.held.any()
        going = jnp.where(failed, state.jitter < 1, can_gain & (largest(least_slope(new, grad) / scale) > target))
        jitter = jnp.where(failed, 1000 * (state.jitter + epsilon(x)), state.jitter)
        return _ActiveSetState(x=new, grad=grad, held=held, jitter=jitter, going=going)

    grad, zero = model.slope if x is model.anchor else model.grad(x), jnp.zeros((), x.dtype)
    first = _ActiveSetState(x=x, grad=grad, held=jnp.zeros(x.shape, bool), jitter=zero, going=target < jnp.inf)
    return repeat(iterate, first, lambda state: state.going, MAX_STEPS).x
