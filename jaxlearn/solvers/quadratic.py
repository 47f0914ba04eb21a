"""Minimizing a quadratic model: restarted FISTA, scaled by the diagonal, and Newton steps where that is slow."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlearn.hardware import on_accelerator
from jaxlearn.lanes import compiled, fetch, side_by_side, while_loop, wide
from jaxlearn.linalg import epsilon, largest
from jaxlearn.solvers.curvature import MAX_NEWTON_SIZE
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.nesterov import momentum
from jaxlearn.solvers.semismooth import newton_steps
from jaxlearn.trees import Array, namespace, replace

LARGE_HESSIAN = 128
ROUGH_REDUCTION = 1e-6  # past this, the rough products' own error would pass for convergence


def minimize_model(model: Model, scale: Array, reduction: Array, active: Array) -> Array:
    """Cut the active lanes' optimality violation by `reduction`, or get as far as a bounded effort allows."""
    xp, anchor, diagonal = namespace(model.anchor), model.anchor, model.curvature.hessian.diagonal
    steps = 1 / model.penalty.metric(wide(model.stretch * model.curvature.top) * diagonal + model.damping)
    units = 1 / (steps * scale)
    first = model.prox(anchor - steps * model.slope, steps)
    target = xp.where(active, reduction * step_violation(anchor, first, units), xp.inf)
    size = largest((first - anchor) * xp.sqrt(diagonal))

    x, left = _first_order(replace(model, size=xp.where(size > 0, size, 1)), steps, units, target)
    if model.source is not None or anchor.shape[-1] > MAX_NEWTON_SIZE:
        return x
    left = xp.where(reduction > ROUGH_REDUCTION, left, xp.inf)
    return newton_steps(
        model, steps / 2, x, left, target, lambda before, after: step_violation(before, after, 2 * units)
    )


def step_violation(before: Array, after: Array, units: Array) -> Array:
    """The length of a proximal gradient step."""
    return largest(_excess(before, after) * units)


def _excess(before: Array, after: Array) -> Array:
    """Each coordinate's move, less what rounding explains."""
    return namespace(after).maximum(abs(after - before) - 2 * epsilon(after) * abs(after), 0)


def _first_order(model: Model, *arrays: Array) -> tuple[Array, Array]:
    x = model.anchor
    if x.ndim < 3 or model.source is not None or x.shape[-1] < LARGE_HESSIAN or on_accelerator():
        return fetch(_fista(model, _Fista.start(model), *arrays))
    # Alone, a group keeps its Hessian in a core's cache for all its iterations, which halves their time.
    model = fetch(model)

    def alone(group: int) -> tuple[Array, Array]:
        own = model.group(group)
        return _fista(own, _Fista.start(own), *(array[group] for array in arrays))

    return jax.tree.map(lambda *arrays: np.stack(arrays), *side_by_side(alone, len(x)))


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
    """Nesterov's method with restarts. Its steps adapt to the curvature that they meet, which on a sparse x is far
    below the largest. The model's gradient is linear, so that costs no further product."""
    model = replace(model, source=model.source and model.source.rough())
    xp, size = namespace(steps), steps.shape[-1]
    budget = 300 if model.source is not None else 100 + 2 * size  # a few Newton steps' price
    # Adapting amplifies rounding, so that equal problems get slightly different fits. Small ones gain little from it.
    growth = 1.1 if size >= LARGE_HESSIAN else 1

    def iterate(state: _Fista) -> _Fista:
        (old, old_grad, ahead, ahead_grad), (old_t, stride, left) = state[:2]
        step = wide(stride) * steps
        x = model.prox(ahead - step * ahead_grad, step)
        grad, move = model.grad(x), x - ahead
        terms = move * (grad - ahead_grad), move * move / steps, move * (x - old) / steps
        bent, length, onwards, violation = _sums_and_maximum(*terms, _excess(ahead, x) * units)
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

    def unfinished(state: _Fista) -> Array:
        return (state.numbers[2] > target) & (state.numbers[2] < np.inf) & (state.count < budget)

    points, numbers, _ = while_loop(unfinished, iterate, start)
    return points[0], numbers[2]


def _sums_and_maximum(*arrays: Array) -> tuple[Array, ...]:
    """Over the coordinates, the sum of each array but the last, and its maximum. Compiled, they take one pass."""
    if namespace(*arrays) is np:
        return *(array.sum(axis=-1) for array in arrays[:-1]), arrays[-1].max(axis=-1)

    def combine(a: tuple[Array, ...], b: tuple[Array, ...]) -> tuple[Array, ...]:
        return *map(jax.lax.add, a[:-1], b[:-1]), jax.lax.max(a[-1], b[-1])

    return jax.lax.reduce(arrays, (np.zeros((), arrays[0].dtype),) * len(arrays), combine, [arrays[0].ndim - 1])
