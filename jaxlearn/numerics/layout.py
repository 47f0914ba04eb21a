"""Between a pytree of coefficients and the flat vector that solvers work on."""

import equinox as eqx
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.trees import PyTree, is_number


class Layout(eqx.Module):
    """Where the coefficients, a pytree of arrays, lie in the flat vector."""

    structure: jax.tree_util.PyTreeDef = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    constants: PyTree  # the leaves that are not numbers, such as a network's activation
    intercepts: int = eqx.field(static=True)  # how many follow the coefficients
    outputs: int | None = eqx.field(static=True)  # set if the coefficients are a matrix of features by outputs

    def __init__(self, w: object, intercept: bool = False, outputs: int | None = None) -> None:
        numbers, self.constants = eqx.partition(w, is_number)
        leaves, self.structure = jax.tree.flatten(numbers)
        self.shapes = tuple(np.shape(leaf) for leaf in leaves)
        self.intercepts, self.outputs = intercept * (outputs or 1), outputs

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return sum(int(np.prod(shape)) for shape in self.shapes)

    def unpack(self, x: Array) -> PyTree:
        ends = np.cumsum([0] + [int(np.prod(shape)) for shape in self.shapes])
        leaves = [x[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], self.shapes, strict=False)]
        return eqx.combine(self.structure.unflatten(leaves), self.constants)

    def pack(self, w: object) -> Vector:
        return ravel_pytree(eqx.filter(w, is_number))[0]
