"""Functions on which first-order methods are as slow as they can be."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from jaxlearn.annotations import Number
from jaxlearn.numerics.arrays import Numbers, Scalar
from jaxlearn.numerics.trees import as_pytree, at_least_one, positive
from jaxlearn.results import Solution
from jaxlearn.status import Status
from jaxlearn.theory.convex import ConvexProblem

Kind = TypeVar("Kind", bound=ConvexProblem)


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
    L, size = positive(smoothness, "smoothness"), 2 * at_least_one(n_steps, "n_steps") + 1

    def lower_bound(k: npt.ArrayLike) -> np.ndarray:
        return L / 8 * np.maximum(1 / np.add(k, 1) - 1 / (size + 1), 0)

    x = 1 - np.arange(1, size + 1) / (size + 1)
    problem = with_known_optimum(ConvexProblem, _chain, (L,), 0 * x, x, minimum=-lower_bound(0), smoothness=L)
    problem.lower_bound = lower_bound
    return problem


def _huber(x: Array, smoothness: Scalar, width: Scalar) -> Array:
    return smoothness * jnp.where(abs(x) <= width, x**2 / 2, width * (abs(x) - width / 2))


def worst_case_huber(n_steps: int, smoothness: float = 1.0, distance: float = 1.0) -> ConvexProblem:
    """f(x) = L x^2 / 2 up to |x| = R / (2 n_steps + 1), and straight beyond, in one dimension, from x = R.

    Gradient descent with the step 1 / L stays on the straight part, and after n_steps it is exactly
    L R^2 / (4 n_steps + 2) above the minimum. So `Bounds.gradient_descent_tight` cannot be improved.

    >>> from jaxlearn import solvers, theory
    >>> errors = theory.compare([solvers.GradientDescent()], worst_case_huber(2), max_iter=2).suboptimality
    >>> round(float(errors["GradientDescent"][2]), 12)
    0.1
    """
    L, R = positive(smoothness, "smoothness"), positive(distance, "distance")
    width = R / (2 * at_least_one(n_steps, "n_steps") + 1)
    return with_known_optimum(ConvexProblem, _huber, (L, width), np.asarray(R), np.zeros(()), smoothness=L)


def with_known_optimum(
    kind: type[Kind],
    fn: Callable[..., Array],
    args: tuple[object, ...],
    start: Numbers,
    optimum: Numbers,
    *,
    minimum: Number = 0.0,
    smoothness: float,
    strong_convexity: float = 0.0,
) -> Kind:
    """The problem of fn(x, *args), which is convex by its construction."""
    problem, zero = kind.__new__(kind), np.float64(0)
    # A single result holds NumPy scalars and a `Status`, where its fields are declared as arrays.
    fields: dict[str, Any] = {
        "value": zero + minimum,
        "gap": zero,
        "residual": zero,
        "status": Status.CONVERGED,
        "n_iter": 0,
    }
    posed, distance = (as_pytree(fn, "fn"), start, args, None, smoothness), np.linalg.norm(optimum - start)
    problem._study(posed, Solution(x=optimum, **fields), smoothness, strong_convexity, distance)
    return problem
