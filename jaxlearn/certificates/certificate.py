"""The one definition of convergence."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Flag, Scalar, ScalarLike
from jaxlearn.status import Status

RUNNING = -1  # a status code that no result shows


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

    def verdict(self, tol: ScalarLike) -> Count:
        """CONVERGED, NOT_FINITE, INVALID_INPUT or RUNNING."""
        status = jnp.where(self.error <= tol, Status.CONVERGED.value, RUNNING)
        status = jnp.where(self.valid, status, Status.INVALID_INPUT.value)
        finite = jnp.isfinite(self.value) & jnp.isfinite(self.residual)
        return jnp.where(finite, status, Status.NOT_FINITE.value).astype(np.int32)


def relative(amount: Array, reference: ScalarLike) -> Scalar:
    """amount / reference, with 0 for an amount that is not positive, and never infinite for a finite amount."""
    ratio = jnp.minimum(amount / reference, np.finfo(amount.dtype).max)
    return jnp.where(amount <= 0, 0, jnp.where(jnp.isfinite(amount) & jnp.isfinite(reference), ratio, jnp.inf))
