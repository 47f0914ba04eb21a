"""Between a pytree of coefficients and the flat vector that solvers work on."""

import equinox as eqx
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.trees import Module, PyTree, is_number


class Layout(Module):
    """Where the coefficients, a pytree of arrays, lie in the flat vector."""

    structure: jax.tree_util.PyTreeDef = eqx.field(static=True)
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    constants: PyTree  # the other leaves, such as a network's activation
    intercepts: int = eqx.field(static=True)  # how many follow the coefficients
    outputs: int | None = eqx.field(static=True)  # set if the coefficients are a matrix of features by outputs
    only_floats: bool = eqx.field(static=True)  # whole numbers are constants too, as a model's sizes and indices are

    def __init__(
        self, w: object, intercept: bool = False, outputs: int | None = None, only_floats: bool = False
    ) -> None:
        self.only_floats = only_floats
        numbers, self.constants = eqx.partition(w, self._is_coefficient)
        leaves, self.structure = jax.tree.flatten(numbers)
        self.shapes = tuple(np.shape(leaf) for leaf in leaves)
        self.intercepts, self.outputs = intercept * (outputs or 1), outputs

    @classmethod
    def of_linear(cls, features: int, outputs: int | None, intercept: bool = False) -> "Layout":
        """Of a linear model's coefficients: a vector, or a matrix of features by outputs."""
        return cls(np.zeros((features, outputs) if outputs else features), intercept, outputs)

    def _is_coefficient(self, leaf: object) -> bool:
        return (isinstance(leaf, float) or eqx.is_inexact_array(leaf)) if self.only_floats else is_number(leaf)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return sum(int(np.prod(shape)) for shape in self.shapes)

    def unpack(self, x: Array) -> PyTree:
        """Any leading axes of x lead each leaf."""
        ends = np.cumsum([0] + [int(np.prod(shape)) for shape in self.shapes])
        spans = zip(ends, ends[1:], self.shapes, strict=False)
        return self.with_leaves([x[..., first:end].reshape(x.shape[:-1] + shape) for first, end, shape in spans])

    def with_leaves(self, leaves: list[Array]) -> PyTree:
        return eqx.combine(self.structure.unflatten(leaves), self.constants)

    def leaves(self, w: object) -> list[Array]:
        return jax.tree.leaves(eqx.filter(w, self._is_coefficient))

    def pack(self, w: object) -> Vector:
        return ravel_pytree(self.leaves(w))[0]
