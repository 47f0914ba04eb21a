"""Paths through the dual. Every pair of a weighting and a lambda is a lane, and all lanes share one space."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from jaxlearn import hardware
from jaxlearn.certificates.dual import Point
from jaxlearn.lanes import join_lanes, take_lanes, wide
from jaxlearn.paths.grid import Grid
from jaxlearn.paths.kernels import centred_columns, kernel_inputs, require_sound
from jaxlearn.paths.request import Request
from jaxlearn.problems.build import risk_of
from jaxlearn.problems.dual import BoxProblem, DualProblem, SmoothProblem
from jaxlearn.results import Path
from jaxlearn.solvers.dual_finish import AscentThenNewton
from jaxlearn.solvers.dual_loop import finish
from jaxlearn.solving.driver import read_max_iter
from jaxlearn.solving.dual import Embedding, is_hard, ridge_weights
from jaxlearn.solving.features import with_health
from jaxlearn.solving.routes import choose_dual_solver
from jaxlearn.spaces.base import largest_matrix
from jaxlearn.spaces.rough import with_rough_matrix
from jaxlearn.status import Status
from jaxlearn.trees import cast_floats

BATCH_CELLS = 1 << 24  # in the dual coefficients of a batch's paths
# In each of the few dozen arrays of the lanes that run together. Products with K want many lanes. Newton steps on w
# gain less from company than from the answer at the lambda before.
WAVE_CELLS, PRIMAL_WAVE_CELLS = 1 << 21, 1 << 16


class DualWork:
    """Weightings go in batches, and a batch's lambdas in waves, each of which starts from the one before."""

    def __init__(self, request: Request, weightings: Sequence[np.ndarray], bar: tqdm) -> None:
        self.request, self.weightings, self.bar = request, weightings, bar
        self.objective, count, n = cast_floats(request.objective, float, np), len(weightings), len(request.data.weights)
        solver = choose_dual_solver(self.objective, request.solver, n, count * request.n_lams, largest_matrix())
        self.solver: Any = cast_floats(solver, float, np)
        self.max_iter = read_max_iter(request.max_iter, solver)
        # Standardized columns are one weighting's own.
        most = hardware.memory_factor() * min(BATCH_CELLS // request.n_lams, WAVE_CELLS) // n
        size = 1 if request.standardize else max(most, 1)
        self.batches = [tuple(range(first, min(first + size, count))) for first in range(0, count, size)]
        self.kept: dict[int, Embedding] = {}

    def _embedding(self, index: int) -> Embedding:
        key = index * self.request.standardize
        if key not in self.kept:
            self.kept.clear()
            self.kept[key] = self._of_kernel() if self.objective.kernel else self._of_columns(index)
            if not (self.kept[key].strength > 0 and np.isfinite(self.kept[key].space.variance)):
                raise ValueError(f"'{self.objective}' is solved through its dual, so L2 needs positive weights")
        return self.kept[key]

    def _of_kernel(self) -> Embedding:
        _, X, eps = kernel_inputs(self.request)
        embedding = Embedding.of_kernel(self.objective, X, self.solver, largest_matrix(), eps)
        require_sound(embedding.space.sizes**4 + embedding.space.variance, embedding.health)  # type: ignore[attr-defined]
        ascends = isinstance(self.solver, AscentThenNewton)
        return embedding._replace(space=with_rough_matrix(embedding.space)) if ascends else embedding

    def _of_columns(self, index: int) -> Embedding:
        data, p = self.request.data, self.request.data.X.shape[1]
        weights = self._weights(index) if self.request.standardize else data.weights
        if not weights.all():
            data.check_finite()
        matrix, mean, scale, divisor = centred_columns(
            data, weights, self.objective.intercept, self.request.standardize
        )
        return Embedding.of_columns(matrix, mean, scale, ridge_weights(self.objective, p, float), divisor)

    def _weights(self, index: int) -> np.ndarray:
        weights = self.weightings[index] * self.request.data.weights
        return weights / weights.sum()

    def _problem(self, embedding: Embedding, weights: np.ndarray, lams: np.ndarray) -> DualProblem:
        data = self.request.data
        return embedding.problem(self.objective, risk_of(self.objective.loss, data.y, weights, data.offset), lams)

    def default_lams(self, grid: Grid, count: int) -> np.ndarray:
        if is_hard(self.objective):
            return np.ones(1)
        embedding = self._embedding(0)
        problem = self._problem(embedding, self._weights(0)[None], 1 / embedding.strength[None])
        if isinstance(problem, SmoothProblem):  # as for a linear model
            curvature = self.solver.init(problem, 0 * problem.weights).response.curvature
            top = 10 * (curvature.sum() or 1.0)
        else:  # no prediction can then move by much more than the targets' spread
            top = 1 / problem.spread[0]
        return grid.lams(
            np.nan_to_num(top * embedding.space.variance / embedding.strength, posinf=0), np.False_, tall=True
        )

    def solve(self, batch: tuple[int, ...], lams: np.ndarray) -> Path:
        """The paths of these weightings over decreasing lambdas."""
        embedding, weights = self._embedding(batch[0]), np.array([self._weights(index) for index in batch])
        lams = self.request.lams_of([self.weightings[index] for index in batch], lams)
        cells = PRIMAL_WAVE_CELLS if embedding.space.prefers_primal else hardware.memory_factor() * WAVE_CELLS
        count = min(-(-lams.size * weights.shape[1] // cells), lams.shape[1])

        # Wave k has the lambdas k, k + count, k + 2 count, ..., so each lane follows its neighbour on the path.
        places, waves, last = np.arange(lams.size).reshape(lams.shape).T, [], None
        for first in range(count):
            lanes = places[first::count].ravel()
            problem = self._problem(embedding, weights[lanes // lams.shape[1]], lams.ravel()[lanes])
            self.solver.check(problem)
            state = self.solver.begin(problem, *_start(problem, last))
            point, status, n_iter = finish(
                self.solver, problem, state, self.request.aim, self.max_iter, self.bar.update
            )
            is_short = (status == Status.MAX_ITER) | (status == Status.PRECISION)
            status[is_short & (point.certificate.error <= self.request.tol)] = Status.CONVERGED
            fields = embedding.fields(problem, point, status) | {"basis": None}
            waves.append((lanes, Path(lam=lams.ravel()[lanes], n_iter=n_iter.astype(np.int32), **fields)))
            last = problem, point

        lanes, paths = join_lanes(waves)
        paths, data = take_lanes(paths, np.argsort(lanes).reshape(lams.shape)), self.request.data
        paths = dataclasses.replace(paths, basis=embedding.basis, labels=data.labels, feature_names=data.feature_names)
        return with_health(paths, embedding.health)


def _start(problem: DualProblem, last: tuple[DualProblem, Point] | None) -> tuple[np.ndarray, np.ndarray]:
    """A feasible beta and a w, from the first lanes of the wave before."""
    lanes = slice(len(problem.lam))
    if last is None:
        beta = np.zeros_like(problem.target if isinstance(problem, BoxProblem) else problem.weights)  # type: ignore[attr-defined]
        return beta, problem.space.combine(beta)
    before, point = last[0].lanes(lanes), take_lanes(last[1], lanes)
    usable = wide(np.isfinite(point.norm) & ~point.infeasible)
    beta, w = np.where(usable, point.x, 0), np.where(usable, point.w, 0)
    if isinstance(problem, BoxProblem) and isinstance(before, BoxProblem):
        bounded = before.is_bounded(beta)  # they move with their bounds, and the rest in proportion
        beta = beta * wide(np.where(bounded.any(axis=-1), before.lam / problem.lam, 1))
        beta = np.where(bounded, np.where(beta > 0, problem.upper, problem.lower), beta)
        beta = np.clip(beta, problem.lower, problem.upper)
    return beta, w
