"""Bounded loops, roots of increasing functions, and solutions of linear systems."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Count, Flag, Scalar, ScalarLike, Vector
from jaxlearn.numerics.lanes import batched_like
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.trees import Tree

PATIENT_ROOT_STEPS, MAX_ROOT_STEPS = 10, 200


def repeat(step: Callable[[Tree], Tree], first: Tree, goes_on: Callable[[Tree], Flag], max_steps: int) -> Tree:
    """Apply `step` while `goes_on`, at most `max_steps` times."""
    return jax.lax.while_loop(
        lambda last: goes_on(last[0]) & (last[1] < max_steps), lambda last: (step(last[0]), last[1] + 1), (first, 0)
    )[0]


class _RootSearch(NamedTuple):
    t: Scalar
    low: Scalar  # the root lies between these two
    high: Scalar
    reach: Scalar  # the length of the next step, if the slope gives none
    going: Flag
    steps: Count


def find_root(
    fn: Callable[[Scalar], tuple[Scalar, Scalar, ScalarLike]], start: Scalar, reach: ScalarLike, low: float = -np.inf
) -> Scalar:
    """Newton's method, kept within a bracket. It ends exactly on a piecewise linear function.

    `fn(t)` gives the value, the slope, and the size of a value that counts as zero. Where the slope is no guide, the
    search moves by `reach`, and then further each time. The root is known to be above `low`.
    """

    def iterate(search: _RootSearch) -> _RootSearch:
        t, (value, slope, slack) = search.t, fn(search.t)
        has_overflowed = ~jnp.isfinite(value + slack) & (t != start)  # so the root is nearer to the start
        value, slack = jnp.where(has_overflowed, (t - start) * np.inf, value), jnp.where(has_overflowed, 0, slack)
        low, high = jnp.where(value < 0, t, search.low), jnp.where(value > 0, t, search.high)
        newton = t - value / slope
        guided = (low < newton) & (newton < high) & ((abs(newton - t) < 1e6 * search.reach) | (high - low < np.inf))
        # Newton's method is slow on an exponential, so after a while every other step is a bisection.
        guided &= (search.steps < PATIENT_ROOT_STEPS) | (search.steps % 2 == 0) | (high - low == np.inf)
        blind = jnp.where(high - low < np.inf, (low + high) / 2, t - jnp.sign(value) * search.reach)
        new = jnp.where(guided, newton, blind)
        going = search.going & (abs(value) > slack) & (low < new) & (new < high) & (newton != t)
        reach = jnp.where(guided, 1, 4) * search.reach
        return _RootSearch(jnp.where(going, new, t), low, high, reach, going, search.steps + 1)

    far = jnp.full_like(start, np.inf)
    first = _RootSearch(
        t=start,
        low=jnp.full_like(start, low),
        high=far,
        reach=reach + jnp.zeros_like(start),
        going=far > 0,
        steps=jnp.int32(0),
    )
    first = batched_like((start, reach), first)
    return jax.lax.while_loop(lambda search: search.going & (search.steps < MAX_ROOT_STEPS), iterate, first).t


class _ConjugateState(NamedTuple):
    x: Vector
    residual: Vector
    direction: Vector
    size: Scalar  # the residual's squared norm, in the preconditioner's metric
    going: Flag
    steps: Count


def conjugate_gradient(
    times: Callable[[Vector], Vector],
    rhs: Vector,
    enough: Scalar,
    max_steps: Scalar | int,
    precondition: Callable[[Vector], Vector] = lambda residual: residual,
) -> tuple[Vector, Flag]:
    """Solve times(x) = rhs from zero. Return x, and whether the residual's squared norm fell to `enough`."""

    def iterate(state: _ConjugateState) -> _ConjugateState:
        image = times(state.direction)
        curvature = inner(state.direction, image)
        length = jnp.where(curvature > 0, state.size / curvature, 0)
        residual = state.residual - length * image
        scaled = precondition(residual)
        size = inner(residual, scaled)
        going = (curvature > 0) & (inner(residual, residual) > enough) & (state.steps + 1 < max_steps)
        direction = scaled + size / state.size * state.direction
        return _ConjugateState(state.x + length * state.direction, residual, direction, size, going, state.steps + 1)

    scaled, going = precondition(rhs), (inner(rhs, rhs) > enough) & (max_steps > 0)
    first = _ConjugateState(jnp.zeros_like(rhs), rhs, scaled, inner(rhs, scaled), going, jnp.int32(0))
    last = jax.lax.while_loop(lambda state: state.going, iterate, batched_like((rhs, enough), first))
    return last.x, inner(last.residual, last.residual) <= enough


class Band(NamedTuple):
    """A banded positive definite matrix, as L diag(pivots) L'."""

    below: Float[Array, "size width"]  # row i holds the entries of L under its i-th diagonal one
    pivots: Vector

    @classmethod
    def of(cls, times: Callable[[Vector], Vector], diagonal: Vector, width: int) -> "Band":
        """Factorize a diagonal plus a matrix known by its products. One product reads all columns of disjoint bands."""
        places, period = np.arange(len(diagonal)), 2 * width + 1
        images = jax.vmap(times)(jnp.asarray(places % period == np.arange(period)[:, None], diagonal.dtype))
        columns = places[:, None] + np.arange(width + 1)
        rows = (images[columns % period, places[:, None]] * (columns < len(places))).at[:, 0].add(diagonal)

        def eliminate(taken: tuple[Array, ...], row: Array) -> tuple[tuple[Array, ...], Array]:
            """`taken[k]` is what eliminating the earlier rows subtracts from the row k places after this one."""
            left = row - taken[0]
            pivot = jnp.maximum(left[0], epsilon(row) * row[0])
            later = (*taken[1:], jnp.zeros_like(row))
            updates = (jnp.pad(left[k:] * (left[k] / pivot), (0, k)) for k in range(1, width + 1))
            return tuple(map(jnp.add, later, updates)), jnp.append(pivot, left[1:] / pivot)

        factors = jax.lax.scan(eliminate, (jnp.zeros_like(rows[0]),) * width, rows)[1]
        return cls(factors[:, 1:], factors[:, 0])

    def solve(self, rhs: Vector) -> Vector:
        def forward(taken: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            below, given = row
            entry = given - taken[0]
            return jnp.pad(taken[1:], (0, 1)) + below * entry, entry

        def backward(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            below, given = row
            entry = given - sum(below * later)
            return jnp.append(entry, later[:-1]), entry

        start = jnp.zeros_like(self.below[0])
        halfway = jax.lax.scan(forward, start, (self.below, rhs))[1] / self.pivots
        return jax.lax.scan(backward, start, (self.below, halfway), reverse=True)[1]
