"""Douglas-Rachford splitting of a kernel's dual problem, into its quadratic and its box.

A step is one product, as a step of ascent is, but with (I + step K)^-1. The few large eigenvalues of K then do not
shorten it. That inverse knows nothing of the box, so all folds and lambdas share it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Flag, Scalar, Weights
from jaxlearn.numerics.lanes import batched_like
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.problems.spaces.hilbert import Stored
from jaxlearn.solvers.dual_ascent import Ascent

RELAXATION = 1.7


class _DouglasRachford(NamedTuple):
    beta: Weights
    ahead: Weights  # the point whose prox is beta
    intercept: Scalar
    move: Weights  # from beta to the quadratic's last prox
    change: Weights  # of that prox's argument since then


def split_steps(problem: BoxProblem, state: Ascent, intercept: Scalar, is_first: Flag, count: Count) -> Ascent:
    """`state.ahead` is the point whose prox is beta. `state.image` must be exact, and is stale afterwards."""
    space = problem.space
    assert isinstance(space, Stored)
    step, slope = space.resolvent_step, problem.target - state.image
    rising, falling = (jnp.maximum(slopes, 0) for slopes in problem.violations(state.beta, slope - intercept))
    ahead = jnp.where(is_first, state.beta + step * (slope - rising + falling), state.ahead)

    def iterate(_: int, last: _DouglasRachford) -> _DouglasRachford:
        # The float32 inverse is applied only to changes, so its error falls as the steps shrink.
        move = last.move + space.resolve(last.change)
        beta, shift = problem.balance(last.ahead + RELAXATION * move - step * last.intercept, step)
        return _DouglasRachford(
            beta=beta,
            ahead=last.ahead + RELAXATION * move,
            intercept=last.intercept + shift,
            move=move - (beta - last.beta),
            change=2 * (beta - last.beta) - RELAXATION * move,
        )

    first = _DouglasRachford(
        beta=state.beta,
        ahead=ahead,
        intercept=jnp.where(is_first, intercept, state.intercept),
        move=0 * ahead,
        change=state.beta + step * slope - ahead,
    )
    last = jax.lax.fori_loop(0, count, iterate, batched_like(state.beta, first))
    return state._replace(beta=last.beta, ahead=last.ahead, intercept=last.intercept)
