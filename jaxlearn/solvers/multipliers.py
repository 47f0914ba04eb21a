"""The method of multipliers, for `minimize` with constraints."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Flag, Scalar, Vector
from jaxlearn.numerics.lanes import only_where, select
from jaxlearn.numerics.linalg import epsilon, inner, largest, probes
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate
from jaxlearn.problems.certificates.constrained import certificate_of, gradient_change, imbalance, kkt_errors
from jaxlearn.problems.certificates.decrement import relative_decrement
from jaxlearn.problems.constrained import AugmentedFunction, Constrained
from jaxlearn.problems.function import FunctionProblem
from jaxlearn.solvers import loop
from jaxlearn.solvers.base import Solver, iterate_of

GROWTH = 10.0
ENOUGH_PROGRESS = 0.1  # a step that leaves more of the violation than this calls for a larger rho
RUNAWAY = 1e12  # times x's size: the augmented function has no minimum
STALLS = 6  # increases of rho without progress, before the constraints may be called infeasible


class MultipliersState(NamedTuple):
    x: Vector
    multipliers: Array
    rho: Array
    units: Array  # of the constraints: their gradients' norms at the start
    certificate: Certificate
    distance: Scalar  # from feasibility and complementarity, in those units
    extent: Array  # the largest size of x so far, up to 1
    force: Array  # the size of the gradients that must balance
    start_gradient: Scalar
    stalls: Count
    infeasible: Flag
    x0: Vector
    is_exacting: Flag  # the gradient was small but the decrement large, so the inner solver runs until it stalls


class MethodOfMultipliers(Solver[Constrained, MultipliersState]):
    """Minimize f + multipliers . c + rho |c|^2 / 2 by `inner`, then add rho * c to the multipliers."""

    inner: Solver[FunctionProblem, PyTree]
    tol: Any  # None until the precision is known

    default_max_iter = 100
    patience = 12

    def init(self, problem: Constrained, x: Vector) -> MultipliersState:
        objective, values, zero = problem.objective, problem.values(x), jnp.zeros((), x.dtype)
        grad, length = objective.grad(x), jnp.maximum(largest(x), 1)
        units = problem.gradient_norms(x)
        units = jnp.where(units > 0, units, jnp.where(values != 0, jnp.abs(values) / length, 1))
        rho = GROWTH * jnp.maximum(largest(grad), gradient_change(problem, x)) / length
        rho, extent = jnp.where(rho > 0, rho, 1), jnp.minimum(largest(x), 1)
        errors = kkt_errors(problem, x, 0 * values, extent, largest(grad))
        return MultipliersState(
            x=x,
            multipliers=jnp.zeros_like(values),
            rho=rho,
            units=units,
            certificate=certificate_of(problem, x, errors),
            distance=zero + jnp.inf,
            extent=extent,
            force=errors.force,
            start_gradient=largest(grad),
            stalls=zero,
            infeasible=jnp.array(False),
            x0=x,
            is_exacting=jnp.array(False),
        )

    def step(self, problem: Constrained, state: MultipliersState) -> MultipliersState:
        augmented = AugmentedFunction(problem, state.multipliers, state.rho / state.units**2)
        function = replace(problem.objective, fn=augmented)
        x = self._descend(function, state)
        multipliers, extent = augmented.next_multipliers(x), jnp.maximum(state.extent, jnp.minimum(largest(x), 1))
        errors = kkt_errors(problem, x, multipliers, extent, state.start_gradient)
        certificate = certificate_of(problem, x, errors)
        passes = certificate.error <= self.tol
        decrement = only_where(passes, lambda: relative_decrement(function, x, state.x0, self.tol), 0 * self.tol)
        certificate = certificate._replace(error=jnp.maximum(certificate.error, decrement))

        distance = largest((multipliers - state.multipliers) * state.units) / state.rho
        is_off = jnp.maximum(errors.feasibility, errors.complementarity) > self.tol
        rho = state.rho * jnp.where(is_off & (distance > ENOUGH_PROGRESS * state.distance), GROWTH, 1)
        # Lower rho once the constraints hold, since the multipliers' error is the constraints' rounding times rho.
        rho = rho / jnp.where(~is_off & (errors.stationarity > self.tol), GROWTH**0.5, 1)
        stalls = jnp.where(is_off & (distance > 0.9 * state.distance), state.stalls + 1, 0)
        is_stuck = (stalls >= STALLS) & (errors.feasibility > 16 * epsilon(x))
        infeasible = is_stuck & _cannot_improve(problem, x, state.units)
        certificate = certificate._replace(error=jnp.where(infeasible, 0, certificate.error))  # which ends the run
        new = state._replace(
            x=x,
            multipliers=multipliers,
            rho=rho,
            certificate=certificate,
            distance=distance,
            extent=extent,
            force=errors.force,
            stalls=stalls,
            infeasible=infeasible,
            is_exacting=state.is_exacting | (decrement > self.tol),
        )
        # With too small a rho the augmented function may be unbounded below. Then repeat the step with a larger one.
        is_sane = jnp.isfinite(certificate.value + distance) & (largest(x) < _far(state.x))
        return select(is_sane | (errors.feasibility == 0), new, state._replace(rho=GROWTH**2 * state.rho))

    def _descend(self, problem: FunctionProblem, state: MultipliersState) -> Array:
        # A stalled point may be a saddle, so perturb it to break the symmetry.
        nudge = (state.stalls > 0) * 1e-3 * jnp.maximum(largest(state.x), state.extent + (state.extent == 0))
        x = problem.feasible(state.x + nudge * probes(1, state.x)[0])

        def certify(problem: FunctionProblem, inner_state: object) -> Certificate:
            x = iterate_of(inner_state)
            value, grad = problem.smooth_value_and_grad(x)
            violations = problem.penalty.proximal.violations(x, grad, problem.lam, problem.scale(), state.force)
            value = value + problem.prox_value(x)
            error = imbalance(violations, state.force, jnp.maximum(jnp.abs(x), state.extent), value)
            has_run_away = ~(largest(x) < _far(state.x))
            return Certificate(value, jnp.nan * value, error, jnp.where(has_run_away, 0, error), value == value)

        problem = replace(problem, start_gradient=state.force)
        run = loop.start(self.inner.init(problem, x), jnp.int32(RUNNING))
        tol = jnp.maximum(0.1 * self.tol, 1e-3 * jnp.minimum(state.certificate.residual, 1e-2))
        tol = jnp.where(state.is_exacting, jnp.finfo(x.dtype).tiny, tol)
        return loop.iterate_until(self.inner, problem, run, certify, tol, self.inner.default_max_iter).x


def _far(x: Vector) -> Array:
    return RUNAWAY * jnp.maximum(largest(x), 1)


def _cannot_improve(problem: Constrained, x: Vector, units: Array) -> Array:
    """Whether the violation is at a stationary point. For convex constraints, that is its minimum."""
    excess = problem.excess(x) / units
    step = jnp.maximum(largest(x), 1) / largest(excess)
    slope = problem.push(x, excess / units)
    move = x - problem.objective.feasible(x - 1e-2 * step * slope)  # a Box may be what blocks the way
    return jnp.linalg.norm(100 * move / step) <= epsilon(x) ** 0.7 * inner(excess, excess) ** 0.5
