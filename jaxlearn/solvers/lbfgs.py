from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxlearn.numerics.arrays import Count, Flag, Mask, Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import inner
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.problems.function import Evaluated
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.steps import judge_step, secant_step

MEMORY = 10
SHORTENING = 0.4
GROWTH, MAX_STEP_SIZE = 2, 1e30  # where f is concave, step sizes grow by this factor, short of overflow in float32
QUASI_NEWTON_TRIALS, MAX_TRIALS = 5, 60  # the later trials are proximal gradient steps


class _Landing(NamedTuple):
    """Where a prox has put the iterate."""

    point: Evaluated
    subgradient: Vector  # of g there
    is_free: Mask  # no kink or bound holds the coordinate


class LBFGSState(NamedTuple):
    landing: _Landing
    step_sizes: Vector  # about the inverse curvature of f along each coordinate
    moves: Float[Array, "memory size"]  # the last steps, in a ring
    changes: Float[Array, "memory size"]  # of the whole objective's gradient, over each of them
    ages: Int[Array, " memory"]  # of those pairs, in steps. MEMORY or more marks one that is not to be used.

    @property
    def point(self) -> Evaluated:
        return self.landing.point

    @property
    def x(self) -> Vector:
        return self.point.x


class _LineSearch(NamedTuple):
    landing: _Landing
    share: Scalar  # of the step sizes, that the prox took
    accepted: Flag
    trials: Count


class ProximalLBFGS(Solver[PenalizedProblem, LBFGSState]):
    """x <- prox(x + d + step * s, step), where s is a subgradient of g at x. The default for many parameters.

    On the coordinates that no kink or bound holds, d is the L-BFGS step for f + g. The others take a proximal gradient
    step. With no g, it is plain L-BFGS. A step is shortened until the objective falls, also if it leaves its domain.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> distance = lambda x: jnp.sum((x - jnp.array([3.0, 0.5])) ** 2) / 2
    >>> solution = jl.minimize(distance, jnp.ones(2), penalty=jl.penalties.L1(), solver=ProximalLBFGS())
    >>> [round(float(u), 3) for u in solution.x]
    [2.0, 0.0]
    """

    needs_smooth_loss = True
    patience = 10

    def init(self, problem: PenalizedProblem, x: Vector) -> LBFGSState:
        landing = _Landing(Evaluated.at(problem, x), jnp.zeros_like(x), jnp.zeros(x.shape, bool))
        empty, ages = jnp.zeros((MEMORY, x.size), x.dtype), jnp.full(MEMORY, MEMORY, jnp.int32)
        return LBFGSState(landing, jnp.full_like(x, secant_step(problem, x)), empty, empty, ages)

    def step(self, problem: PenalizedProblem, state: LBFGSState) -> LBFGSState:
        return self._step_lanes(problem, state, jnp.array(True), wanted=jnp.zeros(()))

    def _step_lanes(self, problem: PenalizedProblem, state: LBFGSState, active: Flag, wanted: Array) -> LBFGSState:
        """A lane that is not active finds no step, which saves choosing between two copies of the memory."""
        old, step = state.landing, 1 / problem.penalty.proximal.metric(1 / state.step_sizes)
        is_free = old.is_free & _prox_and_freedom(problem, state.x - step * old.point.grad, step)[1]
        slope = old.point.grad + old.subgradient
        direction = jnp.where(is_free, -_inverse_hessian_times(state, is_free, slope), -step * slope)

        def attempt(last: _LineSearch) -> _LineSearch:
            is_quasi_newton = last.trials < QUASI_NEWTON_TRIALS
            shortenings = jnp.where(is_quasi_newton, last.trials, last.trials - QUASI_NEWTON_TRIALS + 1)
            length = jnp.asarray(SHORTENING, step.dtype) ** shortenings
            share = jnp.where(is_quasi_newton, 1, length)
            move = jnp.where(
                is_quasi_newton, step * old.subgradient + length * direction, -share * step * old.point.grad
            )
            new = _land(problem, state.x + move, share * step)
            return _LineSearch(new, share, judge_step(old.point, new.point)[0], last.trials + 1)

        first = _LineSearch(old, jnp.ones_like(old.point.value), jnp.array(False), jnp.int32(0))
        search = repeat(attempt, first, lambda last: active & ~last.accepted, MAX_TRIALS)
        new = select(search.accepted, search.landing, old)

        move, of_f = new.point.x - state.x, new.point.grad - old.point.grad
        change = of_f + jnp.where(old.is_free & new.is_free, new.subgradient - old.subgradient, 0)
        # If the line search had to fall back on gradient steps, the memory misleads, and so may the step sizes' ratios.
        is_misled = search.trials > QUASI_NEWTON_TRIALS
        ages = jnp.where(is_misled, MEMORY, jnp.minimum(state.ages + 1, MEMORY))
        more_even = jnp.sqrt(state.step_sizes) * jnp.sqrt(state.step_sizes.max())
        step_sizes = jnp.where(is_misled, more_even, state.step_sizes)
        step_sizes = _rescaled(step_sizes, move, jnp.where(new.is_free, of_f, 0), GROWTH * search.share)
        oldest = jnp.argmax(state.ages)
        moves, changes = state.moves.at[oldest].set(move), state.changes.at[oldest].set(change)
        step_sizes, ages = select(active, (step_sizes, ages.at[oldest].set(0)), (state.step_sizes, state.ages))
        return LBFGSState(new, step_sizes, moves, changes, ages)


def _rescaled(step_sizes: Vector, move: Vector, change: Vector, otherwise: Scalar) -> Vector:
    """Step sizes that suit the last move and its change of the gradient. If f was concave, multiply by `otherwise`.

    Their inverses are the diagonal of a BFGS update (Gilbert and Lemarechal, 1989), so they learn the units of x.
    """
    curvature = inner(move, change)
    diagonal = inner(change, step_sizes * change) / curvature / step_sizes
    along_move = diagonal * move**2
    updated = 1 / (diagonal * (1 - along_move / along_move.sum()) + change**2 / curvature)
    is_usable = (curvature > 0) & (updated > 0) & (updated < jnp.inf)
    return jnp.where(is_usable, updated, jnp.minimum(otherwise * step_sizes, MAX_STEP_SIZE))


def _prox_and_freedom(problem: PenalizedProblem, point: Vector, step: Vector) -> tuple[Vector, Mask]:
    """A coordinate is free if its prox moves with the point. A kink or a bound would hold it still."""
    image, slopes = jax.jvp(lambda point: problem.prox(point, step), (point,), (jnp.ones_like(point),))
    return image, abs(slopes) > 0


def _land(problem: PenalizedProblem, point: Vector, step: Vector) -> _Landing:
    x, is_free = _prox_and_freedom(problem, point, step)
    subgradient = problem.penalty.proximal.envelope_slope(point, x, 1 / step, problem.lam)
    return _Landing(Evaluated.at(problem, x), subgradient, is_free)


def _inverse_hessian_times(state: LBFGSState, is_free: Mask, slope: Vector) -> Vector:
    """The two-loop recursion, on the free coordinates. It skips the pairs along which the objective is concave."""

    def pair(place: Count) -> tuple[Vector, Vector]:
        return jnp.where(is_free, state.moves[place], 0), jnp.where(is_free, state.changes[place], 0)

    def remove(vector: Vector, place: Count) -> tuple[Vector, tuple[Scalar, Scalar]]:
        move, change = pair(place)
        curvature = inner(move, change)
        weight = jnp.where((curvature > jnp.finfo(move.dtype).tiny) & (state.ages[place] < MEMORY), 1 / curvature, 0)
        amount = weight * inner(move, vector)
        return vector - amount * change, (weight, amount)

    def restore(vector: Vector, found: tuple[Count, tuple[Scalar, Scalar]]) -> tuple[Vector, None]:
        (move, change), (weight, amount) = pair(found[0]), found[1]
        return vector + (amount - weight * inner(change, vector)) * move, None

    newest_first = jnp.argsort(state.ages)
    left, amounts = jax.lax.scan(remove, jnp.where(is_free, slope, 0), newest_first)
    return jax.lax.scan(restore, state.step_sizes * left, (newest_first, amounts), reverse=True)[0]
