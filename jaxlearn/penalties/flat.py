"""Penalties as solvers see them: on one flat vector x that ends with the intercept, if there is one."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxlearn.linalg import epsilon, largest
from jaxlearn.penalties.base import Penalty
from jaxlearn.trees import Array, PyTree, is_number


class FlatPenalty(eqx.Module):
    """The part of an objective that is handled by its prox.

    `pull` is minus the gradient of the rest. The methods after `violations` serve the duality gap, and exist where
    `has_dual` is true.
    """

    separable: eqx.AbstractVar[bool]
    has_dual: eqx.AbstractVar[bool]
    max_free: eqx.AbstractVar[int]

    @abc.abstractmethod
    def value(self, x: Array, lam: Array) -> Array: ...

    @abc.abstractmethod
    def prox(self, x: Array, step: Array, lam: Array) -> Array: ...

    def metric(self, diagonal: Array) -> Array:
        """The smallest diagonal at least this large whose inverse the prox accepts as its steps."""
        return diagonal

    @abc.abstractmethod
    def is_free(self) -> Array:
        """Which coordinates the penalty does not touch."""

    def is_valid(self) -> Array:
        """False for parameters that a constructor would have refused, had they not been traced."""
        return np.True_

    def is_feasible(self) -> Array:
        return np.True_

    @abc.abstractmethod
    def violations(self, x: Array, grad: Array, lam: Array, scale: Array, grad_size: Array) -> Array:
        """How far each coordinate is from optimal, divided by its `scale`. `grad_size` is a typical such quotient."""

    @abc.abstractmethod
    def gap_closes(self, lam: Array) -> Array:
        """Whether the dual bound is tight at the optimum."""

    def has_finite_conjugate(self, lam: Array) -> Array:
        """Whether no pull on the penalized coordinates needs shrinking."""
        return np.False_

    @abc.abstractmethod
    def dual_shrinks(self, pull: Array, lam: Array) -> Array:
        """Factors in [0, 1] worth trying on `pull`, each of which makes the conjugate finite."""

    @abc.abstractmethod
    def conjugate(self, pull: Array, lam: Array) -> Array:
        """The largest pull . x - value(x, lam), at a pull that one of `dual_shrinks` has shrunk."""


class Layout(eqx.Module):
    """Where the coefficients, a pytree of arrays, lie in the flat vector."""

    structure: Any = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    constants: PyTree  # the leaves that are not numbers, such as a network's activation
    intercept: bool = eqx.field(static=True)

    def __init__(self, w: PyTree, intercept: bool = False) -> None:
        numbers, self.constants = eqx.partition(w, is_number)
        leaves, self.structure = jax.tree.flatten(numbers)
        self.shapes = tuple(np.shape(leaf) for leaf in leaves)
        self.intercept = intercept

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return sum(int(np.prod(shape)) for shape in self.shapes)

    def unpack(self, x: Array) -> PyTree:
        ends = np.cumsum([0] + [int(np.prod(shape)) for shape in self.shapes])
        leaves = [x[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], self.shapes, strict=False)]
        return eqx.combine(self.structure.unflatten(leaves), self.constants)

    def pack(self, w: PyTree) -> Array:
        return ravel_pytree(eqx.filter(w, is_number))[0]


class Lifted(FlatPenalty):
    """factor * penalty, for a penalty that is known through its methods alone."""

    factor: Array
    penalty: Penalty
    layout: Layout

    @property
    def separable(self) -> bool:  # type: ignore[override]
        return self.penalty.separable

    @property
    def has_dual(self) -> bool:  # type: ignore[override]
        return self.penalty._defines("dual_norm")

    @property
    def max_free(self) -> int:  # type: ignore[override]
        return int(self.layout.intercept)

    def value(self, x: Array, lam: Array) -> Array:
        value = jnp.asarray(self.penalty.value(self.layout.unpack(x), lam * self.factor), x.dtype)
        if value.ndim:
            raise ValueError(f"penalty(w) must give one number, but gave shape {value.shape}")
        return value

    def prox(self, x: Array, step: Array, lam: Array) -> Array:
        if jnp.ndim(step):
            step = self.layout.unpack(step) if self.separable else step[0]
        w = self.layout.pack(self.penalty.prox(self.layout.unpack(x), step, lam * self.factor))
        if w.size != self.layout.size:
            raise ValueError(f"the penalty's prox gave {w.size} numbers for {self.layout.size} coefficients")
        return jnp.concatenate([w.astype(x.dtype), x[w.size :]])

    def _common(self, values: Array, reduce: Callable[[Array], Array]) -> Array:
        return jnp.where(self.is_free(), values, reduce(values[: self.layout.size]))

    def metric(self, diagonal: Array) -> Array:
        return diagonal if self.separable else self._common(diagonal, jnp.max)

    def is_free(self) -> Array:
        return np.arange(self.layout.size + self.max_free) >= self.layout.size

    def violations(self, x: Array, grad: Array, lam: Array, scale: Array, grad_size: Array) -> Array:
        # The move of a prox-gradient step, over its length. A long step hides a violation behind the nearest kink and
        # a short one loses it to rounding, so the step moves x by a tenth of its size at most. If columns of different
        # scales must share a step, both extremes are tried.
        width = largest(jnp.where(self.is_free(), 0, x * scale))
        grad_size = jnp.maximum(grad_size, largest(grad / scale))
        length = 0.1 * jnp.where(width > 0, width, 1e-3) / jnp.where(grad_size > 0, grad_size, 1)

        def measure(scales: Array) -> Array:
            step = length / scales**2
            move = jnp.abs(x - self.prox(x - step * grad, step, lam))
            return jnp.maximum(move - 2 * epsilon(x) * jnp.abs(x), 0) / (step * scale)

        if self.separable:
            return measure(scale)
        return jnp.maximum(measure(self._common(scale, jnp.max)), measure(self._common(scale, jnp.min)))

    def gap_closes(self, lam: Array) -> Array:
        return lam * self.factor > 0

    def dual_shrinks(self, pull: Array, lam: Array) -> Array:
        norm = jnp.asarray(self.penalty.dual_norm(self.layout.unpack(pull)), pull.dtype)
        return jnp.minimum(1, lam * self.factor / norm).reshape(1)

    def conjugate(self, pull: Array, lam: Array) -> Array:
        return jnp.zeros((), pull.dtype)
