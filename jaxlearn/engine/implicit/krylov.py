"""One linear solver for all optimality conditions, which may be singular, indefinite or not symmetric."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.linalg import epsilon, inner, largest, product

MEMORY = 512  # directions kept; a system with fewer unknowns that matter is solved exactly
REFINEMENTS = 3
BALANCING_ROUNDS = 6


def solve_linear(times: Callable[[Array], Array], rhs: Array) -> Array:
    """The x with times(x) = rhs, or NaN if none is found."""
    units, eps = _balance(times, rhs), epsilon(rhs)
    size = largest(units * rhs)
    goal = units * rhs / jnp.where(size > 0, size, 1)

    def balanced(x: Array) -> Array:
        return units * times(units * x)

    def refine(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        x, left, count = carry
        new = x + _minimize_residual(balanced, left, eps**0.75)
        new_left = goal - balanced(new)
        gained = inner(new_left, new_left) < inner(left, left)
        return jnp.where(gained, new, x), jnp.where(gained, new_left, left), jnp.where(gained, count + 1, REFINEMENTS)

    x, left, _ = jax.lax.while_loop(
        lambda carry: (largest(carry[1]) > eps**0.7) & (carry[2] < REFINEMENTS), refine, (0 * goal, goal, jnp.int32(0))
    )
    return jnp.where(largest(left) <= eps**0.33, size * units * x, jnp.nan)


def _balance(times: Callable[[Array], Array], like: Array) -> Array:
    """Factors for the rows and the columns that bring each row's norm near 1: Ruiz's method, on random products."""
    probes = np.random.default_rng(0).standard_normal((4, like.size)).astype(like.dtype)

    def rescale(_: int, units: Array) -> Array:
        norms = jnp.abs(units * jax.vmap(times)(units * probes)).mean(axis=0)
        return units / jnp.sqrt(jnp.where(norms > 0, norms, 1))

    return jax.lax.fori_loop(0, BALANCING_ROUNDS, rescale, jnp.ones(like.shape, like.dtype))


class _ResidualState(NamedTuple):
    x: Array
    left: Array
    trial: Array
    directions: Array
    images: Array  # of the directions, orthonormal
    steps: Array
    going: Array


def _minimize_residual(times: Callable[[Array], Array], rhs: Array, enough: float) -> Array:
    """The generalized conjugate residual method."""
    memory = min(rhs.size, MEMORY)

    def iterate(state: _ResidualState) -> _ResidualState:
        direction = state.trial / jnp.linalg.norm(state.trial)
        image = times(direction)
        for _ in range(2):  # Gram-Schmidt, twice for accuracy
            overlaps = product(image, state.images, 1)
            image, direction = image - product(overlaps, state.images), direction - product(overlaps, state.directions)
        norm = jnp.linalg.norm(image)
        is_new = norm > 8 * epsilon(rhs) * jnp.linalg.norm(direction)
        image, direction = (jnp.where(is_new, vector / norm, 0) for vector in (image, direction))
        length, slot = inner(image, state.left), state.steps % memory
        left = state.left - length * image
        # If the residual has hardly changed, it would repeat the last direction. Try the image instead.
        trial = jnp.where(length**2 > 0.1 * inner(left, left), left, image)
        going = is_new & (largest(left) > enough) & (state.steps + 1 < (memory if rhs.size <= MEMORY else 2 * rhs.size))
        return _ResidualState(
            x=state.x + length * direction,
            left=left,
            trial=trial,
            directions=state.directions.at[slot].set(direction),
            images=state.images.at[slot].set(image),
            steps=state.steps + 1,
            going=going,
        )

    empty = jnp.zeros((memory, rhs.size), rhs.dtype)
    first = _ResidualState(
        x=0 * rhs, left=rhs, trial=rhs, directions=empty, images=empty, steps=jnp.int32(0), going=largest(rhs) > enough
    )
    return jax.lax.while_loop(lambda state: state.going, iterate, first).x
