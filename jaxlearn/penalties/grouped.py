"""The group lasso as solvers see it."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, FlagLike, Indices, Mask, Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.programs import fetch
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import concatenate, constant, replace
from jaxlearn.penalties.flat import soft
from jaxlearn.penalties.structured import MAX_STEPS, Norm, RootBounds

EVEN_SCALES = 2.0


class Grouped(Norm):
    """Its prox takes a step for each coordinate, so a group's columns need not have one scale.

    If their scales are nearly equal, it is `even`: a group then shares a step, and its prox has a closed form.
    """

    ids: Indices  # of each coordinate's group
    even: FlagLike = False

    def with_padding(self, size: int, count: int) -> "Grouped":
        """Each new coordinate is a group by itself."""
        first = self.ids[:size].max() + 1
        ids = concatenate([self.ids[:size], first + np.arange(count + len(self.ids) - size, dtype=np.int32)])
        return replace(super().with_padding(size, count), ids=ids)

    def suited_to(self, scale: Vector) -> "Grouped":
        alike = segment_maxima(scale, self.ids) <= EVEN_SCALES * scale
        return replace(self, even=(alike & (segment_maxima(self.rest.l2, self.ids) == self.rest.l2)).all())

    def specialized(self) -> "Grouped":
        return replace(self, even=bool(np.all(fetch(self.even))))

    def group_size(self) -> float:
        return if_concrete(lambda ids: len(ids) / (int(ids.max()) + 1), self.ids, 1.0)

    def _lengths(self, x: Vector) -> Array:
        """The Euclidean norm of each coordinate's group. The derivative at zero is zero."""
        squares = segment_sums(x * x, self.ids)
        return jnp.where(squares == 0, 0, jnp.sqrt(jnp.where(squares == 0, 1, squares)))

    def _directions(self, x: Vector) -> Array:
        lengths = self._lengths(x)
        return x / jnp.where(lengths > 0, lengths, 1)

    def norm(self, x: Vector) -> Scalar:
        return inner(self.weights * x, self._directions(x))

    def metric(self, diagonal: Array) -> Array:
        return jnp.where(self.even, segment_maxima(diagonal, self.ids), diagonal)

    def shrink(self, x: Vector, threshold: Array, divisor: Array) -> Array:
        x = self.project(soft(x, threshold * self.rest.l1))
        acts = threshold * self.weights > 0
        cut = jnp.where(acts, threshold * self.weights, 1)
        if isinstance(self.even, bool):
            return (self._shrink_evenly if self.even else self._shrink_by_root)(x, acts, cut, divisor)
        return jax.lax.cond(self.even, self._shrink_evenly, self._shrink_by_root, x, acts, cut, divisor)

    def _shrink_evenly(self, x: Vector, acts: Array, cut: Array, divisor: Array) -> Array:
        return x * jnp.where(acts, 1 - cut / jnp.maximum(self._lengths(x), cut), 1) / divisor

    def _shrink_by_root(self, x: Vector, acts: Array, cut: Array, divisor: Array) -> Array:
        # v = x r / (divisor r + cut), where the group's length r solves sum (x / (divisor r + cut))^2 = 1. That sum to
        # the power -1/2 is concave and nearly linear in r, so Newton's steps rise to the root, and quickly.
        def improve(r: Array, x: Vector, divisor: Array, cut: Array) -> Array:
            units = 1 / (divisor * r + cut)
            squares = (x * acts * units) ** 2
            total, fall = segment_sums(squares, self.ids), segment_sums(squares * divisor * units, self.ids)
            total, fall = (jnp.where(fall > 0, sums, 1) for sums in (total, fall))
            return jnp.maximum(r + (jnp.sqrt(total) - 1) * (total / fall), 0)

        def iterate(last: tuple[Array, Flag]) -> tuple[Array, Flag]:
            r = improve(last[0], *constant((x, divisor, cut)))
            return r, (r - last[0] > epsilon(x) ** 0.25 * r).any(axis=-1)

        first = jnp.zeros(x.shape, x.dtype), jnp.ones(x.shape[:-1], bool)
        r, _ = repeat(iterate, first, lambda last: last[1], MAX_STEPS)
        r = improve(r, x, divisor, cut)  # one step outside the loop, which carries the derivatives
        return jnp.where(acts, x * r / (divisor * r + cut), x / divisor)

    def envelope_slope(self, x: Vector, image: Vector, metric: Vector, lam: Scalar) -> Vector:
        of_norm = lam * self.weights * self._directions(image)
        is_held = ~self.in_use(image) & (lam * self.weights > 0)
        return jnp.where(is_held, metric * x, of_norm + self.rest.envelope_slope(x, image, metric, lam))

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        (threshold, divisor), v = self._steps(x, step, lam), self.prox(x, step, lam)
        cut, unit = threshold * self.weights, self._directions(v)
        curvature = jnp.where(cut > 0, cut / self._lengths(v), 0)
        passes = (self.rest.prox_jacobian(x, step, lam) > 0) / (divisor + curvature)
        total = segment_sums(unit**2 * divisor * passes, self.ids)
        along = jnp.where(total > 0, passes * curvature * unit / total, 0)
        together = self.ids[..., None] == self.ids[..., None, :]
        identity = np.eye(x.shape[-1], dtype=x.dtype)
        return together * along[..., None] * (passes * unit)[..., None, :] + passes[..., None] * identity

    def violations(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        radius = lam * self.weights
        excess = self.rest.violations(x, grad + radius * self._directions(x), lam, jnp.ones_like(x), grad_size)
        share = jnp.where(excess > 0, jnp.maximum(1 - radius / self._lengths(excess), 0), 1)
        return excess * jnp.where(self.in_use(x), 1, share) / scale

    def on_face(self, x: Vector, optimum: Vector, lam: Scalar) -> Vector:
        return self.rest.on_face(x, optimum, lam) * (self.in_use(optimum) | (lam * self.weights == 0))

    def stationarity(self, x: Vector, grad: Vector, optimum: Vector, lam: Scalar, curvatures: Array) -> Vector:
        found = self.rest.stationarity(x, grad + lam * self.weights * self._directions(x), optimum, lam, curvatures)
        return found * (self.in_use(optimum) | (lam * self.weights == 0))

    def in_use(self, x: Vector) -> Mask:
        return segment_sums(abs(x), self.ids) != 0

    def restrict(self, columns: Array) -> "Grouped":
        ids, places = self.ids[columns], jnp.arange(len(columns), dtype=jnp.int32)
        ids = jnp.zeros_like(self.ids).at[ids].max(places)[ids]  # each group takes the place of its last member
        return replace(self, rest=self.rest.restrict(columns), weights=self.weights[columns], ids=ids)

    def entry_lams(self, neg_grad: Vector) -> Vector:
        # The root of |soft(neg_grad, lam l1)| - lam weight. That is convex, with a slope of at most -weight.
        size, l1 = abs(self.project(neg_grad)), self.rest.l1
        weights = jnp.where(self.weights > 0, self.weights, 1)

        def iterate(last: RootBounds) -> RootBounds:
            lam, excess = last.lower, jnp.maximum(size - last.lower * l1, 0)
            length = self._lengths(excess)
            over = jnp.maximum(length - lam * weights, 0)
            rise = over / (weights + segment_sums(excess * l1, self.ids) / jnp.where(length > 0, length, 1))
            going = (rise > 2 * epsilon(lam) * lam).any(axis=-1)
            return RootBounds(lower=lam + rise, upper=lam + over / weights, going=going)

        lams = self._lengths(size) / weights
        if self.has_l1:
            lams = RootBounds(lower=0 * size, upper=0 * size, going=jnp.array(True)).narrowed(iterate).upper
        return jnp.where(self.weights > 0, lams, self.rest.entry_lams(neg_grad))

    def _is_curved(self) -> Array:
        flat = (self.rest.l2 == 0).astype(self.weights.dtype)
        return jnp.where(self.weights > 0, segment_sums(flat, self.ids), flat) == 0

    def gap_closes(self, lam: Scalar) -> FlagLike:
        return super().gap_closes(lam) & (self._is_curved() == (self.rest.l2 > 0)).all()
