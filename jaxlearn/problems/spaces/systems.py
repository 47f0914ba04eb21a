"""Newton's linear systems. Only the rows that have curvature enter them, and the others cost nothing."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Matrix, Weights
from jaxlearn.numerics.lanes import lane_by_lane
from jaxlearn.numerics.linalg import contract, indices_of, inner
from jaxlearn.operators.dense import gram_of_used_rows
from jaxlearn.problems.spaces.base import RowCurvature


def solve_among_rows(
    gram: Matrix, curvature: RowCurvature, rhs: Weights, sizes: tuple[int, ...], definite: bool
) -> Weights:
    """(I + B gram B')^-1 rhs, or NaN if rounding has made that singular. The system is padded to one of `sizes`."""

    def of_size(size: int, gram: Matrix, rows: Array, vectors: Float[Array, "3 rows"]) -> Weights:
        roots, unit, rhs = vectors[:, :size]
        system = gram.at[rows[:size, None], rows[:size]].get(mode="clip") * roots * roots[:, None]
        overlap = contract(system, unit, 1, 0)
        overlap = overlap - inner(overlap, unit) / 2 * unit
        system = system - overlap * unit[:, None] - unit * overlap[:, None] + jnp.eye(size, dtype=gram.dtype)
        if definite:  # the transpose is the layout that LAPACK wants
            solution = jax.scipy.linalg.cho_solve(
                (jax.lax.linalg.cholesky(system.T, symmetrize_input=False), True), rhs
            )
        else:
            solution = jnp.linalg.solve(system, rhs)
        return jnp.pad(solution, (0, len(gram) - size))

    def solve(gram: Matrix, curvature: RowCurvature, rhs: Weights) -> Weights:
        rows = indices_of(curvature.roots > 0)
        vectors = jnp.stack([curvature.roots, curvature.unit, rhs]).at[:, rows].get(mode="fill", fill_value=0)
        branch = jnp.sum(jnp.array(sizes) < jnp.sum(curvature.roots > 0))
        solution = jax.lax.switch(branch, [functools.partial(of_size, size) for size in sizes], gram, rows, vectors)
        return jnp.zeros_like(rhs).at[rows].set(solution, mode="drop")

    return lane_by_lane(solve, gram, curvature, rhs)  # each has a size of its own, and one system exists at a time


def gram_of_columns(columns: Float[Array, "size rows"], curvature: RowCurvature) -> Matrix:
    """(B X)'(B X), where `columns` is the transpose of X."""
    roots, unit = curvature
    total = inner(unit, roots)
    return gram_of_used_rows(columns, roots, contract(columns, unit * roots, 1, 0) / jnp.where(total > 0, total, 1))
