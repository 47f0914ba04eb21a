"""Solving for the intercept and the unpenalized coefficients. A dual bound is false unless they are optimal."""

from typing import NamedTuple

import numpy as np

from jaxlearn.certificates.probe import Probe, head_start, probe_at
from jaxlearn.lanes import fetch, if_any, select, while_loop, wide
from jaxlearn.linalg import epsilon, inner, largest, solve_on
from jaxlearn.losses.risk import Risk
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.trees import Array, blank, is_traced, namespace

MAX_STEPS = 200
HEAD_START_CELLS = 1 << 16  # fewer predictions are not worth another program


class Settled(NamedTuple):
    """A point whose free coordinates were solved for."""

    x: Array
    z: Array
    grad: Array  # of the risk
    probe: Probe
    optimal: Array  # the gradient in the free coordinates is zero to rounding
    remainder: Array  # how much further the risk could fall through them


class _Search(NamedTuple):
    shift: Array
    probe: Probe
    rows: tuple[Array, Array]  # z and the slopes
    radius: Array
    steps: Array


def _newton_step(probe: Probe, radius: Array) -> Array:
    """No longer than about `radius`, even where the loss is flat."""
    xp, size = namespace(probe), probe.grad.shape[-1]
    trace = xp.trace(probe.hessian, axis1=-2, axis2=-1)
    damping = wide(largest(probe.grad) / radius + 4 * epsilon(trace) * trace + np.finfo(trace.dtype).tiny)
    if size == 1:
        return -probe.grad / (probe.hessian[..., 0] + damping)
    return -solve_on(xp.ones(probe.grad.shape, bool), probe.hessian, damping + 0 * probe.grad, probe.grad)


def _is_optimal(probe: Probe) -> Array:
    return (abs(probe.grad) <= probe.noise).all(axis=-1)


def _gains_from_a_head_start(problem: LinearProblem, z: Array) -> bool:
    assert problem.free is not None
    is_plain = type(problem.risk) is Risk and problem.risk.loss.convex and problem.free.columns.shape[1:] == (1,)
    return is_plain and problem.intercept and z.size >= HEAD_START_CELLS and not problem.is_quadratic()


def settle(problem: LinearProblem, x: Array, z: Array = None, max_steps: int = MAX_STEPS) -> Settled:
    """Damped Newton steps on the free coordinates of x, which is in the centred coordinates and predicts z."""
    assert problem.free is not None
    xp, eps, design, (columns, _, resolved) = namespace(x), epsilon(x), problem.design, problem.free
    z = problem.predictions(x) if z is None else z

    def evaluate(shift: Array) -> tuple[Probe, tuple[Array, Array]]:
        probe, rows = probe_at(problem.risk, columns, z, shift)
        return fetch(probe), rows

    def unfinished(search: _Search) -> Array:
        return (
            ~_is_optimal(search.probe)
            & (search.steps < max_steps)
            & (search.radius > 0)
            & xp.isfinite(search.probe.risk)
        )

    def iterate(search: _Search) -> _Search:
        probe, moving = search.probe, unfinished(search)
        step = xp.where(wide(moving), _newton_step(probe, search.radius), 0)
        trial, rows = evaluate(search.shift + step)
        # Where rounding hides the change in value, a smaller gradient or one that still points onwards shows descent.
        level = abs(trial.risk - probe.risk) <= eps**0.5 * abs(probe.risk)
        flatter = (largest(trial.grad) < largest(probe.grad)) | (inner(trial.grad, step) < 0)
        accept = xp.where(level, flatter, trial.risk < probe.risk) | ~moving
        radius = xp.where(accept, xp.minimum(4 * search.radius, 1e30), largest(step) / 4)
        shift, probe = select(accept, (search.shift + step, trial), (search.shift, probe))
        return _Search(
            shift,
            probe,
            if_any(~accept, lambda: select(accept, *fetch((rows, search.rows))), rows),
            radius,
            search.steps + 1,
        )

    count = columns.shape[-1] * (problem.risk.loss.outputs or 1)
    shift, width = xp.zeros((*x.shape[:-1], count), x.dtype), 1 + largest(x * design.scale)
    # A compiled loop starts from a blank probe and a step of zero, so that it holds the only copy of the loss.
    traced = is_traced(x)
    if max_steps and not traced and _gains_from_a_head_start(problem, z):
        shift = fetch(head_start(problem.risk, columns, z))
    probe, rows = blank(evaluate, shift) if traced else evaluate(shift)
    first = _Search(shift, probe, rows, 1e6 * width, 0)
    shift, probe, (z, slopes), _, _ = while_loop(lambda s: unfinished(s) | traced & (s.steps == 0), iterate, first)
    x = x + problem.free_move(shift)
    remainder = -inner(probe.grad, _newton_step(probe, width))
    return Settled(x, z, fetch(design.transposed_times(slopes)), probe, _is_optimal(probe) & resolved, remainder)
