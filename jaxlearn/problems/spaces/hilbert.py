"""A kernel's space, with its matrix stored or computed in tiles."""

import abc
from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxlearn.kernels import Kernel, tiles
from jaxlearn.kernels.landmarks import draw_rows, whitening
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics.arrays import Count, Flag, Indices, Matrix, Scalar, Weights
from jaxlearn.numerics.iterative import conjugate_gradient
from jaxlearn.numerics.lanes import any_lane, only_where
from jaxlearn.numerics.linalg import contract, definite_inverse, epsilon, inner, largest, product
from jaxlearn.numerics.passes import counted
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import replace
from jaxlearn.operators.base import or_one
from jaxlearn.operators.sharded import on_each_device, split_along
from jaxlearn.problems.algebra import DualAlgebra
from jaxlearn.problems.spaces.base import RowCurvature, Space, gram_of_columns, solve_among_rows

CG_ACCURACY = 1e-6  # of a squared residual
FEWEST_CG_STEPS, MAX_CG_STEPS = 8, 300
SAMPLE = 256  # rows from which the variance is estimated
RESOLVENT_STEP = 2.0  # divided by the variance. It is a compromise: a large C would like more, and a small C less.
UNEXPLAINED = 0.25  # an inverse of K pays if a sample of rows leaves this share of the variance unexplained
MOST_EXCESS = 100  # the largest k(x, x) / variance at which a float32 copy of K is still accurate enough


class Hilbert(Space):
    """w = sum_i w_i phi_i is kept as its n coefficients.

    Attributes:
        sizes: each |phi_i|.
        definite: K is known to be positive semi-definite.
        mesh: the columns of K are split among its devices. Vectors are replicated, so only products communicate.
        part_algebra: the `algebra` of a `part`, if its solver takes any.
    """

    sizes: Weights
    definite: bool = eqx.field(static=True)
    mesh: Mesh | None = eqx.field(static=True, default=None, kw_only=True)
    part_algebra: DualAlgebra | None = eqx.field(static=True, default=None, kw_only=True)

    @property
    def shape(self) -> Shape:
        return Shape(self.sizes.shape[-1], self.sizes.shape[-1])

    def with_variance(self, count: Count, intercept: bool) -> Self:
        """Set `variance` from the first `count` rows. With an intercept it is half their mean squared distance."""
        index, squares = jnp.arange(len(self.sizes)), self.sizes**2
        sample = (index < count) & (index % (count // SAMPLE + 1) == 0)
        even, sample = ((mask / mask.sum()).astype(squares.dtype) for mask in (index < count, sample))
        size = inner(even, squares)
        variance = (size + inner(sample, squares)) / 2 - (inner(even, self.times(sample)) if intercept else 0)
        is_resolved = variance > 4 * len(squares) ** 0.5 * epsilon(size) * or_one(size)
        return replace(self, variance=jnp.where(is_resolved, variance, or_one(size)))

    def combine(self, beta: Weights) -> Weights:
        return beta

    def dot(self, u: Weights, w: Weights, image: Weights) -> Scalar:
        return inner(u, image)

    def rounding_error(self, w: Weights) -> Scalar:
        return 2 * epsilon(w) * self.sizes.max() * inner(w * self.sizes, w * self.sizes) ** 0.5

    def vanishes(self, beta: Weights, w: Weights, image: Weights) -> Flag:
        return abs(inner(w, image)) <= epsilon(w) ** 0.8 * inner(abs(beta), self.sizes) ** 2

    def newton(self, descent: Weights, curvature: RowCurvature, slack: Scalar | None) -> Weights:
        # Split `descent` into B' ratios and a flat rest. Woodbury's plain formula would cancel under a large curvature.
        roots, unit = curvature
        ratios = jnp.where(roots > 0, descent / roots, 0)
        flat = jnp.where(roots > 0, roots * unit * inner(unit, ratios), descent)
        rhs = curvature.project(ratios) - curvature.mv(self.times(flat))
        return flat + curvature.rmv(self._solve(curvature, rhs, slack))

    def _iterate(
        self,
        curvature: RowCurvature,
        rhs: Weights,
        slack: Scalar | None,
        max_steps: Scalar | int,
        *precondition: Callable[[Weights], Weights],
    ) -> tuple[Weights, Flag]:
        def times(rows: Weights) -> Weights:
            return rows + curvature.mv(self.times(curvature.rmv(rows)))

        # Half the squared residual bounds the model's error.
        enough = jnp.minimum(CG_ACCURACY * inner(rhs, rhs), jnp.inf if slack is None else 2 * slack)
        return conjugate_gradient(times, rhs, enough, max_steps, *precondition)

    @abc.abstractmethod
    def _solve(self, curvature: RowCurvature, rhs: Weights, slack: Scalar | None) -> Weights:
        """(I + B K B')^-1 rhs."""

    @abc.abstractmethod
    def submatrix(self, rows: Indices) -> Matrix:
        """K among these rows."""

    def part(self, rows: Indices) -> "Stored":
        """The space of these rows alone."""
        assert self.part_algebra is not None
        return Stored(self.variance, self.sizes[rows], self.definite, self.submatrix(rows), algebra=self.part_algebra)


class Stored(Hilbert):
    """K is in memory.

    Attributes:
        in_float32: a copy of it over its largest entry, or None.
        is_inverted: if it is set, `in_float32` is (I + resolvent_step * K)^-1. With an intercept, K is centred there.
    """

    matrix: Matrix
    in_float32: Matrix | None = None
    is_inverted: Flag | None = None

    @classmethod
    def of(cls, matrix: Matrix, definite: bool, algebra: DualAlgebra, mesh: Mesh | None = None) -> "Stored":
        """The variance is a placeholder until `with_variance` sets it."""
        matrix = split_along(matrix, mesh, 1)
        if mesh is None:
            squares = matrix.diagonal()
        else:  # indexing would gather the matrix
            squares = on_each_device(jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0).sum(axis=0), mesh)
        return cls(jnp.ones((), matrix.dtype), jnp.sqrt(abs(squares)), definite, matrix, algebra=algebra, mesh=mesh)

    def with_float32_copy(self) -> "Stored":
        return replace(self, in_float32=self._float32_copy())

    def _float32_copy(self) -> Matrix:
        return (self.matrix * self.sizes.max() ** -2).astype(jnp.float32)

    @property
    def resolvent_step(self) -> Scalar:
        return RESOLVENT_STEP / self.variance

    def with_resolvent(self, intercept: bool, definite: Flag) -> "Stored":
        """Store (I + step K)^-1, unless K is nearly low-rank. Few rows are then free, and Newton steps are faster."""

        def resolvent() -> Matrix:
            means = intercept * self.matrix.mean(axis=0)
            centred = (self.matrix - means - (means - means.mean())[:, None]) * self.resolvent_step
            return definite_inverse(centred.astype(jnp.float32) + jnp.eye(len(means), dtype=jnp.float32))

        # The last pivots of a sample are the variance that its other rows leave unexplained.
        sample = self.submatrix(draw_rows(jnp.ones_like(self.sizes), SAMPLE, 0)) / self.variance
        pivots = jnp.linalg.cholesky(sample + 1e-3 * jnp.eye(SAMPLE, dtype=sample.dtype)).diagonal() ** 2
        is_inverted = definite & (pivots[-SAMPLE // 4 :].mean() > UNEXPLAINED)
        matrix = jax.lax.cond(is_inverted, resolvent, self._float32_copy)
        return replace(self, in_float32=split_along(matrix, self.mesh, 1), is_inverted=is_inverted)

    def resolve(self, rows: Weights) -> Weights:
        """The product with the resolvent."""
        assert self.in_float32 is not None
        size = or_one(largest(rows))
        return self._product(self.in_float32, (rows / size).astype(jnp.float32)) * size

    def times(self, w: Weights) -> Weights:
        return self._product(self.matrix, w)

    def _product(self, matrix: Matrix, w: Weights) -> Weights:
        w = on_each_device(counted(w, 1.0), self.mesh)
        # Under `vmap`, this order is twice as fast on a CPU. The barrier keeps XLA from swapping it.
        return on_each_device(jax.lax.optimization_barrier(contract(matrix, w, 1, 0)), self.mesh)

    def approximate_gram_times(self, beta: Weights) -> Weights:
        if (copy := self.in_float32) is None:
            return self.times(beta)
        size, top = or_one(largest(beta)), self.sizes.max() ** 2
        return jax.lax.cond(
            any_lane(~(top <= MOST_EXCESS * self.variance) | (self.is_inverted is not None and self.is_inverted)),
            lambda: self.times(beta),
            lambda: self._product(copy, (beta / size).astype(jnp.float32)) * (size * top),
        )

    def _solve(self, curvature: RowCurvature, rhs: Weights, slack: Scalar | None) -> Weights:
        def factorized(curvature: RowCurvature) -> Weights:
            return solve_among_rows(self.matrix, curvature, rhs, self.algebra.system_sizes, self.definite)

        if slack is None:
            return factorized(curvature)
        # The lanes share the products of conjugate gradients, so try those until they have cost a factorization.
        cost = self.newton_cost(jnp.sum(curvature.roots > 0))
        found, done = self._iterate(curvature, rhs, slack, jnp.where(cost > FEWEST_CG_STEPS, cost, 0))
        unsolved = RowCurvature(curvature.roots * ~done, curvature.unit)
        return only_where(~done, lambda: factorized(unsolved), found)

    def submatrix(self, rows: Indices) -> Matrix:
        return on_each_device(self.matrix[rows[:, None], rows], self.mesh)


class Tiled(Hilbert):
    """Each product computes the kernel again, for the rows whose coefficient is not zero.

    Attributes:
        features: those of a Nystrom approximation of K, which precondition Newton's systems.
    """

    kernel: Kernel
    rows: Rows
    features: Float[Array, "rank rows"] | None = None

    @classmethod
    def of(cls, kernel: Kernel, rows: Rows, algebra: DualAlgebra, mesh: Mesh | None = None) -> "Tiled":
        """The variance is a placeholder until `with_variance` sets it."""
        sizes = jnp.sqrt(abs(tiles.diagonal(kernel, rows)))
        return cls(jnp.ones((), rows.dtype), sizes, kernel.definite, kernel, rows, algebra=algebra, mesh=mesh)

    def with_preconditioner(self, rank: int) -> "Tiled":
        landmarks = draw_rows(jnp.ones_like(self.sizes), rank, 0)
        across = tiles.against(self.kernel, self.rows, landmarks)
        return replace(self, features=contract(whitening(across[:, landmarks])[0], across, 0, 0))

    def times(self, w: Weights) -> Weights:
        image = tiles.times_on_support(self.kernel, counted(w, 1.0), self.rows, split_along(self.rows, self.mesh, 0))
        return on_each_device(image, self.mesh)

    def _solve(self, curvature: RowCurvature, rhs: Weights, slack: Scalar | None) -> Weights:
        features = self.features
        assert features is not None
        inverse = jnp.linalg.inv(gram_of_columns(features, curvature) + jnp.eye(len(features), dtype=rhs.dtype))

        def precondition(residual: Weights) -> Weights:
            return residual - curvature.mv(product(inverse @ product(curvature.rmv(residual), features, 1), features))

        return self._iterate(curvature, rhs, slack, MAX_CG_STEPS, precondition)[0]

    def submatrix(self, rows: Indices) -> Matrix:
        return tiles.submatrix(self.kernel, self.rows, rows)
