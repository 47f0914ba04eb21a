"""The same design for each of several outputs."""

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Indices, Mask, Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.passes import shared_by
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import replace
from jaxlearn.operators.base import Design


class Stacked(Design):
    """x is a flattened matrix of features by outputs, and z has the axes (outputs, rows)."""

    inner: Design
    outputs: int = eqx.field(static=True)

    @classmethod
    def of(cls, inner: Design, outputs: int) -> "Stacked":
        return cls(inner.mean.repeat(outputs), inner.scale.repeat(outputs), inner, outputs)

    @property
    def shape(self) -> Shape:
        return self.inner.shape._replace(outputs=self.outputs)

    def mv(self, x: Vector) -> Predictions:
        with shared_by(self.outputs):
            return jax.vmap(self.inner.mv)(x.reshape(-1, self.outputs).T)

    def rmv(self, r: Predictions) -> Vector:
        with shared_by(self.outputs):
            return jax.vmap(self.inner.rmv)(r).T.ravel()

    def indexed(self) -> "Stacked":
        return replace(self, inner=self.inner.indexed())

    def gram(self, weights: Weights, in_float32: bool = False) -> Matrix:
        return jnp.kron(self.inner.gram(weights, in_float32), jnp.eye(self.outputs, dtype=self.scale.dtype))

    def gram_diagonal(self, weights: Weights) -> Vector:
        return self.inner.gram_diagonal(weights).repeat(self.outputs)

    def squared_norm_bound(self, weights: Weights, uncentred: bool) -> Scalar:
        return self.inner.squared_norm_bound(weights, uncentred)

    def take(self, indices: Indices, needed: Mask) -> "Stacked":
        """`indices` holds all the outputs of each of its features."""
        features = indices[:: self.outputs] // self.outputs
        return Stacked.of(self.inner.take(features, needed[:: self.outputs]), self.outputs)

    def in_float32(self) -> "Stacked":
        return replace(self, inner=self.inner.in_float32())
