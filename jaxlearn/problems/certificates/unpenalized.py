"""Solving for the intercept and the unpenalized coefficients. A dual bound is false unless they are optimal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Flag, Predictions, Scalar, Vector
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import epsilon, largest, solve_on
from jaxlearn.problems.certificates.probe import Probe, Shift, probe_at
from jaxlearn.problems.linear import LinearProblem

MAX_STEPS = 200


class PartialFit(NamedTuple):
    """A point whose unpenalized coordinates were solved for."""

    x: Vector
    grad: Vector  # of the risk
    probe: Probe
    optimal: Flag  # the gradient in those coordinates is zero to rounding
    remainder: Scalar  # how much further the risk could fall through them


class _DampedNewton(NamedTuple):
    shift: Shift
    probe: Probe
    radius: Scalar
    steps: Count


def _newton_step(probe: Probe, radius: Scalar) -> Shift:
    """A Newton step, damped so that it is no longer than about `radius` even where the loss is flat."""
    grad, trace = probe.grad.ravel(), jnp.trace(probe.hessian)
    damping = largest(grad) / radius + 4 * epsilon(trace) * trace + jnp.finfo(trace.dtype).tiny
    if grad.size <= 1:
        return -probe.grad / (trace + damping)
    return -solve_on(jnp.ones(grad.shape, bool), probe.hessian, damping, grad).reshape(probe.grad.shape)


def _is_optimal(probe: Probe) -> Flag:
    return (abs(probe.grad) <= probe.noise).all()


def fit_unpenalized(problem: LinearProblem, x: Vector, z: Predictions) -> PartialFit:
    """Damped Newton steps on the unpenalized part of x, which is in the centred coordinates and predicts z."""
    assert problem.free is not None
    eps, design, columns = epsilon(x), problem.design, problem.free.columns

    def unfinished(search: _DampedNewton) -> Flag:
        can_move = (search.steps < MAX_STEPS) & (search.radius > 0) & jnp.isfinite(search.probe.risk)
        return (can_move & ~_is_optimal(search.probe)) | (search.steps == 0)

    def iterate(search: _DampedNewton) -> _DampedNewton:
        probe, step = search.probe, _newton_step(search.probe, search.radius)
        trial = probe_at(problem.risk, columns, z, search.shift + step)
        # Where rounding hides the change in value, accept a smaller gradient, or a slope that is still negative.
        level = abs(trial.risk - probe.risk) <= eps**0.5 * abs(probe.risk)
        flatter = (largest(trial.grad.ravel()) < largest(probe.grad.ravel())) | ((trial.grad * step).sum() < 0)
        accept = jnp.where(level, flatter, trial.risk < probe.risk) | (search.steps == 0)
        radius = jnp.where(accept, jnp.minimum(4 * search.radius, 1e30), largest(step.ravel()) / 4)
        shift, probe = select(accept, (search.shift + step, trial), (search.shift, search.probe))
        return _DampedNewton(shift, probe, radius, search.steps + 1)

    shift, width = jnp.zeros((*z.shape[:-1], len(columns)), x.dtype), 1 + largest(x * design.scale)
    if len(columns):
        # The loop starts from a blank probe and a step of zero, so that the loss is compiled only once.
        first = _DampedNewton(shift, Probe.blank(z, shift), 1e6 * width, jnp.int32(0))
        last = jax.lax.while_loop(unfinished, iterate, first)
        shift, probe = last.shift, last.probe
    else:
        probe = probe_at(problem.risk, columns, z, shift)
    remainder = -(probe.grad * _newton_step(probe, width)).sum()
    x = x + problem.free_move(shift)
    return PartialFit(x, design.rmv(probe.slopes), probe, _is_optimal(probe) & problem.free.resolved, remainder)
