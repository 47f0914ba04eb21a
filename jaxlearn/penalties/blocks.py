"""Penalties on different leaves as solvers see them. The prox of their sum is each one's prox on its own block."""

import functools
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Mask, Scalar, ScalarLike, Vector
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties.flat import FlatPenalty

Span = tuple[int, int]  # the first of some consecutive coordinates, and their end


def as_spans(coordinates: np.ndarray) -> tuple[Span, ...]:
    runs = np.split(coordinates, np.flatnonzero(np.diff(coordinates) != 1) + 1)
    return tuple((int(run[0]), int(run[-1]) + 1) for run in runs)


def _all(flags: Iterable[FlagLike]) -> FlagLike:
    return functools.reduce(jnp.logical_and, flags)


class Blocks(FlatPenalty):
    """A sum of penalties, of which each coordinate belongs to exactly one. It has no duality gap and no working sets.

    Attributes:
        spans: for each penalty, its coordinates.
    """

    penalties: tuple[FlatPenalty, ...]
    spans: tuple[tuple[Span, ...], ...] = eqx.field(static=True)

    has_dual = False

    @property
    def separable(self) -> bool:
        return all(penalty.separable for penalty in self.penalties)

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return all(penalty.convex for penalty in self.penalties)

    @property
    def is_known_convex(self) -> bool:
        return all(penalty.is_known_convex for penalty in self.penalties)

    def _each(self, method: str, *args: Array | float) -> list[Any]:
        """That method of each penalty. It gets its own block of each vector, and any numbers as they are."""

        def block(arg: Any, spans: tuple[Span, ...]) -> Array | float:
            return jnp.concatenate([arg[first:end] for first, end in spans]) if jnp.ndim(arg) else arg

        pairs = zip(self.penalties, self.spans, strict=True)
        return [getattr(penalty, method)(*(block(arg, spans) for arg in args)) for penalty, spans in pairs]

    def _joined(self, method: str, *args: Array | float) -> Array:
        """`_each`, for a method that gives a vector."""
        pieces: dict[Span, Array] = {}
        for found, spans in zip(self._each(method, *args), self.spans, strict=True):
            ends = np.cumsum([end - first for first, end in spans])
            pieces.update(zip(spans, jnp.split(jnp.broadcast_to(found, ends[-1]), ends[:-1]), strict=True))
        return jnp.concatenate([pieces[span] for span in sorted(pieces)])

    def _changed(self, method: str, *args: Array) -> "Blocks":
        """`_each`, for a method that gives a penalty."""
        return replace(self, penalties=tuple(self._each(method, *args)))

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        return functools.reduce(jnp.add, self._each("value", x, lam))

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        return self._joined("prox", x, step, lam)

    def prox_rounding(self, x: Vector) -> Vector:
        return self._joined("prox_rounding", x)

    def envelope_slope(self, x: Vector, image: Vector, metric: Vector, lam: Scalar) -> Vector:
        return self._joined("envelope_slope", x, image, metric, lam)

    def project(self, x: Vector) -> Vector:
        return self._joined("project", x)

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        if self.separable:
            return self._joined("prox_jacobian", x, step, lam)
        blocks = [jnp.diag(block) if block.ndim == 1 else block for block in self._each("prox_jacobian", x, step, lam)]
        order = np.argsort(np.concatenate([np.arange(*span) for spans in self.spans for span in spans]))
        return jax.scipy.linalg.block_diag(*blocks)[order][:, order]

    def metric(self, diagonal: Array) -> Array:
        return self._joined("metric", diagonal)

    def suited_to(self, scale: Vector) -> "Blocks":
        return self._changed("suited_to", scale)

    def specialized(self) -> "Blocks":
        return self._changed("specialized")

    def majorizer(self, x: Vector, lam: Scalar) -> "Blocks":
        return self._changed("majorizer", x, lam)

    def near(self, x: Vector, lam: Scalar) -> "Blocks":
        return self._changed("near", x, lam)

    def has_kink_at_zero(self) -> Mask:
        return self._joined("has_kink_at_zero")

    def is_free(self) -> Mask:
        return self._joined("is_free")

    def is_valid(self) -> FlagLike:
        return _all(self._each("is_valid"))

    def is_feasible(self) -> FlagLike:
        return _all(self._each("is_feasible"))

    def violations(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        return self._joined("violations", x, grad, lam, scale, grad_size)

    def on_face(self, x: Vector, optimum: Vector, lam: Scalar) -> Vector:
        return self._joined("on_face", x, optimum, lam)

    def stationarity(self, x: Vector, grad: Vector, optimum: Vector, lam: Scalar, curvatures: Array) -> Vector:
        return self._joined("stationarity", x, grad, optimum, lam, curvatures)

    def has_true_derivative(self, x: Vector, grad: Vector, lam: Scalar) -> FlagLike:
        return _all(self._each("has_true_derivative", x, grad, lam))

    def gap_closes(self, lam: Scalar) -> FlagLike:
        return _all(self._each("gap_closes", lam))
