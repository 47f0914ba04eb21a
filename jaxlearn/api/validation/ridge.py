"""Ridge's leave-one-out predictions, exactly, from the singular value decomposition.

Take the rows times the roots of their weights v, with the free columns projected out. Leaving out row i at the same lam
puts a = lam (1 - v_i) on the penalty, and its residual is then r_i(a) / (1 - h_ii(a)), where r and h are the residuals
and the hat matrix of the fit on all rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn import tables
from jaxlearn.api.inference.linearized import MAX_MATRIX
from jaxlearn.engine.request import Request
from jaxlearn.numerics.arrays import Flag, Matrix, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import epsilon, thin_svd
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.operators import Dense
from jaxlearn.penalties.flat import Elastic
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path

COMPONENT_CHUNK = 64  # components whose values on all the rows are in memory at a time
UNSURE = 1e-7  # a divisor 1 - h_ii below this has lost too many digits

Lams = Float[Array, " lambdas"]
# Singular values and a row for each, in chunks; and how to make a chunk's rows into left singular vectors.
Components = tuple[Float[Array, "chunks count"], Float[Array, "chunks count _"], Callable[[Matrix], Matrix]]


def require_small_matrix(size: int) -> None:
    if size > MAX_MATRIX:
        raise ValueError(
            f"cv='loo' would need a dense {size} x {size} matrix here ({8e-9 * size**2:.1f} GB, and several copies), "
            f"and the limit is {MAX_MATRIX} x {MAX_MATRIX}. Use a count of folds."
        )


class RidgeShortcut:
    def __init__(self, problem: LinearProblem, request: Request) -> None:
        self.problem, self.data, self.summed = problem, request.data, request.summed
        if problem.design.is_sparse:
            require_small_matrix(min(self.data.X.shape[0], self.data.X.shape[1] + problem.intercept))

    def __call__(self, path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
        """The predictions of shape (lambdas, rows); those that need a real refit; and whether the rest are exact."""
        weights = self.data.weights
        is_even = self.summed or bool(np.ptp(weights[weights > 0]) == 0)
        errors, unsure, values, size = map(np.asarray, fetch(_left_out(self.problem, path.lams, self.summed, is_even)))
        errors, unsure = errors[:, : len(weights)], unsure[:, : len(weights)]
        # Rounding can lose a component, above all in the Gram matrix of a sparse X. The certified values show that.
        is_whole = np.allclose(values, path.value, rtol=1e-4, atol=1e-9 * size)
        # Sparse refits are iterative, which leaves the part of w that the rows hardly see undetermined.
        has_rough_refits = unsure.any() and tables.is_sparse(self.data.X)
        return self.data.y - errors, unsure, is_whole and not has_rough_refits


class _Projected(NamedTuple):
    """The design times the roots of the weights, with the free columns projected out and an even penalty."""

    problem: LinearProblem
    roots: Weights
    free: Matrix
    units: Vector

    def project(self, rows: Array) -> Array:
        return rows - rows @ self.free.T @ self.free

    def mv(self, x: Vector) -> Weights:
        return self.project(self.roots * self.problem.design.mv(x * self.units))

    def components(self) -> Components:
        design = self.problem.design
        if design.is_sparse:
            return self._from_columns() if design.size <= len(self.roots) else self._from_rows()
        return self._from_dense()

    def _from_dense(self) -> Components:
        """In one SVD, the rounding of large dependent columns would pass for a small column. So the span is found
        first, on columns of like scale, and a second SVD only turns it."""
        design = self.problem.design
        assert isinstance(design, Dense)
        columns, sizes = self.project(self.roots * design.to_array()), design.rounding_scales()
        span, values, vt = thin_svd(columns.T * (self.units > 0) / sizes)
        kept = values > 4 * epsilon(values)
        root = (values * kept)[:, None] * vt * sizes * self.units
        # LAPACK cannot tell singular values below the rounding of the largest from 0. So the dropped directions get
        # the largest ones, which keeps them apart from small columns, and each value is taken from its vector.
        dropped = jnp.diag(~kept * 2 * jnp.linalg.norm(root))
        order = jnp.argsort(-design.scale * self.units)  # largest first, so that the small ones keep their digits
        turn, _, _ = thin_svd(jnp.hstack([dropped, root[:, order]]))
        s = jnp.linalg.norm(turn.T @ root, axis=1) * (jnp.arange(len(kept)) >= (~kept).sum())
        return s[None], (span @ turn).T[None], lambda u: u

    def _from_columns(self) -> Components:
        """The left vectors together would be as large as a dense X, so they come a few at a time."""
        design = self.problem.design
        overlaps, sizes = jax.vmap(design.rmv)(self.free * self.roots), design.scale * (self.units > 0)
        inverse = (sizes > 0) / design.scale
        gram = (design.gram(self.roots**2) - overlaps.T @ overlaps) * jnp.outer(inverse, inverse)
        values, vectors = jnp.linalg.eigh(gram)  # on columns of unit scale, so that small ones keep their digits
        kept, order = values > 64 * len(values) * epsilon(values), jnp.argsort(-sizes * self.units)
        root = (vectors * jnp.sqrt(jnp.where(kept, values, 0))).T * sizes * self.units
        _, s, vt = thin_svd(root[::-1, order])
        s, spare = s * (jnp.arange(len(s)) < kept.sum()), -len(s) % COMPONENT_CHUNK
        rows = jnp.pad(vt[:, jnp.argsort(order)] / jnp.where(s > 0, s, 1)[:, None], ((0, spare), (0, 0)))
        s = jnp.pad(s, (0, spare)).reshape(-1, COMPONENT_CHUNK)
        return s, rows.reshape(*s.shape, -1), jax.vmap(self.mv)

    def _from_rows(self) -> Components:
        n = len(self.roots)

        def kernel_row(index: Array) -> Weights:
            unit = self.project(1.0 * (jnp.arange(n) == index))
            return self.mv(self.problem.design.rmv(unit * self.roots) * self.units)

        values, vectors = jnp.linalg.eigh(jax.lax.map(kernel_row, jnp.arange(n), batch_size=COMPONENT_CHUNK))
        s = jnp.sqrt(jnp.where(values > 4 * n * epsilon(values) * values[-1], values, 0))
        return s[None], vectors.T[None], lambda u: u


@compiled
def _left_out(problem: LinearProblem, lams: Lams, summed: bool, is_even: bool) -> tuple[Matrix, Flag, Lams, Scalar]:
    """Each held-out error, and whether it is unsure; the objective's minima; and the size of the targets."""
    penalty, y, weights, offset = problem.penalty.proximal, problem.risk.y, problem.risk.weights, problem.risk.offset
    assert problem.free is not None and isinstance(penalty, Elastic)
    roots, used, is_penalized = jnp.sqrt(weights), weights > 0, penalty.l2.any()
    is_feature = jnp.arange(problem.design.size) < problem.design.size - problem.intercept
    units = jnp.where(is_penalized, ~penalty.is_free(), is_feature) / jnp.sqrt(jnp.where(penalty.l2 > 0, penalty.l2, 1))
    design, lams = _Projected(problem, roots, problem.free.columns * roots, units), lams[:, None] * is_penalized
    a = lams if summed else lams * (1 - (weights.max() if is_even else weights))
    targets = design.project(design.project(jnp.where(used, roots * (y - offset), 0)))
    singular_values, rows, to_left = design.components()

    def add(totals: tuple[Array, ...], chunk: tuple[Array, Matrix]) -> tuple[tuple[Array, ...], None]:
        u, s = to_left(chunk[1]) * (chunk[0] > 0)[:, None], jnp.where(chunk[0] > 0, chunk[0], 1)
        loads, squares = u @ targets, u * u
        if is_even:
            shrunk, slack = loads / (s * s + a) @ u, 1 / (s * s + a) @ squares
        else:
            shrunk, slack = jax.lax.map(
                lambda a: (loads @ (u / (s[:, None] ** 2 + a)), (squares / (s[:, None] ** 2 + a)).sum(axis=0)), a
            )
        terms = loads @ u, squares.sum(axis=0), shrunk, slack, lams / (s * s + lams) @ loads**2 / 2
        return jax.tree.map(jnp.add, totals, terms), None

    zeros: tuple[Array, ...] = 0 * targets, 0 * targets, 0 * lams * targets, 0 * lams * targets, 0 * lams[:, 0]
    fitted, reach, shrunk, slack, values = jax.lax.scan(add, zeros, (singular_values, rows))[0]
    # What lies outside the span of the components is neither fitted nor shrunk. Where nothing does, a cancels, so that
    # lam = 0 gives the fit of least norm.
    spans = jnp.round(jnp.square(design.free).sum()) + (singular_values > 0).sum() >= used.sum()
    residual, divisors = ~spans * (targets - fitted), 1 - jnp.square(design.free).sum(axis=0) - reach + a * slack
    errors = jnp.where(spans, shrunk / slack, (residual + a * shrunk) / divisors)
    unsure = used & (jnp.where(spans, reach, divisors) < UNSURE)
    return errors / roots, unsure, values + residual @ residual / 2, targets @ targets
