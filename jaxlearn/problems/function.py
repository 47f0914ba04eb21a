"""The problem behind `minimize`."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp

from jaxlearn.penalties.flat import Layout
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.problems.lanes import Lanes
from jaxlearn.trees import Array, PyTree


class FunctionProblem(PenalizedProblem):
    """fn(x, *args) + penalty(x), over any pytree x.

    `start_gradient`, `start_violation` and `noise` are measured at the starting point, and give the residual its units.
    """

    fn: Callable[..., Array]
    args: tuple[Any, ...]
    layout: Layout
    penalty: Split
    lam: Array
    description: str = eqx.field(static=True)
    differentiable: bool = eqx.field(static=True)
    start_gradient: Array = 0.0
    start_violation: Array = 0.0
    noise: Array = 0.0
    lanes: Lanes = eqx.field(default_factory=Lanes)

    def smooth_value(self, x: Array) -> Array:
        value = jnp.asarray(self.fn(self.unpack(x), *self.args), x.dtype)
        if value.ndim:
            raise ValueError(f"fn must give one number, but gave shape {value.shape}")
        return value + self.penalty.smooth_value(x, self.lam)

    def gradient_size(self) -> Array:
        return self.start_gradient

    def unpack(self, x: Array) -> PyTree:
        return self.layout.unpack(x)

    def pack(self, parameters: PyTree) -> Array:
        return self.layout.pack(parameters)
