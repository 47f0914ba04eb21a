"""Solving for the intercept and the unpenalized coefficients. A dual bound is false unless they are optimal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.coupled import CoupledRisk
from jaxlearn.losses.outputs import VectorRisk
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Count, Flag, Matrix, Predictions, Scalar, Vector
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import epsilon, inner, largest, product, solve_on
from jaxlearn.problems.linear import LinearProblem

Shift = Float[Array, "*outputs count"]  # a number for each output and each free column
MAX_STEPS = 200


class Probe(NamedTuple):
    """The risk at one point, and its derivatives along the basis of the free columns."""

    z: Predictions
    slopes: Predictions
    risk: Scalar
    grad: Shift
    hessian: Matrix
    noise: Shift  # in the gradient, from rounding
    slope_size: Scalar  # the mean absolute slope of the loss
    curvature: Scalar  # its mean curvature
    obeys_declarations: Flag  # no row contradicts the declared convexity or lower bound

    @classmethod
    def blank(cls, z: Predictions, shift: Shift) -> "Probe":
        zero, matrix = jnp.zeros((), z.dtype), jnp.zeros((shift.size, shift.size), z.dtype)
        return cls(
            z=z,
            slopes=z,
            risk=zero,
            grad=shift,
            hessian=matrix,
            noise=shift,
            slope_size=zero,
            curvature=zero,
            obeys_declarations=jnp.array(True),
        )


def _probe_at(risk: Risk, columns: Matrix, z: Predictions, shift: Shift) -> Probe:
    """The probe at z plus this shift along the columns."""
    eps = epsilon(z)
    z = z + (shift * columns[0] if len(columns) == 1 else product(shift, columns))
    z_error = 4 * eps * (jnp.abs(z) + jnp.abs(risk.offset) + jnp.sum(jnp.abs(shift), axis=-1, keepdims=True))
    if isinstance(risk, VectorRisk):
        value, slopes = risk.value_and_slopes(z)
        hessian, curvatures = _hessian_of_outputs(risk, columns, z)
        z_error = 2 * z_error.max(axis=0)
    else:
        value, slopes, curvatures = risk.derivatives(z)
        hessian = _along(jnp.maximum(curvatures, 0) * columns, columns)
    if isinstance(risk, CoupledRisk) and len(columns):
        hessian = _along(jax.vmap(lambda column: risk.hessian_times(z, column))(columns), columns)
    positive = jnp.maximum(curvatures, 0)
    noise = 2 * _along(4 * eps * jnp.abs(slopes) + positive * z_error, jnp.abs(columns))
    return Probe(
        z=z,
        slopes=slopes,
        risk=value,
        grad=_along(slopes, columns),
        hessian=hessian,
        noise=noise,
        slope_size=jnp.abs(slopes).sum(),
        curvature=positive.sum(),
        obeys_declarations=_obeys_declarations(risk, z, slopes, curvatures),
    )


def _along(rows: Array, columns: Matrix) -> Array:
    """The sum over a single column fuses with the loss, which a matrix product would not."""
    return inner(rows, columns[0])[..., None] if len(columns) == 1 else product(rows, columns, 1)


def _hessian_of_outputs(risk: VectorRisk, columns: Matrix, z: Predictions) -> tuple[Matrix, Predictions]:
    """The Hessian along the columns of every output, and the diagonal of the Hessian in z."""
    point, outputs = risk.linearized(z), len(z)
    blocks = risk.hessian_along(point, columns)
    if risk.loss._shift_invariant:  # add curvature along the flat direction, or rounding would set the step there
        blocks = blocks + jnp.trace(blocks, axis1=0, axis2=2)[:, None] / outputs**2
    return blocks.reshape(outputs * len(columns), outputs * len(columns)), risk.curvatures(point)


def _obeys_declarations(risk: Risk, z: Predictions, slopes: Predictions, curvatures: Predictions) -> Flag:
    loss, slack = risk.loss, epsilon(z) ** 0.5
    if has_conjugate(loss) or not loss.convex or isinstance(risk, CoupledRisk):
        return jnp.array(True)
    broken = curvatures < -slack * (jnp.abs(slopes) + risk.weights)
    broken = broken.any(axis=0) if loss.outputs else broken
    if loss.lower_bound is not None:
        targets = sum(jnp.sum(jnp.abs(y.reshape(len(y), -1)), 1) for y in jax.tree.leaves(risk.y))
        broken |= risk.samples(z) < loss.lower_bound - slack * (1 + jnp.abs(loss.lower_bound) + targets)
    return ~jnp.any(broken & (risk.weights > 0))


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
        trial = _probe_at(problem.risk, columns, z, search.shift + step)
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
        probe = _probe_at(problem.risk, columns, z, shift)
    remainder = -(probe.grad * _newton_step(probe, width)).sum()
    x = x + product(shift, problem.free.to_x).T.ravel()
    return PartialFit(x, design.rmv(probe.slopes), probe, _is_optimal(probe) & problem.free.resolved, remainder)
