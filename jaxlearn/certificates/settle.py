"""Solving for the intercept and the unpenalized coefficients. A dual bound is false unless they are optimal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.linalg import contract, epsilon, largest
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.trees import Array, select

MAX_STEPS = 200


class Settled(NamedTuple):
    """A point whose free coordinates were solved for."""

    x: Array
    z: Array
    risk: Array
    slopes: Array
    curvatures: Array
    optimal: Array  # the gradient in the free coordinates is zero to rounding
    remainder: Array  # how much further the risk could fall through them


class _Trial(NamedTuple):
    shift: Array
    risk: Array
    slopes: Array
    curvatures: Array
    grad: Array
    hessian: Array
    optimal: Array


def settle(problem: LinearProblem, x: Array, z: Array, max_steps: Array = MAX_STEPS) -> Settled:
    """Damped Newton steps on the free coordinates, from x with predictions z."""
    eps, zero = epsilon(x), jnp.zeros((), x.dtype)
    if problem.penalty.proximal.max_free == 0:
        return Settled(x, z, *problem.risk.derivatives(z), jnp.array(True), zero)
    indices, real = problem.free_columns()
    units = real / problem.design.scale[indices]
    columns = (problem.design.restrict(indices).to_array() * units).T

    def along(matrix: Array, vector: Array) -> Array:
        return jnp.sum(matrix * vector, axis=-1)

    def moved(shift: Array) -> Array:
        return z + jnp.sum(shift[:, None] * columns, axis=0)

    def evaluate(shift: Array) -> _Trial:
        risk, slopes, curvatures = problem.risk.derivatives(moved(shift))
        bend = jnp.maximum(curvatures, 0)
        grad = along(columns, slopes)
        noise = 8 * eps * along(jnp.abs(columns), jnp.abs(slopes) + bend * (jnp.abs(z) + largest(shift)))
        hessian = along(columns**2, bend)[None] if len(columns) == 1 else contract(columns * bend, columns, 1, 1)
        return _Trial(shift, risk, slopes, curvatures, grad, hessian, jnp.all(jnp.abs(grad) <= noise))

    def newton_step(point: _Trial, radius: Array) -> Array:
        """No longer than about `radius`, even where the loss is flat."""
        damping = largest(point.grad) / radius + eps * jnp.trace(point.hessian) + jnp.finfo(x.dtype).tiny
        if len(columns) == 1:
            return -point.grad / (point.hessian[0] + damping)
        return -jnp.linalg.solve(point.hessian + damping * jnp.eye(len(columns), dtype=x.dtype), point.grad)

    def unfinished(carry: tuple[_Trial, Array, Array]) -> Array:
        point, radius, count = carry
        return (count == 0) | (~point.optimal & (count <= max_steps) & (radius > 0) & jnp.isfinite(point.risk))

    def iterate(carry: tuple[_Trial, Array, Array]) -> tuple[_Trial, Array, Array]:
        point, radius, count = carry
        step = newton_step(point, radius)
        trial = evaluate(point.shift + step)
        level = jnp.abs(trial.risk - point.risk) <= eps**0.5 * jnp.abs(point.risk)
        descends = (trial.risk < point.risk) & ~level | level & (largest(trial.grad) < largest(point.grad))
        # For a convex loss, a slope that still points onwards proves descent, however little the value shows it.
        accept = (count == 0) | descends | (level & (jnp.sum(trial.grad * step) < 0))
        radius = jnp.where(accept, jnp.minimum(4 * radius, 1e30), largest(step) / 4)
        return select(accept, trial, point), radius, count + 1

    # The first pass takes a step of zero, so that the loss is compiled once.
    blank = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(evaluate, units))
    point, radius, _ = jax.lax.while_loop(unfinished, iterate, (blank, 1e6 * (1 + largest(z)), 0))
    remainder = -jnp.sum(point.grad * newton_step(point, 1 + largest(z)))
    x = x.at[indices].add(point.shift * units)
    return Settled(x, moved(point.shift), point.risk, point.slopes, point.curvatures, point.optimal, remainder)
