"""The residual of a function or a model, which has no gap. It says when to ask `decrement.py` for a verdict."""

from typing import TypeVar

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.certificates.certificate import Certificate, relative
from jaxlearn.problems.function import Evaluated, PytreeProblem

ProblemT = TypeVar("ProblemT", bound=PytreeProblem)


def with_baseline(problem: ProblemT, x: Vector) -> ProblemT:
    """Measure the starting point."""
    grad, eps = problem.grad(x), epsilon(x)
    problem = replace(problem, start_gradient=largest(grad))
    noise = largest(problem.grad(x * (1 + 4 * eps)) - grad) + 4 * eps * largest(grad)  # what rounding x does to it
    noise = jnp.where(jnp.isfinite(noise), noise, 0)
    start = jnp.maximum(problem.violation(x, grad) - noise, noise)
    return replace(problem, start_violation=start, noise=noise)


def monitor(problem: PytreeProblem, point: Evaluated) -> Certificate:
    """Its `error` is the largest violation of the optimality conditions, in the user's own units. It proves nothing."""
    value, violation = point.value + point.penalty, problem.violation(point.x, point.grad)
    residual = relative(violation - problem.noise, problem.start_violation)
    return Certificate(value, jnp.full_like(value, jnp.nan), residual, violation, jnp.array(True))
