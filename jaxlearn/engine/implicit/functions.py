"""The optimality conditions of `minimize`."""

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.engine.implicit.rules import only_if, root, with_derivatives
from jaxlearn.numerics.arrays import Flag, Scalar, Vector
from jaxlearn.numerics.linalg import largest, probes
from jaxlearn.numerics.programs import without_derivatives
from jaxlearn.numerics.trees import constant
from jaxlearn.numerics.watch import holds_users_code
from jaxlearn.problems.constrained import Constrained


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
