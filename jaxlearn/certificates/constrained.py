"""The Karush-Kuhn-Tucker conditions, in units that do not depend on how each constraint is scaled."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.certificates.certificate import Certificate, relative
from jaxlearn.linalg import epsilon, largest, probes
from jaxlearn.problems.constrained import Constrained
from jaxlearn.trees import Array


class Errors(NamedTuple):
    """Each is relative. A constraint's value over its gradient's norm is a distance, which is held against x's size."""

    stationarity: Array
    feasibility: Array
    complementarity: Array
    force: Array  # the size of the gradients that must balance


def kkt_errors(problem: Constrained, x: Array, multipliers: Array, length: Array, start_gradient: Array) -> Errors:
    """`length` is a size of x, and `start_gradient` one of f's gradient that is not rounding."""
    objective, eps = problem.objective, epsilon(x)
    (value, grad), push, norms = (
        objective.smooth_value_and_grad(x),
        problem.push(x, multipliers),
        problem.gradient_norms(x),
    )
    noise = jnp.nan_to_num(largest(objective.grad(x * (1 + 4 * eps)) - grad), posinf=0) + 4 * eps * largest(push)
    # Beside a huge gradient at the start any other looks small, so that one counts only as far as the value bears out.
    borne_out = jnp.minimum(start_gradient, jnp.maximum(jnp.abs(value), 1) / length)
    is_flat = (start_gradient == 0) & ~grad.any()
    force = jnp.maximum(jnp.maximum(largest(grad), largest(push)), jnp.where(is_flat, 1, borne_out))
    violations = objective.penalty.proximal.violations(x, grad + push, objective.lam, objective.scale(), force)
    room = relative(-problem.values(x), norms * length)
    pressing = jnp.where(problem.is_inequality(x), jnp.minimum(room, relative(multipliers * norms, force)), 0)
    distances = relative(jnp.abs(problem.excess(x)), norms * length)
    return Errors(relative(largest(violations) - noise, force), largest(distances), largest(pressing), force)


def certificate_of(problem: Constrained, x: Array, errors: Errors) -> Certificate:
    value, residual = problem.objective.value(x), jnp.stack(errors[:3]).max()
    return Certificate(value, jnp.full_like(value, jnp.nan), residual, residual, jnp.array(True))


def rough_gradient(problem: Constrained, x: Array) -> Array:
    """About how much the gradient of f changes over x's size, or over 1 if that is more."""
    grad, step = problem.objective.grad, 1e-2 * jnp.maximum(largest(x), 1) * probes(1, x)[0]
    return 100 * jnp.nan_to_num(largest(grad(x + step) - grad(x)), posinf=0)
