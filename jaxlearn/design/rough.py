"""A dense design in float32, whose products are two to three times faster. No certificate may depend on it."""

import dataclasses

import jax.numpy as jnp

from jaxlearn.design.base import Design, View
from jaxlearn.design.dense import Dense
from jaxlearn.lanes import compiled, wide
from jaxlearn.linalg import contract, largest, product
from jaxlearn.trees import Array


class Rough(Dense):
    """The columns are stored at unit scale, and so are the vectors, so that float32 has the range for any data."""

    @compiled
    def times(self, x: Array) -> Array:
        return _product(x * self.scale, self.matrix, 1)

    @compiled
    def transposed_times(self, r: Array) -> Array:
        return _product(r, self.matrix, 0) * self.scale

    def gram(self, row_weights: Array) -> Array:
        size = _size(row_weights)
        gram = contract((row_weights / size).astype(jnp.float32)[:, None] * self.matrix, self.matrix, 0, 0)
        return gram.astype(size.dtype) * (size * self.scale) * self.scale[:, None]

    def gram_diagonal(self, row_weights: Array) -> Array:
        return _product(row_weights, self.matrix**2, 0) * self.scale**2

    def to_array(self) -> Array:
        return self.matrix.astype(self.scale.dtype) * self.scale[..., None, :]


def _size(lanes: Array) -> Array:
    size = largest(lanes)
    return jnp.where(size > 0, size, 1)


def _product(lanes: Array, matrix: Array, axis: int) -> Array:
    size = wide(_size(lanes))
    return product((lanes * (1 / size)).astype(jnp.float32), matrix, axis).astype(lanes.dtype) * size


@compiled
def rough(design: Design) -> Design:
    """The design itself, if it is sparse or in float32 already."""
    if isinstance(design, View):
        return dataclasses.replace(design, inner=rough(design.inner))
    if not isinstance(design, Dense) or design.matrix.dtype == jnp.float32:
        return design
    return Rough(design.mean, design.scale, (design.matrix * (1 / design.scale[..., None, :])).astype(jnp.float32))
