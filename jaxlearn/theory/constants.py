"""The constants that the bounds of the stochastic and the splitting methods need."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.losses import Huber, Logistic
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics.arrays import Scalar, ScalarLike, Vector
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.programs import compiled
from jaxlearn.problems.data import DataProblem
from jaxlearn.problems.rows import Rows
from jaxlearn.solvers.scheduled import Scheduled
from jaxlearn.solvers.steps import StepRule


class Constants(NamedTuple):
    """A data problem's constants. Each mean is under the weights v, and a constant that the loss lacks is infinite."""

    weights: Array
    curvature: ScalarLike  # c, the bound on the loss's second derivative
    squared_norm: Scalar  # |A|^2
    row_smoothness: ScalarLike  # L_max
    noise: Scalar  # sigma^2: the variance of one row's gradient at the optimum
    squared_slope_at_optimum: Scalar  # the mean square of the loss's derivatives there
    most_squared_slope: ScalarLike  # S^2: the largest mean square of the slopes, anywhere
    most_squared_grad: ScalarLike  # the same for the rows' gradients
    from_optimum: Array  # x_0 - x*
    image_distance: Scalar  # |A (x_0 - x*)|^2
    coordinate_smoothness: Array  # L_j
    start_penalty: Scalar  # g(x_0), where g is the part of the penalty that has a prox
    ridge: ScalarLike  # the largest second derivative of g


@compiled
def constants_of(problem: DataProblem, start: Vector, optimum: object) -> Constants:
    best, v, c = problem.pack(optimum), problem.weights, problem.loss_curvature()
    slopes = problem.loss_slopes(problem.times(best))
    row_norms, steepest = problem.row_smoothness() / c, _steepest(problem)
    squares, grad = (slopes**2).reshape(-1, len(v)).sum(axis=0), problem.transposed_times(v * slopes)
    curvature = c if problem.has_curvature_bound() else np.inf
    return Constants(
        weights=v,
        curvature=curvature,
        squared_norm=problem.squared_norm(),
        row_smoothness=curvature * row_norms.max(),
        noise=jnp.maximum(inner(v, squares * row_norms) - inner(grad, grad), 0),
        squared_slope_at_optimum=inner(v, squares),
        most_squared_slope=np.inf if steepest is None else inner(v, steepest**2),
        most_squared_grad=np.inf if steepest is None else inner(v, steepest**2 * row_norms),
        from_optimum=start - best,
        image_distance=inner(v, problem.times(start - best) ** 2).sum(),
        coordinate_smoothness=problem.coordinate_smoothness(),
        start_penalty=problem.prox_value(start),
        ridge=problem._prox_curvature(),
    )


def _steepest(problem: DataProblem) -> Array | None:
    """Each row's Lipschitz constant in z."""
    loss = problem.risk.loss
    if isinstance(loss, Piecewise):
        rows = Rows.of(problem.risk)
        return jnp.maximum(-rows.lower, rows.upper)
    return jnp.full_like(problem.weights, getattr(loss, "delta", 1.0)) if type(loss) in (Huber, Logistic) else None


@compiled
def step_sizes(problem: DataProblem, solver: Scheduled, counts: Array) -> Array:
    steps = solver._steps(problem)
    return jax.vmap(lambda count: solver._step_size(steps, count, problem.lam.dtype))(counts)


@compiled
def first_step(problem: Any, rule: StepRule, start: Vector) -> Array:
    return rule.first(problem, start)
