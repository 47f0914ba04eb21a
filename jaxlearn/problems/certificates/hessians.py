"""Working with any function's Hessian through its products alone, in whatever units x has."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Count, Flag, Mask, Matrix, Scalar, Vector
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.operators.base import or_one
from jaxlearn.problems.base import PenalizedProblem

Product = Callable[[Vector], Vector]
BALANCING_STEPS = 6  # each reduces the ratio between the coordinates' scales to its square root
MAX_CG_STEPS = 1000


def gradient_and_hessian(problem: PenalizedProblem, x: Vector) -> tuple[Vector, Product]:
    try:
        grad, pull_back = jax.vjp(problem.grad, x)  # forward mode would refuse every `custom_vjp`
        jax.eval_shape(pull_back, x)
    except (ValueError, NotImplementedError):  # its gradient is a loop or a callback, which has no derivative
        grad = problem.grad(x)

        def pull_back(move: Vector) -> tuple[Vector]:
            length = epsilon(x) ** 0.5 / or_one(largest(move / jnp.maximum(abs(x), 1)))
            return ((problem.grad(x + length * move) - grad) / length,)

    return grad, lambda move: jnp.nan_to_num(pull_back(move)[0], posinf=0, neginf=0)


def uneven_probes(count: int, x: Vector) -> Matrix:
    """Random signs, on unequal sizes so that equal columns of the Hessian do not cancel."""
    rng = np.random.default_rng(0)
    return jnp.asarray(rng.choice([-1, 1], (count, x.size)) * rng.uniform(0.5, 1.5, (count, x.size)), x.dtype)


def balanced_diagonal(hessian_times: Product, x: Vector) -> tuple[Vector, Mask]:
    """About the size of the Hessian's diagonal, and where that is clearly negative.

    The size is the c for which H / sqrt(c c') has rows of unit norm, by Ruiz's balancing.
    """

    def balance(roots: Vector, probes: Matrix) -> tuple[Vector, Matrix]:
        images = jax.lax.map(hessian_times, probes / roots) / roots
        return roots * jnp.sqrt(or_one(abs(images).mean(axis=0))), images / probes

    probes = uneven_probes(2 * BALANCING_STEPS, x).reshape(BALANCING_STEPS, 2, -1)
    roots, diagonals = jax.lax.scan(balance, jnp.ones_like(x), probes)
    diagonals = diagonals[BALANCING_STEPS // 2 :].reshape(-1, x.size)  # about 1 or -1, once H is balanced
    return jnp.where(diagonals.any(axis=0), roots**2, 0), (diagonals < -0.5).all(axis=0)


class NewtonStep(NamedTuple):
    step: Vector
    decrease: Scalar
    is_concave: Flag  # along some direction that was tried
    residual: Vector
    direction: Vector
    n_steps: Count


def newton_step(times: Product, rhs: Vector, metric: Vector, enough: Scalar) -> NewtonStep:
    """Conjugate gradients, until the decrease exceeds `enough` or no longer could. They use |curvature|."""
    eps, max_steps = epsilon(rhs), min(10 * rhs.size, MAX_CG_STEPS)

    def size_of(residual: Vector) -> Scalar:
        return inner(residual, residual / metric)

    def goes_on(state: NewtonStep) -> Flag:
        could_hide = size_of(state.residual) > eps * enough  # if the curvature were as small as rounding allows
        return could_hide & (state.decrease <= enough) & (state.n_steps < max_steps)

    def iterate(state: NewtonStep) -> NewtonStep:
        image, size = times(state.direction), size_of(state.residual)
        curvature, usual = inner(state.direction, image), inner(state.direction, metric * state.direction)
        length = size / jnp.where(abs(curvature) > eps * usual, curvature, eps * usual)
        residual = state.residual - length * image
        return NewtonStep(
            step=state.step + abs(length) * state.direction,
            decrease=state.decrease + abs(length) * size / 2,
            is_concave=state.is_concave | (curvature < -(eps**0.25) * usual),
            residual=residual,
            direction=residual / metric + size_of(residual) / size * state.direction,
            n_steps=state.n_steps + 1,
        )

    first = NewtonStep(
        step=0 * rhs,
        decrease=0 * enough,
        is_concave=jnp.array(False),
        residual=rhs,
        direction=rhs / metric,
        n_steps=jnp.int32(0),
    )
    return jax.lax.while_loop(goes_on, iterate, first)
