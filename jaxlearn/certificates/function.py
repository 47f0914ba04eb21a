"""The residual of `minimize`, which has no gap."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.certificates.certificate import Certificate, relative
from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.lanes import only_where
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.problems.function import FunctionProblem


def _noise(problem: FunctionProblem, x: Vector, grad: Vector) -> Array:
    """What rounding x does to the gradient."""
    noise = largest(problem.grad(x * (1 + 4 * epsilon(x))) - grad) + 4 * epsilon(x) * largest(grad)
    return jnp.where(jnp.isfinite(noise), noise, 0)


def with_baseline(problem: FunctionProblem, x: Vector) -> FunctionProblem:
    """Measure the starting point."""
    grad = problem.grad(x)
    problem = dataclasses.replace(problem, start_gradient=largest(grad))
    noise = _noise(problem, x, grad)  # it lets a start that is optimal already count as converged
    start = jnp.maximum(problem.violation(x, grad) - noise, noise)
    return dataclasses.replace(problem, start_violation=start, noise=noise)


def certify(problem: FunctionProblem, x: Vector) -> Certificate:
    value, grad = problem.smooth_value_and_grad(x)
    value, violation = value + problem.prox_value(x), problem.violation(x, grad)
    residual = relative(violation - problem.noise, problem.start_violation)
    # Beside a huge gradient at the start, any other looks small. So it must also be small beside the value here.
    size = jnp.maximum(jnp.abs(value), 1)
    decides = relative(violation, size) ** 2 > residual
    noise = only_where(decides, lambda: _noise(problem, x, grad), jnp.zeros_like(violation))
    error = jnp.maximum(residual, relative(violation - noise, size) ** 2)
    return Certificate(value, jnp.full_like(value, jnp.nan), residual, error, jnp.array(True))
