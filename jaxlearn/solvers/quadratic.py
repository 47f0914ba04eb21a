"""Minimizing a quadratic model: restarted FISTA, scaled by the diagonal, and Newton steps where that is slow."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from jaxlearn.lanes import compiled, fetch, select, side_by_side, while_loop, wide
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.nesterov import momentum
from jaxlearn.solvers.semismooth import newton_steps
from jaxlearn.trees import Array, namespace

MAX_NEWTON_SIZE = 1024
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

    x, left = _first_order(dataclasses.replace(model, size=xp.where(size > 0, size, 1)), first, steps, units, target)
    if model.source is not None or anchor.shape[-1] > MAX_NEWTON_SIZE:
        return x
    left = xp.where(reduction > ROUGH_REDUCTION, left, xp.inf)
    return newton_steps(
        model, steps / 2, x, left, target, lambda before, after: step_violation(before, after, 2 * units)
    )


def step_violation(before: Array, after: Array, units: Array) -> Array:
    """The length of a proximal gradient step, less what rounding explains."""
    return largest(namespace(after).maximum(abs(after - before) - 2 * epsilon(after) * abs(after), 0) * units)


def _first_order(model: Model, x: Array, *arrays: Array) -> tuple[Array, Array]:
    if x.ndim < 3 or model.source is not None or x.shape[-1] < LARGE_HESSIAN or jax.default_backend() != "cpu":
        return fetch(_fista(model, x, *arrays))
    # Alone, a group keeps its Hessian in a core's cache for all its iterations, which halves their time.
    model = fetch(model)
    groups = side_by_side(lambda g: _fista(model.group(g), x[g], *(array[g] for array in arrays)), len(x))
    return jax.tree.map(lambda *arrays: np.stack(arrays), *groups)


class _Fista(NamedTuple):
    x: Array
    grad: Array
    ahead: Array
    ahead_grad: Array
    t: Array
    stride: Array  # the step, over the one that is safe in every direction
    left: Array
    count: Array  # type: ignore[assignment]


@compiled
def _fista(model: Model, x: Array, steps: Array, units: Array, target: Array) -> tuple[Array, Array]:
    """Nesterov's method with restarts. Its steps adapt to the curvature that they meet, which on a sparse x is far
    below the largest. The model's gradient is linear, so that costs no further product."""
    model = dataclasses.replace(model, source=model.source and model.source.rough())
    xp, budget = namespace(x), 300 if model.source is not None else 100 + 2 * x.shape[-1]  # a few Newton steps' price
    # Adapting amplifies rounding, so that equal problems get slightly different fits. Small ones gain little from it.
    growth = 1.1 if x.shape[-1] >= LARGE_HESSIAN else 1

    def iterate(state: _Fista) -> _Fista:
        step = wide(state.stride) * steps
        x = model.prox(state.ahead - step * state.ahead_grad, step)
        grad, move = model.grad(x), x - state.ahead
        bend = inner(move, grad - state.ahead_grad) / inner(move, move / step)  # above 1, the step overshot
        taken = ~(bend > 1) | (state.stride <= 1)
        reset = inner(move / step, x - state.x) < 0
        t, beta = momentum(state.t)
        beta = wide(xp.where(reset, 0, beta))
        new = (x, grad, x + beta * (x - state.x), grad + beta * (grad - state.grad), xp.where(reset, 1, t))
        stride = xp.maximum(state.stride * xp.where(taken, xp.where(bend < 0.5, growth, 1), 0.7 / bend), 1)
        left = xp.where(taken, step_violation(state.ahead, x, units) / state.stride, state.left)
        return _Fista._make((*select(taken, new, state[:5]), stride, left, state.count + 1))

    def unfinished(state: _Fista) -> Array:
        return (state.left > target) & (state.left < np.inf) & (state.count < budget)

    grad, one = model.grad(x), xp.ones_like(target)
    start = _Fista(x, grad, x, grad, one, one, one * np.finfo(x.dtype).max, xp.zeros((), np.int32))
    state = while_loop(unfinished, iterate, start)
    return state.x, state.left
