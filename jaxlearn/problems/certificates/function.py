"""The residual of `minimize`, which has no gap. It says when to ask `decrement.py` whether a run has converged."""

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.certificates.certificate import Certificate, relative
from jaxlearn.problems.function import FunctionProblem


def with_baseline(problem: FunctionProblem, x: Vector) -> FunctionProblem:
    """Measure the starting point."""
    grad, eps = problem.grad(x), epsilon(x)
    problem = replace(problem, start_gradient=largest(grad))
    noise = largest(problem.grad(x * (1 + 4 * eps)) - grad) + 4 * eps * largest(grad)  # what rounding x does to it
    noise = jnp.where(jnp.isfinite(noise), noise, 0)
    start = jnp.maximum(problem.violation(x, grad) - noise, noise)
    return replace(problem, start_violation=start, noise=noise)


def monitor(problem: FunctionProblem, x: Vector) -> Certificate:
    """Its `error` is the largest violation of the optimality conditions, in the user's own units. It proves nothing."""
    value, grad = problem.smooth_value_and_grad(x)
    value, violation = value + problem.prox_value(x), problem.violation(x, grad)
    residual = relative(violation - problem.noise, problem.start_violation)
    return Certificate(value, jnp.full_like(value, jnp.nan), residual, violation, jnp.array(True))
