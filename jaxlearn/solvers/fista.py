"""Restarted FISTA on a quadratic model, for one problem or for a block of lanes."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlearn.hardware import on_accelerator
from jaxlearn.lanes import compiled, fetch, holds_sparse, side_by_side, while_loop, wide
from jaxlearn.linalg import epsilon
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.nesterov import momentum
from jaxlearn.trees import Array, namespace, replace

LARGE_HESSIAN = 128


def fista(model: Model, steps: Array, units: Array, target: Array) -> tuple[Array, Array]:
    """Iterate until the violation, in these units, is at most `target`. Return x and the violation that is left."""
    x, arrays = model.anchor, (steps, units, target)
    # A recipe other than row weights is applied by programs, which every number of lanes would compile again.
    if holds_sparse(model) and isinstance(model.curvature.hessian.recipe, np.ndarray):
        return _dropping_finished_lanes(model, *arrays)
    if x.ndim < 3 or model.source is not None or x.shape[-1] < LARGE_HESSIAN or on_accelerator():
        return fetch(_fista(model, _Fista.start(model), *arrays))
    # Alone, a group keeps its Hessian in a core's cache for all its iterations, which halves their time.
    model = fetch(model)

    def alone(group: int) -> tuple[Array, Array]:
        own = model.group(group)
        return _fista(own, _Fista.start(own), *(array[group] for array in arrays))

    return jax.tree.map(lambda *arrays: np.stack(arrays), *side_by_side(alone, len(x)))


def excess(before: Array, after: Array) -> Array:
    """Each coordinate's move, less what rounding explains."""
    return namespace(after).maximum(abs(after - before) - 2 * epsilon(after) * abs(after), 0)


class _Fista(NamedTuple):
    """Like things share an array, because XLA compiles a kernel for each array.

    Attributes:
        points: x and its gradient, and the point ahead and its gradient.
        numbers: Nesterov's t; the step, over the one that is safe in every direction; and the violation left.
    """

    points: Array
    numbers: Array
    count: Array  # type: ignore[assignment]

    @classmethod
    def start(cls, model: Model) -> "_Fista":
        xp, x = namespace(model.anchor), model.anchor
        one = xp.ones(x.shape[:-1], x.dtype)
        numbers = xp.stack([one, one, one * np.finfo(x.dtype).max])
        return cls(xp.stack([x, model.slope] * 2), numbers, np.int32(0))


@compiled
def _fista(model: Model, start: _Fista, steps: Array, units: Array, target: Array) -> tuple[Array, Array]:
    model = replace(model, source=model.source and model.source.rough())
    points, numbers, _ = while_loop(
        lambda state: _unfinished(model, state, target), lambda state: _iterate(model, state, steps, units), start
    )
    return points[0], numbers[2]


def _dropping_finished_lanes(model: Model, steps: Array, units: Array, target: Array) -> tuple[Array, Array]:
    """In NumPy, which unlike a program takes any number of lanes. A lambda goes once all its groups are finished."""
    state, lanes = _Fista.start(model), np.arange(target.shape[1])
    x, left = state.points[0].copy(), state.numbers[2].copy()
    while True:
        going = _unfinished(model, state, target).any(axis=0)
        if not going.all():
            x[:, lanes], left[:, lanes] = state.points[0], state.numbers[2]
            if not going.any():
                return x, left
            model, lanes = model.lambdas(going), lanes[going]
            steps, units, target = (array.compress(going, axis=1) for array in (steps, units, target))
            state = _Fista(state.points.compress(going, axis=2), state.numbers[..., going], state.count)
        state = _iterate(model, state, steps, units)


def _unfinished(model: Model, state: _Fista, target: Array) -> Array:
    budget = 300 if model.source is not None else 100 + 2 * model.anchor.shape[-1]  # a few Newton steps' price
    return (state.numbers[2] > target) & (state.numbers[2] < np.inf) & (state.count < budget)


def _iterate(model: Model, state: _Fista, steps: Array, units: Array) -> _Fista:
    """The step adapts to the curvature that it meets, which on a sparse x is far below the largest. The model's
    gradient is linear, so that costs no further product."""
    xp = namespace(steps)
    # Adapting amplifies rounding, so that equal problems get slightly different fits. Small ones gain little from it.
    growth = 1.1 if steps.shape[-1] >= LARGE_HESSIAN else 1
    (old, old_grad, ahead, ahead_grad), (old_t, stride, left) = state[:2]
    step = wide(stride) * steps
    x = model.prox(ahead - step * ahead_grad, step)
    grad, move = model.grad(x), x - ahead
    terms = move * (grad - ahead_grad), move * move / steps, move * (x - old) / steps
    bent, length, onwards, violation = _sums_and_maximum(*terms, excess(ahead, x) * units)
    bend = stride * bent / length  # above 1, the step overshot
    taken, reset = ~(bend > 1) | (stride <= 1), onwards < 0
    t, beta = momentum(old_t)
    beta = wide(xp.where(reset, 0, beta))
    points = xp.stack([x, grad, x + beta * (x - old), grad + beta * (grad - old_grad)])
    numbers = [
        xp.where(taken, xp.where(reset, 1, t), old_t),
        xp.maximum(stride * xp.where(taken, xp.where(bend < 0.5, growth, 1), 0.7 / bend), 1),
        xp.where(taken, xp.fmin(violation, np.inf) / stride, left),
    ]
    return _Fista(xp.where(wide(taken), points, state.points), xp.stack(numbers), state.count + 1)


def _sums_and_maximum(*arrays: Array) -> tuple[Array, ...]:
    """Over the coordinates, the sum of each array but the last, and its maximum. Compiled, they take one pass."""
    if namespace(*arrays) is np:
        return *(array.sum(axis=-1) for array in arrays[:-1]), arrays[-1].max(axis=-1)

    def combine(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        return *map(jax.lax.add, a[:-1], b[:-1]), jax.lax.max(a[-1], b[-1])

    return jax.lax.reduce(arrays, (np.zeros((), arrays[0].dtype),) * len(arrays), combine, [arrays[0].ndim - 1])
