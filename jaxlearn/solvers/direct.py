from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.linalg import contract, epsilon
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.base import Problem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers.base import Solver
from jaxlearn.trees import Array


class Factors(NamedTuple):
    """The SVD u diag(s) vt of the weighted design, with the free columns projected out and an even penalty."""

    u: Array
    s: Array  # 0 where it is only rounding
    vt: Array
    units: Array  # x_j = units_j * theta_j, where the penalty is |theta|^2 / 2; 0 for a free column
    free_inverse: Array  # from weighted residuals to the free coordinates


class DirectState(NamedTuple):
    x: Array
    base: Array  # the point that the next step corrects
    factors: Factors | None


class Direct(Solver):
    """Least squares and ridge from one SVD: w = V diag(s / (s^2 + lam)) U' y, for p > n too.

    The factorization does not depend on lam, so it serves a whole `path`, or a `vmap` over lam. One iteration solves
    the problem, and any further ones correct its rounding. At lam = 0 it gives the solution of least norm.

    >>> import jaxlearn as jl
    >>> X, y = jnp.array([[-1.0], [0.0], [1.0]]), jnp.array([-2.0, 0.0, 2.0])
    >>> fit = jl.solve(jl.Objective(jl.losses.Squared(), jl.penalties.L2()), X, y, 2 / 3, solver=Direct())
    >>> round(float(fit.coef[0]), 3), int(fit.n_iter)
    (1.0, 1)
    """

    default_max_iter = 20
    patience = 2
    centred = True

    def check(self, problem: Problem) -> None:
        if not (isinstance(problem, LinearProblem) and problem.ridge):
            raise ValueError(
                "Direct solves least squares and ridge only (losses.Squared with penalties.L2 or no penalty), "
                f"not '{getattr(problem, 'description', problem)}'. Use ProximalNewton."
            )

    def init(self, problem: LinearProblem, x: Array) -> DirectState:  # type: ignore[override]
        # From zero, whatever x is: that keeps the solution out of the design's null space.
        return DirectState(x, jnp.zeros_like(x), factorize(problem))

    def step(self, problem: LinearProblem, state: DirectState) -> DirectState:  # type: ignore[override]
        assert state.factors is not None
        x = correct(problem, state.factors, state.base)
        return DirectState(x, x, state.factors)


class Prefactored(Direct):
    """`Direct` with its factors given, so that the blocks of a path share them."""

    factors: Factors

    def init(self, problem: LinearProblem, x: Array) -> DirectState:  # type: ignore[override]
        return DirectState(x, jnp.zeros_like(x), None)

    def step(self, problem: LinearProblem, state: DirectState) -> DirectState:  # type: ignore[override]
        x = correct(problem, self.factors, state.base)
        return DirectState(x, x, None)


def _ridge_weights(problem: LinearProblem) -> Array:
    assert isinstance(problem.penalty.proximal, Elastic)
    return problem.penalty.proximal.l2


def factorize(problem: LinearProblem) -> Factors:
    design, l2 = problem.design, _ridge_weights(problem)
    matrix = jnp.sqrt(problem.risk.weights)[:, None] * design.to_array()
    indices, real = problem.free_columns()
    free_units = real / design.scale[indices]
    free = matrix[:, indices] * free_units
    free_inverse = free.T if indices.size == problem.intercept else jnp.linalg.pinv(free)
    is_free = jnp.zeros(l2.size, bool).at[indices].max(real)
    units = jnp.where(is_free | ~jnp.any(matrix != 0, axis=0), 0, 1 / jnp.sqrt(jnp.where(l2 > 0, l2, 1)))
    matrix = (matrix - contract(free, contract(free_inverse, matrix, 1, 0), 1, 0)) * units

    # With the largest columns first, the SVD resolves the small ones to their own precision.
    order = jnp.argsort(-design.scale * units)
    u, s, vt = jnp.linalg.svd(matrix[:, order], full_matrices=False)
    vt = vt[:, jnp.argsort(order)]
    # So a singular value is noise only if it is small beside the columns that it mixes, as they were before centring.
    sizes = jnp.hypot(design.scale * max(matrix.shape) ** 0.5, design.mean) * units
    s = jnp.where(s > 4 * epsilon(s) * jnp.linalg.norm(vt * sizes, axis=1), s, 0)
    return Factors(u, s, vt, units, free_units[:, None] * free_inverse)


def correct(problem: LinearProblem, factors: Factors, x: Array) -> Array:
    """The exact Newton step from x."""
    u, s, vt, units, free_inverse = factors
    l2, roots = _ridge_weights(problem), jnp.sqrt(problem.risk.weights)
    lam = jnp.where(jnp.any(l2 > 0), problem.lam, 0)

    def fit_free(x: Array) -> Array:
        return x.at[problem.free_columns()[0]].add(contract(residuals(x), free_inverse, 0, 1))

    def residuals(x: Array) -> Array:
        return jnp.where(roots > 0, roots * (problem.risk.y - problem.risk.offset - problem.predictions(x)), 0)

    x = fit_free(x)  # first, so that a large mean of y does not leak through the rounding in u
    pull = s * contract(residuals(x), u, 0, 0) - lam * contract(x * jnp.sqrt(l2), vt, 0, 1)
    return fit_free(x + units * contract(jnp.where(s > 0, pull / (s * s + lam), 0), vt, 0, 0))
