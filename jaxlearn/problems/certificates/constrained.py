"""The Karush-Kuhn-Tucker conditions, in units that do not depend on how each constraint is scaled."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.linalg import epsilon, inner, largest, probes
from jaxlearn.problems.certificates.certificate import Certificate, relative
from jaxlearn.problems.constrained import Constrained


class KKTErrors(NamedTuple):
    """KKT errors, relative to f's value too, since one large coordinate or gradient would hide the others."""

    stationarity: Array
    feasibility: Array
    complementarity: Array
    force: Array  # the size of the gradients that must balance


def kkt_errors(
    problem: Constrained, x: Vector, multipliers: Array, extent: Vector | float, start_gradient: Scalar
) -> KKTErrors:
    """`extent` is the least size that a coordinate counts as, and `start_gradient` a typical size of f's gradient."""
    objective, eps, lengths = problem.objective, epsilon(x), jnp.maximum(jnp.abs(x), extent)
    (value, grad), adjoint = objective.smooth_value_and_grad(x), problem.push(x, multipliers)
    noise = jnp.nan_to_num(largest(objective.grad(x * (1 + 4 * eps)) - grad), posinf=0) + 4 * eps * largest(adjoint)
    # Cap the reference gradient, or a bad start would make any point look stationary.
    gradient_scale = jnp.minimum(start_gradient, jnp.maximum(jnp.abs(value), 1) / largest(lengths))
    is_flat = (start_gradient == 0) & ~grad.any()
    force = jnp.maximum(jnp.maximum(largest(grad), largest(adjoint)), jnp.where(is_flat, 1, gradient_scale))
    violations = objective.penalty.proximal.violations(x, grad + adjoint, objective.lam, objective.scale(), force)

    # A constraint's reach is how much it changes when each coordinate changes by its own size.
    values, reach, work = problem.values(x), problem.gradient_norms(x, lengths), force * largest(lengths)
    slack, shares = relative(-values, reach), relative(multipliers * reach, work)
    pressing = jnp.where(problem.is_inequality(x), jnp.minimum(slack, shares), 0)
    weighted_slack = inner(jnp.abs(multipliers), jnp.maximum(jnp.abs(values) - 4 * eps * reach, 0))
    work_scale = jnp.maximum(jnp.abs(value), jnp.minimum(work, 1))
    return KKTErrors(
        stationarity=imbalance(jnp.maximum(violations - noise, 0), force, lengths, value),
        feasibility=largest(relative(jnp.abs(problem.excess(x)), reach)),
        complementarity=jnp.maximum(largest(pressing), relative(weighted_slack, work_scale)),
        force=force,
    )


def imbalance(violations: Array, force: Array, lengths: Array, value: Scalar) -> Array:
    """The relative error of stationarity."""
    gain = relative(largest(violations * lengths), jnp.maximum(jnp.abs(value), 1))
    return jnp.maximum(relative(largest(violations), force), jnp.minimum(gain, 1) ** 2)


def certificate_of(problem: Constrained, x: Vector, errors: KKTErrors) -> Certificate:
    value = problem.objective.value(x)
    residual = jnp.stack([errors.stationarity, errors.feasibility, errors.complementarity]).max()
    return Certificate(value, jnp.full_like(value, jnp.nan), residual, residual, jnp.array(True))


def gradient_change(problem: Constrained, x: Vector) -> Array:
    """About how much the gradient of f changes over x's size, or over 1 if that is more."""
    grad, step = problem.objective.grad, 1e-2 * jnp.maximum(largest(x), 1) * probes(1, x)[0]
    return 100 * jnp.nan_to_num(largest(grad(x + step) - grad(x)), posinf=0)
