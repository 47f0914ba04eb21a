"""A kernel as explicit columns, on which everything for linear models works. It runs on the host or traced."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxlearn.kernels import Kernel, Linear, Nystrom, Precomputed, tiles
from jaxlearn.lanes import wide
from jaxlearn.linalg import inner, product
from jaxlearn.objective import Objective
from jaxlearn.results.basis import Basis
from jaxlearn.results.fit import LinearResult
from jaxlearn.spaces.definite import Health
from jaxlearn.spaces.landmarks import draw_rows, whitening
from jaxlearn.status import Status
from jaxlearn.trees import Array, namespace

Fitted = TypeVar("Fitted", bound=LinearResult)

CHUNK_ROWS = 8192


def without_kernel(objective: Objective) -> Objective:
    return Objective(objective.loss, objective.penalty, intercept=objective.intercept)


def with_health(fit: Fitted, health: Health) -> Fitted:
    """Flag the fits of a kernel that is no inner product."""
    xp, has_run = namespace(fit.status, health), fit.status != Status.INVALID_INPUT.value
    status = xp.where(has_run & ~health.definite, Status.INDEFINITE.value, fit.status)
    status = xp.where(health.symmetric, status, Status.INVALID_INPUT.value).astype(np.int32)
    return dataclasses.replace(fit, status=status, gap=xp.where(health.definite & health.symmetric, fit.gap, np.nan))


class FeatureMap(NamedTuple):
    """The columns k(X, landmarks) @ whitening. An exact one has every row as a landmark.

    Attributes:
        left_out: the largest eigenvalue of an exact kernel's matrix that the columns lack.
    """

    basis: Basis
    landmarks: Array
    whitening: Array
    left_out: Array
    health: Health

    @classmethod
    def of(cls, kernel: Kernel, X: Any, weights: Array, room: int, eps: float) -> "FeatureMap":
        if isinstance(kernel, Linear):
            return cls(Basis(kernel, None), None, None, None, Health())
        exact, count, seed = not isinstance(kernel, Nystrom), X.shape[0], 0
        if isinstance(kernel, Nystrom):
            count, seed, kernel = min(kernel.n_landmarks, count), kernel.random_state, kernel.kernel
        if count > room:
            _refuse(count, room, exact)
        landmarks = np.arange(count) if exact else draw_rows(weights, count, seed)
        rows = None if isinstance(kernel, Precomputed) else X[landmarks]
        gram = X if rows is None else tiles.matrix(kernel, rows, rows)
        used = weights[landmarks] > 0
        gram = namespace(gram).where(used & used[:, None], gram, 0)
        health = Health.of(kernel, gram, False, eps)
        columns, left_out = whitening(gram)
        return cls(Basis(kernel, rows), landmarks, columns * used[:, None], left_out if exact else None, health)

    def columns(self, X: Any) -> Any:
        kernel, rows = self.basis.kernel, self.basis.rows
        if rows is None:
            return X if self.whitening is None else product(X, self.whitening)
        if namespace(X) is not np:
            return product(tiles.matrix(kernel, X, rows), self.whitening)
        columns = np.empty((X.shape[0], self.whitening.shape[1]))
        for first in range(0, len(columns), CHUNK_ROWS):
            part = slice(first, first + CHUNK_ROWS)
            np.matmul(tiles.matrix(kernel, X[part], rows), self.whitening, out=columns[part])
        return columns

    def lift(self, fit: Fitted, pulls: Array, strength: Array, tol: Array) -> Fitted:
        """The fit on the columns as one of the kernel.

        `pulls` is minus the risk's gradient in z, with the rows last, and `strength` multiplies |w|^2 / 2.
        """
        xp, outputs = namespace(fit.coef), fit._outputs
        coef = fit.coef.mT if outputs else fit.coef
        row_coef = coef if self.whitening is None else product(coef, self.whitening, 1)
        changes: dict[str, Any] = {"row_coef": row_coef.mT if outputs else row_coef}
        if self.left_out is not None:  # the landmarks are the rows
            # The dual value is lower with the whole kernel, by at most this.
            squares = inner(pulls, pulls).sum(axis=-1) if outputs else inner(pulls, pulls)
            allowance = self.left_out * squares / (2 * strength)
            unsure = (allowance > 0.01 * tol * fit.value) & (fit.gap + allowance > tol * fit.value) & fit.converged
            status = xp.where(unsure, Status.PRECISION.value, fit.status)
            changes = {"dual_coef": changes["row_coef"], "gap": fit.gap + allowance, "status": status}
        elif fit.dual_coef is None:
            units = xp.where(strength > 0, 1 / strength, np.nan)
            changes["dual_coef"] = (pulls * wide(wide(units))).mT if outputs else pulls * wide(units)
        return with_health(dataclasses.replace(fit, coef=None, basis=self.basis, **changes), self.health)


def _refuse(count: int, room: int, exact: bool) -> None:
    remedy = (
        "Several outputs, a loss not declared convex, lam = 0, a radius, cv='loo' and a chosen solver need all of it "
        "at once. Use kernels.Nystrom"
    )
    raise ValueError(
        f"the {count} x {count} kernel matrix must be factorized, and the memory budget allows {room} x {room}. "
        f"{remedy if exact else 'Use fewer landmarks'}, or raise sklearn's working_memory setting."
    )
