"""Where each row stands on a loss with kinks. It stays there while derivatives are taken."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics.arrays import Mask, Predictions, Scalar, Weights
from jaxlearn.numerics.programs import without_derivatives
from jaxlearn.numerics.trees import constant
from jaxlearn.penalties.flat import soft
from jaxlearn.problems.build import risk_of
from jaxlearn.problems.duals import Duals
from jaxlearn.problems.kinks import KinkedRows
from jaxlearn.problems.rows import Rows
from jaxlearn.problems.task import Task


class Pieces(NamedTuple):
    """Each row's piece of the loss. `off_kink` and `held` are functions of the predictions.

    Attributes:
        free: the rows on a kink, whose multipliers are unknown.
        off_kink: how far the free rows' predictions are below their kink.
        held: the multipliers of the other rows.
    """

    free: Mask
    off_kink: Callable[[Predictions], Weights]
    held: Callable[[Predictions], Weights]
    curvature: Scalar

    @classmethod
    def of_piecewise(cls, task: Task, duals: Duals, z: Predictions) -> "Pieces":
        loss = task.objective.loss
        assert isinstance(loss, Piecewise)
        (lower, upper), tube, a = map(jnp.asarray, loss._slopes(task.y)), loss._tube(), duals.rows
        rows = Rows(task.weights, task.y - task.offset, lower, upper, 0.0 if tube is None else tube)
        assert a is not None
        side = jnp.sign(jnp.where(task.weights > 0, a, constant(soft(rows.target - z, rows.tube))))
        held = jnp.where(side > 0, upper, jnp.where(side < 0, lower, 0))
        free = constant(rows).are_free(a) & (task.weights > 0)
        return cls(free, lambda z: rows.target - z - side * rows.tube, lambda z: held, constant(1 / rows.spread()))

    @classmethod
    def of_users(cls, task: Task, duals: Duals, found: Predictions) -> "Pieces":
        """A kink is where the loss's pieces on its two sides are equal, which tells how it moves with y too."""
        risk = risk_of(task.objective.loss, task.y, task.weights, task.offset)

        def typical_sizes() -> tuple[Scalar, Scalar]:
            null = KinkedRows.at_best_level(risk, task.objective.intercept)
            return null.slope(), null.spread()

        slope, spread = without_derivatives(typical_sizes)
        is_used, a = task.weights > 0, duals.rows
        assert a is not None and duals.anchors is not None
        everywhere = risk_of(task.objective.loss, task.y, jnp.ones_like(task.weights), task.offset)
        rows = KinkedRows(everywhere, jnp.where(is_used, duals.anchors, found), slope, 2 * spread)
        free, (below, above) = without_derivatives(lambda: (rows.are_free(a) & is_used, rows.sides()))
        nearer = jnp.where(abs(a + below.slope) < abs(a + above.slope), below.shift, above.shift)
        jumps = jnp.where(free, above.slope - below.slope, 1)

        def off_kink(z: Predictions) -> Weights:
            return (
                rows.tangent(z - constant(z) + below.shift).value - rows.tangent(z - constant(z) + above.shift).value
            ) / jumps

        return cls(free, off_kink, lambda z: -rows.tangent(z - constant(z) + nearer).slope, slope / spread)
