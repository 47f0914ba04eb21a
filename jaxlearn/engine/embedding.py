"""From a table to the space of its dual problem, which all the weightings of its rows share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from jaxlearn.engine.algebra import SpaceChoices, column_algebra
from jaxlearn.engine.prepare import design_of, shape_of
from jaxlearn.kernels import Kernel, Precomputed, tiles
from jaxlearn.kernels.health import Health
from jaxlearn.kernels.landmarks import draw_rows
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics.arrays import Count, Flag, FlagLike, Matrix, Scalar, Vector, Weights
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix
from jaxlearn.operators.base import or_one
from jaxlearn.operators.sharded import split_along
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.sums import split
from jaxlearn.problems.spaces.base import Space
from jaxlearn.problems.spaces.columns import Columns
from jaxlearn.problems.spaces.hilbert import Hilbert, Stored, Tiled
from jaxlearn.problems.task import Task

CHECKED_ROWS = 2048  # of a kernel whose matrix is too large to check whole


def ridge_weights(objective: Objective, features: int, dtype: DTypeLike) -> Vector:
    """The l2 with penalty(w) = sum_j l2_j w_j^2 / 2."""
    penalty = split(objective.penalty, Layout(np.zeros(features)), dtype).proximal
    assert isinstance(penalty, Elastic)
    return penalty.l2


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
        cls,
        choices: SpaceChoices,
        X: Rows,
        weights: Weights,
        l2: Vector,
        intercept: bool,
        standardize: FlagLike,
        is_sharded: bool = False,
    ) -> "Embedding":
        design, deviation = design_of(X, weights, False, intercept, is_sharded)
        units = jnp.sqrt(l2.max() / l2) / jnp.where(standardize, or_one(deviation), 1)
        space = Columns.of(design.divided_by(1 / units), weights, choices.algebra)
        return cls(space, l2.max(), Health.sound(), units)

    @classmethod
    def of_kernel(
        cls,
        choices: SpaceChoices,
        kernel: Kernel,
        X: Rows,
        count: Count,
        l2: Vector,
        intercept: bool,
        eps: Scalar,
        mesh: Mesh | None = None,
    ) -> "Embedding":
        """Rows after the first `count` are padding. `eps` is the precision that a precomputed matrix came in."""
        algebra = choices.algebra
        space: Hilbert
        if isinstance(kernel, Precomputed):
            space = Stored.of(X.toarray() if isinstance(X, SparseMatrix) else X, False, algebra, mesh)
        elif choices.is_stored:
            space = Stored.of(tiles.matrix(kernel, X, split_along(X, mesh, 0)), kernel.definite, algebra, mesh)
        else:
            space = Tiled.of(kernel, X, algebra, mesh)
        health = Health.sound()
        if not kernel.definite:
            health = Health.of(kernel, _checked_matrix(space, choices.checks_whole), intercept, eps)
        space = space.with_variance(count, intercept)

        space = replace(space, part_algebra=choices.part_algebra)
        if isinstance(space, Stored) and choices.inverts:
            space = space.with_resolvent(intercept, health.definite)
        elif isinstance(space, Stored) and choices.copies_in_float32:
            space = space.with_float32_copy()
        elif isinstance(space, Tiled) and choices.preconditioner_rank:
            space = space.with_preconditioner(choices.preconditioner_rank)
        return cls(space, l2[0], health)

    @classmethod
    def of_task(cls, task: Task, standardize: bool = False) -> "Embedding":
        """For a linear model's dual that no plan covers: one that a derivative solves again, or `theory` studies."""
        objective, X = task.objective, task.X
        l2, choices = (
            jnp.asarray(ridge_weights(objective, X.shape[1], X.dtype)),
            SpaceChoices(column_algebra(shape_of(X))),
        )
        return cls.of_columns(choices, X, task.weights, l2, objective.intercept, jnp.array(standardize))

    @property
    def is_valid(self) -> Flag:
        return (self.strength > 0) & jnp.isfinite(self.space.variance) & self.health.symmetric


def _checked_matrix(space: Hilbert, is_whole: bool) -> Matrix:
    if isinstance(space, Stored) and is_whole:
        return space.matrix
    return space.submatrix(draw_rows(jnp.ones_like(space.sizes), CHECKED_ROWS, 0))
