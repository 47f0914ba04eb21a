"""Minimizing a quadratic model: restarted FISTA, scaled by the diagonal, and Newton steps where that is slow."""

import dataclasses

import equinox as eqx
import jax
import numpy as np

from jaxlearn.lanes import compiled, fetch, side_by_side, while_loop, wide
from jaxlearn.linalg import epsilon, largest
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.nesterov import Nesterov, NesterovState
from jaxlearn.solvers.semismooth import newton_steps
from jaxlearn.solvers.steps import StepRule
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


@compiled
def _fista(model: Model, x: Array, steps: Array, units: Array, target: Array) -> tuple[Array, Array]:
    model = dataclasses.replace(model, source=model.source and model.source.rough())
    nesterov = eqx.tree_at(lambda solver: solver.rule, Nesterov(), StepRule(fixed=steps))
    budget = 300 if model.source is not None else 100 + 2 * x.shape[-1]  # about the price of a few Newton steps

    def iterate(carry: tuple[NesterovState, Array]) -> tuple[NesterovState, Array]:
        state = nesterov.step(model, carry[0])
        return state, step_violation(carry[0].ahead, state.x, units)

    def unfinished(carry: tuple[NesterovState, Array]) -> Array:
        state, left = carry
        return (left > target) & (left < np.inf) & (state.count < budget)

    state, left = while_loop(
        unfinished, iterate, (nesterov.init(model, x), namespace(x).full_like(target, np.finfo(x.dtype).max))
    )
    return state.x, left
