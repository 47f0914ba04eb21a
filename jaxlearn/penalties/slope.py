"""The sorted L1 norm."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.annotations import ArrayLike
from jaxlearn.numerics.arrays import Flag, FlagLike, Indices, Mask, Numbers, Scalar, ScalarLike, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.tracing import if_concrete, namespace
from jaxlearn.numerics.trees import concatenate, constant, replace, scalar
from jaxlearn.operators.base import or_one
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import read_weights
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.structured import Even, Norm, padded, weights_in


def _never_rises(weights: Numbers) -> bool:
    return bool(np.ndim(weights) == 1 and np.any(weights) and not np.any(np.diff(weights) > 0))


class SLOPE(Even):
    """sum_j weights_j * |w|_(j), where |w|_(1) is the largest size. It zeroes coefficients, and gives others one size.

    Args:
        weights: one for each of the m coefficients, never rising.
        q: without weights, they are Benjamini and Hochberg's normal quantiles at 1 - q j / (2 m).

    >>> import jax.numpy as jnp
    >>> SLOPE([2.0, 1.0]).prox(jnp.array([-4.0, 4.5]), 1.0, 1.0).tolist()
    [-2.75, 2.75]
    """

    weights: Array | None
    q: Array

    def __init__(self, weights: "ArrayLike | None" = None, q: float = 0.1) -> None:
        self.q = scalar(q, "q", "strictly between 0 and 1", lambda a: (a > 0) & (a < 1))
        self.weights = None if weights is None else read_weights(weights)
        if self.weights is not None and not if_concrete(_never_rises, self.weights, True):
            raise ValueError(
                f"SLOPE's weights must be a list that starts above zero and never rises, but got {weights}"
            )

    def _by_rank(self, size: int, count: int, dtype: DTypeLike) -> Array:
        """The first `count` weights, for this many coefficients."""
        if self.weights is None:
            quantile = scipy.special.ndtri if namespace(self.q) is np else jax.scipy.special.ndtri
            return -quantile(self.q * np.arange(1, count + 1, dtype=dtype) / (2 * size))
        if self.weights.shape != (size,):
            raise ValueError(f"SLOPE has {self.weights.size} weights for {size} coefficients")
        return self.weights[:count]

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty:
        return replace(self, weights=self._by_rank(math.prod(shape), len(features) * math.prod(shape[1:]), float))

    def _join(self, factor: ScalarLike, rest: Elastic, layout: Layout) -> "Sorted":
        by_rank = (factor * self._by_rank(layout.size, layout.size, rest.l1.dtype)).astype(rest.l1.dtype)
        return Sorted(rest, padded(by_rank[0] + 0 * by_rank, rest.l1), layout.intercepts, by_rank, **weights_in(rest))


class Sorted(Norm):
    """SLOPE as solvers see it. x has a coordinate for each rank, and then the intercepts, which alone are free."""

    by_rank: Array

    def with_padding(self, size: int, count: int) -> "Sorted":
        """Zeros rank last, so the weights of the new ranks meet nothing else."""
        by_rank = concatenate([self.by_rank, self.by_rank[-1:].repeat(count)])
        return replace(super().with_padding(size, count), by_rank=by_rank)

    def _sort(self, x: Vector) -> tuple[Array, Array]:
        """The falling sizes, and each coordinate's rank."""
        sizes = abs(x[..., : self.by_rank.size])
        order, ranks = jnp.argsort(-sizes, axis=-1), np.arange(sizes.shape[-1], dtype=np.int32)
        return sizes[order], jnp.zeros_like(ranks).at[order].set(ranks)

    def norm(self, x: Vector) -> Scalar:
        return inner(self._sort(x)[0], self.by_rank)

    def _costs(self) -> Array:
        return self.by_rank + self.rest.l1[..., :1]

    def shrink(self, x: Vector, threshold: Array, divisor: Array) -> Array:
        x, count, (top, mass) = self.project(x), self.by_rank.size, self._masses(threshold)
        sizes = _clustered_sizes((mass * abs(x))[:count], (mass * divisor)[:count], top * self._costs())
        return jnp.concatenate([jnp.sign(x[:count]) * sizes, (x / divisor)[count:]])

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        (threshold, divisor), v = self._steps(x, step, lam), self.prox(x, step, lam)
        acts = threshold * self.weights > 0
        signs = jnp.sign(v) * acts
        tied = (abs(v)[..., None] == abs(v)[..., None, :]) * signs[..., None] * signs[..., None, :]
        apart = (~acts * self.rest.prox_jacobian(x, step, lam))[..., None] * np.eye(x.shape[-1], dtype=x.dtype)
        mass = jnp.where(acts, self._masses(threshold)[1], 0)
        return tied * mass / or_one(inner(abs(tied), mass * divisor))[:, None] + apart

    def restrict(self, columns: Array) -> "Sorted":
        count = columns.shape[-1]
        weights, by_rank = self.weights[-count:], self.by_rank[: count - self.max_free]
        return replace(self, rest=self.rest.restrict(columns), weights=weights, by_rank=by_rank)

    def entry_lams(self, neg_grad: Vector) -> Vector:
        sizes, ranks = self._sort(self.project(neg_grad))
        ratios = (sizes.cumsum(axis=-1) / self._costs().cumsum(axis=-1))[..., ::-1]
        lams = jnp.take_along_axis(jax.lax.cummax(ratios)[..., ::-1], ranks, -1)
        return jnp.concatenate([lams, jnp.full_like(neg_grad[..., self.by_rank.size :], np.inf)], axis=-1)

    def is_valid(self) -> FlagLike:
        return super().is_valid() & (self.by_rank[:-1] >= self.by_rank[1:]).all() & (self.by_rank[-1] >= 0)


class _Partition(NamedTuple):
    order: Indices  # the coordinate at each rank
    ends: Mask  # the ranks after which a new block starts
    going: Flag


def _clustered_sizes(pulls: Vector, masses: Vector, costs: Vector) -> Vector:
    """The v >= 0 that minimizes sum_j (masses_j v_j^2 / 2 - pulls_j v_j) + sum_k costs_k v_(k), with v_(1) the largest.

    `costs` never rises. With unequal masses the order of v is not known in advance. So all coordinates start as one
    block, at their best common level. A block is sorted by its gradients at that level, and cut where their partial sum
    most exceeds that of the costs. Cutting until no block has an excess is exact (Fujishige's decomposition).
    """

    def ids_of(ends: Mask) -> Indices:
        return ends.cumsum(dtype=jnp.int32) - ends

    def levels(order: Indices, ids: Indices, pulls: Vector, masses: Vector, costs: Vector) -> Array:
        return jnp.maximum(segment_sums(pulls[order] - costs, ids) / segment_sums(masses[order], ids), 0)

    fixed, places = constant((pulls, masses, costs)), jnp.arange(len(pulls), dtype=jnp.int32)

    def split(blocks: _Partition) -> _Partition:
        (pulls, masses, costs), order, ids = fixed, blocks.order, ids_of(blocks.ends)
        slack = masses[order] * levels(order, ids, *fixed) - pulls[order]
        _, slack, order = jax.lax.sort((ids, slack, order), num_keys=2, is_stable=False)
        sums, first = (-slack - costs).cumsum(), jax.lax.cummax(places * jnp.roll(blocks.ends, 1))
        excess = jnp.where(blocks.ends, 0, sums - (sums + slack + costs)[first])
        rounding = 4 * epsilon(sums) * segment_sums(pulls[order], ids)
        cuts = (excess == segment_maxima(excess, ids)) & (excess > rounding)
        return _Partition(order=order, ends=blocks.ends | cuts, going=cuts.any())

    start = _Partition(order=places, ends=places == len(pulls) - 1, going=jnp.array(True))
    last = repeat(split, start, lambda blocks: blocks.going, len(pulls))
    return jnp.zeros_like(pulls).at[last.order].set(levels(last.order, ids_of(last.ends), pulls, masses, costs))
