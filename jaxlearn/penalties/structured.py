"""The built-in penalties beyond the elastic net. Each takes the coordinatewise terms of a sum into its prox."""

import abc
import dataclasses
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.lanes import of_group, wide
from jaxlearn.layout import Layout
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import Box, Coordinatewise
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.trees import Array, PyTree, cast_floats, is_traced, namespace


class Structured(Penalty):
    """A built-in penalty whose sum with `L1`, `L2` and signs from `Box` has an exact prox."""

    def __check_init__(self) -> None:
        self._refuse_overrides(Structured)

    @abc.abstractmethod
    def _join(self, factor: Array, rest: Elastic, layout: Layout) -> "Joined":
        """factor * self + rest. `rest` ends with the intercepts."""

    def _objection(self, term: Coordinatewise) -> str | None:
        """Why the sum with this term has no exact prox."""
        bounds = jax.tree.leaves(term) if isinstance(term, Box) and not is_traced(term) else []
        return (
            None if all(_is_sign(np.asarray(own)) for own in bounds) else "a Box may only fix signs, with bounds of 0"
        )

    def _flatten(self, w: PyTree, factor: Array = 1.0) -> tuple[Layout, Array, "Joined"]:
        layout = Layout(w)
        x = layout.pack(w) * 1.0
        return layout, x, cast_floats(self, x.dtype)._join(factor, Box()._spread(layout, x.dtype), layout)

    def __call__(self, w: PyTree) -> Array:
        return self.value(w, 1.0)

    def value(self, w: PyTree, lam: Array) -> Array:
        return self._value_times(1.0, w, lam)

    def _value_times(self, factor: Array, w: PyTree, lam: Array) -> Array:
        _, x, flat = self._flatten(w, factor)
        return flat.value(x, jnp.asarray(lam, x.dtype))

    def prox(self, w: PyTree, step: Array, lam: Array) -> PyTree:
        layout, x, flat = self._flatten(w)
        return layout.unpack(flat.prox(x, layout.pack(step), jnp.asarray(lam, x.dtype)))


class Even(Structured):
    """One whose prox compares coordinates, so that the other terms must treat them all alike."""

    def _objection(self, term: Coordinatewise) -> str | None:
        if any(np.ndim(leaf) for leaf in jax.tree.leaves(term)):
            return f"{type(term).__name__} must be the same for every feature"
        return super()._objection(term)


def _is_sign(bounds: Array) -> Array:
    return ((bounds == 0) | (abs(bounds) == np.inf)).all()


def features_by_outputs(penalty: Penalty, layout: Layout) -> tuple[int, int]:
    if [len(shape) for shape in layout.shapes] not in ([1], [2]):
        raise ValueError(f"{type(penalty).__name__} takes one vector or matrix of coefficients, with a row per feature")
    return layout.shapes[0][0], layout.size // layout.shapes[0][0]


def padded(values: Array, like: Array) -> Array:
    """With zeros for the intercepts."""
    return namespace(values).pad(values.astype(like.dtype), (0, like.size - values.size))


class Joined(FlatPenalty):
    """A structured term plus `rest`, whose bounds are 0 or infinite.

    Attributes:
        weights: of the structured term, for each coordinate. They are 0 where it does not act.
    """

    rest: Elastic
    weights: Array
    max_free: int = eqx.field(static=True)

    separable = False
    has_dual = True
    selects = True

    def outline(self) -> Elastic:
        return dataclasses.replace(self.rest, l1=self.rest.l1 + self.weights, max_free=self.max_free)

    def project(self, x: Array) -> Array:
        return self.rest.project(x)

    def is_free(self) -> Array:
        return self.outline().is_free()

    def is_valid(self) -> Array:
        return self.rest.is_valid() & (self.weights >= 0).all() & _is_sign(self.rest.lower) & _is_sign(self.rest.upper)

    def group(self, index: Array) -> Self:
        return jax.tree.map(lambda array: of_group(array, index), self)

    def gap_closes(self, lam: Array) -> Array:
        return self.outline().gap_closes(lam)


class Norm(Joined):
    """The structured term is lam times a norm. Its prox and its dual norm, `entry_lams`, give all the rest."""

    @abc.abstractmethod
    def norm(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def shrink(self, x: Array, threshold: Array, divisor: Array) -> Array:
        """The v within the bounds that minimizes sum (divisor v^2 / 2 - x v) / threshold + l1 . |v| + norm(v)."""

    def value(self, x: Array, lam: Array) -> Array:
        return self.rest.value(x, lam) + lam * self.norm(x)

    def _steps(self, x: Array, step: Array, lam: Array) -> tuple[Array, Array]:
        threshold = namespace(x, step, lam).broadcast_to(step * wide(lam), x.shape)
        return threshold, 1 + threshold * self.rest.l2

    def prox(self, x: Array, step: Array, lam: Array) -> Array:
        return self.shrink(x, *self._steps(x, step, lam))

    def _is_curved(self) -> Array:
        """Where L2 weights keep the conjugate finite."""
        return self.rest.l2 > 0

    def has_finite_conjugate(self) -> Array:
        return (self._is_curved() | self.is_free()).all()

    def dual_shrinks(self, pull: Array, lam: Array) -> tuple[Array, ...]:
        xp = namespace(pull, self.weights)
        entries = xp.where(self.outline().l1 > 0, self.entry_lams(pull), 0) * (1 + 4 * epsilon(pull))
        norms = largest(entries * ~self._is_curved()), largest(entries)
        return tuple(xp.where(norm > lam, lam / norm, 1) for norm in norms)

    def conjugate(self, pull: Array, lam: Array) -> Array:
        xp, curved = namespace(pull, self.weights), self._is_curved()
        if xp is np and not curved.any():
            return 0 * lam
        threshold: Any = xp.broadcast_to(wide(lam), pull.shape)
        best = self.shrink(pull * curved, threshold, xp.where(curved, threshold * self.rest.l2, 1))
        total = inner(pull, best) - self.value(best, lam)
        return xp.where(xp.isfinite(total), total, xp.inf)
