from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.linalg import contract, epsilon, product, thin_svd
from jaxlearn.operators import Dense
from jaxlearn.penalties.flat import Elastic
from jaxlearn.problems.base import Problem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers.base import Solver


class Factors(NamedTuple):
    """The SVD u diag(s) vt of the weighted design, with the free columns projected out and an even penalty."""

    u: Array
    s: Array  # 0 where it is only rounding
    vt: Array
    units: Array  # x_j = units_j * theta_j, where the penalty is |theta|^2 / 2; 0 for a free column
    free_inverse: Array  # from weighted residuals to the free coordinates, at unit scale
    selector: Array  # from those to x


class DirectState(NamedTuple):
    x: Array
    base: Array  # the point that the next step corrects


class Direct(Solver[LinearProblem, DirectState]):
    """Least squares and ridge from one SVD: w = V diag(s / (s^2 + lam)) U' y, for p > n too.

    The factorization does not depend on lam, so it serves a whole `path`, or a `vmap` over lam. One iteration solves
    the problem, and any further ones correct its rounding. At lam = 0 it gives the solution of least norm.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> X, y = jnp.array([[-1.0], [0.0], [1.0]]), jnp.array([-2.0, 0.0, 2.0])
    >>> fit = jl.solve(jl.Objective(jl.losses.Squared(), jl.penalties.L2()), X, y, 2 / 3, solver=Direct())
    >>> round(float(fit.coef[0]), 3), int(fit.n_iter)
    (1.0, 1)
    """

    needs_smooth_loss = True
    default_max_iter = 20
    patience = 2
    centred = True
    _min_iter = 1  # the exact answer, even where the start is within tol

    def check(self, problem: Problem) -> None:
        if not (isinstance(problem, LinearProblem) and problem.ridge):
            raise ValueError(
                "Direct solves least squares and ridge only (losses.Squared with penalties.L2 or no penalty), "
                f"not '{getattr(problem, 'description', problem)}'. Use ProximalNewton."
            )
        if problem.design.is_sparse:
            raise ValueError("Direct would make a sparse X dense. Use ProximalNewton.")

    def init(self, problem: LinearProblem, x: Array) -> DirectState:
        # The first step goes from zero, whatever x is: that keeps the solution out of the design's null space.
        return DirectState(x, jnp.zeros_like(x))

    def _prepared(self, problem: LinearProblem) -> "Factorized":
        return Factorized(_factorize(problem))

    def step(self, problem: LinearProblem, state: DirectState) -> DirectState:
        return self._prepared(problem).step(problem, state)


class Factorized(Direct):
    factors: Factors

    def step(self, problem: LinearProblem, state: DirectState) -> DirectState:
        x = _correct(problem, self.factors, state.base)
        return DirectState(x, x)


def _ridge_weights(problem: LinearProblem) -> Array:
    assert isinstance(problem.penalty.proximal, Elastic)
    return problem.penalty.proximal.l2


def _factorize(problem: LinearProblem) -> Factors:
    design, l2, (indices, real) = problem.design, _ridge_weights(problem), problem.free_columns()
    assert isinstance(design, Dense)
    weights, matrix = problem.risk.weights, design.to_array().T
    matrix = jnp.sqrt(weights)[:, None] * matrix
    selector = real[:, None] * (indices[:, None] == np.arange(l2.size)) / design.scale
    free = product(matrix, selector.T)
    free_inverse = free.T if indices.size == problem.intercept else jnp.linalg.pinv(free)
    units = jnp.where(selector.any(axis=0) | ~matrix.any(axis=0), 0, 1 / jnp.sqrt(jnp.where(l2 > 0, l2, 1)))
    matrix = (matrix - product(free, product(free_inverse, matrix))) * units

    # With the largest columns first, the SVD resolves the small ones to their own precision.
    order = jnp.argsort(-design.scale * units)
    u, _, vt = thin_svd(matrix[:, order])
    vt = vt[:, jnp.argsort(order)]
    # LAPACK raises a singular value of 0 to the rounding of the largest one. So each is taken from its vectors.
    s = (contract(u, matrix, 0, 0) * vt).sum(axis=1)
    # A singular value is noise only if it is small relative to the uncentred columns that its vector combines.
    sizes = design.rounding_scales() * units
    s = jnp.where(s > 4 * epsilon(s) * jnp.linalg.norm(vt * sizes, axis=1), s, 0)
    return Factors(u, s, vt, units=units, free_inverse=free_inverse, selector=selector)


def _correct(problem: LinearProblem, factors: Factors, x: Array) -> Array:
    """The exact Newton step from x."""
    (u, s, vt, units, free_inverse, selector), l2 = factors, _ridge_weights(problem)
    y, offset, weights = problem.risk.y, problem.risk.offset, problem.risk.weights
    lam = problem.lam * (l2 > 0).any()

    def residuals(x: Array) -> Array:
        return jnp.where(weights > 0, jnp.sqrt(weights) * (y - offset - problem.predictions(x)), 0)

    def fit_free(x: Array) -> Array:
        return x + product(product(residuals(x), free_inverse, 1), selector)

    x = fit_free(x)  # first, so that a large mean of y does not leak through the rounding in u
    neg_grad = s * product(residuals(x), u) - lam * product(x * jnp.sqrt(l2), vt, 1)
    return fit_free(x + units * product(jnp.where(s > 0, neg_grad / (s * s + lam), 0), vt))
