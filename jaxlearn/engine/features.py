"""A kernel as explicit columns, on which everything for linear models works."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.engine.state import Outcome
from jaxlearn.kernels import Kernel, Nystrom, Precomputed, tiles
from jaxlearn.kernels.health import Health
from jaxlearn.kernels.landmarks import whitening
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics.arrays import Indices, Mask, Matrix, Predictions, Scalar
from jaxlearn.numerics.linalg import product
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix
from jaxlearn.status import Status


def without_kernel(objective: Objective) -> Objective:
    return Objective(objective.loss, objective.penalty, intercept=objective.intercept)


def count_landmarks(kernel: Kernel, rows: int, max_rows: int) -> int:
    """An exact kernel has every row as a landmark."""
    count = min(kernel.n_landmarks, rows) if isinstance(kernel, Nystrom) else rows
    if count > max_rows:
        remedy = (
            "Several outputs, a loss not declared convex, lam = 0, a radius, cv='loo' and a chosen solver need all of "
            "it at once. Use kernels.Nystrom"
        )
        raise ValueError(
            f"the {count} x {count} kernel matrix must be factorized, and the memory budget allows {max_rows} x "
            f"{max_rows}. {'Use fewer landmarks' if isinstance(kernel, Nystrom) else remedy}, or raise sklearn's "
            "working_memory setting."
        )
    return count


def exact_kernel(kernel: Kernel) -> Kernel:
    return kernel.kernel if isinstance(kernel, Nystrom) else kernel


def landmark_rows(X: Rows, landmarks: Indices | None) -> Rows:
    return X if landmarks is None else tiles.take_rows(X, landmarks)


def explicit_columns(kernel: Kernel, X: Rows, landmarks: Rows, whitening: Matrix) -> Matrix:
    def of_tile(rows: Matrix) -> Matrix:
        return product(
            rows if isinstance(kernel, Precomputed) else exact_kernel(kernel)._block(rows, landmarks), whitening
        )

    return tiles.map_rows(of_tile, X, len(whitening))


class FeatureMap(NamedTuple):
    """The columns k(X, landmarks) @ whitening. Those of `Linear` are X itself, and it has no whitening.

    Attributes:
        left_out: the largest eigenvalue of an exact kernel's matrix that the columns lack.
    """

    whitening: Matrix | None = None
    left_out: Scalar | None = None
    health: Health | None = None

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Rows, used: Mask, eps: Scalar) -> "FeatureMap":
        """`eps` is the precision that a precomputed matrix came in."""
        if isinstance(kernel, Precomputed):
            gram = landmarks.toarray() if isinstance(landmarks, SparseMatrix) else landmarks
        else:
            gram = tiles.matrix(exact_kernel(kernel), landmarks, landmarks)
        gram = jnp.where(used & used[:, None], gram, 0)
        (columns, left_out), health = whitening(gram), Health.of(exact_kernel(kernel), gram, False, eps)
        return cls(columns * used[:, None], None if isinstance(kernel, Nystrom) else left_out, health)

    def lift(self, fit: Outcome, slopes: Predictions | None, strength: Scalar, tol: Scalar) -> Outcome:
        """Turn a fit on the columns into a kernel fit. `slopes` are those of a smooth risk; `strength` is lam * l2."""
        assert fit.coef is not None
        row_coef = fit.coef if self.whitening is None else product(self.whitening, fit.coef)
        if self.left_out is not None and slopes is not None:  # the landmarks are the rows
            # The dual value is lower with the whole kernel, by at most this.
            allowance = self.left_out * (slopes**2).sum() / (2 * strength)
            unsure = (allowance > 0.01 * tol * fit.value) & (fit.gap + allowance > tol * fit.value)
            status = jnp.where(unsure & (fit.status == Status.CONVERGED.value), Status.PRECISION.value, fit.status)
            fit = fit._replace(coef=None, dual_coef=row_coef, gap=fit.gap + allowance, status=status)
        else:
            beta = fit.dual_coef if slopes is None else -slopes.T * jnp.where(strength > 0, 1 / strength, jnp.nan)
            fit = fit._replace(coef=None, row_coef=row_coef, dual_coef=beta)
        status, gap = (self.health or Health.sound()).flagged(fit.status, fit.gap)
        return fit._replace(status=status, gap=gap)
