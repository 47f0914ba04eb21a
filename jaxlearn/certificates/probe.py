"""The risk near one point, along the unpenalized columns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.lanes import compiled, tabulate
from jaxlearn.linalg import epsilon, inner, product
from jaxlearn.losses.base import has_conjugate
from jaxlearn.losses.coupled import CoupledRisk
from jaxlearn.losses.risk import Risk, VectorRisk
from jaxlearn.trees import Array


class Probe(NamedTuple):
    """The risk at one point, and its derivatives along the basis of the free columns, output by output."""

    risk: Array
    grad: Array
    hessian: Array
    noise: Array  # in the gradient, from rounding
    slope_size: Array  # the mean absolute slope of the loss
    curvature: Array  # its mean curvature
    rounding: Array  # what rounding z can add to the risk
    honest: Array  # no row contradicts the declared convexity or lower bound


@compiled
def probe_at(risk: Risk, columns: Array, z: Array, shift: Array) -> tuple[Probe, tuple[Array, Array]]:
    """Shift z along the columns. Also return the new z and the slopes there."""
    lanes, eps = shift.shape[:-1], epsilon(z)
    shift = shift.reshape(*z.shape[:-1], -1)
    z = z + (shift * columns[:, 0] if _is_single(columns) else product(shift, columns, 1))
    blur = 4 * eps * (jnp.abs(z) + jnp.abs(risk.offset) + jnp.sum(jnp.abs(shift), axis=-1, keepdims=True))
    if isinstance(risk, VectorRisk):
        value, slopes = risk.value_and_slopes(z)
        hessian, curvatures = _hessian_of_outputs(risk, columns, z)
        bend, blur = jnp.maximum(curvatures, 0), 2 * blur.max(axis=-2, keepdims=True)
    else:
        value, slopes, curvatures = risk.derivatives(z)
        bend = jnp.maximum(curvatures, 0)
        hessian = _bent_along(risk, columns, z) if isinstance(risk, CoupledRisk) else _twice_along(bend, columns)

    grad = _along(slopes, columns).reshape(*lanes, -1)
    noise = 2 * _along(4 * eps * jnp.abs(slopes) + bend * blur, jnp.abs(columns)).reshape(*lanes, -1)
    sizes = (rows.reshape(*lanes, -1).sum(axis=-1) for rows in (jnp.abs(slopes), bend, bend * (blur / 4) ** 2))
    honest = jnp.broadcast_to(_is_honest(risk, z, slopes, curvatures), lanes)
    return Probe(value, grad, hessian, noise, *sizes, honest), (z, slopes)  # type: ignore[call-arg]


@compiled
def head_start(risk: Risk, columns: Array, z: Array) -> Array:
    """The shift of two Newton steps along a single column, or 0 if they do not converge fast.

    They need no value of the loss and no error bounds, so together they cost less than one probe.
    """

    def step(z: Array) -> Array:
        _, slopes, curvatures = risk.derivatives(z)
        return -_along(slopes, columns) / _along(curvatures, columns**2)

    first = step(z.astype(jnp.float32))
    second = step(z + first * columns[:, 0])
    return jnp.where(abs(second) < 0.01 * abs(first), first + second, 0)


def _is_single(columns: Array) -> bool:
    """One column, common to all groups. Its products then fuse with the loss."""
    return columns.shape[1:] == (1,)


def _along(rows: Array, columns: Array) -> Array:
    return inner(rows, columns[:, 0])[..., None] if _is_single(columns) else product(rows, columns)


def _twice_along(rows: Array, columns: Array) -> Array:
    """columns' diag(rows) columns."""
    if columns.ndim > 2:
        columns_as_rows = columns.mT.reshape(len(columns), *(1,) * (rows.ndim - 2), *columns.mT.shape[-2:])
        return product(rows[..., None, :] * columns_as_rows, columns)
    return _along(rows[..., None, :] * columns.T, columns)


def _bent_along(risk: CoupledRisk, columns: Array, z: Array) -> Array:
    def one(column: Array) -> Array:
        return _along(risk.bend(z, jnp.broadcast_to(columns[..., column], z.shape)), columns)

    return jnp.moveaxis(tabulate(one, columns.shape[-1], z), 0, -1)


def _hessian_of_outputs(risk: VectorRisk, columns: Array, z: Array) -> tuple[Array, Array]:
    """The Hessian along the columns of every output, and the diagonal of the Hessian in z."""
    outputs = z.shape[-2]

    def one(output: Array) -> tuple[Array, Array]:
        couplings = risk.couplings(z, output)
        return _twice_along(couplings, columns), couplings[..., output, :]

    blocks, curvatures = tabulate(one, outputs, z)
    blocks = jnp.moveaxis(blocks, 0, -4)
    if risk.loss._shift_invariant:  # a step along the flat direction would be rounding over rounding
        blocks = blocks + jnp.trace(blocks, axis1=-4, axis2=-3)[..., None, None, :, :] / outputs**2
    size = outputs * columns.shape[-1]
    return blocks.swapaxes(-3, -2).reshape(*z.shape[:-2], size, size), jnp.moveaxis(curvatures, 0, -2)


def _is_honest(risk: Risk, z: Array, slopes: Array, curvatures: Array) -> Array:
    loss, slack = risk.loss, epsilon(z) ** 0.5
    if has_conjugate(loss) or not loss.convex or isinstance(risk, CoupledRisk):
        return jnp.array(True)
    broken = curvatures < -slack * (jnp.abs(slopes) + risk.like_z(risk.weights))
    broken = broken.any(axis=-2) if loss.outputs else broken
    if loss.lower_bound is not None:
        targets = sum(jnp.sum(jnp.abs(y.reshape(len(y), -1)), 1) for y in jax.tree.leaves(risk.y))
        broken |= risk.samples(z) < loss.lower_bound - slack * (1 + jnp.abs(loss.lower_bound) + targets)
    return ~jnp.any(broken & (risk.weights > 0), axis=-1)
