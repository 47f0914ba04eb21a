"""The optimality conditions of `minimize`, `minimize_path` and a model."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine.implicit.fits import ORDER, risk_and_multipliers
from jaxlearn.engine.implicit.rules import only_if, root, with_derivatives
from jaxlearn.engine.state import Outcome
from jaxlearn.losses.profiled import ProfiledRisk
from jaxlearn.models import layout_of
from jaxlearn.numerics.arrays import Flag, Matrix, Scalar, Vector
from jaxlearn.numerics.linalg import largest, probes
from jaxlearn.numerics.programs import without_derivatives
from jaxlearn.numerics.trees import constant, replace
from jaxlearn.numerics.watch import holds_users_code
from jaxlearn.problems.build import risk_of
from jaxlearn.problems.constrained import Constrained, Constraint
from jaxlearn.problems.function import FunctionProblem
from jaxlearn.problems.nonlinear import ModelFormulation, ModelParameters, only_rows, scaling_of
from jaxlearn.problems.task import Task
from jaxlearn.status import Status


def differentiable(
    problem: Constrained, x: Vector, multipliers: Array, value: Scalar, exist: Flag
) -> tuple[Array, ...]:
    """x, the multipliers and the value, with their derivatives, which are NaN unless `exist`."""
    objective, penalty = problem.objective, problem.objective.penalty.proximal
    active = ~problem.is_inequality(x) | (multipliers > 0)

    def formula() -> tuple[Array, ...]:
        nudge = 1e-3 * jnp.where(x.any(), largest(x), 1) * probes(1, x)[0]
        curvature = without_derivatives(lambda: largest(objective.grad(x + nudge) - objective.grad(x)) / largest(nudge))

        def on_face(unknowns: tuple[Array, Array]) -> tuple[Array, Array]:
            return penalty.on_face(unknowns[0], x, objective.lam), jnp.where(active, unknowns[1], 0)

        def conditions(unknowns: tuple[Array, Array]) -> tuple[Array, Array]:
            point, duals = on_face(unknowns)
            grad = objective.grad(point) + problem.push(point, duals)
            stationarity = penalty.stationarity(point, grad, x, objective.lam, curvature + 0 * x)
            return stationarity, jnp.where(active, problem.values(point), 0)

        point, duals = on_face(root(conditions, constant((x, multipliers))))
        found = point, duals, objective.value(point)
        if not holds_users_code(penalty):
            return found
        grad = objective.grad(x) + problem.push(x, multipliers)
        return only_if(without_derivatives(lambda: penalty.has_true_derivative(x, grad, objective.lam)), found)

    return with_derivatives((x, multipliers, value), formula, exist)


def _unconstrained(problem: FunctionProblem, x: Vector, fit: Outcome) -> tuple[Vector, Scalar]:
    """x and the value of this fit, with their derivatives."""
    posed = Constrained(problem, Constraint(None, "eq"), Constraint(None, "ineq"))
    x, _, value = differentiable(posed, x, x[:0], fit.value, fit.status == Status.CONVERGED.value)
    return x, value


def with_path_derivatives(problem: FunctionProblem, lams: Array, fits: Outcome) -> Outcome:
    def of_fit(lam: Scalar, fit: Outcome) -> Outcome:
        x, value = _unconstrained(replace(problem, lam=lam), fit.w, fit)
        return fit._replace(coef=x, value=value)

    return jax.lax.map(lambda lane: of_fit(*lane), (lams, fits))


def with_model_derivatives(fit: Outcome, task: Task, standardize: bool) -> Outcome:
    """The fit of a model, with derivatives with respect to the task's arrays. No fit depends on its start."""
    formulation, outputs = ModelFormulation.of(task.objective, task.X.dtype), task.objective.loss.outputs
    layout, has_intercept = layout_of(formulation.start), task.objective.intercept
    found = jnp.append(fit.w, fit.intercept) if has_intercept else fit.w
    assert isinstance(task.X, jax.Array)
    scaling = scaling_of(task.X, task.weights, standardize)
    # A weight of zero has a derivative too, unless the model is not finite in that row.
    X = scaling.apply(task.X)
    is_finite = without_derivatives(lambda: jnp.isfinite(layout.unpack(found).predictions(X, outputs)))
    X = only_rows(X, (task.weights > 0) | is_finite.reshape(-1, len(X)).all(axis=0))

    problem = FunctionProblem(formulation.penalty, task.lam, "", False, layout, _model_risk, (task, X))
    x, value = _unconstrained(problem, found, fit)
    parameters = layout.unpack(x)
    fit = fit._replace(coef=x[: len(fit.w)], value=value, scaling=scaling)
    if isinstance(risk := risk_of(task.objective.loss, task.y, task.weights, task.offset, ORDER), ProfiledRisk):
        fit = fit._replace(loss_parameters=risk.parameters(parameters.predictions(X, outputs)))
    return fit._replace(intercept=parameters.intercept) if has_intercept else fit


def _model_risk(parameters: ModelParameters, task: Task, X: Matrix) -> Scalar:
    return risk_and_multipliers(task, parameters.predictions(X, task.objective.loss.outputs))[0]
