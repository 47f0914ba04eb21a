"""The problem behind `minimize`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Scalar, ScalarLike, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.passes import counted
from jaxlearn.numerics.trees import PyTree
from jaxlearn.numerics.watch import watched
from jaxlearn.problems.base import Hessian, PenalizedProblem, estimated_diagonal

MAX_DENSE_HESSIAN = 512


class FunctionProblem(PenalizedProblem):
    """fn(x, *args) + penalty(x), over any pytree x.

    `start_gradient`, `start_violation` and `noise` are measured at the starting point, and give the residual its units.
    """

    fn: Callable[..., Array]
    args: tuple[object, ...]
    layout: Layout
    start_gradient: ScalarLike = 0.0
    start_violation: ScalarLike = 0.0
    noise: ScalarLike = 0.0
    smoothness: Scalar | None = None  # if it was stated

    def has_curvature_bound(self) -> bool:
        return self.smoothness is not None

    def curvature_bound(self) -> Array | None:
        return self.smoothness

    def smooth_value(self, x: Vector) -> Scalar:
        value = jnp.asarray(watched(self.fn, "__call__", self.unpack(counted(x)), *self.args), x.dtype)
        if value.ndim:
            raise ValueError(f"fn must give one number, but gave shape {value.shape}")
        return value + self.penalty.smooth_value(x, self.lam)

    def scale(self) -> Vector:
        return jnp.ones(self.layout.size, self.lam.dtype)

    def hessian(self, x: Vector, lam: Scalar, move: Vector, precise: FlagLike) -> Hessian:
        if x.size <= MAX_DENSE_HESSIAN:
            return Hessian.dense(jnp.nan_to_num(jax.hessian(self.smooth_value)(x), posinf=0))
        return Hessian(estimated_diagonal(lambda d: self.hessian_times(x, d), x), recipe=x)

    def hessian_times(self, recipe: Array, d: Vector) -> Vector:
        return jax.jvp(jax.grad(self.smooth_value), (recipe,), (d,))[1]

    def gradient_size(self) -> Scalar:
        return jnp.asarray(self.start_gradient)

    def unpack(self, x: Vector) -> PyTree:
        return self.layout.unpack(x)

    def pack(self, parameters: object) -> Vector:
        return self.layout.pack(parameters)
