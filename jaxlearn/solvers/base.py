import abc
from typing import Any, Generic, Protocol, TypeVar

import equinox as eqx
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, FlagLike, Vector
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.trees import Module, PyTree


class Unpackable(Protocol):
    """What the loop needs of any problem."""

    def unpack(self, x: Vector) -> object: ...


ProblemT = TypeVar("ProblemT", bound=Unpackable, contravariant=True)
StateT = TypeVar("StateT")


class Solver(Module, Generic[ProblemT, StateT]):
    """Base class of solvers. The state is the iterate itself, or any pytree with the iterate as its attribute `x`.

    For a type checker, a subclass may name the types of its problem and its state, as in `Solver[Problem, jax.Array]`.

    Under a loss with a kink, the certificate uses a state's `slopes`, if it has them: the method's dual variables,
    which tend to the slopes of the rows' losses at the optimum.

    Attributes:
        default_max_iter: `max_iter` when the caller gives none.
        patience: iterations without any progress after which the status is PRECISION. Iterations on a few rows or
            columns count as one for every three passes.
        needs_smooth_loss: refuse a loss with a kink.
        centred: work on centred columns. The default is the problem as written, as textbook bounds assume.

    >>> import jax, jax.numpy as jnp, jaxlearn as jl
    >>> class Newton(Solver):
    ...     def init(self, problem, x):
    ...         return x
    ...     def step(self, problem, x):
    ...         return x - jnp.linalg.solve(jax.jacobian(problem.grad)(x), problem.grad(x))
    >>> int(jl.minimize(lambda x: (x - 3) ** 2, 0.0, solver=Newton()).n_iter)
    1
    """

    default_max_iter = 10_000
    patience = 200
    centred = False
    needs_smooth_loss = False
    _min_iter = 0

    def check(self, problem: ProblemT) -> None:
        """Raise a ValueError that says why, if this solver cannot handle the problem. It runs before `init`."""

    @abc.abstractmethod
    def init(self, problem: ProblemT, x: Vector) -> StateT:
        """The state at the starting point x."""

    @abc.abstractmethod
    def step(self, problem: ProblemT, state: StateT) -> StateT:
        """The state after one iteration."""

    def _prepared(self, problem: ProblemT) -> "Solver[ProblemT, StateT]":
        """The solver with any work done that all the lambdas of a path share."""
        return self

    def _certified(self, problem: ProblemT, state: StateT) -> StateT:
        """For a solver that keeps its certificate in its state. It runs after `init` and after each `step`."""
        return state

    def _step_lanes(self, problem: ProblemT, state: StateT, active: Flag, wanted: Array) -> StateT:
        """`step`, in the lanes of a `vmap` that are still active. `wanted` is tol over the current error."""
        return select(active, self.step(problem, state), state)

    def _step_counts_as_stall(self, state: StateT) -> FlagLike:
        """Whether a last step that gained nothing counts against `patience`."""
        return True


class _Adopted(Solver[ProblemT, StateT]):
    """An object that has `init` and `step` but does not derive from `Solver`."""

    solver: Any

    def init(self, problem: ProblemT, x: Vector) -> StateT:
        return self.solver.init(problem, x)

    def step(self, problem: ProblemT, state: StateT) -> StateT:
        return self.solver.step(problem, state)


def as_solver(solver: object) -> Solver[Any, PyTree]:
    if isinstance(solver, Solver):
        return solver
    if isinstance(solver, type):
        raise TypeError(f"solver is the class {solver.__name__}; pass an instance, as in {solver.__name__}()")
    if hasattr(solver, "init") and hasattr(solver, "step"):
        return _Adopted(solver)
    is_optax = hasattr(solver, "update")
    hint = "; wrap an optax transformation in solvers.Optax" if is_optax else ", as in solvers.Nesterov()"
    raise TypeError(f"a solver must have init(problem, x) and step(problem, state){hint}; got {type(solver).__name__}")


def iterate_of(state: object) -> Vector:
    x: Any = getattr(state, "x", state)
    if not eqx.is_array(x):
        raise TypeError("a solver's state must be the iterate, or a pytree with the iterate as its attribute x")
    return x
