"""The prox of a convex function that is a sum over the coordinates, from the slopes that autodiff gives."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Mask, Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.lanes import batched_like
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.trees import constant

Separable = Callable[[Vector], Scalar]
PATIENT_STEPS, MAX_STEPS = 8, 150  # after the patient ones, every other step is a bisection


class _Interval(NamedTuple):
    """For each coordinate, the size of its prox lies between `low` and `high`."""

    low: Vector
    high: Vector
    size: Vector  # the next to try
    is_open: Mask
    is_root: Mask  # it has been found where the function is smooth, and not on a kink
    steps: Count


def separable_prox(fn: Separable, w: Vector, threshold: Array) -> Vector:
    """For each coordinate, the v at which v - w + threshold * slope(v) changes its sign. Zeros are exact."""
    fn = eqx.filter_closure_convert(fn, w)
    v, is_root = _solve(*constant((fn, w, threshold)))
    v = jnp.where(threshold > 0, v, constant(w))
    # `change` is 0, but has the derivatives of the root, by the implicit function theorem. On a kink, v moves with it.
    smooth_point = jnp.where(is_root, v, _beside(v)[1])
    slope, curvature = _slope_and_curvature(fn, smooth_point)
    excess = threshold * jnp.where(jnp.isfinite(slope), slope, 0) - w
    change = (constant(excess) - excess) / constant(1 + threshold * curvature)
    return v + jnp.where(is_root | (threshold == 0), change, _moves_of_kinks(fn, v))


def _slope_and_curvature(fn: Separable, v: Vector) -> tuple[Vector, Vector]:
    slope, curvature = jax.jvp(jax.grad(fn), (v,), (jnp.ones_like(v),))
    return slope, jnp.where(curvature > 0, curvature, 0)


def _beside(v: Vector) -> tuple[Vector, Vector]:
    """Points just below and just above v. Beside zero, a power below 1/2 keeps their squares from underflowing."""
    reach = 4 * epsilon(v) * abs(v) + np.finfo(v.dtype).tiny ** 0.4
    return v - reach, v + reach


def _solve(fn: Separable, w: Vector, threshold: Array) -> tuple[Vector, Mask]:
    """The slopes beside zero give each sign. Newton's steps, kept within an interval, then find each size."""
    below, least = _beside(0 * w)
    upwards, downwards = w - threshold * jax.grad(fn)(least), threshold * jax.grad(fn)(below) - w
    sign = jnp.where(upwards > least, 1, jnp.where(downwards > least, -1, 0)).astype(w.dtype)
    # By convexity, the slope beside zero gives the largest size that is possible.
    largest = jnp.where(
        sign == 0, least, jnp.minimum(jnp.where(sign > 0, upwards, downwards), np.finfo(w.dtype).max / 4)
    )

    def iterate(last: _Interval) -> _Interval:
        slope, curvature = _slope_and_curvature(fn, jnp.where(sign < 0, -last.size, last.size))
        excess = last.size + sign * (threshold * slope - w)  # NaN outside the domain, where the size is too large
        low, high = jnp.where(excess < 0, last.size, last.low), jnp.where(excess < 0, last.high, last.size)
        newton = last.size - excess / (1 + threshold * curvature)
        is_root = (abs(excess) <= 4 * epsilon(w) * (abs(w) + last.size)) | (
            (newton == last.size) & (curvature < np.inf)
        )
        middle = jnp.where(high > 4 * low, jnp.sqrt(low) * jnp.sqrt(high), low + (high - low) / 2)
        is_guided = (low < newton) & (newton < high) & ((last.steps < PATIENT_STEPS) | (last.steps % 2 == 0))
        is_open = last.is_open & ~is_root & (low < middle) & (middle < high)
        size = jnp.where(is_open, jnp.where(is_guided, newton, middle), last.size)
        return _Interval(low, high, size, is_open, last.is_root | (last.is_open & is_root), last.steps + 1)

    first = _Interval(least, largest, largest, (sign != 0) & (threshold > 0), jnp.zeros(w.shape, bool), jnp.int32(0))
    last = repeat(iterate, batched_like((fn, w, threshold), first), lambda last: last.is_open.any(), MAX_STEPS)
    return sign * last.size, last.is_root


@eqx.filter_custom_jvp
def _moves_of_kinks(fn: Separable, v: Vector) -> Vector:
    """Zeros, with the derivatives that kinks at v have in the numbers of fn, such as c in |v - c|."""
    return batched_like(fn, 0 * v)


@_moves_of_kinks.def_jvp
def _(primals: tuple[Separable, Vector], tangents: tuple[Separable, object]) -> tuple[Vector, Vector]:
    (fn, v), (below, above) = primals, _beside(primals[1])
    if not jax.tree.leaves(tangents[0]):
        return _moves_of_kinks(fn, v), 0 * v
    moving, still = eqx.partition(fn, jax.tree.map(lambda t: t is not None, tangents[0], is_leaf=lambda t: t is None))

    def change_at(point: Vector) -> Scalar:
        return jax.jvp(lambda moving: eqx.combine(moving, still)(point), (moving,), (tangents[0],))[1]

    # The function stays continuous, so a jump in its change is the jump in its slope times the kink's move.
    # Only the sum over the coordinates can be evaluated, so each jump takes an evaluation of its own.
    jumps = jax.lax.map(lambda j: change_at(below.at[j].set(above[j])), jnp.arange(v.size)) - change_at(below)
    of_slope = jax.grad(fn)(above) - jax.grad(fn)(below)
    return _moves_of_kinks(fn, v), jumps * jnp.where(of_slope > 0, -1 / of_slope, 0)
