"""The risk of a loss with fitted parameters, minimized over those parameters for each z.

Solvers then see a loss that couples the rows. It is convex if the loss is jointly convex in z and its parameters.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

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


class _Linearized(NamedTuple):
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
        first = {name: jnp.asarray(own, z.dtype) for name, own in constant(first).items()}
        flat, unravel = ravel_pytree({name: jnp.log(own) if name in logs else own for name, own in first.items()})
        is_log = np.concatenate([np.full(own.size, name in logs) for name, own in sorted(first.items())])
        return (
            flat,
            lambda flat: {name: jnp.exp(own) if name in logs else own for name, own in unravel(flat).items()},
            is_log,
        )

    def _best(self, z: Predictions) -> tuple[Vector, Matrix, Callable[[Vector], Risk]]:
        """The best flat parameters, the inverse Hessian there, and a function from flat parameters to their risk."""
        first, unpack, is_log = self._start(z)

        def held(flat: Vector) -> Risk:
            return Risk(self.loss._with_parameters(unpack(flat)), self.y, self.weights, self.offset)

        best, inverse = constant(_minimize(lambda flat: held(flat)(z), first, is_log))
        for _ in range(self.order):  # each step leaves the value as it is, and makes one more derivative exact
            slope = jax.grad(lambda flat: held(flat)(z))(best)
            best = best - product(slope - constant(slope), inverse)
        return best, inverse, held

    def parameters(self, z: Predictions) -> dict[str, Array]:
        return self._start(z)[1](self._best(z)[0])

    def _held(self, z: Predictions) -> Risk:
        best, _, held = self._best(z)
        return held(best)

    def __call__(self, z: Predictions) -> Scalar:
        return self._held(z)(z)

    def value_and_slopes(self, z: Predictions) -> tuple[Scalar, Predictions]:
        return self._held(z).value_and_slopes(z)

    def derivatives(self, z: Predictions) -> tuple[Scalar, Predictions, Predictions]:
        """The risk, its slopes, and its curvatures with the parameters fixed, which are at least the true ones."""
        return self._held(z).derivatives(z)

    def linearized(self, z: Predictions, to_rounding: bool = False) -> _Linearized:
        """Unless `to_rounding` is set, the inverse Hessian is from one step before the best parameters."""
        best, inverse, held = self._best(z)
        if to_rounding:
            inverse = _inverse(jax.hessian(lambda flat: held(flat)(z))(best), 0 * best)
        couplings = jax.jacfwd(lambda flat: held(flat).value_and_slopes(z)[1])(best).T
        return _Linearized(held(best).derivatives(z)[2], jnp.where(jnp.isfinite(couplings), couplings, 0), inverse)

    def change_of_slopes(self, point: _Linearized, shift: Predictions) -> Predictions:
        shift = shift.astype(point.curvatures.dtype)
        return point.curvatures * shift - product(
            product(product(shift, point.couplings, 1), point.inverse), point.couplings
        )

    def hessian_times(self, z: Predictions, shift: Predictions) -> Predictions:
        return self.change_of_slopes(self.linearized(z), shift)


class _Search(NamedTuple):
    point: Vector
    value: Scalar
    step: Vector
    gain: Scalar  # the decrease that the step predicts
    inverse: Matrix
    length: Scalar
    going: Flag
    steps: Count


def _minimize(fn: Callable[[Vector], Scalar], start: Vector, is_log: Any) -> tuple[Vector, Matrix]:
    """Newton's method, to rounding. It gives NaN if it fails, since no slope in z would be true then."""
    eps = epsilon(start)

    def with_slope(point: Vector) -> tuple[Vector, tuple[Scalar, Vector]]:
        value, slope = jax.value_and_grad(fn)(point)
        return slope, (value, slope)

    def iterate(last: _Search) -> _Search:
        point = last.point + last.length * last.step
        hessian, (value, slope) = jax.jacfwd(with_slope, has_aux=True)(point)
        inverse = _inverse(hessian, slope)
        step = -product(slope, inverse)
        step = step / jnp.maximum(largest(step * is_log) / LONGEST_STEP, 1)
        gain, is_level = -inner(slope, step), abs(value - last.value) <= eps**0.6 * abs(value)
        is_better = jnp.isfinite(value + gain) & jnp.where(is_level, gain < last.gain, ~(value >= last.value))
        # Steps that do not shrink are on their way to a bound, as to a dispersion of zero.
        is_far = (inner(step, last.step) > 0.7 * inner(last.step, last.step)) & (last.steps > 0)
        new = _Search(
            point, value, step, gain, inverse, jnp.where(is_far, 2 * jnp.maximum(last.length, 1), 1), *last[6:]
        )
        new = select(is_better, new, last._replace(length=last.length / 4))
        going = (new.gain > eps * abs(new.value)) & (new.length > eps) & (last.steps < MAX_STEPS)
        return new._replace(going=going, steps=last.steps + 1)

    nan, size = jnp.full((), np.nan, start.dtype), len(start)
    first = _Search(
        start, nan, 0 * start, nan, jnp.zeros((size, size), start.dtype), jnp.ones_like(nan), nan != 0, jnp.int32(0)
    )
    last = jax.lax.while_loop(lambda search: search.going, iterate, batched_like(start, first))
    is_near = last.gain <= eps**0.75 * abs(last.value) + np.finfo(start.dtype).tiny ** 0.25
    return jnp.where(
        is_near, last.point + last.step * (largest(last.step) < eps**0.2 * (1 + largest(last.point))), np.nan
    ), last.inverse


def _inverse(hessian: Matrix, slope: Vector) -> Matrix:
    """The inverse Hessian with its eigenvalues made positive, so that Newton steps descend."""
    floor = epsilon(slope) * (largest(hessian.ravel()) + largest(slope)) + np.finfo(slope.dtype).tiny
    if len(slope) == 1:
        return 1 / (abs(hessian) + floor)
    units = (abs(hessian.diagonal()) + floor * epsilon(slope)) ** -0.5
    values, vectors = jnp.linalg.eigh(hessian * units * units[:, None])
    vectors = vectors * units[:, None]
    return product(vectors / jnp.maximum(abs(values), epsilon(slope) ** 0.75), vectors, 1)
