"""How much further a function could fall, by the Newton decrement g' H^-1 g / 2.

Unlike a gradient's norm, it does not depend on the units of x, and it is measured against the function's own value. It
is an estimate from a local model, and no bound.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.certificates.certificate import relative
from jaxlearn.numerics.arrays import Count, Flag, Mask, Matrix, Scalar, Vector
from jaxlearn.numerics.lanes import only_where
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.operators.base import or_one
from jaxlearn.problems.base import PenalizedProblem

Product = Callable[[Vector], Vector]
BALANCING_STEPS = 6  # each takes the root of the spread between the coordinates' scales
MAX_CG_STEPS = 1000
SHORT_BY = np.r_[0.999, 0.99, 0.9, 0.5, np.geomspace(0.1, 1e-30, 30)]  # shares of a move that is as long as x


def relative_decrement(problem: PenalizedProblem, x: Vector, x0: Vector, tol: Scalar) -> Scalar:
    """The decrease that a Newton step predicts, over |value|. Once it is known to exceed `tol`, a lower bound.

    A minimum of 0 has no relative error. So each coordinate is excused what it would gain by a move of tol^2 of its
    size. Where x tends to 0 too, only the start x0 can give it a size.
    """
    eps, penalty, lam = epsilon(x), problem.penalty.proximal, problem.lam
    value, (grad, hessian_times) = problem.value(x), _gradient_and_hessian(problem, x)
    sizes = abs(x) + eps**0.5 * abs(x0)

    # Where the function is linear, the model is trusted over the size of x.
    (curvatures, is_concave), linear = _curvatures(hessian_times, x), abs(grad) / or_one(sizes)
    damping = jnp.where(curvatures > 0, 4 * eps * curvatures, linear)
    metric = penalty.metric(jnp.where(curvatures > 0, curvatures, or_one(linear)))

    # A proximal gradient step shows which kinks and bounds hold. Its Jacobian passes the directions that they leave.
    forward = x - grad / metric
    image, jacobian = jax.linearize(lambda point: penalty.prox(point, 1 / metric, lam), forward)
    slope = grad + penalty.envelope_slope(forward, image, metric, lam)

    def passed(move: Vector) -> Vector:
        return jnp.nan_to_num(jacobian(move))

    def pulled_back(force: Vector) -> Vector:
        return metric * passed(force / metric)

    def model_times(u: Vector) -> Vector:
        move = passed(u)
        return pulled_back(hessian_times(move) + damping * move) + metric * (move - passed(move))

    # A coordinate at zero takes its rounding from those that it is coupled to.
    coupled = abs(hessian_times(sizes * _probes(1, x)[0])) / metric
    negligible = metric * (jnp.maximum(tol**2, eps**0.8) * jnp.maximum(sizes, coupled)) ** 2
    newton = _newton_step(model_times, -pulled_back(slope), metric, tol * abs(value) + negligible.sum())
    step, here = passed(newton.step), problem.prox_value(x)
    to_kinks = here - problem.prox_value(image) + inner(grad - metric * (x - image) / 2, x - image)
    decrease = jnp.fmax(newton.decrease, to_kinks - 8 * eps * (abs(here) + inner(abs(grad), abs(x))))
    decrease -= jnp.minimum(abs(slope) * (abs(step) + abs(x - image)), negligible).sum()

    # On a plateau the slope and the curvature are both tiny. Only the function itself can show a drop further on.
    on_plateau = is_concave | ((curvatures == 0) & (grad == 0))
    across = passed(jnp.where(on_plateau, jnp.where(slope == 0, -x, -jnp.sign(slope) * abs(x)), 0))
    move = jnp.where(across.any(), across, step / largest(step / or_one(sizes)))
    drop = only_where(newton.is_concave | across.any(), lambda: _drop(problem, x, value, move), jnp.zeros_like(value))
    return relative(jnp.fmax(drop, decrease) + 0 * newton.decrease, abs(value))


def _drop(problem: PenalizedProblem, x: Vector, value: Scalar, move: Vector) -> Scalar:
    """How far below `value` the function gets on the way to x + move. A move to zero passes every power of ten."""
    end = x + move
    values = jax.lax.map(lambda share: problem.value(problem.feasible(end - share * move)), SHORT_BY.astype(x.dtype))
    return value - jnp.nanmin(values) - 8 * epsilon(x) * abs(value)


def _gradient_and_hessian(problem: PenalizedProblem, x: Vector) -> tuple[Vector, Product]:
    try:
        grad, pull_back = jax.vjp(problem.grad, x)  # forward mode would refuse every `custom_vjp`
        jax.eval_shape(pull_back, x)
    except (ValueError, NotImplementedError):  # its gradient is a loop or a callback, which has no derivative
        grad = problem.grad(x)

        def pull_back(move: Vector) -> tuple[Vector]:
            length = epsilon(x) ** 0.5 / or_one(largest(move / jnp.maximum(abs(x), 1)))
            return ((problem.grad(x + length * move) - grad) / length,)

    return grad, lambda move: jnp.nan_to_num(pull_back(move)[0], posinf=0, neginf=0)


def _probes(count: int, x: Vector) -> Matrix:
    """Random signs, on unequal sizes so that equal columns of the Hessian do not cancel."""
    rng = np.random.default_rng(0)
    return jnp.asarray(rng.choice([-1, 1], (count, x.size)) * rng.uniform(0.5, 1.5, (count, x.size)), x.dtype)


def _curvatures(hessian_times: Product, x: Vector) -> tuple[Vector, Mask]:
    """About the size of the Hessian's diagonal, and where that is clearly negative.

    The size is the c for which H / sqrt(c c') has rows of unit norm, by Ruiz's balancing.
    """

    def balance(roots: Vector, probes: Matrix) -> tuple[Vector, Matrix]:
        images = jax.lax.map(hessian_times, probes / roots) / roots
        return roots * jnp.sqrt(or_one(abs(images).mean(axis=0))), images / probes

    probes = _probes(2 * BALANCING_STEPS, x).reshape(BALANCING_STEPS, 2, -1)
    roots, diagonals = jax.lax.scan(balance, jnp.ones_like(x), probes)
    diagonals = diagonals[BALANCING_STEPS // 2 :].reshape(-1, x.size)  # about 1 or -1, once H is balanced
    return jnp.where(diagonals.any(axis=0), roots**2, 0), (diagonals < -0.5).all(axis=0)


class _Newton(NamedTuple):
    step: Vector
    decrease: Scalar
    is_concave: Flag  # along some direction that was tried
    residual: Vector
    direction: Vector
    n_steps: Count


def _newton_step(times: Product, rhs: Vector, metric: Vector, enough: Scalar) -> _Newton:
    """Conjugate gradients, until the decrease exceeds `enough` or no longer could. Curvature counts by its size."""
    eps, max_steps = epsilon(rhs), min(10 * rhs.size, MAX_CG_STEPS)

    def size_of(residual: Vector) -> Scalar:
        return inner(residual, residual / metric)

    def goes_on(state: _Newton) -> Flag:
        could_hide = size_of(state.residual) > eps * enough  # behind the least curvature that rounding leaves
        return could_hide & (state.decrease <= enough) & (state.n_steps < max_steps)

    def iterate(state: _Newton) -> _Newton:
        image, size = times(state.direction), size_of(state.residual)
        curvature, usual = inner(state.direction, image), inner(state.direction, metric * state.direction)
        length = size / jnp.where(abs(curvature) > eps * usual, curvature, eps * usual)
        residual = state.residual - length * image
        return _Newton(
            step=state.step + abs(length) * state.direction,
            decrease=state.decrease + abs(length) * size / 2,
            is_concave=state.is_concave | (curvature < -(eps**0.25) * usual),
            residual=residual,
            direction=residual / metric + size_of(residual) / size * state.direction,
            n_steps=state.n_steps + 1,
        )

    first = _Newton(0 * rhs, 0 * enough, jnp.array(False), rhs, rhs / metric, jnp.int32(0))
    return jax.lax.while_loop(goes_on, iterate, first)
