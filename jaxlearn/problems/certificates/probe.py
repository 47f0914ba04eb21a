"""The risk near one point, along the unpenalized columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.coupled import CoupledRisk
from jaxlearn.losses.outputs import VectorRisk
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Flag, Matrix, Predictions, Scalar
from jaxlearn.numerics.linalg import epsilon, inner, product

Shift = Float[Array, "*outputs count"]  # a number for each output and each free column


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


def probe_at(risk: Risk, columns: Matrix, z: Predictions, shift: Shift) -> Probe:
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
