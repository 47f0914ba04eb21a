"""What the dual solvers have in common."""

import abc
from typing import Protocol, TypeVar

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Flag, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import only_where, select
from jaxlearn.problems.certificates.certificate import Certificate
from jaxlearn.problems.certificates.dual import DualPoint
from jaxlearn.problems.dual import DualProblem
from jaxlearn.solvers.base import Solver


class DualState(Protocol):
    @property
    def point(self) -> DualPoint:
        """The certified point to report. Its beta is the state's `x`."""


class BestState(DualState, Protocol):
    @property
    def is_new(self) -> Flag:
        """Whether there is an iterate that has yet to be certified."""


DualProblemT = TypeVar("DualProblemT", bound=DualProblem, contravariant=True)
DualStateT = TypeVar("DualStateT", bound=DualState)
BestStateT = TypeVar("BestStateT", bound=BestState)


class DualSolver(Solver[DualProblemT, DualStateT]):
    @abc.abstractmethod
    def begin(self, problem: DualProblemT, beta: Weights, w: Vector) -> DualStateT:
        """The state at a feasible beta, given a guess at w."""

    def init(self, problem: DualProblemT, x: Weights) -> DualStateT:
        return self.begin(problem, x, problem.space.combine(x))


class KeepsBest(DualSolver[DualProblemT, BestStateT]):
    """Its iterates need not improve, so it reports the best so far."""

    @abc.abstractmethod
    def certify(self, problem: DualProblemT, state: BestStateT) -> BestStateT:
        """Certify the new iterate, keep it if it is the best, and clear `is_new`."""

    @abc.abstractmethod
    def step_if(self, active: Flag, problem: DualProblemT, state: BestStateT) -> BestStateT:
        """Under `vmap`, a lane that is not active must not make the others wait. Its result is not used."""

    def step(self, problem: DualProblemT, state: BestStateT) -> BestStateT:
        return self.step_if(jnp.array(True), problem, state)

    def _certified(self, problem: DualProblemT, state: BestStateT) -> BestStateT:
        return only_where(state.is_new, lambda: self.certify(problem, state), state)

    def _step_lanes(self, problem: DualProblemT, state: BestStateT, active: Flag, wanted: Scalar) -> BestStateT:
        return select(active, self.step_if(active, problem, state), state)


def certificate_of(problem: DualProblem, state: DualState) -> Certificate:
    return state.point.certificate
