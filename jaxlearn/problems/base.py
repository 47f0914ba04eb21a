"""The interface between objectives and solvers."""

import abc
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Matrix, Scalar, ScalarLike, Vector
from jaxlearn.numerics.linalg import largest, probes
from jaxlearn.numerics.trees import Module, PyTree
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.algebra import LinearAlgebra


class Hessian(NamedTuple):
    """Either a matrix, or a recipe: the arrays from which the problem's `hessian_times` makes products."""

    diagonal: Vector
    matrix: Matrix | None = None
    recipe: PyTree = None

    @classmethod
    def dense(cls, matrix: Matrix) -> "Hessian":
        return cls(abs(matrix.diagonal()), matrix)


class Problem(Module):
    """Minimize f(x) + g(x) over a flat vector x, where f is smooth and g has a prox. This is what a solver is given.

    In `solve` and `path`, x is the coefficients followed by the intercept, f is the mean loss plus any penalty without
    a prox, and g is the rest of the penalty, times lam. In `minimize`, x is the flattened pytree, and lam
    is 1. If the loss has a kink, f is not smooth and `grad` gives a subgradient.

    Attributes:
        lam: the weight of the penalty.

    >>> import jaxlearn as jl
    >>> class Halving(jl.solvers.Solver):
    ...     def init(self, problem, x):
    ...         return x
    ...     def step(self, problem, x):
    ...         return problem.prox(x - 0.25 * problem.grad(x), 0.25)
    >>> float(jl.minimize(lambda x: x**2, 8.0, solver=Halving(), max_iter=3).x)
    1.0
    """

    def value(self, x: Vector) -> Scalar:
        """f(x) + g(x)."""
        return self.smooth_value(x) + self.prox_value(x)

    @abc.abstractmethod
    def smooth_value(self, x: Vector) -> Scalar:
        """f(x)."""

    @abc.abstractmethod
    def prox_value(self, x: Vector) -> Scalar:
        """g(x)."""

    def smooth_value_and_grad(self, x: Vector) -> tuple[Array, Array]:
        """f(x) and its gradient."""
        return jax.value_and_grad(self.smooth_value)(x)

    def grad(self, x: Vector) -> Vector:
        """The gradient of f."""
        return self.smooth_value_and_grad(x)[1]

    @abc.abstractmethod
    def prox(self, x: Vector, step: Array) -> Vector:
        """The minimizer over v of g(v) + |v - x|^2 / (2 step)."""

    def curvature_bound(self) -> Array | None:
        """A Lipschitz constant L of the gradient of f, or None if none is known. It is costly: keep it in the state."""
        return None

    def has_curvature_bound(self) -> bool:
        """Whether `curvature_bound` gives a number."""
        return False

    def _prox_curvature(self) -> ScalarLike:
        """The largest second derivative of g, where it has one."""
        return 0.0

    def unpack(self, x: Vector) -> PyTree:
        """x as the user knows it: `(coef, intercept)` in `solve` and `path`, the pytree in `minimize`."""
        return x

    def pack(self, parameters: PyTree) -> Vector:
        """The inverse of `unpack`."""
        return parameters


class PenalizedProblem(Problem):
    """A problem whose g comes from a penalty. It adds what the loop and the second-order methods need.

    Attributes:
        description: the objective in words, for error messages.
        differentiable: g is smooth too, so `value` has a gradient.
        algebra: how its linear systems are solved.
    """

    penalty: Split
    lam: Scalar
    description: str = eqx.field(static=True)
    differentiable: bool = eqx.field(static=True)
    algebra: LinearAlgebra = eqx.field(static=True, default=LinearAlgebra(), kw_only=True)

    def prox_value(self, x: Vector) -> Scalar:
        return self.penalty.proximal.value(x, self.lam)

    def prox(self, x: Vector, step: Array) -> Vector:
        return self.penalty.proximal.prox(x, step, self.lam)

    def _prox_curvature(self) -> ScalarLike:
        elastic = self.penalty.proximal.elastic_part()
        return 0.0 if elastic is None else self.lam * elastic.l2.max()

    def feasible(self, x: Vector) -> Vector:
        """x, projected onto the constraints."""
        return self.penalty.proximal.project(x)

    @abc.abstractmethod
    def scale(self) -> Vector:
        """The factors that put the coordinates in comparable units."""

    @abc.abstractmethod
    def gradient_size(self) -> Scalar:
        """The size of the gradient before any fitting, in comparable units."""

    def violation(self, x: Vector, grad: Vector) -> Scalar:
        """The largest distance of a coordinate from its optimality condition, in comparable units."""
        return largest(self.penalty.proximal.violations(x, grad, self.lam, self.scale(), self.gradient_size()))

    def in_float32(self) -> Self:
        """The problem with faster products, which may have only seven digits."""
        return self

    def has_convex_models(self) -> bool:
        """Whether `hessian` is known to be positive semi-definite."""
        return False

    def is_quadratic(self) -> bool:
        return False

    @abc.abstractmethod
    def hessian(self, x: Vector, lam: Scalar, move: Vector, precise: FlagLike) -> Hessian:
        """The Hessian of f at x and lam, or an average of it over a step like `move`.

        Unless `precise`, it is formed in float32 if `algebra` says so.
        """

    def hessian_times(self, recipe: PyTree, d: Vector) -> Vector:
        """The product with a Hessian that was too large to form."""
        raise NotImplementedError


def estimated_diagonal(times: Callable[[Array], Array], x: Vector) -> Array:
    """Estimated norms of a Hessian's rows, from its products. For a diagonal Hessian they are its diagonal."""
    return (jax.vmap(times)(jnp.asarray(probes(4, x))) ** 2).mean(axis=0) ** 0.5
