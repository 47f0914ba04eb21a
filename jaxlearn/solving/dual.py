"""From an objective to its dual problem, and from that problem's solution to a fit. It runs on the host or traced."""

from typing import Any, NamedTuple

import numpy as np

from jaxlearn.certificates.dual import Point
from jaxlearn.kernels import Precomputed, tiles
from jaxlearn.lanes import wide
from jaxlearn.layout import Layout
from jaxlearn.losses import HardMargin
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.risk import Risk
from jaxlearn.objective import Objective
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import split
from jaxlearn.problems.dual import BoxProblem, DualProblem, SmoothProblem
from jaxlearn.results.basis import Basis
from jaxlearn.solvers import Solver
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.spaces.base import Space, placed
from jaxlearn.spaces.columns import Columns
from jaxlearn.spaces.definite import Health
from jaxlearn.spaces.hilbert import Blockwise, Stored
from jaxlearn.spaces.landmarks import draw_rows
from jaxlearn.status import Status
from jaxlearn.trees import Array, namespace

CHECKED_ROWS = 2048  # of a kernel whose matrix is too large to check whole


def ridge_weights(objective: Objective, features: int, dtype: Any) -> Array:
    """The l2 with penalty(w) = sum_j l2_j w_j^2 / 2."""
    penalty = split(objective.penalty, Layout(np.zeros(features)), dtype).proximal
    assert isinstance(penalty, Elastic)
    return penalty.l2


class Embedding(NamedTuple):
    """A space in which the penalty is strength * |w|^2 / 2.

    Attributes:
        units, mean: for a linear model, coef is w * units, and the space's columns lack this mean.
        basis: for a kernel.
    """

    space: Space
    strength: Array
    units: Array = None
    mean: Array = None
    basis: Basis | None = None
    health: Health = Health()

    @classmethod
    def of_columns(cls, matrix: Any, mean: Array, scale: Array, l2: Array, divisor: Array = 1.0) -> "Embedding":
        """`matrix`, its `mean` and its `scale` are those of X over `divisor`."""
        strength = l2.max()
        gains = (strength / l2) ** 0.5
        if namespace(gains) is not np or np.any(gains != 1):
            matrix = matrix * gains
        space = Columns(((scale * gains) ** 2).sum(), placed(matrix), scale * gains)
        return cls(space, strength, gains / divisor, mean * gains)

    @classmethod
    def of_kernel(cls, objective: Objective, X: Any, solver: Solver, room: int, eps: float) -> "Embedding":
        kernel, n, intercept = objective.kernel, X.shape[0], objective.intercept
        assert kernel is not None
        basis = Basis(kernel, None if isinstance(kernel, Precomputed) else X)
        space: Space
        # Decomposition needs only parts of the matrix, unless the whole must be checked.
        if basis.rows is None or (n <= room and not (isinstance(solver, Decomposition) and kernel.definite)):
            checked = X if basis.rows is None else tiles.matrix(kernel, X, X)
            space = Stored.of(checked, intercept)
        else:
            space = Blockwise.of(kernel, X, intercept, room)
        if n > room and not kernel.definite:
            sample = draw_rows(np.ones(n), CHECKED_ROWS, 0)
            checked = X[sample[:, None], sample] if basis.rows is None else tiles.matrix(kernel, X[sample], X[sample])
        health = Health() if kernel.definite else Health.of(kernel, checked, intercept, eps)
        return cls(space, ridge_weights(objective, 1, X.dtype)[0], basis=basis, health=health)

    def problem(self, objective: Objective, risk: Risk, lam: Array) -> DualProblem:
        kind = BoxProblem if isinstance(objective.loss, Piecewise) else SmoothProblem
        return kind.of(self.space, self.health.definite, risk, lam * self.strength, objective.intercept)

    def fields(self, problem: DualProblem, point: Point, status: Array) -> dict[str, Any]:
        """Those of a result, bar its lam and its count of iterations."""
        xp, has_run = namespace(point.x), status != Status.INVALID_INPUT.value
        status = xp.where(has_run & point.infeasible, Status.INFEASIBLE.value, status).astype(np.int32)
        exists = has_run & ~point.infeasible
        beta, w = (xp.where(wide(exists), array, np.nan) + 0.0 for array in (point.x, point.w))
        intercept = xp.where(exists, point.intercept, np.nan) + 0.0
        value, gap, residual = point.certificate[:3]
        value, gap = xp.where(point.infeasible, np.inf, value), xp.where(point.infeasible, np.nan, gap)
        # Negative curvature within the rounding of K passes its check, yet a small enough lam exploits it.
        bent = has_run & (point.norm < -problem.space.blur(point.w) * abs(point.x).sum(axis=-1)) & ~point.infeasible
        status, gap = xp.where(bent, Status.INDEFINITE.value, status).astype(np.int32), xp.where(bent, np.nan, gap)
        fields = dict(coef=None, intercept=intercept, value=value, gap=gap, residual=residual, status=status)
        if self.basis is None:
            fields |= dict(coef=w * self.units, intercept=intercept - problem.intercept * (w * self.mean).sum(axis=-1))
        if isinstance(problem, BoxProblem):
            margin = xp.where(exists & problem.definite, 2 / xp.sqrt(abs(point.norm)), np.nan)
            fields |= dict(bounded_support=problem.is_bounded(beta), margin=margin if problem.margin else None)
        return fields | dict(dual_coef=beta, basis=self.basis)


def is_hard(objective: Objective) -> bool:
    return isinstance(objective.loss, HardMargin)
