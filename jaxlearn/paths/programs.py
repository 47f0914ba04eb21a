"""The compiled pieces of a path. Each maps one lane's code over a block of lambdas and returns NumPy arrays."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.certificates import linear as certificates
from jaxlearn.certificates.certificate import Certificate
from jaxlearn.certificates.settle import MAX_STEPS, settle
from jaxlearn.problems.lanes import AXIS, Lanes
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import ProximalNewton, Solver, loop
from jaxlearn.solvers.proximal_newton import NewtonState
from jaxlearn.solving.linear import certify_state
from jaxlearn.trees import Array


def _over_lanes(lane: Callable[..., Any], problem: LinearProblem, lams: Array, *arrays: Any) -> Any:
    def run(lam: Array, *rows: Any) -> Any:
        return lane(dataclasses.replace(problem, lam=lam, lanes=Lanes(linked=True)), *rows)

    return jax.vmap(run, axis_name=AXIS)(lams, *arrays)


class Inspection(NamedTuple):
    x: np.ndarray
    grad: np.ndarray  # of the risk
    certificate: Certificate
    risk: np.ndarray
    slope_size: np.ndarray
    curvature: np.ndarray  # the mean second derivative of the loss


def inspect(problem: LinearProblem, lams: np.ndarray, x: np.ndarray, settle_steps: int = MAX_STEPS) -> Inspection:
    """Fit each lane's free coordinates, and certify the result on the full problem."""
    return jax.device_get(_inspect(problem, lams, x, np.int32(settle_steps)))


@eqx.filter_jit
def _inspect(problem: LinearProblem, lams: Array, x: Array, settle_steps: Array) -> Inspection:
    def lane(problem: LinearProblem, x: Array) -> Inspection:
        x = problem.feasible(x)
        settled = settle(problem, x, problem.predictions(x), settle_steps)
        grad = problem.design.transposed_times(settled.slopes)
        certificate = certificates.certify_settled(problem, settled, grad)
        sizes = jnp.sum(jnp.abs(settled.slopes)), jnp.sum(jnp.abs(settled.curvatures))
        return Inspection(settled.x, grad, certificate, settled.risk, *sizes)

    return _over_lanes(lane, problem, lams, x)


def newton(
    problem: LinearProblem,
    columns: np.ndarray | None,
    lams: np.ndarray,
    x: np.ndarray,
    status: np.ndarray,
    tol: np.ndarray,
    max_iter: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Proximal Newton on some columns, or on all: each lane's x, status and iterations. It certifies nothing."""
    return jax.device_get(_newton(problem, columns, lams, x, status, tol, max_iter))


@eqx.filter_jit
def _newton(problem: LinearProblem, columns: Array, lams: Array, *arrays: Array) -> tuple[Array, Array, Array]:
    def lane(problem: LinearProblem, x: Array, status: Array, tol: Array, max_iter: Array) -> tuple[Array, Array, Array]:
        solver = ProximalNewton()
        run = loop.advance(solver, problem, loop.start(solver, problem, problem.feasible(x), status), _forecast, tol, max_iter)
        return run.x, run.status, run.n_iter

    return _over_lanes(lane, problem if columns is None else problem.restrict(columns), lams, *arrays)


def _forecast(problem: Any, state: NewtonState) -> Certificate:
    return certificates.forecast(problem, state.x, state.value, state.grad)


@eqx.filter_jit
def begin(solver: Solver, problem: LinearProblem, lams: Array, x: Array, status: Array) -> loop.Run:
    """Start any solver on every column, from points in the centred coordinates."""

    def lane(problem: LinearProblem, x: Array, status: Array) -> loop.Run:
        return loop.start(solver, problem, problem.feasible(problem.uncentre(x)), status)

    return _over_lanes(lane, problem, lams, x, status)


@eqx.filter_jit
def resume(
    solver: Solver, problem: LinearProblem, lams: Array, run: loop.Run, tol: Array, max_iter: Array, pause_at: Array
) -> tuple[loop.Run, Array]:
    """Go on with a run that `begin` started. Also return its points in the centred coordinates."""

    def lane(problem: LinearProblem, run: loop.Run) -> tuple[loop.Run, Array]:
        run = loop.advance(solver, problem, run, certify_state, tol, max_iter, pause_at)
        return run, problem.centre(run.x)

    return _over_lanes(lane, problem, lams, run)
