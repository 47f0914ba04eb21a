"""Checking a function by its differences: that autodiff is right about it, and that it has no kink."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, Scalar
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import epsilon, largest

STRETCHES, HALVINGS = 64, 40


def derivative_error(fn: Callable[..., Array], *arguments: object) -> Scalar:
    """Autodiff's error against finite differences in a random direction. Above 1, it is more than rounding.

    Each entry of the result gets the best of several one-sided and central differences, since one may cross a kink.
    """
    numbers, rest = eqx.partition(arguments, eqx.is_inexact_array)
    rng = np.random.default_rng(0)

    def direction(leaf: Array) -> Array:
        return jnp.where(jnp.isinf(leaf), 0, leaf) * rng.uniform(0.2, 1, np.shape(leaf)).astype(leaf.dtype)

    directions = jax.tree.map(direction, numbers)

    def along(t: Scalar) -> Array:
        moved = jax.tree.map(lambda leaf, change: leaf + t.astype(leaf.dtype) * change, numbers, directions)
        return fn(*eqx.combine(moved, rest)).ravel()

    zero = jnp.zeros((), jnp.result_type(*jax.tree.leaves(numbers)))
    eps, (value, slope) = epsilon(zero), jax.jvp(along, (zero,), (zero + 1,))
    steps = jnp.array([eps**0.25, -(eps**0.25), eps**0.45, -(eps**0.45)], zero.dtype)
    quotients = (jax.vmap(along)(steps) - value) / steps[:, None]
    quotients = jnp.vstack([quotients, (quotients[::2] + quotients[1::2]) / 2])
    allowed = max(1e-4, 20 * eps**0.55) * (abs(value) + abs(slope) + 1e-2 * largest(value) + jnp.finfo(zero.dtype).tiny)
    return jnp.where(jnp.isnan(slope), 0, abs(quotients - slope).min(axis=0) / allowed).max()


def has_jump(slope: Callable[[Scalar], Scalar]) -> Flag:
    """Whether `slope` jumps between -1 and 1. Many intervals are bisected, each towards its largest change."""

    def halve(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        low, high, at_low, at_high = carry
        middle = 0.48 * low + 0.52 * high  # never exactly a round number, where the slope may be NaN
        found = jax.vmap(slope)(middle)
        is_in_lower_half = abs(found - at_low) > abs(found - at_high)
        return select(is_in_lower_half, (low, middle, at_low, found), (middle, high, found, at_high))

    ends = jnp.linspace(-1, 0.99, STRETCHES + 1)
    slopes = jax.vmap(slope)(ends)
    first = ends[:-1], ends[1:], slopes[:-1], slopes[1:]
    _, _, at_low, at_high = jax.lax.fori_loop(0, HALVINGS, halve, first)
    smooth_change = 1e-4 * abs(jnp.diff(slopes)) + 1e-7 * (abs(slopes[1:]) + abs(slopes[:-1]))
    return (abs(at_high - at_low) > smooth_change).any()
