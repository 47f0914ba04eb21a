"""Problems over any pytree, and the one behind `minimize`."""

import abc
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Matrix, Scalar, ScalarLike, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, largest, product
from jaxlearn.numerics.passes import counted
from jaxlearn.numerics.trees import PyTree, is_number
from jaxlearn.numerics.watch import watched
from jaxlearn.operators.base import or_one
from jaxlearn.penalties import Penalty
from jaxlearn.penalties.sums import describe, has_exact_prox, is_smooth, picks_leaves, split
from jaxlearn.problems.algebra import LinearAlgebra
from jaxlearn.problems.base import Hessian, PenalizedProblem, estimated_diagonal

Product = Callable[[Vector], Vector]
MAX_DENSE_HESSIAN = 512


class Evaluated(NamedTuple):
    """A point, with the value and the gradient of the smooth part f, and the value of g."""

    x: Vector
    value: Scalar
    grad: Vector
    penalty: Scalar

    @classmethod
    def at(cls, problem: PenalizedProblem, x: Vector) -> "Evaluated":
        return cls(x, *problem.smooth_value_and_grad(x), problem.prox_value(x))


class PytreeProblem(PenalizedProblem):
    """A problem whose x is a flattened pytree, and whose f is known through autodiff alone.

    Attributes:
        start_gradient, start_violation, noise: measured at the starting point. They give the residual its units.
        convexified: `hessian` reverses the signs of negative eigenvalues. So it forms the matrix, however large.
    """

    layout: Layout
    start_gradient: ScalarLike = eqx.field(default=0.0, kw_only=True)
    start_violation: ScalarLike = eqx.field(default=0.0, kw_only=True)
    noise: ScalarLike = eqx.field(default=0.0, kw_only=True)
    convexified: bool = eqx.field(static=True, default=False, kw_only=True)

    @abc.abstractmethod
    def unpenalized_value(self, x: Vector) -> Scalar: ...

    def smooth_value(self, x: Vector) -> Scalar:
        return self.unpenalized_value(x) + self.penalty.smooth_value(x, self.lam)

    def scale(self) -> Vector:
        return jnp.ones(self.layout.size, self.lam.dtype)

    def _curvature_at(self, x: Vector) -> Product:
        """The product with the matrix that a Newton step uses."""
        return gradient_and_hessian(self, x)[1]

    def has_convex_models(self) -> bool:
        return self.convexified

    def hessian(self, x: Vector, lam: Scalar, move: Vector, precise: FlagLike) -> Hessian:
        if x.size > MAX_DENSE_HESSIAN and not self.convexified:
            return Hessian(estimated_diagonal(self._curvature_at(x), x), recipe=x)
        # One column at a time: each takes the memory of a gradient, and a callback may refuse `vmap`.
        matrix = jax.lax.map(self._curvature_at(x), jnp.eye(x.size, dtype=x.dtype))
        return Hessian.dense(_convexified(matrix) if self.convexified else matrix)

    def hessian_times(self, recipe: Array, d: Vector) -> Vector:
        return self._curvature_at(recipe)(d)

    def gradient_size(self) -> Scalar:
        return jnp.asarray(self.start_gradient)

    def unpack(self, x: Vector) -> PyTree:
        return self.layout.unpack(x)

    def pack(self, parameters: object) -> Vector:
        return self.layout.pack(parameters)


class FunctionProblem(PytreeProblem):
    """fn(x, *args) + lam * penalty(x), over any pytree x."""

    fn: Callable[..., Array]
    args: tuple[object, ...]
    smoothness: Scalar | None = None  # if it was stated

    def has_curvature_bound(self) -> bool:
        return self.smoothness is not None

    def curvature_bound(self) -> Array | None:
        return self.smoothness

    def unpenalized_value(self, x: Vector) -> Scalar:
        value = jnp.asarray(watched(self.fn, "__call__", self.unpack(counted(x)), *self.args), x.dtype)
        if value.ndim:
            raise ValueError(f"fn must give one number, but gave shape {value.shape}")
        return value


class Function(NamedTuple):
    """The arguments of `minimize` that say what is minimized, with the penalty `located`."""

    fn: Callable[..., Array]
    x0: PyTree
    args: tuple[object, ...]
    penalty: Penalty | None

    def posed(self, algebra: LinearAlgebra) -> tuple[FunctionProblem, Vector]:
        """The problem at lam = 1, and x0 as its flat vector."""
        layout, penalty = Layout(self.x0), self.penalty
        dtype = jnp.result_type(float, *jax.tree.leaves(eqx.filter(self.x0, is_number)))
        if not jnp.issubdtype(dtype, jnp.floating):
            raise ValueError(f"x0 must hold real numbers, but its type is {dtype}")
        if not (picks_leaves(penalty) or has_exact_prox(penalty)):
            raise ValueError(
                f"{describe(penalty)} has no exact prox, which minimize needs. Write constraints with eq= and ineq=, "
                "or fit a linear model with solve."
            )
        x = layout.pack(self.x0).astype(jnp.promote_types(dtype, jnp.float32))
        return FunctionProblem(
            penalty=split(penalty, layout, x.dtype),
            lam=jnp.ones((), x.dtype),
            description=f"a function, {describe(penalty)}",
            differentiable=is_smooth(penalty),
            algebra=algebra,
            layout=layout,
            fn=self.fn,
            args=self.args,
        ), x


def gradient_and_hessian(problem: PenalizedProblem, x: Vector) -> tuple[Vector, Product]:
    try:
        grad, pull_back = jax.vjp(problem.grad, x)  # forward mode would refuse every `custom_vjp`
        jax.eval_shape(pull_back, x)
    except (ValueError, NotImplementedError):  # its gradient is a loop or a callback, which has no derivative
        grad = problem.grad(x)

        def pull_back(move: Vector) -> tuple[Vector]:
            length = epsilon(x) ** 0.5 / or_one(largest(move / jnp.maximum(abs(x), 1)))
            return ((problem.grad(x + length * move) - grad) / length,)

    return grad, lambda move: jnp.nan_to_num(pull_back(move)[0], posinf=0, neginf=0)


def _convexified(matrix: Matrix) -> Matrix:
    roots = jnp.sqrt(or_one(abs(matrix.diagonal())))
    values, vectors = jnp.linalg.eigh(matrix / roots / roots[:, None])
    vectors = vectors * roots[:, None]
    return (matrix + matrix.T) / 2 - 2 * product(vectors * jnp.minimum(values, 0), vectors, 1)
