"""Solving for the intercept and the unpenalized coefficients. A dual bound is false unless they are optimal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.lanes import fetch, if_any, per_lane, select, while_loop, wide
from jaxlearn.linalg import contract, epsilon, inner, largest, product, solve_on
from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.risk import Risk
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.trees import Array, blank, is_traced, namespace

MAX_STEPS = 200


class Probe(NamedTuple):
    """The risk at one point, and its derivatives along the basis of the free columns."""

    risk: Array
    grad: Array
    hessian: Array
    noise: Array  # in the gradient, from rounding
    slope_size: Array  # the mean absolute slope of the loss
    curvature: Array  # its mean curvature
    rounding: Array  # what rounding z can add to the risk
    honest: Array  # no row contradicts the declared convexity or lower bound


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


@per_lane
def _probe(shared: tuple[Risk, Array], z: Array, shift: Array) -> tuple[Probe, tuple[Array, Array]]:
    risk, columns = shared
    single, eps = columns.shape[1] == 1, epsilon(z)
    z = z + (shift[0] * columns[:, 0] if single else contract(shift, columns, 0, 1))
    value, slopes, curvatures = risk.derivatives(z)
    bend, blur = jnp.maximum(curvatures, 0), 4 * eps * (jnp.abs(z) + jnp.abs(risk.offset) + jnp.sum(jnp.abs(shift)))

    def along(rows: Array, columns: Array) -> Array:
        return inner(rows, columns[:, 0])[None] if single else contract(rows, columns, 0, 0)

    hessian = along(bend, columns**2)[None] if single else contract(columns * bend[:, None], columns, 0, 0)
    noise = 2 * along(4 * eps * jnp.abs(slopes) + bend * blur, jnp.abs(columns))
    sizes = jnp.sum(jnp.abs(slopes)), jnp.sum(bend), inner(bend, (blur / 4) ** 2)
    probe = Probe(value, along(slopes, columns), hessian, noise, *sizes, _is_honest(risk, z, slopes, curvatures))
    return probe, (z, slopes)


def _is_honest(risk: Risk, z: Array, slopes: Array, curvatures: Array) -> Array:
    loss, slack = risk.loss, epsilon(z) ** 0.5
    if has_conjugate(loss) or not loss.convex:
        return jnp.array(True)
    broken = curvatures < -slack * (jnp.abs(slopes) + risk.weights)
    if loss.lower_bound is not None:
        size = (
            1
            + jnp.abs(loss.lower_bound)
            + sum(jnp.sum(jnp.abs(y.reshape(len(z), -1)), 1) for y in jax.tree.leaves(risk.y))
        )
        broken |= risk.samples(z) < loss.lower_bound - slack * size
    return ~jnp.any(broken & (risk.weights > 0))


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


def settle(problem: LinearProblem, x: Array, z: Array = None) -> Settled:
    """Damped Newton steps on the free coordinates of x, which is in the centred coordinates and predicts z."""
    assert problem.free is not None
    xp, eps, design, (columns, to_x, resolved) = namespace(x), epsilon(x), problem.design, problem.free
    z = problem.predictions(x) if z is None else z

    def evaluate(shift: Array) -> tuple[Probe, tuple[Array, Array]]:
        probe, rows = _probe((problem.risk, columns), z, shift)
        return fetch(probe), rows

    def unfinished(search: _Search) -> Array:
        return (
            ~_is_optimal(search.probe)
            & (search.steps < MAX_STEPS)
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

    shift, width = xp.zeros((*x.shape[:-1], len(to_x)), x.dtype), 1 + largest(x * design.scale)
    # A compiled loop starts from a blank probe and a step of zero, so that it holds the only copy of the loss.
    traced = is_traced(x)
    probe, rows = blank(evaluate, shift) if traced else evaluate(shift)
    first = _Search(shift, probe, rows, 1e6 * width, 0)
    shift, probe, (z, slopes), _, _ = while_loop(lambda s: unfinished(s) | traced & (s.steps == 0), iterate, first)
    x = x + (shift * to_x[0] if len(to_x) == 1 else product(shift, to_x))
    remainder = -inner(probe.grad, _newton_step(probe, width))
    return Settled(x, z, fetch(design.transposed_times(slopes)), probe, _is_optimal(probe) & resolved, remainder)
