from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Count, Matrix, Predictions, Scalar, Vector
from jaxlearn.numerics.linalg import product
from jaxlearn.problems.data import DataProblem
from jaxlearn.solvers.scheduled import Decay, Schedule, Scheduled, averaged

MAX_SIDE = 8192  # of the matrix that is inverted


class ADMMState(NamedTuple):
    x: Vector
    z: Predictions
    w: Vector
    slopes: Predictions  # the multipliers of A u = z
    w_multipliers: Vector  # and of u = w
    sigma: Scalar
    inverse: Matrix
    steps: Decay | None
    k: Count


class ADMM(Scheduled[DataProblem, ADMMState]):
    """The alternating direction method of multipliers, on loss(z) + g(w) subject to A u = z and u = w.

    The constraints cost rho (|A u - z|_v^2 + sigma |u - w|^2) / 2, where sigma is the mean square of A's entries. An
    iteration solves for u, takes the loss's prox for z and the penalty's for w, and updates the multipliers. It reports
    w. The loss may have kinks. The start inverts a matrix whose side is the shorter one of X.

    Args:
        rho: a number, or a schedule `rho(k)` such as one of optax's. None is the problem's `loss_curvature`.
        average: report the mean of w_1, ..., w_k.

    >>> import jaxlearn as jl
    >>> X, y = [[1.0], [1.0], [1.0]], [1.0, 2.0, 9.0]
    >>> fit = jl.solve(jl.Objective(jl.losses.Absolute(), jl.penalties.L1(), intercept=False), X, y, 0.1, solver=ADMM())
    >>> round(float(fit.coef[0]), 2), bool(fit.converged)
    (2.0, True)
    """

    average: np.bool_

    _takes_smooth_penalty = False

    def __init__(self, rho: Schedule = None, *, average: bool = False) -> None:
        super().__init__(rho, "rho")
        self.average = np.bool_(average)

    def _default_steps(self, problem: DataProblem) -> Decay:
        return Decay.inverse_of(1 / problem.loss_curvature())

    def _sigma(self, problem: DataProblem) -> Scalar:
        sigma = problem.coordinate_smoothness().mean() / problem.loss_curvature()
        return jnp.where(sigma > 0, sigma, 1)

    def init(self, problem: DataProblem, x: Vector) -> ADMMState:
        v, z, sigma = problem.weights, problem.times(x), self._sigma(problem)
        if (side := min(len(x), len(v))) > MAX_SIDE:
            raise ValueError(f"ADMM would invert a matrix of {side} by {side}; use PrimalDual, which needs none")

        def gram_times(unit: Vector) -> Vector:
            if side == len(x):
                return problem.transposed_times(v * problem.times(unit))
            return v * problem.times(problem.transposed_times(unit))

        identity = jnp.eye(side, dtype=x.dtype)
        inverse = jnp.linalg.inv(jax.lax.map(gram_times, identity, batch_size=8) + sigma * identity)
        return ADMMState(
            x=x,
            z=z,
            w=x,
            slopes=jnp.zeros_like(z),
            w_multipliers=jnp.zeros_like(x),
            sigma=sigma,
            inverse=inverse,
            steps=self._steps(problem),
            k=jnp.int32(0),
        )

    def step(self, problem: DataProblem, state: ADMMState) -> ADMMState:
        mean, z, w, slopes, w_multipliers, sigma, inverse, steps, k = state
        rho, v = self._step_size(steps, k, w.dtype), problem.weights
        rows, centre = z - slopes / rho, w - w_multipliers / (rho * sigma)
        if len(inverse) == len(w):
            u = product(problem.transposed_times(v * rows) + sigma * centre, inverse)
        else:
            u = centre + problem.transposed_times(product(v * (rows - problem.times(centre)), inverse))
        image = problem.times(u)
        z = problem.loss_prox(image + slopes / rho, 1 / rho)
        w = problem.prox(u + w_multipliers / (rho * sigma), 1 / (rho * sigma))
        return state._replace(
            x=jnp.where(self.average, averaged(mean, w, 1, k), w),
            z=z,
            w=w,
            slopes=slopes + rho * (image - z),
            w_multipliers=w_multipliers + rho * sigma * (u - w),
            k=k + 1,
        )
