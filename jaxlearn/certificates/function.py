"""The residual of `minimize`, which has no gap."""

import dataclasses

import jax.numpy as jnp

from jaxlearn.certificates.certificate import Certificate, relative
from jaxlearn.linalg import epsilon, largest
from jaxlearn.problems.function import FunctionProblem
from jaxlearn.trees import Array


def with_baseline(problem: FunctionProblem, x: Array) -> FunctionProblem:
    """Measure the starting point."""
    grad = problem.grad(x)
    problem = dataclasses.replace(problem, start_gradient=largest(grad))
    # What rounding x does to the gradient. It lets a start that is optimal already count as converged.
    noise = largest(problem.grad(x * (1 + 4 * epsilon(x))) - grad) + 4 * epsilon(x) * largest(grad)
    noise = jnp.where(jnp.isfinite(noise), noise, 0)
    start = jnp.maximum(problem.violation(x, grad) - noise, noise)
    return dataclasses.replace(problem, start_violation=start, noise=noise)


def certify(problem: FunctionProblem, x: Array) -> Certificate:
    value, grad = problem.smooth_value_and_grad(x)
    violation = problem.violation(x, grad)
    residual = relative(violation - problem.noise, problem.start_violation)
    return Certificate(
        value + problem.prox_value(x), jnp.full_like(value, jnp.nan), residual, residual, jnp.array(True)
    )
