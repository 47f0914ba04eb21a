from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Count, Flag, Mask, Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import epsilon, inner, product
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.problems.function import Evaluated
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.steps import judge_step, secant_step

MEMORY = 10
SHORTENING = 0.4
QUASI_NEWTON_TRIALS, MAX_TRIALS = 5, 60  # the later trials are proximal gradient steps


class _Landing(NamedTuple):
    """Where a prox has put the iterate."""

    point: Evaluated
    subgradient: Vector  # of g there
    is_free: Mask  # no kink or bound holds the coordinate


class LBFGSState(NamedTuple):
    landing: _Landing
    step_size: Scalar  # about the inverse curvature of f
    moves: Float[Array, "memory size"]  # the last steps, with the newest last
    changes: Float[Array, "memory size"]  # of the whole objective's gradient, over each of them

    @property
    def point(self) -> Evaluated:
        return self.landing.point

    @property
    def x(self) -> Vector:
        return self.point.x


class _LineSearch(NamedTuple):
    landing: _Landing
    step_size: Scalar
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
        empty = jnp.zeros((MEMORY, x.size), x.dtype)
        return LBFGSState(landing, secant_step(problem, x), empty, empty)

    def step(self, problem: PenalizedProblem, state: LBFGSState) -> LBFGSState:
        old, step = state.landing, state.step_size
        is_free = old.is_free & _prox_and_freedom(problem, state.x - step * old.point.grad, step)[1]
        slope = old.point.grad + old.subgradient
        direction = jnp.where(is_free, -_inverse_hessian_times(state, is_free, slope), -step * slope)

        def attempt(last: _LineSearch) -> _LineSearch:
            is_quasi_newton = last.trials < QUASI_NEWTON_TRIALS
            length = jnp.asarray(SHORTENING, step.dtype) ** (last.trials - ~is_quasi_newton * (QUASI_NEWTON_TRIALS - 1))
            step_size = jnp.where(is_quasi_newton, step, length * step)
            move = jnp.where(is_quasi_newton, step * old.subgradient + length * direction, -step_size * old.point.grad)
            new = _land(problem, state.x + move, step_size)
            return _LineSearch(new, step_size, judge_step(old.point, new.point)[0], last.trials + 1)

        first = _LineSearch(old, step, jnp.array(False), jnp.int32(0))
        search = repeat(attempt, first, lambda last: ~last.accepted, MAX_TRIALS)
        new = select(search.accepted, search.landing, old)

        move, of_f = new.point.x - state.x, new.point.grad - old.point.grad
        change = of_f + jnp.where(old.is_free & new.is_free, new.subgradient - old.subgradient, 0)
        of_f = jnp.where(new.is_free, of_f, 0)
        secant = inner(move, of_f) / inner(of_f, of_f)
        step = jnp.where((secant > 0) & (secant < jnp.inf), secant, jnp.minimum(2 * search.step_size, 1e30))
        was_useful = search.trials <= QUASI_NEWTON_TRIALS
        moves = jnp.vstack([state.moves[1:] * was_useful, move])
        return LBFGSState(new, step, moves, jnp.vstack([state.changes[1:], change]))


def _prox_and_freedom(problem: PenalizedProblem, point: Vector, step: Scalar) -> tuple[Vector, Mask]:
    image, slopes = jax.jvp(lambda point: problem.prox(point, step), (point,), (jnp.ones_like(point),))
    return image, abs(slopes) > 0


def _land(problem: PenalizedProblem, point: Vector, step: Scalar) -> _Landing:
    x, is_free = _prox_and_freedom(problem, point, step)
    subgradient = problem.penalty.proximal.envelope_slope(point, x, 1 / step, problem.lam)
    return _Landing(Evaluated.at(problem, x), subgradient, is_free)


def _inverse_hessian_times(state: LBFGSState, is_free: Mask, slope: Vector) -> Vector:
    """The two-loop recursion on the free coordinates, as two triangular systems. It skips pairs that are not convex."""
    moves, changes, slope = state.moves, state.changes * is_free, slope * is_free
    overlaps = product(moves, changes, 1)
    curvatures = overlaps.diagonal()
    is_used = curvatures > epsilon(slope) * inner(abs(moves), abs(changes))
    triangle = jnp.where(is_used & is_used[:, None], jnp.triu(overlaps), jnp.eye(MEMORY, dtype=slope.dtype))
    first = jax.scipy.linalg.solve_triangular(triangle, is_used * product(slope, moves, 1))
    scaled = state.step_size * (slope - product(first, changes))
    left = is_used * (curvatures * first - product(scaled, changes, 1))
    return scaled + product(jax.scipy.linalg.solve_triangular(triangle, left, trans="T"), moves)
