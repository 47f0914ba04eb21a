"""MM's surrogates: their base class, and the quadratic ones."""

import abc
from typing import Generic, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses import Logistic
from jaxlearn.losses.logistic import Binomial
from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import PyTree
from jaxlearn.problems.base import Problem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers.model import Curvature, QuadraticModel
from jaxlearn.solvers.nesterov import Nesterov, NesterovState
from jaxlearn.solvers.quadratic import minimize_model

MAX_INNER_ITERATIONS = 500
SurrogateProblem = TypeVar("SurrogateProblem", bound=Problem, contravariant=True)


class Surrogate(eqx.Module, Generic[SurrogateProblem]):
    """Base class of MM's surrogates: a function of x that lies above the smooth part f and touches it at `anchor`.

    A subclass defines `value`. If it can, it also defines `minimize`, in place of the numerical default.

    Attributes:
        centred: as for `Solver`.

    >>> import jaxlearn as jl
    >>> from jaxlearn.solvers import MM
    >>> class AboveLogCosh(Surrogate):  # for f = log cosh, whose curvature is at most 1
    ...     def value(self, problem, x, anchor):
    ...         d = x - anchor
    ...         return problem.smooth_value(anchor) + problem.grad(anchor) @ d + d @ d / 2
    >>> bool(jl.minimize(lambda x: jnp.log(jnp.cosh(x - 1)), 3.0, solver=MM(AboveLogCosh())).converged)
    True
    """

    centred = False
    _takes_kinks = False

    def check(self, problem: Problem) -> None:
        """Raise a ValueError if this is no surrogate for the problem."""

    def prepare(self, problem: SurrogateProblem, x: Vector) -> object:
        """Work that every iteration can reuse. `minimize` receives the result."""
        return None

    @abc.abstractmethod
    def value(self, problem: SurrogateProblem, x: Vector, anchor: Vector) -> Scalar:
        """The surrogate of f at x."""

    def minimize(self, problem: SurrogateProblem, anchor: Vector, prepared: PyTree) -> Array:
        """The minimizer of value(x) + g(x), or any point that is no worse than the anchor."""
        bound = _Bound(self, problem, anchor)
        nesterov = Nesterov("backtracking")
        first = nesterov.step(bound, nesterov.init(bound, anchor))
        target = epsilon(anchor) ** 0.5 * largest(first.x - anchor) / first.step_size

        def iterate(carry: tuple[NesterovState, Array]) -> tuple[NesterovState, Array]:
            state = nesterov.step(bound, carry[0])
            move = largest(state.x - carry[0].ahead) - 2 * epsilon(anchor) * largest(state.x)
            return state, move / state.step_size > target

        last, _ = repeat(iterate, (first, jnp.array(True)), lambda carry: carry[1], MAX_INNER_ITERATIONS - 1)
        return no_worse(bound, last.x, first.x)


def no_worse(problem: Problem, x: Vector, fallback: Array) -> Array:
    """x, unless the fallback is better by more than rounding."""
    reference = problem.value(fallback)
    return jnp.where(problem.value(x) <= reference + 4 * epsilon(x) * jnp.abs(reference), x, fallback)


class _Bound(Problem, Generic[SurrogateProblem]):
    """A problem with its smooth part replaced by a surrogate."""

    surrogate: Surrogate[SurrogateProblem]
    outer: SurrogateProblem
    anchor: Vector

    def smooth_value(self, x: Vector) -> Scalar:
        return jnp.asarray(self.surrogate.value(self.outer, x, self.anchor), x.dtype)

    def prox_value(self, x: Vector) -> Scalar:
        return self.outer.prox_value(x)

    def prox(self, x: Vector, step: Array) -> Vector:
        return self.outer.prox(x, step)


def _require_bound(name: str, problem: Problem, kind: type = LinearProblem) -> None:
    if not (isinstance(problem, kind) and problem.has_curvature_bound()):
        raise ValueError(
            f"MM's {name} surrogate needs a bound on the curvature, and '{getattr(problem, 'description', problem)}' "
            "has none. For a linear model, declare one with losses.Custom(fn, curvature=) and give the penalty a prox. "
            "Or pass MM a surrogate of your own, or use Nesterov, which backtracks."
        )


class Lipschitz(Surrogate[Problem]):
    """f(a) + grad f(a) . (x - a) + L |x - a|^2 / 2. MM with it is gradient descent with step 1/L.

    >>> from jaxlearn.solvers import MM
    >>> solver = MM(Lipschitz())
    """

    def check(self, problem: Problem) -> None:
        _require_bound("Lipschitz", problem, Problem)

    def prepare(self, problem: Problem, x: Vector) -> Array:
        bound = problem.curvature_bound()
        assert bound is not None
        return jnp.where(bound > 0, bound, 1)

    def value(self, problem: Problem, x: Vector, anchor: Vector) -> Scalar:
        value, grad = problem.smooth_value_and_grad(anchor)
        return value + inner(grad + self.prepare(problem, x) * (x - anchor) / 2, x - anchor)

    def minimize(self, problem: Problem, anchor: Vector, prepared: Array) -> Array:
        return problem.prox(anchor - problem.grad(anchor) / prepared, 1 / prepared)


class _RowBound(Surrogate[LinearProblem]):
    """A quadratic in each row's prediction, with curvature h_i."""

    centred = True  # the iterates do not depend on the coordinates

    @abc.abstractmethod
    def _row_curvatures(self, problem: LinearProblem, anchor: Vector) -> Array:
        """h, times the sample weights."""

    def value(self, problem: LinearProblem, x: Vector, anchor: Vector) -> Scalar:
        value, grad = problem.smooth_value_and_grad(anchor)
        move = problem.predictions(x) - problem.predictions(anchor)
        return value + inner(grad, x - anchor) + jnp.sum(self._row_curvatures(problem, anchor) * move**2) / 2

    def _curvature(self, problem: LinearProblem, anchor: Vector) -> Curvature:
        return Curvature.of(problem, problem.gram(self._row_curvatures(problem, anchor)))

    def minimize(self, problem: LinearProblem, anchor: Vector, prepared: Curvature | None) -> Array:
        curvature = prepared or self._curvature(problem, anchor)
        eps, diagonal = epsilon(anchor), curvature.hessian.diagonal
        damping = jnp.where(diagonal > 0, 16 * eps * diagonal, 1)
        model = QuadraticModel(problem, anchor, problem.grad(anchor), curvature, damping)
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
        assert problem.risk.loss.curvature is not None
        return problem.risk.loss.curvature * problem.risk.weights

    def prepare(self, problem: LinearProblem, x: Vector) -> Curvature:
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
