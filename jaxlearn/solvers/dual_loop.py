"""What the dual solvers have in common."""

import abc
from typing import Any

import jax.numpy as jnp

from jaxlearn.numerics.arrays import Flag, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import only_where, select
from jaxlearn.numerics.trees import PyTree
from jaxlearn.problems.certificates.certificate import Certificate
from jaxlearn.problems.dual import DualProblem
from jaxlearn.solvers.base import Solver


class DualSolver(Solver):
    """Its state holds the certified `point` to report, whose beta is the state's `x`."""

    @abc.abstractmethod
    def begin(self, problem: Any, beta: Weights, w: Vector) -> PyTree:
        """The state at a feasible beta, given a guess at w."""

    def init(self, problem: Any, x: Weights) -> PyTree:
        return self.begin(problem, x, problem.space.combine(x))


class KeepsBest(DualSolver):
    """Its iterates need not improve, so it reports the best. A state's `is_new` says that it has one to certify."""

    @abc.abstractmethod
    def certify(self, problem: Any, state: Any) -> PyTree: ...

    @abc.abstractmethod
    def step_if(self, active: Flag, problem: Any, state: Any) -> PyTree:
        """Under `vmap`, a lane that is not active must not make the others wait. Its result is not used."""

    def step(self, problem: Any, state: PyTree) -> PyTree:
        return self.step_if(jnp.array(True), problem, state)

    def _certified(self, problem: Any, state: PyTree) -> PyTree:
        return only_where(state.is_new, lambda: self.certify(problem, state)._replace(is_new=jnp.array(False)), state)

    def _step_lanes(self, problem: Any, state: PyTree, active: Flag, wanted: Scalar) -> PyTree:
        return select(active, self.step_if(active, problem, state), state)


def certificate_of(problem: DualProblem, state: PyTree) -> Certificate:
    return state.point.certificate
