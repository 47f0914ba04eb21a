"""Products with a kernel's matrix in float32, twice as fast on the host. No certificate may depend on them."""

import numpy as np

from jaxlearn.lanes import wide
from jaxlearn.linalg import largest
from jaxlearn.spaces.base import Space, largest_matrix
from jaxlearn.spaces.hilbert import Stored
from jaxlearn.trees import Array, replace

FEWEST_ROWS = 1024
MOST_EXCESS = 100  # of a k(x, x) over the variance, which float32 must still resolve
NEGLIGIBLE = np.float32(1e-12)


def with_rough_matrix(space: Space) -> Space:
    """The space itself, unless it gains from a copy in float32 and the memory budget has room for both."""
    if not (isinstance(space, Stored) and isinstance(space.matrix, np.ndarray)):
        return space
    fits = FEWEST_ROWS <= len(space.matrix) <= largest_matrix() / 1.5**0.5
    if not fits or space.sizes.max() ** 2 > MOST_EXCESS * space.variance:
        return space
    rough = np.multiply(space.matrix, 1 / space.variance, out=np.empty(space.matrix.shape, np.float32))
    # This rounds tiny entries to zero. Subnormal numbers would slow every product.
    rough += NEGLIGIBLE
    rough -= NEGLIGIBLE
    return replace(space, rough=rough)


class Anchored(Stored):
    """Products near one point for each lane. Only the move from it is rough, so their error falls as steps shrink."""

    anchor: Array = None
    image: Array = None  # the anchor's exact product

    @classmethod
    def at(cls, space: Stored, anchor: np.ndarray, image: np.ndarray) -> "Anchored":
        return cls(**vars(space), anchor=anchor, image=image)

    def times(self, w: Array) -> Array:
        move = w - self.anchor
        size = wide(largest(move)) + np.finfo(float).tiny
        return self.image + ((move / size).astype(np.float32) @ self.rough) * (size * self.variance)
