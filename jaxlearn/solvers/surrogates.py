"""The built-in quadratic surrogates of MM."""

import abc
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses import Logistic
from jaxlearn.losses.logistic import Binomial
from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.numerics.trees import PyTree
from jaxlearn.problems.base import Problem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers.curvature import Curvature
from jaxlearn.solvers.mm import Surrogate, no_worse
from jaxlearn.solvers.model import QuadraticModel
from jaxlearn.solvers.quadratic import minimize_model


def _require_bound(name: str, problem: Problem, kind: type = LinearProblem) -> None:
    if not (isinstance(problem, kind) and problem.has_curvature_bound()):
        raise ValueError(
            f"MM's {name} surrogate needs a bound on the curvature, and '{getattr(problem, 'description', problem)}' "
            "has none. Declare one with losses.Custom(fn, curvature=) and give the penalty a prox, pass MM a "
            "surrogate of your own, or use Nesterov, which backtracks."
        )


class Lipschitz(Surrogate):
    """f(a) + grad f(a) . (x - a) + L |x - a|^2 / 2. MM with it is gradient descent with step 1/L.

    >>> from jaxlearn.solvers import MM
    >>> solver = MM(Lipschitz())
    """

    def check(self, problem: Problem) -> None:
        _require_bound("Lipschitz", problem, Problem)

    def prepare(self, problem: Problem, x: Vector) -> Array:
        bound: Any = problem.curvature_bound()
        return jnp.where(bound > 0, bound, 1)

    def value(self, problem: Problem, x: Vector, anchor: Vector) -> Scalar:
        value, grad = problem.smooth_value_and_grad(anchor)
        return value + inner(grad + self.prepare(problem, x) * (x - anchor) / 2, x - anchor)

    def minimize(self, problem: Problem, anchor: Vector, prepared: Array) -> Array:
        return problem.prox(anchor - problem.grad(anchor) / prepared, 1 / prepared)


class _RowBound(Surrogate):
    """A quadratic in each row's prediction, with curvature h_i."""

    centred = True  # the iterates do not depend on the coordinates

    @abc.abstractmethod
    def _row_curvatures(self, problem: LinearProblem, anchor: Vector) -> Array:
        """h, times the sample weights."""

    def value(self, problem: LinearProblem, x: Vector, anchor: Vector) -> Scalar:  # type: ignore[override]
        value, grad = problem.smooth_value_and_grad(anchor)
        move = problem.predictions(x) - problem.predictions(anchor)
        return value + inner(grad, x - anchor) + jnp.sum(self._row_curvatures(problem, anchor) * move**2) / 2

    def _curvature(self, problem: LinearProblem, anchor: Vector) -> Curvature:
        return Curvature.of(problem, problem.gram(self._row_curvatures(problem, anchor)))

    def minimize(self, problem: LinearProblem, anchor: Vector, prepared: PyTree) -> Array:  # type: ignore[override]
        curvature = prepared or self._curvature(problem, anchor)
        eps, diagonal = epsilon(anchor), curvature.hessian.diagonal
        model = QuadraticModel.of(
            problem, anchor, problem.grad(anchor), curvature, 1.0, jnp.where(diagonal > 0, 16 * eps * diagonal, 1)
        )
        return no_worse(problem, minimize_model(model, problem.scale(), eps**0.6), anchor)


class Boehning(_RowBound):
    """The fixed curvature c X' V X, where c bounds the loss's second derivative: 1/4 for the logistic loss.

    The matrix is formed once. It serves any loss with a `curvature`.

    >>> from jaxlearn.solvers import MM
    >>> solver = MM(Boehning())
    """

    def check(self, problem: Problem) -> None:
        _require_bound("Boehning", problem)

    def _row_curvatures(self, problem: LinearProblem, anchor: Vector) -> Array:
        return problem.risk.loss.curvature * problem.risk.weights

    def prepare(self, problem: LinearProblem, x: Vector) -> Curvature:  # type: ignore[override]
        return self._curvature(problem, x)


class JaakkolaJordan(_RowBound):
    """The tightest quadratic above the logistic loss: curvature tanh(z / 2) / (2 z) in a row whose prediction is z.

    It takes fewer iterations than `Boehning`, and forms a matrix in each.

    >>> from jaxlearn.solvers import MM
    >>> solver = MM(JaakkolaJordan())
    """

    def check(self, problem: Problem) -> None:
        if not (isinstance(problem, LinearProblem) and type(problem.risk.loss) in (Logistic, Binomial)):
            description = getattr(problem, "description", problem)
            raise ValueError(f"the Jaakkola-Jordan bound holds for losses.Logistic only, not for '{description}'")
        _require_bound("JaakkolaJordan", problem)

    def _row_curvatures(self, problem: LinearProblem, anchor: Vector) -> Array:
        z = jnp.maximum(jnp.abs(problem.predictions(anchor) + problem.risk.offset), 1e-10)
        return problem.risk.weights * jnp.tanh(z / 2) / (2 * z)
