"""What the spaces share. Only the rows that have curvature enter a Newton system, and the others cost nothing."""

import abc
import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Count, Flag, Matrix, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import lane_by_lane
from jaxlearn.numerics.linalg import contract, indices_of, inner
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import Module
from jaxlearn.operators.dense import gram_of_used_rows
from jaxlearn.problems.algebra import DualAlgebra


class RowCurvature(NamedTuple):
    """A loss's second derivatives D as B'B, with B = P sqrt(D). P is the identity, or removes the intercept's move."""

    roots: Weights
    unit: Weights  # the direction that P removes

    @classmethod
    def of(cls, curvatures: Weights, intercept: bool) -> "RowCurvature":
        roots, total = jnp.sqrt(curvatures), curvatures.sum()
        return cls(roots, roots * jnp.where(intercept & (total > 0), total**-0.5, 0))

    def project(self, rows: Weights) -> Weights:
        return rows - inner(self.unit, rows) * self.unit

    def mv(self, z: Weights) -> Weights:
        return self.project(self.roots * z)

    def rmv(self, rows: Weights) -> Weights:
        return self.roots * self.project(rows)


class Space(Module):
    """The rows' features phi_i, and the functions w that are sums of them. K is the matrix of phi_i . phi_j.

    Attributes:
        variance: about the mean of |phi_i|^2, less what an intercept explains. It is positive.
        algebra: how its Newton systems are solved.
    """

    variance: Scalar
    algebra: DualAlgebra = eqx.field(static=True, kw_only=True)

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """The shape of the matrix that `times` multiplies by."""

    @abc.abstractmethod
    def combine(self, beta: Weights) -> Vector:
        """w = sum_i beta_i phi_i."""

    @abc.abstractmethod
    def times(self, w: Vector) -> Weights:
        """w . phi_i for every row."""

    def approximate_gram_times(self, beta: Weights) -> Weights:
        """K beta, perhaps to only a few digits. No certificate may depend on it."""
        return self.times(self.combine(beta))

    @abc.abstractmethod
    def dot(self, u: Vector, w: Vector, image: Weights) -> Scalar:
        """u . w, where `image` is times(w)."""

    @abc.abstractmethod
    def rounding_error(self, w: Vector) -> Scalar:
        """The rounding in each entry of times(w)."""

    def intercept_error(self, w: Vector) -> Scalar:
        """What the reported intercept loses in cancelling any centring."""
        return jnp.zeros((), w.dtype)

    @abc.abstractmethod
    def vanishes(self, beta: Weights, w: Vector, image: Weights) -> Flag:
        """Whether w = combine(beta) is zero but for rounding, beside its terms."""

    @abc.abstractmethod
    def newton(self, descent: Vector, curvature: RowCurvature, slack: Scalar | None) -> Vector:
        """The move d of w with d + combine(B'B times(d)) = descent.

        Its quadratic model may end `slack` above its minimum. None says that iterations would be slow.
        """

    def newton_cost(self, curved: Count) -> Scalar:
        """What an exact `newton` costs when this many rows have curvature, in steps of dual ascent."""
        count = curved.astype(self.variance.dtype)
        return jnp.polyval(jnp.array(self.algebra.newton_cost[::-1], count.dtype), count)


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
            factor = jax.lax.linalg.cholesky(system.T, symmetrize_input=False)
            solution = jax.scipy.linalg.cho_solve((factor, True), rhs)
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
