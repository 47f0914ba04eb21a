"""Roots of increasing functions and solutions of linear systems, for each lane, in NumPy or traced."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlearn.lanes import while_loop, wide
from jaxlearn.linalg import inner
from jaxlearn.trees import Array, namespace

MAX_ROOT_STEPS = 200


class _Search(NamedTuple):
    t: Array
    low: Array
    high: Array
    reach: Array
    going: Array
    steps: Array


def find_root(
    fn: Callable[[Array], tuple[Array, Array, Array]], start: Array, reach: Array, low: float = -np.inf
) -> Array:
    """Newton's method, kept within a bracket. It ends exactly on a piecewise linear function.

    `fn(t)` gives the value, the slope, and the size of a value that counts as zero. Where the slope is no guide, the
    search moves by `reach`, and then further each time. The root is known to be above `low`.
    """
    xp = namespace(start, reach)

    def iterate(search: _Search) -> _Search:
        t, (value, slope, slack) = search.t, fn(search.t)
        low, high = xp.where(value < 0, t, search.low), xp.where(value > 0, t, search.high)
        newton = t - value / slope
        guided = (low < newton) & (newton < high) & ((abs(newton - t) < 1e6 * search.reach) | (high - low < np.inf))
        blind = xp.where(high - low < np.inf, (low + high) / 2, t - xp.sign(value) * search.reach)
        new = xp.where(guided, newton, blind)
        going = search.going & (abs(value) > slack) & (low < new) & (new < high) & (newton != t)
        return _Search(
            xp.where(going, new, t), low, high, xp.where(guided, 1, 4) * search.reach, going, search.steps + 1
        )

    far = xp.full_like(start, np.inf)
    first = _Search(start, xp.full_like(start, low), far, reach + xp.zeros_like(start), far > 0, 0)
    return while_loop(lambda search: search.going & (search.steps < MAX_ROOT_STEPS), iterate, first).t


class _Descent(NamedTuple):
    x: Array
    left: Array
    direction: Array
    size: Array
    going: Array
    steps: Array


def conjugate_gradient(
    times: Callable[[Array], Array],
    rhs: Array,
    enough: Array,
    max_steps: Array,
    precondition: Callable[[Array], Array] = lambda left: left,
) -> tuple[Array, Array]:
    """Solve times(x) = rhs from zero, until the residual's squared norm is `enough`. Also return which lanes got there.

    A finished lane gives `times` only zeros.
    """
    xp = namespace(rhs)

    def iterate(state: _Descent) -> _Descent:
        direction = xp.where(wide(state.going), state.direction, 0)
        image = times(direction)
        curvature = inner(direction, image)
        length = wide(xp.where(curvature > 0, state.size / curvature, 0))
        left = state.left - length * image
        scaled = precondition(left)
        size = inner(left, scaled)
        going = (curvature > 0) & (inner(left, left) > enough) & (state.steps + 1 < max_steps)
        direction = scaled + wide(xp.where(going, size / state.size, 0)) * direction
        return _Descent(state.x + length * state.direction, left, direction, size, going, state.steps + 1)

    scaled = precondition(rhs)
    size = inner(rhs, scaled)
    first = _Descent(xp.zeros_like(rhs), rhs, scaled, size, (inner(rhs, rhs) > enough) & (max_steps > 0), 0)
    last = while_loop(lambda state: state.going, iterate, first)
    return last.x, inner(last.left, last.left) <= enough
