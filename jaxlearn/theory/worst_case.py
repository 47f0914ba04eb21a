"""Nesterov's worst-case quadratic."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar
from jaxlearn.numerics.trees import as_pytree, positive
from jaxlearn.results import Solution
from jaxlearn.status import Status
from jaxlearn.theory.convex import ConvexProblem


def _chain(x: Array, smoothness: Scalar) -> Array:
    return smoothness / 4 * (jnp.sum(jnp.diff(jnp.pad(x, 1)) ** 2) / 2 - x[0])


def worst_case_quadratic(n_steps: int, smoothness: float = 1.0) -> ConvexProblem:
    """f(x) = L / 4 * ((x_1^2 + sum_i (x_i - x_i+1)^2 + x_d^2) / 2 - x_1), in d = 2 n_steps + 1 dimensions, from zero.

    A method that moves in the span of its gradients reaches one new coordinate with each. After k of them it is at
    least `lower_bound(k)` = L / 8 * (1 / (k + 1) - 1 / (d + 1)) above the minimum. At k = n_steps that exceeds
    3 L R^2 / (32 (k + 1)^2), so no such method has a bound that falls faster than 1 / k^2.

    >>> problem = worst_case_quadratic(50)
    >>> bool(problem.bounds.nesterov(50) / 22 < problem.lower_bound(50) < problem.bounds.nesterov(50))
    True
    """
    if not (isinstance(n_steps, numbers.Integral) and n_steps >= 1):
        raise ValueError(f"n_steps must be a whole number of at least 1, but got {n_steps!r}")
    L, size = positive(smoothness, "smoothness"), 2 * n_steps + 1

    def lower_bound(k: Any) -> np.ndarray:
        return L / 8 * np.maximum(1 / np.add(k, 1) - 1 / (size + 1), 0)

    x, zero, problem = 1 - np.arange(1, size + 1) / (size + 1), np.float64(0), ConvexProblem.__new__(ConvexProblem)
    optimum = Solution(x=x, value=-lower_bound(0), gap=zero, residual=zero, status=Status.CONVERGED, n_iter=0)
    problem._study((as_pytree(_chain, "fn"), 0 * x, (L,), None, L), optimum, L, 0.0, np.linalg.norm(x))
    problem.lower_bound = lower_bound
    return problem
