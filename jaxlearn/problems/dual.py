"""Problems with an `L2` penalty, whose solution is w = sum_i beta_i phi_i.

They are scaled as support vector machines are, to |w|^2 / 2 + sum_i C_i loss_i with C_i = v_i / lam. A row's pull is
minus the slope of its term in z, and at the optimum that is its beta_i. On the host, lanes have one axis.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import equinox as eqx
import numpy as np

from jaxlearn.iterative import find_root
from jaxlearn.lanes import take_lanes, wide
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.losses import HardMargin
from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.risk import Risk
from jaxlearn.programs import compiled, fetch
from jaxlearn.spaces.base import Space
from jaxlearn.spaces.hilbert import Hilbert
from jaxlearn.trees import Array, Module, PyTree, is_traced, namespace

LOSS_LANES = 8  # the host evaluates a loss on this many lanes at a time, so that one program serves any number


class Response(NamedTuple):
    """Of each row to its prediction."""

    pull: Array
    curvature: Array


class DualProblem(Module):
    """What the dual solvers are given. Their iterate x is beta.

    Attributes:
        definite: the space's kernel shows no negative curvature.
        total: what beta must sum to, if there is an intercept. It is 0, unless other rows are being held still.
        spread: the size of the residuals before any fitting.
    """

    space: Space
    definite: Array
    lam: Array
    total: Array
    spread: Array
    intercept: bool = eqx.field(static=True)

    def unpack(self, x: Array) -> Array:
        return x

    def gram_times(self, beta: Array) -> Array:
        return self.space.times(self.space.combine(beta))

    def _own(self) -> tuple[str, ...]:
        """The fields that differ between lanes."""
        return "lam", "total", "spread"

    def lanes(self, index: Any) -> Self:
        return dataclasses.replace(self, **{name: take_lanes(getattr(self, name), index) for name in self._own()})


class BoxProblem(DualProblem):
    """Maximize beta . target - tube |beta|_1 - beta' K beta / 2 over lower <= beta <= upper.

    Attributes:
        margin: each row has a box on one side of zero, and no tube.
        hard: those boxes have no end.
        unit: what a gap is measured against, if not the value.
    """

    target: Array
    lower: Array
    upper: Array
    tube: Array
    margin: bool = eqx.field(static=True)
    hard: bool = eqx.field(static=True)
    unit: Array = None

    @classmethod
    def of(cls, space: Space, definite: Array, risk: Risk, lam: Array, intercept: bool) -> "BoxProblem":
        assert isinstance(risk.loss, Piecewise)
        xp, hard, weights = namespace(risk.weights), isinstance(risk.loss, HardMargin), risk.weights
        lower, upper = (slope * weights for slope in risk.loss._slopes(risk.y))
        lower, upper = (xp.where(end == 0, 0, end * np.inf if hard else end / wide(lam)) for end in (lower, upper))
        target = xp.where(weights > 0, risk.y - risk.offset, 0)
        spread = inner(weights, abs(target - intercept * wide(inner(weights, target))))
        spread = xp.where(risk.loss.margin, inner(weights, abs(target)), spread)
        common = space, definite, lam, 0 * lam, xp.where(spread > 0, spread, 1), intercept
        return cls(*common, target, lower, upper, risk.loss._tube(), risk.loss.margin, hard)

    def _own(self) -> tuple[str, ...]:
        return *super()._own(), "target", "lower", "upper", "unit"

    def among(self, rows: Array, beta: Array, residuals: Array) -> "BoxProblem":
        """A kernel's problem in these rows, which have this beta and these residuals, with the others held still."""
        assert isinstance(self.space, Hilbert)
        xp, space = namespace(beta), self.space.part(rows)
        # A part may be unbounded where the whole is, so beta may grow only by a factor.
        limit = wide(100 * self.typical_size(beta))
        lower, upper = xp.maximum(self.lower[..., rows], -limit), xp.minimum(self.upper[..., rows], limit)
        changes: Any = {"total": beta.sum(axis=-1), "target": residuals + space.times(beta), "lower": lower}
        return dataclasses.replace(self, space=space, upper=upper, margin=False, hard=False, **changes)

    def shrink(self, point: Array, step: Array) -> Array:
        """The prox, if there were no intercept."""
        xp = namespace(point)
        if self.tube is not None:
            point = point - xp.clip(point, -wide(step * self.tube), wide(step * self.tube))
        return xp.minimum(xp.maximum(point, self.lower), self.upper)

    def is_free(self, beta: Array) -> Array:
        inside = (self.lower < beta) & (beta < self.upper)
        return inside if self.tube is None else inside & ((beta != 0) | (self.tube == 0))

    def is_bounded(self, beta: Array) -> Array:
        return (beta != 0) & ((beta <= self.lower) | (beta >= self.upper))

    def balance(self, point: Array, step: Array) -> tuple[Array, Array]:
        """shrink(point - step * b), and the number b that makes it sum to the total: the prox, exactly."""
        if not self.intercept:
            return self.shrink(point, step), 0 * self.total

        def shortfall(shift: Array) -> tuple[Array, Array, Array]:
            beta = self.shrink(point - wide(shift), step)
            count = self.is_free(beta).sum(axis=-1).astype(beta.dtype)
            return self.total - beta.sum(axis=-1), count, 2 * epsilon(beta) * abs(beta).sum(axis=-1)

        shift = find_root(shortfall, 0 * self.total, 0.05 * step * self.spread)
        return self.shrink(point - wide(shift), step), shift / step

    def violations(self, beta: Array, residuals: Array) -> tuple[Array, Array]:
        """The dual's slope as each beta_i rises and as it falls, or -inf where it cannot."""
        xp, tube = namespace(beta), 0.0 if self.tube is None else self.tube
        rising = xp.where(beta < self.upper, residuals - xp.where(beta >= 0, tube, -tube), -np.inf)
        falling = xp.where(beta > self.lower, -residuals - xp.where(beta <= 0, tube, -tube), -np.inf)
        return rising, falling

    def worst_violation(self, beta: Array, residuals: Array) -> Array:
        return namespace(beta).maximum(*self.violations(beta, residuals)).max(axis=-1, initial=0)

    def typical_size(self, beta: Array) -> Array:
        """Of a beta_i at the optimum, as far as this beta shows."""
        xp = namespace(beta)
        return xp.minimum(
            largest(self.upper - self.lower), xp.maximum(largest(beta), self.spread / self.space.variance)
        )


class SmoothProblem(DualProblem):
    """A smooth convex loss with a kernel. `risk` has no weights of its own: each lane has a row of `weights`."""

    risk: Risk
    weights: Array

    @classmethod
    def of(cls, space: Space, definite: Array, risk: Risk, lam: Array, intercept: bool) -> "SmoothProblem":
        return cls(
            space, definite, lam, 0 * lam, 1 + 0 * lam, intercept, dataclasses.replace(risk, weights=None), risk.weights
        )

    def _own(self) -> tuple[str, ...]:
        return *super()._own(), "weights"

    def derivatives(self, z: Array) -> tuple[Array, Response]:
        """The sum of the rows' terms, and their response."""
        value, slopes, curvatures = self._evaluate(_derivatives, z)
        return value / self.lam, Response(-slopes / wide(self.lam), curvatures / wide(self.lam))

    def fenchel_gap(self, z: Array, beta: Array) -> Array:
        """The sum of the rows' Fenchel-Young gaps, or infinity if the loss does not give them."""
        if not has_conjugate(self.risk.loss):
            return np.inf + self.lam
        return self._evaluate(_fenchel_gap, z, -beta * wide(self.lam) / self.weights)[0] / self.lam

    def _evaluate(self, fn: Any, *arrays: Array) -> PyTree:
        if is_traced(arrays):
            return fn(self.risk, self.weights, *arrays)
        count, width = len(self.lam), 1 if len(self.lam) == 1 else LOSS_LANES
        chunks = np.minimum(np.arange(count + -count % width), count - 1).reshape(-1, width)
        parts = [fn(self.risk, *take_lanes((self.weights, *arrays), chunk)) for chunk in chunks]
        return [np.concatenate(own)[:count] for own in zip(*fetch(parts), strict=True)]


@compiled
def _derivatives(risk: Risk, weights: Array, z: Array) -> tuple[Array, Array, Array]:
    return dataclasses.replace(risk, weights=weights).derivatives(z)


@compiled
def _fenchel_gap(risk: Risk, weights: Array, z: Array, slopes: Array) -> tuple[Array]:
    gaps = risk._each_row(risk.loss.fenchel_gap, z + risk.offset, slopes)
    return (dataclasses.replace(risk, weights=weights).mean(gaps.astype(z.dtype)),)
