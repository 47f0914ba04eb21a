"""Restarted FISTA on a quadratic model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Weights
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.trees import replace
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.nesterov import momentum

LARGE_HESSIAN = 128


def fista(model: Model, steps: Count, units: Array, target: Weights) -> tuple[Array, Array]:
    """Iterate until the violation, in these units, is at most `target`. Return x and the violation that is left."""
    model = replace(model, source=model.source and model.source.in_float32())
    points, numbers, _ = jax.lax.while_loop(
        lambda state: _unfinished(model, state, target),
        lambda state: _iterate(model, state, steps, units),
        _Fista.start(model),
    )
    return points[0], numbers[2]


def excess(before: Array, after: Array) -> Array:
    """Each coordinate's move, less what rounding explains."""
    return jnp.maximum(abs(after - before) - 2 * epsilon(after) * abs(after), 0)


class _Fista(NamedTuple):
    """Like things share an array, because XLA compiles a kernel for each array.

    Attributes:
        points: x and its gradient, and the point ahead and its gradient.
        numbers: Nesterov's t; the step, over the one that is safe in every direction; and the violation left.
    """

    points: Array
    numbers: Array
    count: Count  # type: ignore[assignment]

    @classmethod
    def start(cls, model: Model) -> "_Fista":
        x = model.anchor
        one = jnp.ones(x.shape[:-1], x.dtype)
        numbers = jnp.stack([one, one, one * np.finfo(x.dtype).max])
        return cls(jnp.stack([x, model.slope] * 2), numbers, jnp.int32(0))


def _unfinished(model: Model, state: _Fista, target: Weights) -> Array:
    budget = 300 if model.source is not None else 100 + 2 * model.anchor.shape[-1]  # a few Newton steps' price
    return (state.numbers[2] > target) & (state.numbers[2] < np.inf) & (state.count < budget)


def _iterate(model: Model, state: _Fista, steps: Count, units: Array) -> _Fista:
    """The step adapts to the curvature that it meets, which on a sparse x is far below the largest. The model's
    gradient is linear, so that costs no further product."""
    # Adapting amplifies rounding, so that equal problems get slightly different fits. Small ones gain little from it.
    growth = 1.1 if steps.shape[-1] >= LARGE_HESSIAN else 1
    (old, old_grad, ahead, ahead_grad), (old_t, stride, left) = state[:2]
    step = stride * steps
    x = model.prox(ahead - step * ahead_grad, step)
    grad, move = model.grad(x), x - ahead
    terms = move * (grad - ahead_grad), move * move / steps, move * (x - old) / steps
    curvature, length, onwards, violation = _sums_and_maximum(*terms, excess(ahead, x) * units)
    curvature_ratio = stride * curvature / length  # above 1, the step overshot
    taken, reset = ~(curvature_ratio > 1) | (stride <= 1), onwards < 0
    t, beta = momentum(old_t)
    beta = jnp.where(reset, 0, beta)
    points = jnp.stack([x, grad, x + beta * (x - old), grad + beta * (grad - old_grad)])
    numbers = [
        jnp.where(taken, jnp.where(reset, 1, t), old_t),
        jnp.maximum(stride * jnp.where(taken, jnp.where(curvature_ratio < 0.5, growth, 1), 0.7 / curvature_ratio), 1),
        jnp.where(taken, jnp.fmin(violation, np.inf) / stride, left),
    ]
    return _Fista(jnp.where(taken, points, state.points), jnp.stack(numbers), state.count + 1)


def _sums_and_maximum(*arrays: Array) -> tuple[Array, ...]:
    """Over the coordinates, the sum of each array but the last, and its maximum. They take one pass."""

    def combine(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        return *map(jax.lax.add, a[:-1], b[:-1]), jax.lax.max(a[-1], b[-1])

    return jax.lax.reduce(arrays, (np.zeros((), arrays[0].dtype),) * len(arrays), combine, [arrays[0].ndim - 1])
