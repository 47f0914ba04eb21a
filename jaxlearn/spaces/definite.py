"""Whether a kernel's matrix is symmetric and positive semi-definite, as a duality gap needs."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlearn.kernels import Kernel
from jaxlearn.linalg import epsilon
from jaxlearn.trees import Array, namespace


class Health(NamedTuple):
    finite: Array = np.True_
    symmetric: Array = np.True_
    definite: Array = np.True_

    @classmethod
    def of(cls, kernel: Kernel, matrix: Array, intercept: bool, eps: float) -> "Health":
        """`eps` is the precision that a precomputed matrix came in. Within it, both count as true."""
        if kernel.definite:
            return cls()
        eps, top = max(eps, epsilon(matrix)), abs(matrix).max()
        is_symmetric = abs(matrix - matrix.T).max() <= eps**0.5 * top
        return cls(top < np.inf, is_symmetric, _is_definite(matrix, intercept, 4 * eps * len(matrix) * top))


def _is_definite(matrix: Array, intercept: bool, slack: Array) -> Array:
    # With an intercept, beta sums to zero, and never meets the curvature along the constant.
    means, slack = intercept * matrix.mean(axis=0), slack + np.finfo(matrix.dtype).tiny ** 0.5
    matrix = matrix - means
    matrix -= (means - means.mean())[:, None]
    if namespace(matrix) is jnp:
        return jnp.isfinite(jnp.linalg.cholesky(matrix + slack * jnp.eye(len(matrix), dtype=matrix.dtype))).all()
    matrix[np.diag_indices_from(matrix)] += slack
    try:
        return np.isfinite(np.linalg.cholesky(matrix)[-1, -1])
    except np.linalg.LinAlgError:
        return np.False_
