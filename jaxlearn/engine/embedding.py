"""From a table to the space of its dual problem, which all the weightings of its rows share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from jaxlearn.engine.algebra import column_algebra, kernel_algebra
from jaxlearn.engine.prepare import design_of
from jaxlearn.kernels import Kernel, Precomputed, tiles
from jaxlearn.kernels.health import Health
from jaxlearn.kernels.landmarks import draw_rows
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics import costs
from jaxlearn.numerics.arrays import Count, Flag, Matrix, Scalar, Vector, Weights
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix
from jaxlearn.operators.base import or_one
from jaxlearn.operators.dense import Dense
from jaxlearn.operators.sharded import split_along
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.sums import split
from jaxlearn.problems.spaces.base import Space
from jaxlearn.problems.spaces.columns import Columns
from jaxlearn.problems.spaces.hilbert import Hilbert, Stored, Tiled
from jaxlearn.problems.task import Task
from jaxlearn.solvers import Solver
from jaxlearn.solvers.base import ProblemT, StateT
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.solvers.dual_finish import AscentThenNewton
from jaxlearn.solvers.dual_newton import KernelNewton

CHECKED_ROWS = 2048  # of a kernel whose matrix is too large to check whole


def ridge_weights(objective: Objective, features: int, dtype: DTypeLike) -> Vector:
    """The l2 with penalty(w) = sum_j l2_j w_j^2 / 2."""
    penalty = split(objective.penalty, Layout(np.zeros(features)), dtype).proximal
    assert isinstance(penalty, Elastic)
    return penalty.l2


def stores_matrix(kernel: Kernel, rows: int, solver: Solver[ProblemT, StateT], max_rows: int) -> bool:
    """Whether the kernel's matrix is stored. `Decomposition` needs only parts, unless it must be checked whole."""
    is_needed = not (isinstance(solver, Decomposition) and kernel.definite)
    return isinstance(kernel, Precomputed) or (rows <= max_rows and is_needed)


class Embedding(NamedTuple):
    """A space in which the penalty is strength * |w|^2 / 2.

    Attributes:
        units: a linear model's coef is w * units.
    """

    space: Space
    strength: Scalar
    health: Health
    units: Vector | None = None

    @classmethod
    def of_columns(
        cls, X: Rows, weights: Weights, l2: Vector, intercept: bool, standardize: Flag, is_sharded: bool = False
    ) -> "Embedding":
        design, deviation = design_of(X, weights, False, intercept, is_sharded)
        units = jnp.sqrt(l2.max() / l2) / jnp.where(standardize, or_one(deviation), 1)
        algebra = column_algebra(design.shape, is_sharded and isinstance(design, Dense))
        space = Columns.of(design.divided_by(1 / units), weights, algebra)
        return cls(space, l2.max(), Health.sound(), units)

    @classmethod
    def of_kernel(
        cls,
        kernel: Kernel,
        X: Rows,
        count: Count,
        l2: Vector,
        intercept: bool,
        solver: Solver[ProblemT, StateT],
        max_rows: int,
        eps: Scalar,
        mesh: Mesh | None = None,
    ) -> "Embedding":
        """Rows after the first `count` are padding. `eps` is the precision that a precomputed matrix came in."""
        n, is_stored = X.shape[0], stores_matrix(kernel, X.shape[0], solver, max_rows)
        algebra = kernel_algebra(n, is_stored)
        space: Hilbert
        if isinstance(kernel, Precomputed):
            space = Stored.of(X.toarray() if isinstance(X, SparseMatrix) else X, False, algebra, mesh)
        elif is_stored:
            space = Stored.of(tiles.matrix(kernel, X, split_along(X, mesh, 0)), kernel.definite, algebra, mesh)
        else:
            space = Tiled.of(kernel, X, algebra, mesh)
        health = Health.sound()
        if not kernel.definite:
            health = Health.of(kernel, _checked_matrix(space, max_rows), intercept, eps)
        space = space.with_variance(count, intercept)

        if isinstance(solver, Decomposition):
            space = replace(space, part_algebra=kernel_algebra(min(solver.size, n), is_stored=True))
        elif isinstance(solver, AscentThenNewton) and isinstance(space, Stored):
            if solver.inverts:
                space = space.with_resolvent(intercept, health.definite)
            elif space.matrix.dtype != jnp.float32 and costs.keeps_float32_copy(n, max_rows):
                space = space.with_float32_copy()
        elif isinstance(solver, KernelNewton) and isinstance(space, Tiled):
            space = space.with_preconditioner(costs.preconditioner_rank(n, max_rows))
        return cls(space, l2[0], health)

    @classmethod
    def of_task(
        cls, task: Task, solver: Solver[ProblemT, StateT], standardize: bool, max_rows: int, eps: Scalar
    ) -> "Embedding":
        objective, X, (n, p) = task.objective, task.X, task.X.shape
        l2 = jnp.asarray(ridge_weights(objective, 1 if objective.kernel else p, X.dtype))
        if objective.kernel is None:
            return cls.of_columns(X, task.weights, l2, objective.intercept, jnp.array(standardize))
        return cls.of_kernel(objective.kernel, X, jnp.int32(n), l2, objective.intercept, solver, max_rows, eps)

    @property
    def is_valid(self) -> Flag:
        return (self.strength > 0) & jnp.isfinite(self.space.variance) & self.health.symmetric


def _checked_matrix(space: Hilbert, max_rows: int) -> Matrix:
    if isinstance(space, Stored) and len(space.sizes) <= max_rows:
        return space.matrix
    return space.submatrix(draw_rows(jnp.ones_like(space.sizes), CHECKED_ROWS, 0))
