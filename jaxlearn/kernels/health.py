"""Whether a kernel's matrix is symmetric and positive semi-definite, as a duality gap needs."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.kernels.base import Kernel
from jaxlearn.numerics.arrays import Count, Flag, Matrix, Scalar
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.status import Status


class Health(NamedTuple):
    finite: Flag
    symmetric: Flag
    definite: Flag

    @classmethod
    def sound(cls) -> "Health":
        return cls(finite=jnp.array(True), symmetric=jnp.array(True), definite=jnp.array(True))

    @classmethod
    def of(cls, kernel: Kernel, matrix: Matrix, intercept: bool, eps: Scalar | float) -> "Health":
        """`eps` is the precision that a precomputed matrix came in. Flaws within that precision are ignored."""
        if kernel.definite:
            return cls.sound()
        eps, top = jnp.maximum(eps, epsilon(matrix)).astype(matrix.dtype), abs(matrix).max()
        is_symmetric = abs(matrix - matrix.T).max() <= eps**0.5 * top
        # With an intercept the dual coefficients sum to zero, so only the doubly centred matrix must be definite.
        shifted = matrix - intercept * matrix[0, 0]  # or a large constant would round the means
        means = intercept * shifted.mean(axis=0)
        slack = 4 * eps * len(matrix) * top + jnp.finfo(matrix.dtype).tiny ** 0.5
        centred = shifted - means - (means - means.mean())[:, None] + slack * jnp.eye(len(matrix), dtype=matrix.dtype)
        return cls(jnp.isfinite(matrix).all(), is_symmetric, jnp.isfinite(jnp.linalg.cholesky(centred)[-1, -1]))

    def flagged(self, status: Count, gap: Scalar) -> tuple[Count, Scalar]:
        """A fit's status and gap, changed if the kernel's matrix is not symmetric or not positive semi-definite."""
        status = jnp.where(
            (status != Status.INVALID_INPUT.value) & jnp.logical_not(self.definite), Status.INDEFINITE.value, status
        )
        status = jnp.where(self.symmetric, status, Status.INVALID_INPUT.value)
        return status, jnp.where(self.definite & self.symmetric, gap, jnp.nan)
