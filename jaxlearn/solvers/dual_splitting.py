"""Douglas-Rachford splitting of a kernel's dual problem, into its quadratic and its box.

A step is one product, as a step of ascent is, but with (I + step K)^-1. The few large eigenvalues of K then do not
shorten it. That inverse knows nothing of the box, so all folds and lambdas share it.
"""

import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Flag, Scalar, Weights
from jaxlearn.numerics.lanes import batched_like
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.problems.spaces.hilbert import Stored
from jaxlearn.solvers.dual_ascent import Ascent

RELAXATION = 1.7


def split_steps(problem: BoxProblem, state: Ascent, intercept: Scalar, is_first: Flag, count: Count) -> Ascent:
    """`state.ahead` is the point whose prox is beta. `state.image` must be exact, and is stale afterwards."""
    space = problem.space
    assert isinstance(space, Stored)
    step, slope = space.resolvent_step, problem.target - state.image
    rising, falling = (jnp.maximum(slopes, 0) for slopes in problem.violations(state.beta, slope - intercept))
    ahead = jnp.where(is_first, state.beta + step * (slope - rising + falling), state.ahead)

    def iterate(_: int, carry: tuple[Weights, Weights, Scalar, Weights, Weights]) -> tuple[Weights, ...]:
        # The float32 inverse is applied only to changes, so its error falls as the steps shrink.
        beta, ahead, intercept, move, change = carry
        move = move + space.resolve(change)
        new, shift = problem.balance(ahead + RELAXATION * move - step * intercept, step)
        return (
            new,
            ahead + RELAXATION * move,
            intercept + shift,
            move - (new - beta),
            2 * (new - beta) - RELAXATION * move,
        )

    first = (
        state.beta,
        ahead,
        jnp.where(is_first, intercept, state.intercept),
        0 * ahead,
        state.beta + step * slope - ahead,
    )
    beta, ahead, intercept, *_ = jax.lax.fori_loop(0, count, iterate, batched_like(state.beta, first))
    return state._replace(beta=beta, ahead=ahead, intercept=intercept)
