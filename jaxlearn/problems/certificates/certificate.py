"""The one definition of convergence."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, CountLike, Flag, Scalar, ScalarLike
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.problems.gap_scale import GapScale
from jaxlearn.status import Status

FLOOR = 16  # a gap counts as zero within this many epsilons of the value plus the null model's value
RUNNING = -1  # a status code that no result shows
SKIPPED = -2  # nor this one, of a lane that a loop is to leave alone


def default_tol(dtype: np.dtype) -> float:
    return 1e-6 if dtype == np.float64 else 1e-4


class Certificate(NamedTuple):
    """What is known about one point.

    Attributes:
        error: the number that must reach `tol`: the gap less its rounding floor, over the value; or, without a gap,
            the residual in its stricter units.
        valid: nothing seen at this point contradicts what was declared about the loss.
    """

    value: Scalar
    gap: Scalar
    residual: Scalar
    error: Scalar
    valid: Flag

    @classmethod
    def unknown(cls, like: Array) -> "Certificate":
        """That of a point which has yet to be examined, in the shape and the dtype of `like`."""
        nan = jnp.full_like(like, jnp.nan)
        return cls(value=nan, gap=nan, residual=nan, error=nan, valid=jnp.ones(like.shape, bool))

    def verdict(self, tol: ScalarLike) -> Count:
        """CONVERGED, NOT_FINITE, INVALID_INPUT or RUNNING."""
        status = jnp.where(self.error <= tol, Status.CONVERGED.value, RUNNING)
        status = jnp.where(self.valid, status, Status.INVALID_INPUT.value)
        finite = jnp.isfinite(self.value) & jnp.isfinite(self.residual)
        return jnp.where(finite, status, Status.NOT_FINITE.value).astype(np.int32)


def final_status(status: CountLike, error: Scalar, tol: ScalarLike) -> Count:
    """A run may aim beyond its tolerance. If it ends short of that aim but within the tolerance, it has converged."""
    fell_short = (status == Status.MAX_ITER.value) | (status == Status.PRECISION.value)
    return jnp.where(fell_short & (error <= tol), Status.CONVERGED.value, status)


def relative(amount: Array, reference: ScalarLike) -> Scalar:
    """amount / reference, with 0 for an amount that is not positive, and never infinite for a finite amount."""
    ratio = jnp.minimum(amount / reference, np.finfo(amount.dtype).max)
    return jnp.where(amount <= 0, 0, jnp.where(jnp.isfinite(amount) & jnp.isfinite(reference), ratio, jnp.inf))


def gap_error(gap_scale: GapScale, size: Scalar, gap: Scalar, allowance: ScalarLike) -> Scalar:
    """The gap less its rounding floor, over the size of the objective.

    `allowance` is the part of the gap that covers rounding. For a nearly exact fit it can never be small relative to
    the value, so it is subtracted as long as it is negligible relative to the null model's value.
    """
    null = gap_scale.without_outliers()
    excused = jnp.minimum(4 * allowance, default_tol(gap.dtype) / 100 * null)
    return relative(gap - (FLOOR * epsilon(gap) * (size + null) + excused + gap_scale.null_error), size)


def primal_error(gap_scale: GapScale, value: Scalar, gap: Scalar, allowance: Scalar, residual: Scalar) -> Scalar:
    """The `error` of a gap that is a difference of two values, with their rounding. A NaN gap gives the residual."""
    reference, error = gap_scale.reference(value), gap_error(gap_scale, abs(value), gap, allowance)
    residual = jnp.maximum(residual, gap_error(gap_scale, reference, allowance, allowance))
    if gap_scale.ceiling is not None:  # the outliers' rounding may keep the gap too large, so a small residual counts
        beside_rest = gap_error(gap_scale, reference, gap + FLOOR * epsilon(gap) * abs(value), allowance)
        error = jnp.where(reference < abs(value), jnp.maximum(error, jnp.minimum(beside_rest, residual)), error)
    return jnp.where(jnp.isnan(gap), residual, error)


def with_allowance(gap: Scalar, allowance: Scalar) -> Scalar:
    """The gap plus its allowance for rounding. Under a smooth loss both are squared distances, so their roots add."""
    return (jnp.sqrt(jnp.maximum(gap, 0)) + jnp.sqrt(allowance)) ** 2
