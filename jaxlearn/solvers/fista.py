"""Restarted FISTA on a quadratic model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, Scalar, Vector
from jaxlearn.numerics.lanes import any_lane, batched_like, select
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.solvers.model import QuadraticModel
from jaxlearn.solvers.nesterov import momentum

LARGE_HESSIAN = 128
LEAST_STRIDE = 0.01  # where the top eigenvalue is only a guess
MAX_PRODUCTS = 300  # for one model, with a Hessian that is not formed


def fista(model: QuadraticModel, steps: Vector, units: Vector, target: Scalar) -> tuple[Vector, Scalar]:
    """Iterate until the violation, in these units, is at most `target`. Return x and the violation that is left."""
    budget = MAX_PRODUCTS if model.source is not None else 100 + 2 * len(steps)  # the cost of a few Newton steps

    def is_going(state: _Fista) -> Flag:
        return (state.left > target) & (state.left < np.inf)

    def iterate(carry: tuple[_Fista, int]) -> tuple[_Fista, int]:
        return _iterate(model, carry[0], steps, units, is_going(carry[0])), carry[1] + 1

    one = jnp.ones((), steps.dtype)
    first = _Fista(
        x=model.anchor,
        grad=model.slope,
        ahead=model.anchor,
        ahead_grad=model.slope,
        t=one,
        stride=one,
        left=one * np.finfo(one.dtype).max,
    )
    last, _ = jax.lax.while_loop(
        lambda carry: any_lane(is_going(carry[0])) & (carry[1] < budget), iterate, (batched_like(target, first), 0)
    )
    return last.x, last.left


def excess(before: Array, after: Array) -> Array:
    """Each coordinate's move, less what rounding explains."""
    return jnp.maximum(abs(after - before) - 2 * epsilon(after) * abs(after), 0)


class _Fista(NamedTuple):
    x: Vector
    grad: Vector
    ahead: Vector
    ahead_grad: Vector
    t: Scalar  # Nesterov's momentum parameter
    stride: Scalar  # the step, over the one that the top eigenvalue allows
    left: Scalar  # of the violation


def _iterate(model: QuadraticModel, state: _Fista, steps: Vector, units: Vector, is_going: Flag) -> _Fista:
    """One step, whose length adapts to the curvature along it. For a sparse x that is far below the top eigenvalue.

    The model's gradient is linear, so measuring the curvature takes no further product.
    """
    # Longer steps amplify rounding, which makes fits less reproducible. Small problems gain too little from them.
    growth = 1.1 if steps.shape[-1] >= LARGE_HESSIAN else 1
    old, old_grad, ahead, ahead_grad, stride = state.x, state.grad, state.ahead, state.ahead_grad, state.stride
    step, least = stride * steps, 1 if model.source is None else LEAST_STRIDE
    x = model.prox(ahead - step * ahead_grad, step)
    grad, move = model.grad(x), x - ahead
    terms = move * (grad - ahead_grad), move * move / steps, move * (x - old) / steps
    curvature, length, onwards, violation = _sums_and_maximum(*terms, excess(ahead, x) * units)
    curvature_ratio = stride * curvature / length  # above 1, the step overshot
    taken, reset = ~(curvature_ratio > 1) | (stride <= least), onwards < 0
    t, beta = momentum(state.t)
    beta = jnp.where(reset, 0, beta)
    new = _Fista(
        x=x,
        grad=grad,
        ahead=x + beta * (x - old),
        ahead_grad=grad + beta * (grad - old_grad),
        t=jnp.where(reset, 1, t),
        stride=stride,
        left=jnp.fmin(violation, np.inf) / stride,
    )
    factor = jnp.where(taken, jnp.where(curvature_ratio < 0.5, growth, 1), 0.7 / curvature_ratio)
    return select(taken & is_going, new, state)._replace(stride=jnp.maximum(stride * factor, least))


def _sums_and_maximum(*arrays: Array) -> tuple[Array, ...]:
    """Over the coordinates, the sum of each array but the last, and its maximum. They take one pass."""

    def combine(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        return *map(jax.lax.add, a[:-1], b[:-1]), jax.lax.max(a[-1], b[-1])

    return jax.lax.reduce(arrays, (np.zeros((), arrays[0].dtype),) * len(arrays), combine, [arrays[0].ndim - 1])
