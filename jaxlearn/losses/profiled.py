"""The risk of a loss with fitted parameters, minimized over those parameters for each z.

Solvers then see a loss that couples the rows. It is convex if the loss is jointly convex in z and its parameters.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlearn.losses.coupled import CoupledRisk
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Count, Flag, Matrix, Predictions, Scalar, Vector
from jaxlearn.numerics.lanes import batched_like, select
from jaxlearn.numerics.linalg import epsilon, inner, largest, product
from jaxlearn.numerics.trees import constant

MAX_STEPS = 100
LONGEST_STEP = 2.0  # the longest Newton step in the logarithm of a positive parameter


class _HessianParts(NamedTuple):
    curvatures: Predictions  # in z, with the parameters held
    couplings: Matrix  # the derivative of the slopes in each parameter
    inverse: Matrix  # of the Hessian in the parameters


class ProfiledRisk(CoupledRisk):
    """The parameters are one flat vector, with the logarithms of those that are positive.

    Attributes:
        order: how many derivatives of the best parameters are exact. Solvers need none.
    """

    order: int = eqx.field(static=True, default=0)

    def _start(self, z: Predictions) -> tuple[Vector, Callable[[Vector], dict[str, Array]], np.ndarray]:
        """The starting flat vector, a function from such a vector to the parameters, and a mask of the logarithms."""
        first, logs = self.loss._first_parameters(self.y, self._masked(z), self.weights), self.loss.fitted_positive
        first = {name: jnp.asarray(value, z.dtype) for name, value in constant(first).items()}
        flat, unravel = ravel_pytree({name: jnp.log(value) if name in logs else value for name, value in first.items()})
        is_log = np.concatenate([np.full(value.size, name in logs) for name, value in sorted(first.items())])

        def unpack(flat: Vector) -> dict[str, Array]:
            return {name: jnp.exp(value) if name in logs else value for name, value in unravel(flat).items()}

        return flat, unpack, is_log

    def _best(self, z: Predictions) -> tuple[Vector, Matrix, Callable[[Vector], Risk]]:
        """The best flat parameters, the inverse Hessian there, and a function from flat parameters to their risk."""
        first, unpack, is_log = self._start(z)

        def risk_at(flat: Vector) -> Risk:
            return Risk(self.loss._with_parameters(unpack(flat)), self.y, self.weights, self.offset)

        best, inverse = constant(newton_minimum(lambda flat: risk_at(flat)(z), first, is_log))
        for _ in range(self.order):  # each step leaves the value as it is, and makes one more derivative exact
            slope = jax.grad(lambda flat: risk_at(flat)(z))(best)
            best = best - product(slope - constant(slope), inverse)
        return best, inverse, risk_at

    def parameters(self, z: Predictions) -> dict[str, Array]:
        return self._start(z)[1](self._best(z)[0])

    def _held(self, z: Predictions) -> Risk:
        best, _, risk_at = self._best(z)
        return risk_at(best)

    def __call__(self, z: Predictions) -> Scalar:
        return self._held(z)(z)

    def value_and_slopes(self, z: Predictions) -> tuple[Scalar, Predictions]:
        return self._held(z).value_and_slopes(z)

    def derivatives(self, z: Predictions) -> tuple[Scalar, Predictions, Predictions]:
        """The risk, its slopes, and its curvatures with the parameters fixed, which are at least the true ones."""
        return self._held(z).derivatives(z)

    def linearized(self, z: Predictions, to_rounding: bool = False) -> _HessianParts:
        """Unless `to_rounding` is set, the inverse Hessian is from one step before the best parameters."""
        best, inverse, risk_at = self._best(z)
        if to_rounding:
            inverse = _inverse(jax.hessian(lambda flat: risk_at(flat)(z))(best), 0 * best)
        couplings = jax.jacfwd(lambda flat: risk_at(flat).value_and_slopes(z)[1])(best).T
        return _HessianParts(risk_at(best).derivatives(z)[2], jnp.where(jnp.isfinite(couplings), couplings, 0), inverse)

    def change_of_slopes(self, point: _HessianParts, shift: Predictions) -> Predictions:
        shift = shift.astype(point.curvatures.dtype)
        parameter_change = product(product(shift, point.couplings, 1), point.inverse)
        return point.curvatures * shift - product(parameter_change, point.couplings)

    def hessian_times(self, z: Predictions, shift: Predictions) -> Predictions:
        return self.change_of_slopes(self.linearized(z), shift)


class _ParameterSearch(NamedTuple):
    point: Vector
    value: Scalar
    step: Vector
    gain: Scalar  # the decrease that the step predicts
    inverse: Matrix
    length: Scalar
    going: Flag
    steps: Count


def newton_minimum(fn: Callable[[Vector], Scalar], start: Vector, is_log: np.ndarray) -> tuple[Vector, Matrix]:
    """Newton's method, to rounding. It gives NaN if it fails, since the slopes in z are right only at the minimum."""
    eps = epsilon(start)

    def with_slope(point: Vector) -> tuple[Vector, tuple[Scalar, Vector]]:
        value, slope = jax.value_and_grad(fn)(point)
        return slope, (value, slope)

    def iterate(last: _ParameterSearch) -> _ParameterSearch:
        point = last.point + last.length * last.step
        hessian, (value, slope) = jax.jacfwd(with_slope, has_aux=True)(point)
        inverse = _inverse(hessian, slope)
        step = -product(slope, inverse)
        step = step / jnp.maximum(largest(step * is_log) / LONGEST_STEP, 1)
        gain, is_level = -inner(slope, step), abs(value - last.value) <= eps**0.6 * abs(value)
        is_better = jnp.isfinite(value + gain) & jnp.where(is_level, gain < last.gain, ~(value >= last.value))
        # Steps that do not shrink mean an optimum at infinity, such as a dispersion of zero. Lengthen them.
        is_far = (inner(step, last.step) > 0.7 * inner(last.step, last.step)) & (last.steps > 0)
        length = jnp.where(is_far, 2 * jnp.maximum(last.length, 1), 1)
        new = last._replace(point=point, value=value, step=step, gain=gain, inverse=inverse, length=length)
        new = select(is_better, new, last._replace(length=last.length / 4))
        going = (new.gain > eps * abs(new.value)) & (new.length > eps) & (last.steps < MAX_STEPS)
        return new._replace(going=going, steps=last.steps + 1)

    nan, size = jnp.full((), np.nan, start.dtype), len(start)
    first = _ParameterSearch(
        point=start,
        value=nan,
        step=0 * start,
        gain=nan,
        inverse=jnp.zeros((size, size), start.dtype),
        length=jnp.ones_like(nan),
        going=nan != 0,
        steps=jnp.int32(0),
    )
    last = jax.lax.while_loop(lambda search: search.going, iterate, batched_like(start, first))
    is_near = last.gain <= eps**0.75 * abs(last.value) + np.finfo(start.dtype).tiny ** 0.25
    is_small = largest(last.step) < eps**0.2 * (1 + largest(last.point))
    return jnp.where(is_near, last.point + last.step * is_small, np.nan), last.inverse


def _inverse(hessian: Matrix, slope: Vector) -> Matrix:
    """The inverse Hessian with its eigenvalues made positive, so that Newton steps descend."""
    floor = epsilon(slope) * (largest(hessian.ravel()) + largest(slope)) + np.finfo(slope.dtype).tiny
    if len(slope) == 1:
        return 1 / (abs(hessian) + floor)
    units = (abs(hessian.diagonal()) + floor * epsilon(slope)) ** -0.5
    values, vectors = jnp.linalg.eigh(hessian * units * units[:, None])
    vectors = vectors * units[:, None]
    return product(vectors / jnp.maximum(abs(values), epsilon(slope) ** 0.75), vectors, 1)
