"""The fused lasso in one dimension."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import ArrayLike
from jaxlearn.numerics.arrays import FlagLike, Matrix, Scalar, ScalarLike, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.trees import constant
from jaxlearn.penalties.coordinatewise import count_free, read_weights
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.structured import Even, Norm, RootBounds, features_by_outputs, padded, weights_in


class FusedLasso(Even):
    """sum_j weights_j * |w_(j+1) - w_j|, in each output. It makes neighbours equal; add `L1()` to zero them too.

    Args:
        weights: one for each of the p - 1 differences. A weight of 0 breaks the chain there.

    >>> import jax.numpy as jnp
    >>> FusedLasso().prox(jnp.array([1.0, 2.0, 6.0]), 1.0, 2.0).tolist()
    [2.5, 2.5, 4.0]
    """

    weights: Array
    breaks: int = eqx.field(static=True, repr=False)

    _takes_one_leaf = True
    _pads = False  # further columns would lengthen the chain

    def __init__(self, weights: ArrayLike | None = None) -> None:
        self.weights = read_weights(weights)
        self.breaks = count_free(self.weights)

    def _join(self, factor: ScalarLike, rest: Elastic, layout: Layout) -> "Fused":
        features, outputs = features_by_outputs(self, layout)
        if np.shape(self.weights) not in ((), (features - 1,)):
            raise ValueError(
                f"{features} features have {features - 1} differences, not {np.size(self.weights)} weights"
            )
        links = padded(factor * self.weights * np.ones(features - 1), np.zeros(features, rest.l1.dtype))
        weights, chains = padded(np.ones(layout.size), rest.l1), self.breaks + 1
        return Fused(rest, weights, layout.intercepts, links, outputs=outputs, max_chains=chains, **weights_in(rest))


class Fused(Norm):
    links: Array  # the weight of the difference after each feature, so the last is 0
    outputs: int = eqx.field(static=True)
    max_chains: int = eqx.field(static=True)

    selects = False

    def _rows(self, x: Vector) -> Array:
        """The coefficients, as a row for each output."""
        return x[..., : self.links.size * self.outputs].reshape(*x.shape[:-1], -1, self.outputs).mT

    def norm(self, x: Vector) -> Scalar:
        return inner(abs(jnp.diff(self._rows(x))), self.links[:-1]).sum(axis=-1)

    def shrink(self, x: Vector, threshold: Array, divisor: Array) -> Array:
        top, mass = self._masses(threshold)
        targets, tube = mass * x, top * self.links
        # On either side of zero, an L1 term has a constant slope.
        targets = jnp.stack([targets - top * self.rest.l1, targets + top * self.rest.l1]) if self.has_l1 else targets
        fused = _taut_string(self._rows(targets), tube, tube, self._rows(mass * divisor))
        fused = jnp.maximum(fused[0], 0) + jnp.minimum(fused[1], 0) if self.has_l1 else fused
        fused = fused.mT.reshape(*x.shape[:-1], -1)
        return self.project(jnp.concatenate([fused, (x / divisor)[..., fused.shape[-1] :]], axis=-1))

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        (threshold, divisor), v = self._steps(x, step, lam), self.prox(x, step, lam)
        rows, places = self._rows(v), np.arange(x.shape[-1])
        ends = (rows != jnp.roll(rows, -1, -1)) | ((threshold[..., :1]) * self.links == 0)
        blocks = (ends.cumsum(axis=-1) - ends).mT.reshape(*x.shape[:-1], -1)
        blocks = jnp.concatenate([blocks, jnp.full_like(blocks[..., : self.max_free], -1)], axis=-1)
        blocks = blocks * self.outputs + places % self.outputs
        tied = (blocks[..., None] == blocks[..., None, :]).astype(x.dtype)
        moves = ((v != 0) | (threshold * self.rest.l1 == 0)) & (self.rest.lower < v) & (v < self.rest.upper)
        mass = jnp.where(self.weights > 0, self._masses(threshold)[1], 1)[..., None, :]
        return tied * mass * (moves / inner(tied, mass * divisor[..., None, :]))[..., None]

    def _is_alone(self) -> Array:
        return self.rest.is_free().all()

    def _chains(self) -> Array:
        """A row for each stretch of linked features."""
        breaks = self.links == 0
        return ((breaks.cumsum() - breaks) == np.arange(self.max_chains)[:, None]).astype(self.links.dtype)

    def free_directions(self) -> Matrix | None:
        return self._chains() * self._is_alone()

    def gap_closes(self, lam: Scalar) -> FlagLike:
        alone = self._is_alone() & self.links.any() & ((self.links == 0).sum() <= self.max_chains)
        return (lam > 0) & (alone | (self.rest.l1 + self.rest.l2 > 0).any())

    def entry_lams(self, neg_grad: Vector) -> Vector:
        """The same for all coefficients. Without an L1 term, it is where each chain becomes constant."""
        l1, neg_grad = self.rest.l1[0], neg_grad * self.weights
        tension = jnp.where(self.links > 0, self._rows(neg_grad).cumsum(axis=-1) / self.links, 0)
        one = jnp.ones_like(neg_grad)

        def iterate(last: RootBounds) -> RootBounds:
            # Dinkelbach's steps rise to the dual norm. It exceeds lam by at most the L1 dual norm of what is left.
            lam, left = last.lower, self.shrink(neg_grad, last.lower * one, one)
            higher = jnp.fmax(inner(neg_grad, left) / (self.norm(left) + inner(self.rest.l1, abs(left))), lam)
            going = higher > lam * (1 + 4 * epsilon(lam))
            return RootBounds(lower=higher, upper=lam + largest(left) / l1, going=going)

        lam = largest(tension).max(axis=-1)
        if self.has_l1:
            first = RootBounds(lower=0 * neg_grad[..., 0], upper=lam, going=(l1 > 0) & (one[..., 0] > 0))
            lam = first.narrowed(iterate).upper
        return jnp.where(self.weights > 0, lam, np.inf)

    def is_valid(self) -> FlagLike:
        return super().is_valid() & (self.links >= 0).all()


class _Cuts(NamedTuple):
    rises: Array
    falls: Array
    going: Array


def _taut_string(x: Vector, up: Array, down: Array, mass: Array | float = 1) -> Array:
    """The v that minimizes sum mass v^2 / 2 - x v, plus up_j times a rise from v_j to v_(j+1), and down_j times a fall.

    The last entries of `up` and `down` are ignored. At the optimum, the tension cumsum(mass v - x) lies in
    [-down, up], and v is constant between the cuts where it touches an end. A block's worst violation is such a cut.
    So all blocks split at once, in about log(length) rounds of array operations, and the answer is exact.
    """
    size = x.shape[-1]
    mass = mass * jnp.ones_like(x)

    def levels(rises: Array, falls: Array, x: Vector, up: Array, down: Array, mass: Array) -> tuple[Array, Array]:
        tension = jnp.where(np.arange(size) == size - 1, 0, jnp.where(rises, up, 0) - jnp.where(falls, down, 0))
        cuts = (rises | falls).astype(np.int32)
        ids = cuts.cumsum(axis=-1, dtype=np.int32) - cuts
        return segment_sums(x + (tension - jnp.roll(tension, 1, -1)), ids) / segment_sums(mass, ids), ids

    fixed = constant((x, up, down, mass))
    rounding = 4 * epsilon(x) * abs(fixed[0]).cumsum(axis=-1)

    def split(last: _Cuts) -> _Cuts:
        rises, falls = last.rises, last.falls
        x, up, down, mass = fixed
        v, ids = levels(rises, falls, *fixed)
        tension = (mass * v - x).cumsum(axis=-1)
        excess = jnp.where(rises | falls, 0, jnp.maximum(tension - up, -down - tension))
        worst = (excess == segment_maxima(excess, ids)) & (excess > rounding)
        rises, falls = rises | (worst & (tension > up)), falls | (worst & (tension < -down))
        return _Cuts(rises=rises, falls=falls, going=worst.any())

    known = jnp.broadcast_to((up + down == 0) | (np.arange(size) == size - 1), x.shape)
    first = _Cuts(rises=known, falls=known, going=jnp.array(True))
    last = repeat(split, first, lambda last: last.going, size)
    return levels(last.rises, last.falls, x, up, down, mass)[0]
