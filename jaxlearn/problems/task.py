"""The numbers that one fit depends on, and so can be differentiated by."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.kernels.tiles import Rows
from jaxlearn.losses.base import is_binary
from jaxlearn.numerics.arrays import FlagLike, Numbers
from jaxlearn.numerics.trees import PyTree, Static, cast_floats
from jaxlearn.objective import Objective
from jaxlearn.problems.build import class_count, needs_a_row, takes_labels, takes_numbers


class Start(NamedTuple):
    """What `init` gave. Any part may be None.

    Attributes:
        is_hint: True for an old fit, which must not change the answer. Constant columns then start at zero, and the
            null model takes its place if that is better.
    """

    coef: Numbers | None = None
    intercept: Numbers | None = None
    dual_coef: Numbers | None = None
    is_hint: bool | None = None


class Task(NamedTuple):
    objective: Objective
    X: Rows
    y: PyTree
    weights: Array
    offset: Array
    lam: Array
    radius: Array | None
    start: Start
    valid: FlagLike = True

    def checked(self, dtype: DTypeLike) -> "Task":
        """Within a program: as arrays of this type, with weights that sum to 1, and with `valid` set."""
        objective, X, y = self.objective, self.X, self.y
        numbers = self.weights, self.offset, self.lam, self.radius, self.start
        weights, offset, lam, radius, start = jax.tree.map(lambda array: jnp.asarray(array, dtype), numbers)
        static, entries = Static.split(X.astype(dtype))
        # XLA would take seconds to fold the work on a constant X, or on constant weights.
        entries, weights = jax.lax.optimization_barrier((entries, weights))
        X = static.join(entries)
        y = y.astype(dtype) if takes_numbers(objective) and not objective.loss.outputs else y

        valid = jnp.all(lam >= 0) & jnp.all(weights >= 0) & jnp.any(weights > 0)
        for array in jax.tree.leaves((entries, y, lam, radius, weights, offset, start)):
            valid &= jnp.all(jnp.isfinite(array))
        if (allowed := objective.loss._in_domain(y)) is not None:
            valid &= allowed.all()
        if needs_a_row(objective):
            valid &= jnp.any(objective.loss._is_informative(y) & (weights > 0))
        if is_binary(objective.loss):
            valid &= jnp.all((jnp.abs(y) == 1) | (weights == 0))
        elif takes_labels(objective):  # a class with no row has no finite intercept
            members = (y[:, None] == jnp.arange(class_count(objective.loss))) & (weights[:, None] > 0)
            valid &= jnp.all(members.any(axis=1) | (weights == 0))
            valid &= members.any(axis=0).all() | (not (objective.intercept or objective.loss.fitted))

        weights = weights / jnp.max(weights)
        return Task(cast_floats(objective, dtype), X, y, weights / jnp.sum(weights), offset, lam, radius, start, valid)
