from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.trees import PyTree, as_pytree
from jaxlearn.problems.base import Problem
from jaxlearn.solvers.base import Solver
from jaxlearn.solvers.surrogates import Lipschitz, Surrogate, SurrogateProblem


class _FunctionSurrogate(Surrogate[Problem]):
    fn: Callable[[PyTree, PyTree], Array]

    def value(self, problem: Problem, x: Vector, anchor: Vector) -> Scalar:
        return self.fn(problem.unpack(x), problem.unpack(anchor))


class MMState(NamedTuple):
    x: Vector
    prepared: object
    anchor: Vector  # the iterate before


class MM(Solver[Problem, MMState]):
    """Majorization-minimization: x <- the minimizer of surrogate(., anchor=x) + g. The objective never rises.

    Args:
        surrogate: `Lipschitz()` (the default), `Boehning()`, `JaakkolaJordan()`, `ReweightedL1()`,
            `ReweightedLeastSquares()`, a subclass of `Surrogate`, or a smooth function `surrogate(x, anchor)`, which is
            minimized numerically. A function gets the user's pytrees in `minimize`, and pairs `(coef, intercept)` in
            `solve` and `path`.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> f = lambda x: jnp.sqrt(1 + (x - 2) ** 2)
    >>> above = lambda x, anchor: (f(x) ** 2 / f(anchor) + f(anchor)) / 2  # the root is concave
    >>> round(float(jl.minimize(f, 9.0, solver=MM(above)).x), 3)
    2.0
    """

    surrogate: Surrogate[Any]

    def __init__(
        self, surrogate: Surrogate[SurrogateProblem] | Callable[[PyTree, PyTree], Array] | None = None
    ) -> None:
        if surrogate is None:
            self.surrogate = Lipschitz()
        elif isinstance(surrogate, Surrogate):
            self.surrogate = surrogate
        else:
            self.surrogate = _FunctionSurrogate(as_pytree(surrogate, "the surrogate"))

    @property
    def centred(self) -> bool:  # type: ignore[override]
        return self.surrogate.centred

    @property
    def needs_smooth_loss(self) -> bool:  # type: ignore[override]
        return not self.surrogate._takes_kinks

    def check(self, problem: Problem) -> None:
        self.surrogate.check(problem)

    def init(self, problem: Problem, x: Vector) -> MMState:
        return MMState(x, self.surrogate.prepare(problem, x), x)

    def step(self, problem: Problem, state: MMState) -> MMState:
        return MMState(self.surrogate.minimize(problem, state.x, state.prepared), state.prepared, state.x)
