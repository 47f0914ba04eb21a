"""Dense designs that compute in float32, which is two to four times faster. No certificate may depend on them.

Columns are brought to unit scale first, so that float32 has the range for any X.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from jaxlearn.design.base import Design, View
from jaxlearn.design.dense import Dense
from jaxlearn.lanes import compiled, fetch, wide
from jaxlearn.linalg import contract
from jaxlearn.trees import Array, replace


class RoughGram(Dense):
    """Its products with vectors keep all their digits."""

    precision = float(np.finfo(np.float32).eps)

    def _unit_columns(self) -> Array:
        return _narrowed(self.matrix, self.scale)

    def gram(self, row_weights: Array) -> Array:
        columns = self._unit_columns()
        gram = contract(row_weights.astype(jnp.float32)[:, None] * columns, columns, 0, 0)
        return gram.astype(self.scale.dtype) * self.scale * self.scale[:, None]


class Rough(RoughGram):
    """The matrix is stored in float32, and so are the predictions."""

    def _unit_columns(self) -> Array:
        return self.matrix

    def times(self, x: Array) -> Array:
        return super().times((x * self.scale).astype(np.float32))

    def transposed_times(self, r: Array) -> Array:
        if r.dtype == np.float32:
            return fetch(super().transposed_times(r)) * self.scale
        size = wide(abs(r).sum(axis=-1)) + np.finfo(r.dtype).tiny
        return self.transposed_times((r * (1 / size)).astype(np.float32)) * size

    def gram_diagonal(self, row_weights: Array) -> Array:
        return super().gram_diagonal(row_weights.astype(np.float32)) * self.scale**2

    def to_array(self) -> Array:
        return self.matrix * self.scale[..., None, :]


@compiled
def _narrowed(matrix: Array, scale: Array) -> Array:
    return (matrix * (1 / scale[..., None, :])).astype(jnp.float32)


def _converted(design: Design, convert: Callable[[Dense], Dense]) -> Design:
    """The design itself, if it is sparse or in float32 already."""
    if isinstance(design, View):
        return replace(design, inner=_converted(design.inner, convert))
    return convert(design) if isinstance(design, Dense) and design.matrix.dtype != jnp.float32 else design


def rough(design: Design) -> Design:
    return _converted(design, lambda own: Rough(own.mean, own.scale, _narrowed(own.matrix, own.scale)))


def with_rough_gram(design: Design) -> Design:
    return _converted(design, lambda own: RoughGram(own.mean, own.scale, own.matrix))
