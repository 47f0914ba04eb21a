from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.quadratic import Curvature, DenseCurvature, ImplicitCurvature, Model, minimize_model
from jaxlearn.trees import Array, select

REDUCTION = 0.03  # of the violation, asked of each subproblem
SLOW = 0.3  # a step that leaves more than this share of the violation calls for a new Hessian
MAX_TRIALS = 12


class NewtonState(NamedTuple):
    x: Array
    value: Array  # of the smooth part
    grad: Array
    violation: Array
    hessian: DenseCurvature | None
    stale: Array
    leader: Array  # lanes share the Hessian of the one lane where this is set
    own_hessian: Array  # the last step used this lane's Hessian at its own iterate
    stretch: Array  # this lane's curvature over the shared Hessian's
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
        value, grad = problem.smooth_value_and_grad(x)
        hessian = None
        if problem.prefers_dense_hessian(x):
            square = (x.size, x.size)
            zero = jnp.zeros((), x.dtype)
            hessian = DenseCurvature(jnp.zeros(square, x.dtype), jnp.zeros(x.size, x.dtype), zero, jnp.zeros(square, jnp.float32))
        no, one = jnp.array(False), jnp.ones((), x.dtype)
        return NewtonState(x, value, grad, largest(problem.violations(x, grad)), hessian, ~no, no, no, one, 0 * one)

    def step(self, problem: PenalizedProblem, state: NewtonState) -> NewtonState:  # type: ignore[override]
        curvature, state = _update_hessian(problem, state)
        scale, eps = problem.scale(state.x), epsilon(state.x)

        # Damping by violation / radius keeps a step near the radius where H is flat, and vanishes at the optimum.
        typical = jnp.mean(curvature.diagonal / scale**2)
        wide = state.violation / (typical * (eps if problem.is_quadratic() else 1e-4))
        radius = jnp.where(state.radius > 0, state.radius, jnp.where(typical > 0, wide, 1 + largest(state.x * scale)))
        damping = jnp.where(radius > 0, state.violation / radius, 0) * scale**2
        damping = damping + 16 * eps * jnp.where(curvature.diagonal > 0, curvature.diagonal, typical * scale**2)
        model = Model(problem, state.x, state.grad, curvature, state.stretch, jnp.where(damping > 0, damping, 1))

        goal = minimize_model(model, REDUCTION)
        trial = _line_search(problem, state, model, goal)

        x, value, grad = select(trial.accepted, trial[:3], state[:3])
        violation = largest(problem.violations(x, grad))
        reach = largest((goal - state.x) * scale) * trial.length
        reach = jnp.where(reach < jnp.inf, reach, jnp.minimum(radius, 1 + largest(x * scale)) / 10)
        full = trial.accepted & (trial.length == 1)
        radius = jnp.where(full, jnp.maximum(radius, 10 * reach), jnp.where(state.own_hessian, 2 * reach, radius))
        bend = jnp.where(jnp.isfinite(trial.bend), jnp.clip(trial.bend, 0.5, 4), 4)
        stretch = jnp.clip(state.stretch * bend, 1e-2, 1e4)
        stale = (violation > SLOW * state.violation) & (not problem.is_quadratic())
        return state._replace(x=x, value=value, grad=grad, violation=violation, stale=stale, stretch=stretch, radius=radius)


def _update_hessian(problem: PenalizedProblem, state: NewtonState) -> tuple[Curvature, NewtonState]:
    if state.hessian is None:
        curvature = ImplicitCurvature.of(problem.hessian_operator(state.x))
        return curvature, state._replace(own_hessian=jnp.array(True), stretch=jnp.ones_like(state.stretch))
    # A leader keeps its place until it finishes, so at worst the lanes take their Newton steps in turn.
    lanes = problem.lanes
    refresh = lanes.any(state.stale)
    leader = jnp.where(lanes.any(state.leader), state.leader, lanes.is_middle())
    hessian = jax.lax.cond(refresh, lambda: DenseCurvature.of(problem.hessian(state.x, leader)), lambda: state.hessian)
    own = (refresh & leader) | problem.is_quadratic()
    stretch = jnp.where(own, 1, state.stretch)
    return hessian, state._replace(hessian=hessian, leader=leader, own_hessian=own, stretch=stretch)


def _line_search(problem: PenalizedProblem, state: NewtonState, model: Model, goal: Array) -> _Trial:
    eps, d = epsilon(goal), goal - state.x
    penalty = problem.prox_value(state.x)
    objective = state.value + penalty
    promised = inner(state.grad, d) + problem.prox_value(goal) - penalty
    model_curvature = inner(d, model.times(d))

    def attempt(carry: tuple[_Trial, Array]) -> tuple[_Trial, Array]:
        last, count = carry
        shorter = jnp.clip(jnp.nan_to_num(1 / last.bend), last.length / 10, last.length / 2)
        length = jnp.where(last.accepted, last.length, jnp.where(count == 0, 1, shorter))
        x = jnp.where(length == 1, goal, state.x + length * d)  # the goal itself, for its exact zeros
        value, grad = problem.smooth_value_and_grad(x)
        change = value + problem.prox_value(x) - objective
        bend = inner(grad - state.grad, d) / (length * model_curvature)
        # Near the optimum, rounding swamps differences of values long before it swamps differences of gradients.
        level = jnp.abs(change) <= eps**0.5 * jnp.abs(objective)
        descends = (length * bend <= 1.5) & (promised <= 16 * eps * jnp.abs(penalty))
        accepted = jnp.where(level, descends, change <= 0.1 * length * jnp.minimum(promised, 0))
        return _Trial(x, value, grad, length, bend, accepted & jnp.all(jnp.isfinite(grad))), count + 1

    def unfinished(carry: tuple[_Trial, Array]) -> Array:
        trial, count = carry
        trials = jnp.where(state.own_hessian & (model_curvature != 0), MAX_TRIALS, 2)
        return problem.lanes.any(~trial.accepted & (count < trials))

    one = jnp.ones_like(state.value)
    return jax.lax.while_loop(unfinished, attempt, (_Trial(*state[:3], one, one, jnp.array(False)), 0))[0]
