"""What the stochastic solvers need of a problem: batches of its rows."""

import abc
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Indices, Weights
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.base import PenalizedProblem


class RowProblem(PenalizedProblem):
    """A problem whose f is a weighted mean loss over the rows of a table, plus any penalty without a prox."""

    risk: Risk
    _cumulative_weights: Weights | None = eqx.field(default=None, kw_only=True)

    @property
    def weights(self) -> Weights:
        """The weights v of the rows."""
        return self.risk.weights

    @property
    def has_smooth_penalty(self) -> bool:
        """Whether f includes a penalty, which is one without a prox."""
        return bool(self.penalty.smooth)

    def sample_rows(self, key: Array, size: int) -> Indices:
        """The indices of `size` independent draws, each of which is row i with the probability v_i."""
        ends = _cumulative(self.weights) if self._cumulative_weights is None else self._cumulative_weights
        draws = (1 - jax.random.uniform(key, (size,), ends.dtype)) * ends[-1]
        return jnp.searchsorted(ends, draws, method="scan_unrolled")

    def on_rows(self, rows: Indices, weights: Weights | None = None) -> Self:
        """The problem of these rows alone, by default with equal weights. A held-out row keeps its weight of 0.

        For rows from `sample_rows`, its `grad` is an unbiased estimate of this problem's. For rows that were drawn with
        other probabilities q, that takes the weights v[rows] / (q[rows] * len(rows)).
        """
        self._require_separate_rows("a batch of rows")
        rows = jnp.ravel(rows)
        if not jnp.issubdtype(rows.dtype, jnp.integer):
            raise ValueError(f"rows must be the indices of rows, but has the type {rows.dtype}")
        weights = jnp.asarray(1 / len(rows) if weights is None else weights, self.weights.dtype)
        weights = jnp.where(self.weights[rows] > 0, weights, 0)
        return replace(self._with_table_on(rows), risk=self.risk.on_rows(rows, weights), _cumulative_weights=None)

    @abc.abstractmethod
    def _with_table_on(self, rows: Indices) -> Self: ...

    def indexed(self) -> Self:
        """The problem with the indices that let a solver find a row or a column quickly."""
        return replace(self, _cumulative_weights=_cumulative(self.weights))

    def _require_separate_rows(self, what: str) -> None:
        if couples_rows(self.risk.loss):
            raise ValueError(f"{what} needs a loss that is a sum over the rows, unlike that in '{self.description}'")


def _cumulative(weights: Weights) -> Weights:
    """Cumulative sums that stay flat at zero weights. A parallel `cumsum` may not, so such a row could be drawn."""
    return jax.lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0))
