"""The group lasso as solvers see it."""

import dataclasses

import equinox as eqx
import numpy as np

from jaxlearn.lanes import while_loop, wide
from jaxlearn.linalg import epsilon, inner, take
from jaxlearn.penalties.elastic import soft
from jaxlearn.penalties.structured import Norm
from jaxlearn.segments import segment_maxima, segment_sums
from jaxlearn.trees import Array, constant, namespace

MAX_STEPS = 60
EVEN_SCALES = 2.0


class Grouped(Norm):
    """Its prox takes a step for each coordinate, so a group's columns need not have one scale.

    If they nearly have, it is `even`: a group then shares a step, and its prox has a closed form.
    """

    ids: Array  # of each coordinate's group
    even: bool = eqx.field(static=True, default=False)

    def suited_to(self, scale: np.ndarray) -> "Grouped":
        alike = segment_maxima(scale, self.ids) <= EVEN_SCALES * scale
        return dataclasses.replace(
            self, even=bool(np.all(alike & (segment_maxima(self.rest.l2, self.ids) == self.rest.l2)))
        )

    def _lengths(self, x: Array) -> Array:
        """Of each coordinate's group. The derivative at zero is zero."""
        xp, squares = namespace(x, self.ids), segment_sums(x * x, self.ids)
        return xp.where(squares == 0, 0, xp.sqrt(xp.where(squares == 0, 1, squares)))

    def _directions(self, x: Array) -> Array:
        lengths = self._lengths(x)
        return x / namespace(lengths).where(lengths > 0, lengths, 1)

    def norm(self, x: Array) -> Array:
        return inner(self.weights * x, self._directions(x))

    def metric(self, diagonal: Array) -> Array:
        return segment_maxima(diagonal, self.ids) if self.even else diagonal

    def shrink(self, x: Array, threshold: Array, divisor: Array) -> Array:
        xp, x = namespace(x, threshold, self.ids), self.project(soft(x, threshold * self.rest.l1))
        acts = threshold * self.weights > 0
        cut = xp.where(acts, threshold * self.weights, 1)
        if self.even:
            return x * xp.where(acts, 1 - cut / xp.maximum(self._lengths(x), cut), 1) / divisor

        # v = x r / (divisor r + cut), where the group's length r solves sum (x / (divisor r + cut))^2 = 1. That sum to
        # the power -1/2 is concave and nearly linear in r, so Newton's steps rise to the root, and quickly.
        def improve(r: Array, x: Array, divisor: Array, cut: Array) -> Array:
            units = 1 / (divisor * r + cut)
            squares = (x * acts * units) ** 2
            total, fall = segment_sums(squares, self.ids), segment_sums(squares * divisor * units, self.ids)
            total, fall = (xp.where(fall > 0, own, 1) for own in (total, fall))
            return xp.maximum(r + (xp.sqrt(total) - 1) * (total / fall), 0)

        def iterate(carry: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            r = improve(carry[0], *constant((x, divisor, cut)))
            return r, (r - carry[0] > epsilon(x) ** 0.25 * r).any(axis=-1), carry[2] + 1

        first = xp.zeros(x.shape, x.dtype), xp.ones(x.shape[:-1], bool), 0
        r = improve(while_loop(lambda carry: carry[1] & (carry[2] < MAX_STEPS), iterate, first)[0], x, divisor, cut)
        return xp.where(acts, x * r / (divisor * r + cut), x / divisor)

    def prox_jacobian(self, x: Array, step: Array, lam: Array) -> Array:
        (threshold, divisor), v = self._steps(x, step, lam), self.prox(x, step, lam)
        xp, cut, unit = namespace(v), threshold * self.weights, self._directions(v)
        bend = xp.where(cut > 0, cut / self._lengths(v), 0)
        passes = (self.rest.prox_jacobian(x, step, lam) > 0) / (divisor + bend)
        total = segment_sums(unit**2 * divisor * passes, self.ids)
        along = xp.where(total > 0, passes * bend * unit / total, 0)
        together = self.ids[..., None] == self.ids[..., None, :]
        identity = np.eye(x.shape[-1], dtype=x.dtype)
        return together * along[..., None] * (passes * unit)[..., None, :] + passes[..., None] * identity

    def violations(self, x: Array, grad: Array, lam: Array, scale: Array, grad_size: Array) -> Array:
        xp, radius = namespace(x, grad), wide(lam) * self.weights
        excess = self.rest.violations(x, grad + radius * self._directions(x), lam, 1, grad_size)
        share = xp.where(excess > 0, xp.maximum(1 - radius / self._lengths(excess), 0), 1)
        return excess * xp.where(self.in_use(x), 1, share) / scale

    def on_face(self, x: Array, optimum: Array, lam: Array) -> Array:
        return self.rest.on_face(x, optimum, lam) * (self.in_use(optimum) | (lam * self.weights == 0))

    def stationarity(self, x: Array, grad: Array, optimum: Array, lam: Array, curvatures: Array) -> Array:
        found = self.rest.stationarity(x, grad + lam * self.weights * self._directions(x), optimum, lam, curvatures)
        return found * (self.in_use(optimum) | (lam * self.weights == 0))

    def in_use(self, x: Array) -> Array:
        return segment_sums(abs(x), self.ids) != 0

    def restrict(self, columns: Array) -> "Grouped":
        ids = np.apply_along_axis(lambda own: np.unique(own, return_inverse=True)[1], -1, take(self.ids, columns))
        weights, rest = take(self.weights, columns), self.rest.restrict(columns)
        return dataclasses.replace(self, rest=rest, weights=weights, ids=ids.astype(np.int32))

    def entry_lams(self, pull: Array) -> Array:
        # The root of |soft(pull, lam l1)| - lam weight, which is convex and falls at least as fast as its last term.
        xp, size, l1 = namespace(pull, self.ids), abs(self.project(pull)), self.rest.l1
        weights = xp.where(self.weights > 0, self.weights, 1)

        def iterate(carry: tuple[Array, Array, Array, int]) -> tuple[Array, Array, Array, int]:
            lam, excess = carry[0], xp.maximum(size - carry[0] * l1, 0)
            length = self._lengths(excess)
            over = xp.maximum(length - lam * weights, 0)
            rise = over / (weights + segment_sums(excess * l1, self.ids) / xp.where(length > 0, length, 1))
            return lam + rise, lam + over / weights, (rise > 2 * epsilon(lam) * lam).any(axis=-1), carry[3] + 1

        if xp is np and not l1.any():
            lams = self._lengths(size) / weights
        else:
            first = 0 * size, 0 * size, xp.ones(size.shape[:-1], bool), 0
            lams = while_loop(lambda carry: carry[2] & (carry[3] < MAX_STEPS), iterate, first)[1]
        return xp.where(self.weights > 0, lams, self.rest.entry_lams(pull))

    def _is_curved(self) -> Array:
        flat = (self.rest.l2 == 0).astype(self.weights.dtype)
        return namespace(flat).where(self.weights > 0, segment_sums(flat, self.ids), flat) == 0

    def gap_closes(self, lam: Array) -> Array:
        return super().gap_closes(lam) & (self._is_curved() == (self.rest.l2 > 0)).all()
