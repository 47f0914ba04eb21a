from typing import Any, NamedTuple, cast

import numpy as np

from jaxlearn.lanes import if_any, select, while_loop, wide
from jaxlearn.linalg import inner, largest
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.curvature import Curvature, curvature_at, refresh_groups
from jaxlearn.solvers.model import Model
from jaxlearn.solvers.quadratic import minimize_model
from jaxlearn.trees import Array, blank, is_traced, namespace

# A subproblem cuts the violation by what convergence needs, but by no more than its model can deliver.
LEAST_REDUCTION = 0.1
REDUCTION = 0.01
EXACT_REDUCTION = 1e-4  # where the model is the problem
SLOW = 0.3  # a step that leaves more than this share of the violation calls for a new Hessian
MAX_TRIALS = 12
SMOOTHING = 3  # the Hessian is averaged over this many times the last step


class NewtonState(NamedTuple):
    x: Array
    value: Array  # of the smooth part
    grad: Array
    violation: Array
    curvature: Curvature | None
    stale: Array
    leader: Array  # a group's lanes share the Hessian of the one lane where this is set
    own_hessian: Array  # the last step used this lane's Hessian at its own iterate
    stretch: Array  # this lane's curvature over the shared Hessian's
    move: Array  # the last step
    radius: Array  # of the region where the model is trusted; 0 before the first step


class _Trial(NamedTuple):
    x: Array
    value: Array
    grad: Array
    length: Array
    bend: Array  # the curvature met, over the model's
    accepted: Array


class ProximalNewton(Solver):
    """Minimize grad . d + d' H d / 2 + g(x + d), then search along d. The default, and the engine of `path`.

    H comes from autodiff, so a user's smooth loss is as fast as a built-in one. It is kept while steps succeed, and
    damped where they do not. Columns are centred and scaled internally, so their units do not matter.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> X, y = jnp.array([[-1.0], [0.0], [1.0]]), jnp.array([-2.0, 0.0, 2.0])
    >>> lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    >>> round(float(jl.solve(lasso, X, y, 1 / 3, solver=ProximalNewton()).coef[0]), 3)
    1.5
    """

    default_max_iter = 1000
    patience = 4
    centred = True

    def init(self, problem: PenalizedProblem, x: Array) -> NewtonState:  # type: ignore[override]
        xp = namespace(x)
        value, grad = problem.smooth_value_and_grad(x)
        # A compiled loop needs the shapes from the start.
        curvature = blank(lambda x: curvature_at(problem, x, problem.lam, x), x) if is_traced(x) else None
        no, one = xp.zeros(value.shape, bool), xp.ones_like(value)
        return NewtonState(x, value, grad, problem.violation(x, grad), curvature, ~no, no, no, one, 0 * x, 0 * one)

    def step(self, problem: PenalizedProblem, state: NewtonState) -> NewtonState:  # type: ignore[override]
        return self._step_lanes(problem, state, state.stale | True, 0 * state.value)

    def _tried_in_earnest(self, state: NewtonState) -> Array:
        return state.own_hessian

    def _step_lanes(self, problem: PenalizedProblem, state: NewtonState, active: Array, wanted: Array) -> NewtonState:  # type: ignore[override]
        xp, scale = namespace(state.x), problem.scale()
        state = _update_curvature(problem, state, active)
        model, radius = _damped_model(problem, state)
        most = EXACT_REDUCTION if problem.is_quadratic() else REDUCTION
        reduction = xp.fmin(xp.fmax(wanted / 2, most), LEAST_REDUCTION)
        goal = minimize_model(model, scale, reduction.astype(scale.dtype), active)
        trial = _line_search(problem, state, model, goal, active)

        x, value, grad = select(trial.accepted, trial[:3], state[:3])
        violation = problem.violation(x, grad)
        move = (goal - state.x) * wide(trial.length)
        radius = _next_radius(radius, largest(move * scale), 1 + largest(x * scale), trial, state.own_hessian)
        bend = xp.where(xp.isfinite(trial.bend), xp.clip(trial.bend, 0.5, 4), 4)
        stretch = xp.clip(state.stretch * bend, 1e-2, 1e4)
        stale = (violation > SLOW * state.violation) & (not problem.is_quadratic())
        return state._replace(
            x=x, value=value, grad=grad, violation=violation, stale=stale, stretch=stretch, radius=radius, move=move
        )


def _update_curvature(problem: Any, state: NewtonState, active: Array) -> NewtonState:
    xp, point = namespace(state.x), (state.x, problem.lam, SMOOTHING * state.move)
    if active.ndim:
        # A leader keeps its place until it finishes, so at worst a group's lanes take their Newton steps in turn.
        middle = active & (active.cumsum(axis=1) == active.sum(axis=1, keepdims=True) // 2 + 1)
        leader = np.where((state.leader & active).any(axis=1, keepdims=True), state.leader, middle)
        refresh = (state.stale & active).any(axis=1, keepdims=True)
        curvature = refresh_groups(problem, state.curvature, point, leader.argmax(axis=1), refresh[:, 0])
    else:
        leader, refresh = active, state.stale & active
        curvature = if_any(refresh, lambda: curvature_at(problem, *point), cast(Curvature, state.curvature))
    own = (refresh & leader) | problem.is_quadratic()
    return state._replace(curvature=curvature, leader=leader, own_hessian=own, stretch=xp.where(own, 1, state.stretch))


def _damped_model(problem: PenalizedProblem, state: NewtonState) -> tuple[Model, Array]:
    """Damping by violation / radius keeps a step near the radius where H is flat, and vanishes at the optimum."""
    assert state.curvature is not None
    xp, eps, scale = namespace(state.x), problem.precision(), problem.scale()
    diagonal = state.curvature.hessian.diagonal
    typical = xp.mean(diagonal / scale**2, axis=-1)
    generous = state.violation / (typical * (eps if problem.is_quadratic() else 1e-4))
    radius = xp.where(state.radius > 0, state.radius, xp.where(typical > 0, generous, 1 + largest(state.x * scale)))
    damping = wide(xp.where(radius > 0, state.violation / radius, 0)) * scale**2
    damping = damping + 16 * eps * xp.where(diagonal > 0, diagonal, wide(typical) * scale**2)
    damping = xp.where(damping > 0, damping, 1)
    return Model.of(problem, state.x, state.grad, state.curvature, state.stretch, damping), radius


def _next_radius(radius: Array, reach: Array, width: Array, trial: _Trial, own_hessian: Array) -> Array:
    """Wider after a full step, and narrower after a short one, unless a borrowed Hessian may be to blame."""
    xp = namespace(radius)
    # Where f is not convex the model may have no minimum, and its step no meaningful length.
    narrower = xp.fmin(xp.where(trial.accepted, radius / 2, xp.minimum(radius, width) / 10), 100 * reach)
    full = trial.accepted & (trial.length == 1)
    return xp.where(full, xp.maximum(radius, 10 * reach), xp.where(own_hessian, narrower, radius))


def _line_search(problem: PenalizedProblem, state: NewtonState, model: Model, goal: Array, active: Array) -> _Trial:
    xp, eps, d = namespace(goal), problem.precision(), goal - state.x
    penalty = problem.prox_value(state.x)
    objective = state.value + penalty
    promised = inner(state.grad, d) + problem.prox_value(goal) - penalty
    model_curvature = inner(d, model.times(d))
    trials = xp.where(state.own_hessian & (model_curvature != 0), MAX_TRIALS, 2)

    def attempt(carry: tuple[_Trial, Array]) -> tuple[_Trial, Array]:
        last, count = carry
        shorter = xp.fmin(xp.fmax(1 / last.bend, last.length / 10), last.length / 2)
        length = xp.where(last.accepted | (count == 0), last.length, shorter)
        x = xp.where(wide(length == 1), goal, state.x + wide(length) * d)  # the goal itself, for its exact zeros
        value, grad = problem.smooth_value_and_grad(x)
        change = value + problem.prox_value(x) - objective
        bend = inner(grad - state.grad, d) / (length * model_curvature)
        # Near the optimum, rounding swamps differences of values long before it swamps differences of gradients.
        level = abs(change) <= eps**0.5 * abs(objective)
        descends = (length * bend <= 1.5) & (promised <= 16 * eps * abs(penalty))
        accepted = xp.where(level, descends, change <= 0.1 * length * xp.minimum(promised, 0))
        return _Trial(x, value, grad, length, bend, accepted & xp.isfinite(grad).all(axis=-1)), count + 1

    one = xp.ones_like(state.value)
    first = _Trial(*state[:3], one, one, one < 0)
    return while_loop(lambda carry: active & ~carry[0].accepted & (carry[1] < trials), attempt, (first, 0))[0]
