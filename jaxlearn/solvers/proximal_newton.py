from typing import Any, NamedTuple, cast

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Flag, Scalar, Vector
from jaxlearn.numerics.lanes import any_lane, gather_lanes, select
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import blank
from jaxlearn.problems.algebra import SLOW_SHARE
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.model import Curvature, QuadraticModel
from jaxlearn.solvers.quadratic import minimize_model

# The factors by which a subproblem reduces the violation. More would be wasted, since the model is only approximate.
LEAST_REDUCTION = 0.1
REDUCTION = 0.01
EXACT_REDUCTION = 1e-4  # where the model is the problem
MAX_TRIALS = 12
FLOAT32_STEPS = 12  # a run that takes longer gets its Hessians in full precision
SMOOTHING = 3  # the Hessian is averaged over this many times the last step


class SharedHessian(NamedTuple):
    """What the lambdas of a block have in common, and what the next block can use again."""

    curvature: Curvature
    precise: Flag  # it was formed in the problem's own precision, and all later ones will be
    usable: Flag

    @classmethod
    def blank(cls, problem: PenalizedProblem) -> "SharedHessian":
        x, no = problem.scale(), jnp.array(False)
        return cls(blank(lambda: Curvature.of(problem, problem.hessian(x, problem.lam, x, no))), no, no)


class NewtonState(NamedTuple):
    x: Vector
    value: Scalar  # of the smooth part
    grad: Vector
    violation: Scalar
    shared: SharedHessian
    stale: Flag  # this lane wants a new Hessian
    leader: Flag  # the Hessian is taken at the one lane where this is set
    has_fresh_hessian: Flag  # the last step used this lane's Hessian at its own iterate
    curvature_scale: Scalar  # this lane's curvature over the shared Hessian's
    move: Vector  # the last step
    radius: Scalar  # of the region where the model is trusted; 0 before the first step
    steps: Count


class _Trial(NamedTuple):
    x: Vector
    value: Scalar
    grad: Vector
    length: Array
    curvature_ratio: Scalar  # the curvature met, over the model's
    accepted: Flag


class ProximalNewton(Solver[PenalizedProblem, NewtonState]):
    """Minimize grad . d + d' H d / 2 + g(x + d), then search along d. The default, and the engine of `path`.

    H comes from autodiff, so a user's smooth loss is as fast as a built-in one. It is kept while steps succeed, and
    damped where they do not. Columns are centred and scaled internally, so their units do not matter.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> X, y = jnp.array([[-1.0], [0.0], [1.0]]), jnp.array([-2.0, 0.0, 2.0])
    >>> lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    >>> round(float(jl.solve(lasso, X, y, 1 / 3, solver=ProximalNewton()).coef[0]), 3)
    1.5
    """

    needs_smooth_loss = True
    default_max_iter = 1000
    patience = 4
    centred = True
    _axis_name = cast(Any, None)

    def init(self, problem: PenalizedProblem, x: Vector) -> NewtonState:
        return self._resume(problem, x, SharedHessian.blank(problem))

    def _resume(self, problem: PenalizedProblem, x: Vector, shared: SharedHessian) -> NewtonState:
        value, grad = problem.smooth_value_and_grad(x)
        no, one, violation = jnp.array(False), jnp.ones_like(value), problem.violation(x, grad)
        return NewtonState(
            x=x,
            value=value,
            grad=grad,
            violation=violation,
            shared=shared,
            stale=no,
            leader=no,
            has_fresh_hessian=no,
            curvature_scale=one,
            move=0 * x,
            radius=0 * one,
            steps=jnp.int32(0),
        )

    def step(self, problem: PenalizedProblem, state: NewtonState) -> NewtonState:
        return self._step_lanes(problem, state, jnp.array(True), jnp.zeros_like(state.value))

    def _step_counts_as_stall(self, state: NewtonState) -> Flag:
        return state.has_fresh_hessian & state.shared.precise

    def _step_lanes(self, problem: PenalizedProblem, state: NewtonState, active: Flag, wanted: Array) -> NewtonState:
        scale = problem.scale()
        state = _update_curvature(problem, state, active, self._axis_name)
        model, radius = _damped_model(problem, state)
        most = EXACT_REDUCTION if problem.is_quadratic() else LEAST_REDUCTION if problem.algebra.by_cg else REDUCTION
        reduction = jnp.fmin(jnp.fmax(wanted / 2, most), LEAST_REDUCTION)
        goal = minimize_model(model, scale, jnp.where(active, reduction, jnp.inf).astype(scale.dtype))
        trial = _line_search(problem, state, model, goal, active)

        x, value, grad = select(trial.accepted, (trial.x, trial.value, trial.grad), (state.x, state.value, state.grad))
        violation = problem.violation(x, grad)
        move = (goal - state.x) * trial.length
        radius = _next_radius(radius, largest(move * scale), 1 + largest(x * scale), trial, state.has_fresh_hessian)
        curvature_ratio = jnp.where(jnp.isfinite(trial.curvature_ratio), jnp.clip(trial.curvature_ratio, 0.5, 4), 4)
        curvature_scale = jnp.clip(state.curvature_scale * curvature_ratio, 1e-2, 1e4)
        # A block has one Hessian, so renewing it early would help only one of its lanes.
        slow = problem.algebra.slow_share if self._axis_name is None else SLOW_SHARE
        stale = (violation > slow * state.violation) & (not problem.is_quadratic())
        return state._replace(
            x=x,
            value=value,
            grad=grad,
            violation=violation,
            stale=stale,
            curvature_scale=curvature_scale,
            radius=radius,
            move=move,
        )


class BlockNewton(ProximalNewton):
    """`ProximalNewton` under a `vmap` with this axis name, whose lanes share a Hessian."""

    _axis_name: str | None = eqx.field(static=True)


def _update_curvature(
    problem: PenalizedProblem, state: NewtonState, active: Flag, axis_name: str | None
) -> NewtonState:
    """Renew the Hessian if a lane asks. It is taken at one lane, the leader, which changes only when it converges."""
    point = state.x, problem.lam, SMOOTHING * state.move
    all_active, leading, points = gather_lanes((active, state.leader & active, point), axis_name)
    middle = all_active & (all_active.cumsum() == all_active.sum() // 2 + 1)
    index = jnp.argmax(jnp.where(leading.any(), leading, middle))
    leader = active if axis_name is None else jax.lax.axis_index(axis_name) == index

    old, precise = state.shared, jnp.array(True)
    if problem.algebra.in_float32:
        precise = old.precise | (state.steps >= FLOAT32_STEPS)
    refresh = any_lane((state.stale & active) | ~old.usable | (precise != old.precise))

    def new_curvature() -> Curvature:
        x, lam, move = (array[index] for array in points)
        return Curvature.of(problem, problem.hessian(x, lam, move, precise))

    shared = SharedHessian(jax.lax.cond(refresh, new_curvature, lambda: old.curvature), precise, jnp.array(True))
    is_fresh = (refresh & leader) | problem.is_quadratic()
    curvature_scale = jnp.where(is_fresh, 1, state.curvature_scale)
    return state._replace(
        shared=shared, leader=leader, has_fresh_hessian=is_fresh, curvature_scale=curvature_scale, steps=state.steps + 1
    )


def _damped_model(problem: PenalizedProblem, state: NewtonState) -> tuple[QuadraticModel, Array]:
    """Damping by violation / radius keeps a step near the radius where H is flat, and vanishes at the optimum."""
    scale, diagonal = problem.scale(), state.shared.curvature.hessian.diagonal
    eps = jnp.where(state.shared.precise, epsilon(scale), jnp.finfo(jnp.float32).eps).astype(scale.dtype)
    typical = jnp.mean(diagonal / scale**2, axis=-1)
    generous = state.violation / (typical * (eps if problem.is_quadratic() else 1e-4))
    radius = jnp.where(state.radius > 0, state.radius, jnp.where(typical > 0, generous, 1 + largest(state.x * scale)))
    damping = jnp.where(radius > 0, state.violation / radius, 0) * scale**2
    damping = damping + 16 * eps * jnp.where(diagonal > 0, diagonal, typical * scale**2)
    damping = jnp.where(damping > 0, damping, 1)
    return QuadraticModel(problem, state.x, state.grad, state.shared.curvature, damping, state.curvature_scale), radius


def _next_radius(radius: Scalar, reach: Array, width: Array, trial: _Trial, has_fresh_hessian: Array) -> Array:
    """Wider after a full step, and narrower after a short one, unless the Hessian was from another point."""
    # Where f is not convex the model may have no minimum, and its step no meaningful length.
    narrower = jnp.fmin(jnp.where(trial.accepted, radius / 2, jnp.minimum(radius, width) / 10), 100 * reach)
    full = trial.accepted & (trial.length == 1)
    return jnp.where(full, jnp.maximum(radius, 10 * reach), jnp.where(has_fresh_hessian, narrower, radius))


def _line_search(
    problem: PenalizedProblem, state: NewtonState, model: QuadraticModel, goal: Array, active: Flag
) -> _Trial:
    eps, d = epsilon(goal), goal - state.x
    penalty = problem.prox_value(state.x)
    objective = state.value + penalty
    promised = inner(state.grad, d) + problem.prox_value(goal) - penalty
    model_curvature = inner(d, model.times(d))
    trials = jnp.where(state.has_fresh_hessian & (model_curvature != 0), MAX_TRIALS, 2)

    def attempt(carry: tuple[_Trial, Array]) -> tuple[_Trial, Array]:
        last, count = carry
        shorter = jnp.fmin(jnp.fmax(1 / last.curvature_ratio, last.length / 10), last.length / 2)
        length = jnp.where(last.accepted | (count == 0), last.length, shorter)
        x = jnp.where((length == 1), goal, state.x + length * d)  # a full step keeps the goal's exact zeros
        value, grad = problem.smooth_value_and_grad(x)
        change = value + problem.prox_value(x) - objective
        curvature_ratio = inner(grad - state.grad, d) / (length * model_curvature)
        # Near the optimum, rounding swamps differences of values long before it swamps differences of gradients.
        level = abs(change) <= eps**0.5 * abs(objective)
        descends = (length * curvature_ratio <= 1.5) & (promised <= 16 * eps * abs(penalty))
        accepted = jnp.where(level, descends, change <= 0.1 * length * jnp.minimum(promised, 0))
        return _Trial(x, value, grad, length, curvature_ratio, accepted & jnp.isfinite(grad).all(axis=-1)), count + 1

    one = jnp.ones_like(state.value)
    first = _Trial(state.x, state.value, state.grad, length=one, curvature_ratio=one, accepted=one < 0)
    return jax.lax.while_loop(
        lambda carry: active & ~carry[0].accepted & (carry[1] < trials), attempt, (first, jnp.int32(0))
    )[0]
