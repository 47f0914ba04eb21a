"""The same design for each of several outputs."""

import equinox as eqx
import numpy as np

from jaxlearn.design.base import Design, View
from jaxlearn.lanes import compiled, fetch
from jaxlearn.trees import Array, namespace


class Stacked(View):
    """x is a flattened matrix of features by outputs, and z ends with the axes (outputs, rows)."""

    outputs: int = eqx.field(static=True)

    @classmethod
    def of(cls, inner: Design, outputs: int) -> "Stacked":
        return cls(inner.mean.repeat(outputs, axis=-1), inner.scale.repeat(outputs, axis=-1), inner, outputs)

    @compiled
    def times(self, x: Array) -> Array:
        # The inner design sees the outputs as more lanes.
        lanes = x.reshape(*x.shape[:-1], -1, self.outputs).mT.reshape(*x.shape[:-2], -1, self.inner.size)
        return self.inner.times(lanes).reshape(*x.shape[:-1], self.outputs, -1)

    @compiled
    def transposed_times(self, r: Array) -> Array:
        r = fetch(r)
        image = self.inner.transposed_times(r.reshape(*r.shape[:-3], -1, r.shape[-1]))
        return image.reshape(*r.shape[:-1], -1).mT.reshape(*r.shape[:-2], -1)

    def gram(self, row_weights: Array) -> Array:
        return namespace(row_weights).kron(self.inner.gram(row_weights), np.eye(self.outputs, dtype=row_weights.dtype))

    def gram_diagonal(self, row_weights: Array) -> Array:
        return self.inner.gram_diagonal(row_weights).repeat(self.outputs)

    def squared_norm_bound(self, row_weights: Array, uncentred: bool) -> Array:
        return self.inner.squared_norm_bound(row_weights, uncentred)

    def restrict(self, columns: Array) -> "Stacked":
        """`columns` holds all the outputs of each of its features."""
        return Stacked.of(self.inner.restrict(columns[..., :: self.outputs] // self.outputs), self.outputs)

    def to_array(self) -> Array:
        raise NotImplementedError("it would hold a copy of X for each output")
