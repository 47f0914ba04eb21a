"""A large kernel problem with a kink, solved a working set of rows at a time."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Flag, Indices, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import max_over_lanes, select
from jaxlearn.numerics.linalg import inner, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.certificates.certificate import RUNNING, SKIPPED
from jaxlearn.problems.certificates.dual import DualPoint, certify_box
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.solvers import loop
from jaxlearn.solvers.dual_finish import AscentThenNewton
from jaxlearn.solvers.dual_loop import KeepsBest, certificate_of

REDUCTION = 0.03  # of a working set's own gap
MAX_INNER_STEPS = 200


class DecompositionState(NamedTuple):
    point: DualPoint
    is_new: Flag
    beta: Weights
    image: Weights
    intercept: Scalar
    reduction: Scalar
    gained: Flag  # the last round raised the dual by more than rounding

    @property
    def x(self) -> Weights:
        return self.point.x


class Decomposition(KeepsBest[BoxProblem, DecompositionState]):
    """Block coordinate ascent. The lanes share a working set, its matrix, and one product with the rows that moved."""

    size: int = eqx.field(static=True)  # of a working set

    default_max_iter = 1000
    patience = 5

    def begin(self, problem: BoxProblem, beta: Weights, w: Vector) -> DecompositionState:
        zero, true = jnp.zeros_like(problem.total), jnp.array(True)
        return DecompositionState(
            point=DualPoint.uncertified(beta, w),
            is_new=true,
            beta=beta,
            image=problem.space.times(beta),
            intercept=zero,
            reduction=zero + REDUCTION,
            gained=true,
        )

    def certify(self, problem: BoxProblem, state: DecompositionState) -> DecompositionState:
        point = certify_box(problem, state.beta, state.beta, state.image, state.beta)
        intercept = point.intercept * jnp.where(point.x.any(), largest(state.beta) / largest(point.x), 1)
        return state._replace(point=state.point.or_better(point), is_new=jnp.array(False), intercept=intercept)

    def step_if(self, active: Flag, problem: BoxProblem, state: DecompositionState) -> DecompositionState:
        residuals = problem.target - state.image - state.intercept
        rows = self._choose(active, problem, state.beta, residuals)
        part = problem.among(rows, state.beta[rows], residuals[rows])
        solved = _solve_part(active, part, state.beta[rows], residuals[rows], state.reduction)
        beta = jnp.where(active, state.beta.at[rows].set(solved), state.beta)
        change = problem.space.times(beta - state.beta)
        gain = inner(beta - state.beta, residuals - change / 2)
        if problem.tube is not None:
            gain = gain - problem.tube * (abs(beta) - abs(state.beta)).sum()
        noise = problem.space.rounding_error(state.beta) * abs(beta - state.beta).sum()
        beta, image = select(gain >= -noise, (beta, state.image + change), (state.beta, state.image))
        reduction = jnp.where(gain > noise, jnp.minimum(2 * state.reduction, REDUCTION), state.reduction / 30)
        return state._replace(is_new=active, beta=beta, image=image, reduction=reduction, gained=gain > noise)

    def _step_counts_as_stall(self, state: DecompositionState) -> Flag:
        return ~state.gained

    def _choose(self, active: Flag, problem: BoxProblem, beta: Weights, residuals: Weights) -> Indices:
        """The working set: half free rows, and a quarter each of the worst upward and downward violators.

        The sum of beta is fixed, so a move needs rows of both directions.
        """
        n, (rising, falling) = len(beta), problem.violations(beta, residuals)
        size = min(self.size, n)
        scores = jnp.stack([jnp.where(problem.is_free(beta), jnp.maximum(rising, falling), -jnp.inf), rising, falling])
        best, rows = jax.lax.top_k((scores / problem.spread).astype(jnp.float32), size)  # `top_k` is fast on float32
        turns = jnp.where(active & (best > -jnp.inf), jnp.array([[1], [2], [2]]) * jnp.arange(size), 2 * n)
        # Rank each row by its best place in any lane, so that every lane gets some of the rows that it needs.
        priority = max_over_lanes(jnp.full(n, -2.0 * n, jnp.float32).at[rows].max(-turns.astype(jnp.float32)))
        return jax.lax.top_k(priority, size)[1]


def _solve_part(active: Flag, part: BoxProblem, beta: Weights, residuals: Weights, reduction: Scalar) -> Weights:
    solver, gap = AscentThenNewton(), certify_box(part, beta, beta, part.target - residuals, beta).gap
    part = replace(part, unit=reduction * gap + jnp.finfo(beta.dtype).tiny)
    tol = jnp.where(part.definite, 1, 1e-8).astype(beta.dtype)  # an indefinite part has only its residual
    run = loop.start(solver.init(part, beta), jnp.where(active, RUNNING, SKIPPED))
    return loop.iterate_until(solver, part, run, certificate_of, tol, jnp.int32(MAX_INNER_STEPS)).state.x
