"""A fit's predictions and penalty, as plain differentiable functions of its coefficients w."""

import abc
from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.kernels import Kernel, Precomputed, tiles
from jaxlearn.layout import Layout
from jaxlearn.linalg import product
from jaxlearn.objective import Objective
from jaxlearn.penalties.sums import Split, split
from jaxlearn.trees import Array, Module, constant


class Found(NamedTuple):
    """What the solver's w was, and for explicit features of a kernel, how they were made."""

    w: Array
    landmarks: Array = None
    whitening: Array = None
    multipliers: Array = None  # of the rows, for a loss with a kink that was not solved through its dual


class Model(Module):
    """z and the pulls end with the rows. A pull is minus the risk's slope in z."""

    @abc.abstractmethod
    def times(self, w: Array) -> Array: ...

    @abc.abstractmethod
    def penalty(self, w: Array, lam: Array) -> Array: ...

    @abc.abstractmethod
    def imbalance(self, w: Array, pulls: Array, lam: Array, curvature: Array) -> Array:
        """Zero where w is optimal. `curvature` is about the loss's second derivative."""

    def on_face(self, w: Array, lam: Array) -> Array:
        """w, with what the penalty holds in place held."""
        return w

    def at_centre(self, w: Array) -> Array:
        """What `times` lacks of the predictions."""
        return jnp.zeros(w.shape[1:], w.dtype)


class Linear(Model):
    """The columns are X less a fixed centre."""

    columns: Array
    centre: Array
    squares: Array
    parts: Split
    found: Array

    @classmethod
    def of(cls, objective: Objective, X: Array, weights: Array, found: Array) -> "Linear":
        row = X[jnp.argmax(weights)]  # subtracting it first makes a constant column exactly zero
        centre = constant(objective.intercept * (row + product(weights, X - row)))
        parts = split(objective.penalty, Layout(found, False, objective.loss.outputs), X.dtype)
        return cls(X - centre, centre, constant(product(weights, (X - centre) ** 2)), parts, found)

    def times(self, w: Array) -> Array:
        return product(w.T, self.columns, 1)

    def at_centre(self, w: Array) -> Array:
        return product(w.T, self.centre[:, None])[..., 0]

    def penalty(self, w: Array, lam: Array) -> Array:
        return self.parts.proximal.value(w.ravel(), lam) + self.parts.smooth_value(w.ravel(), lam)

    def on_face(self, w: Array, lam: Array) -> Array:
        return self.parts.proximal.on_face(w.ravel(), self.found.ravel(), lam).reshape(w.shape)

    def imbalance(self, w: Array, pulls: Array, lam: Array, curvature: Array) -> Array:
        grad = self.parts.smooth_value_and_grad(w.ravel(), lam)[1] - product(pulls, self.columns).T.ravel()
        diagonal = curvature * self.squares.repeat(w.size // len(w))
        return self.parts.proximal.stationarity(w.ravel(), grad, self.found.ravel(), lam, diagonal).reshape(w.shape)


class Features(Model):
    """A kernel's explicit features. Their whitening is held fixed, so the norm has a Gram matrix that moves instead."""

    columns: Array
    gram: Array
    strength: Array

    @classmethod
    def of(cls, kernel: Kernel, X: Array, found: Found, strength: Array) -> "Features":
        across = X if isinstance(kernel, Precomputed) else tiles.matrix(kernel, X, X[found.landmarks])
        columns = product(across, found.whitening)
        return cls(columns, product(found.whitening.T, columns[found.landmarks]), strength)

    def times(self, w: Array) -> Array:
        return product(w.T, self.columns, 1)

    def penalty(self, w: Array, lam: Array) -> Array:
        return lam * self.strength * jnp.sum(w.T * product(w.T, self.gram)) / 2

    def imbalance(self, w: Array, pulls: Array, lam: Array, curvature: Array) -> Array:
        return (lam * self.strength * product(w.T, self.gram) - product(pulls, self.columns)).T


class Expansion(Model):
    """w is `dual_coef`. Without a kernel, `rows` is its matrix."""

    kernel: Kernel | None
    rows: Array
    strength: Array

    @classmethod
    def of(cls, kernel: Kernel, X: Array, room: int, strength: Array) -> "Expansion":
        if isinstance(kernel, Precomputed):
            return cls(None, X, strength)
        return cls(None, tiles.matrix(kernel, X, X), strength) if len(X) <= room else cls(kernel, X, strength)

    def times(self, w: Array) -> Array:
        return product(w, self.rows, 1) if self.kernel is None else tiles.times(self.kernel, w, self.rows, self.rows)

    def penalty(self, w: Array, lam: Array) -> Array:
        return lam * self.strength * jnp.sum(w * self.times(w)) / 2

    def imbalance(self, w: Array, pulls: Array, lam: Array, curvature: Array) -> Array:
        return lam * self.strength * w - pulls
