"""Smaller or better-conditioned problems, on which a solver iterates in place of the whole one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Flag, Indices, Mask, Matrix, Scalar, Vector
from jaxlearn.numerics.lanes import any_lane, gather_lanes, select
from jaxlearn.numerics.linalg import product
from jaxlearn.numerics.trees import replace
from jaxlearn.operators import Dense, Stacked
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.free import FreeBasis, free_basis
from jaxlearn.problems.linear import LinearProblem

SPARE = 8  # features that a working set has room for, beyond those in use
NEAR = 0.9  # a feature whose score is above this may well enter


class Everything(NamedTuple):
    """All the columns. The other subproblems have these methods too, and `problem`, which poses theirs."""

    def forward(self, whole: LinearProblem, x: Vector) -> Vector:
        return x

    def back(self, whole: LinearProblem, x: Vector) -> Vector:
        return x


def screening_scores(problem: LinearProblem, x: Vector, grad: Vector) -> Vector:
    """For each feature, the lam at which it would enter over the problem's lam. It is infinite for one in use."""
    scores = problem.penalty.proximal.screening_scores(x, grad, problem.lam, problem.scale(), problem.gradient_size())
    return scores.reshape(-1, problem.design.shape.outputs).max(axis=1)


class WorkingSet(NamedTuple):
    """Sorted features, so that the intercept stays last. It holds all their outputs.

    Attributes:
        needed: False for features that only pad the set. A sparse design leaves them out; a dense one needs all.
    """

    features: Indices
    needed: Mask

    @staticmethod
    def scores(problem: LinearProblem, x: Vector, grad: Vector, running: Flag, axis_name: str | None) -> Vector:
        """Each feature's highest score in any running lane of a block."""
        scores = jnp.where(running, screening_scores(problem, x, grad), 0)
        return gather_lanes(scores.astype(jnp.float32), axis_name).max(axis=0)  # `top_k` is fast on float32

    @staticmethod
    def wanted_size(scores: Vector) -> Count:
        """The features in use, and a few of the violators. At a poor start, most violators never enter."""
        in_use = jnp.sum(scores == jnp.inf)
        return jnp.minimum(jnp.sum(scores > 1), in_use + jnp.maximum(in_use // 8, SPARE))

    def renewed(self, scores: Vector, is_sparse: bool) -> tuple["WorkingSet", Flag]:
        """This set if it has every feature that is near to entering, or else the best ones; and whether it was kept."""
        is_kept = (jnp.sum(self.needed & (scores[self.features] > NEAR)) == jnp.sum(scores > NEAR)) & self.needed.any()

        def best() -> WorkingSet:
            features = jnp.sort(jax.lax.top_k(scores, len(self.features))[1])
            return select(is_kept, self, WorkingSet(features, (scores[features] > NEAR**2) | (not is_sparse)))

        return jax.lax.cond(any_lane(~is_kept), best, lambda: self), is_kept

    def _columns(self, whole: LinearProblem) -> Indices:
        outputs = whole.design.shape.outputs
        return (self.features[:, None] * outputs + jnp.arange(outputs, dtype=jnp.int32)).ravel()

    def problem(self, whole: LinearProblem) -> LinearProblem:
        return whole.restrict(self._columns(whole), self.needed.repeat(whole.design.shape.outputs))

    def forward(self, whole: LinearProblem, x: Vector) -> Vector:
        return x.at[self._columns(whole)].get(mode="promise_in_bounds")

    def back(self, whole: LinearProblem, x: Vector) -> Vector:
        return jnp.zeros_like(whole.scale()).at[self._columns(whole)].set(x, mode="promise_in_bounds")

    def lacks_a_column(self, whole: LinearProblem, x: Vector, grad: Vector) -> Flag:
        """Whether a coefficient that it holds at zero should not be."""
        is_wanted = screening_scores(whole, x, grad) > 1
        return is_wanted.sum() > (is_wanted[self.features] & self.needed).sum()


def _with_design(whole: LinearProblem, design: Dense, l2: Vector, max_free: int) -> LinearProblem:
    outputs = whole.risk.loss.outputs
    l2 = l2.repeat(outputs or 1)
    penalty = Split((), Elastic(0 * l2, l2, l2 - jnp.inf, l2 + jnp.inf, max_free))
    stacked = Stacked.of(design, outputs) if outputs else design
    return replace(whole, design=stacked, penalty=penalty, free=None, whitening=None)


class RowSpace(NamedTuple):
    """A ridge solution lies in the span of the rows, so their principal components can stand for any number of columns.

    Attributes:
        design: the components, and then the unpenalized columns.
        loadings: for each component, its weights of the rows.
        variances: each feature's 1 / l2, or 0 if it is unpenalized.
        free: for each unpenalized column, which feature it is, as a row of 0 and 1.
    """

    design: Dense
    loadings: Matrix
    variances: Vector
    free: Matrix

    @classmethod
    def of(cls, whole: LinearProblem) -> "RowSpace":
        design, penalty, weights = whole.feature_design(), whole.penalty.proximal, whole.risk.weights
        assert isinstance(penalty, Elastic)
        l2 = penalty.l2[:: whole.design.shape.outputs]
        variances = jnp.where((l2 > 0) & (design.gram_diagonal(weights) > 0), 1 / l2, 0)
        s, ut = design.divided_by(jnp.where(variances > 0, jnp.sqrt(l2), jnp.inf)).principal_components(weights > 0)
        indices, is_free = whole.free_columns()
        free = ((indices[:, None] == jnp.arange(design.size)) & is_free[:, None]).astype(s.dtype)
        # Components that are only rounding become columns of zeros, so that the rank changes no shape.
        parts = jnp.vstack([ut * s[:, None], jax.vmap(design.mv)(free)])
        return cls(Dense.of_columns(parts, weights), ut * jnp.where(s > 0, 1 / s, 0)[:, None], variances, free)

    def problem(self, whole: LinearProblem) -> LinearProblem:
        is_component = jnp.arange(self.design.size) < len(self.loadings)
        return _with_design(whole, self.design, is_component.astype(whole.lam.dtype), whole.penalty.proximal.max_free)

    def forward(self, whole: LinearProblem, x: Vector) -> Vector:
        rows = x.reshape(len(self.variances), -1).T
        z = jax.vmap(whole.feature_design().mv)(rows * (self.variances > 0))
        return jnp.hstack([product(z, self.loadings, 1), product(rows, self.free, 1)]).T.ravel()

    def back(self, whole: LinearProblem, x: Vector) -> Vector:
        components, free = jnp.split(x.reshape(self.design.size, -1).T, [len(self.loadings)], axis=1)
        rows = jax.vmap(whole.feature_design().rmv)(product(components, self.loadings))
        return (rows * self.variances + product(free, self.free)).T.ravel()


class Orthonormal(NamedTuple):
    """Orthonormal columns, for lam = 0. On nearly dependent ones, a small residual can leave a large error."""

    basis: FreeBasis

    @classmethod
    def of(cls, whole: LinearProblem) -> "Orthonormal":
        elastic, weights = whole.penalty.proximal.elastic_part(), whole.risk.weights
        assert elastic is not None
        used: Mask = (whole.design.gram_diagonal(weights) > 0) & (elastic.lower < elastic.upper)
        basis = free_basis(whole.design, weights, jnp.diag(used).astype(weights.dtype), whole.shards)
        return cls(basis._replace(to_x=basis.to_x * used))

    def problem(self, whole: LinearProblem) -> LinearProblem:
        zeros: Scalar = jnp.zeros_like(whole.scale())
        return replace(
            _with_design(whole, Dense(zeros, zeros + 1, self.basis.columns, whole.shards > 1), zeros, 0),
            intercept=False,
        )

    def forward(self, whole: LinearProblem, x: Vector) -> Vector:
        return product(whole.risk.weights * whole.predictions(x), self.basis.columns, 1)

    def back(self, whole: LinearProblem, x: Vector) -> Vector:
        return product(x, self.basis.to_x)


Subproblem = Everything | WorkingSet | RowSpace | Orthonormal
