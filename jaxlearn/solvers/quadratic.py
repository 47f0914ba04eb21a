"""Minimizing a quadratic model: by restarted FISTA, scaled by the diagonal, and by factorizations of its matrix."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, Scalar, Vector
from jaxlearn.numerics.iterative import conjugate_gradient, repeat
from jaxlearn.numerics.lanes import any_lane, batched_like, lane_by_lane, only_where, select
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties.flat import Elastic
from jaxlearn.solvers.active_set import active_set_steps
from jaxlearn.solvers.model import QuadraticModel
from jaxlearn.solvers.nesterov import momentum
from jaxlearn.solvers.semismooth import newton_steps

DIAGONAL_SHARE = 0.01  # of the preconditioner of Hsia, Chiang and Lin (2018)
FLOAT32_REDUCTION = 1e-6  # FISTA's float32 products cannot confirm a larger reduction
LARGE_HESSIAN = 128
LEAST_STRIDE = 0.01  # where the top eigenvalue is only a guess
MAX_PRODUCTS = 300  # for one model, with a Hessian that is not formed


def minimize_model(model: QuadraticModel, scale: Vector, reduction: Scalar | float) -> Vector:
    """Cut the optimality violation by `reduction`, or get as far as a bounded effort allows. Infinity does nothing."""
    anchor, top = model.anchor, model.curvature.top
    diagonal, matrix = model.curvature.hessian.diagonal, model.curvature.hessian.matrix
    model = replace(model, source=model.source and model.source.in_float32())
    if top is None and matrix is None:
        return _conjugate_gradients(model, reduction)
    if top is None:
        return active_set_steps(model, anchor, scale, reduction)
    steps = 1 / model.penalty.metric(model.curvature_scale * top * diagonal + model.damping)
    units = 1 / (steps * scale)
    first = model.prox(anchor - steps * model.slope, steps)
    target = reduction * _step_violation(anchor, first, units)
    target = jnp.maximum(target, largest(model.penalty.prox_rounding(first) * units))
    size = largest((first - anchor) * jnp.sqrt(diagonal))
    x, left = _fista(replace(model, size=jnp.where(size > 0, size, 1)), steps, units, target)
    if matrix is None:
        return x
    left = jnp.where(reduction > FLOAT32_REDUCTION, left, jnp.inf)
    if model.has_active_set:
        arguments = model, x, scale, jnp.where(left > target, reduction, jnp.inf)
        if model.algebra.lanes_in_turn:
            return only_where(left > target, lambda: lane_by_lane(active_set_steps, *arguments), x)
        return only_where(left > target, lambda: active_set_steps(*arguments), x)
    return newton_steps(model, steps / 2, x, left, target, functools.partial(_step_violation, units=2 * units))


def _conjugate_gradients(model: QuadraticModel, reduction: Scalar | float) -> Vector:
    """For a ridge penalty."""
    assert isinstance(model.penalty, Elastic)
    l2, diagonal = model.lam * model.penalty.l2, model.curvature_scale * model.curvature.hessian.diagonal
    # Conjugate gradients exploit the low rank of a wide table's Hessian. Scaling by all its diagonal would spoil that.
    units = jax.lax.rsqrt(jnp.where(l2 > 0, DIAGONAL_SHARE, 1) * diagonal + l2 + model.damping)
    units = units * (model.penalty.lower < model.penalty.upper)  # a `Box` may fix a coefficient
    rhs = -units * (model.slope + l2 * model.anchor)

    def times(d: Vector) -> Vector:
        return units * (model.times(units * d) + l2 * units * d)

    return model.anchor + units * conjugate_gradient(times, rhs, reduction**2 * inner(rhs, rhs), MAX_PRODUCTS)[0]


def _step_violation(before: Vector, after: Vector, units: Vector) -> Scalar:
    """The length of a proximal gradient step."""
    return largest(_excess(before, after) * units)


def _fista(model: QuadraticModel, steps: Vector, units: Vector, target: Scalar) -> tuple[Vector, Scalar]:
    """Iterate until the violation, in these units, is at most `target`. Return x and the violation that is left."""
    budget = MAX_PRODUCTS if model.source is not None else 100 + 2 * len(steps)  # the cost of a few Newton steps

    def is_going(state: _Fista) -> Flag:
        return (state.left > target) & (state.left < np.inf)

    def iterate(state: _Fista) -> _Fista:
        return _fista_step(model, state, steps, units, is_going(state))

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
    last = repeat(iterate, batched_like(target, first), lambda state: any_lane(is_going(state)), budget)
    return last.x, last.left


def _excess(before: Array, after: Array) -> Array:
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


def _fista_step(model: QuadraticModel, state: _Fista, steps: Vector, units: Vector, is_going: Flag) -> _Fista:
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
    curvature, length, onwards, violation = _sums_and_maximum(*terms, _excess(ahead, x) * units)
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
