"""The concrete paths: checks, batches that fit in memory, and a second try where a shortcut fails."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxlearn.api.data import Data, require_in_range
from jaxlearn.api.dual_jobs import make_dual_job
from jaxlearn.api.grid import Grid
from jaxlearn.api.jobs import Weighted, make_job
from jaxlearn.api.request import Request
from jaxlearn.engine.batch import Batch, Job
from jaxlearn.engine.drivers import Concrete
from jaxlearn.engine.gram import Moments
from jaxlearn.engine.method import Scope
from jaxlearn.engine.plan import Structure
from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.routes import Route
from jaxlearn.numerics.programs import fetch, in_float64, one_blas_thread
from jaxlearn.numerics.streams import on_stream
from jaxlearn.operators.sharded import beside_rows
from jaxlearn.results import Path
from jaxlearn.results.basis import Basis
from jaxlearn.solvers import Direct
from jaxlearn.status import Status

PROGRESS_DELAY_SECONDS = 2.0
MAX_WEIGHTINGS = 64  # whose weights are in memory at one time


def concrete_paths(request: Request, weightings: Sequence[np.ndarray], grid_from: int) -> Iterator[Path]:
    progress, total = request.progress, request.n_lams * len(weightings)
    style = {"disable": None, "delay": PROGRESS_DELAY_SECONDS} if progress is None else {"disable": not progress}
    with tqdm(total=total, unit="fit", desc="path", leave=False, miniters=0, **style) as bar:
        with in_float64():
            work = _Work(request, weightings, bar)
            lams = work.default_lams(request.lams, grid_from) if isinstance(request.lams, Grid) else request.lams
        order = np.argsort(-lams, kind="stable")
        as_asked = slice(None) if np.all(np.diff(order) == 1) else np.argsort(order)
        with one_blas_thread() if work.streams > 1 else contextlib.nullcontext():
            for place, indices in enumerate(work.batches):
                with in_float64():
                    if work.streams > 1:
                        work.run_side_by_side(place, lams[order])
                    paths = work.solve(indices, lams[order])
                yield from (paths[index, as_asked] for index in range(len(set(indices))))


class _Work:
    """The batches of one call of `concrete_paths`. Use it with x64 on."""

    def __init__(self, request: Request, weightings: Sequence[np.ndarray], bar: tqdm) -> None:
        self.request, self.weightings, self.bar = request, weightings, bar
        self.jobs: dict[int, Weighted] = {}  # only the latest job, by its first weighting
        self.kept: dict[tuple[int, ...], Batch] = {}  # batches that set the grid or are still being solved
        self.basis: Basis | None = None
        self.batches: list[tuple[int, ...]] = []
        plan, count = self._job(0).job.plan, min(len(weightings), MAX_WEIGHTINGS)
        size = -(-count // -(-count // plan.weightings))
        for first in range(0, len(weightings), MAX_WEIGHTINGS):
            self.batches += _batches(first, min(first + MAX_WEIGHTINGS, len(weightings)), size)
        self.streams, self.in_memory = min(plan.streams, len(self.batches)), plan.in_memory

    def _counts(self, indices: Sequence[int]) -> np.ndarray:
        return np.array([self.weightings[index] for index in indices], float)

    def _job(self, index: int) -> Weighted:
        first = index - index % MAX_WEIGHTINGS
        if first not in self.jobs:
            self.jobs.clear()
            counts = self._counts(range(first, min(first + MAX_WEIGHTINGS, len(self.weightings))))
            make = make_dual_job if self.request.route is Route.DUAL else make_job
            self.jobs[first] = make(self.request, counts, self.request.n_lams)
        return self.jobs[first]

    def _batch(self, indices: tuple[int, ...]) -> Batch:
        job, weights, self.basis = self._job(indices[0])
        batch = checked_batch(job, weights[np.array(indices) % MAX_WEIGHTINGS], self.request.data, self.bar.update)
        if start := self.request.start:
            coef = np.zeros(
                (batch.prepared.divisor.shape[-1] // start.coef[0].size - job.model.intercept, *start.coef.shape[1:])
            )
            coef[: len(start.coef)] = start.coef
            batch.start_at(start._replace(coef=coef), np.min(self.request.lams))  # type: ignore[arg-type]
        return batch

    def _plain_batch(self, index: int, n_lams: int) -> Batch:
        job, weights, _ = make_job(self.request, self._counts([index]), n_lams, shortcuts=False)
        return checked_batch(job, weights, self.request.data, self.bar.update)

    def default_lams(self, grid: Grid, count: int) -> np.ndarray:
        tops: list[Any] = []
        for indices in reversed([indices for indices in self.batches if indices[0] < count]):
            if self.kept and (len(self.kept) + 1) * len(indices) > self.in_memory:
                del self.kept[max(self.kept)]  # drop the batch that is needed last
            batch = self.kept[indices] = self._batch(indices)
            for index, status, *top in zip(indices, batch.findings.status, *fetch(batch.lambda_max()), strict=True):
                if index < count:
                    is_resolved = status != Status.PRECISION
                    tops.append(top if is_resolved else fetch(self._plain_batch(index, 1).lambda_max()))
        data = self.request.data
        return grid.lams(
            *map(np.hstack, zip(*tops, strict=True)), tall=np.count_nonzero(data.weights) > data.X.shape[1]
        )

    def run_side_by_side(self, place: int, lams: np.ndarray) -> None:
        """Advance the batches from `place` on, up to two on each stream, until the one at `place` is finished."""

        def resume(place: int) -> bool:
            indices = self.batches[place]
            batch = self.kept[indices] = self.kept.get(indices) or self._batch(indices)
            with on_stream(1 + place % self.streams):
                return batch.resume(self._lams(indices, lams), int(np.sum(lams == 0)))

        later = range(
            place + 1, min(place + min(2 * self.streams, self.in_memory // len(self.batches[place])), len(self.batches))
        )
        for other in [place, *later]:
            if self.batches[other] not in self.kept or not self.kept[self.batches[other]].begun:
                resume(other)
        while resume(place):
            for other in later:
                resume(other)

    def _lams(self, indices: Sequence[int], lams: np.ndarray) -> Any:
        return self.request.lams_of([self.weightings[index] for index in indices], lams)

    def solve(self, indices: tuple[int, ...], lams: np.ndarray) -> Path:
        """The paths of one batch. Fits that a shortcut could not certify are solved again without it."""
        batch, lams = self.kept.pop(indices, None) or self._batch(indices), self._lams(indices, lams)
        paths, job = self._solve(batch, lams), batch.job
        del batch  # and its copy of X
        is_direct = isinstance(job.solver, Direct) and self.request.solver is None
        if not (is_direct or isinstance(job.table.X, Moments) or job.plan.method.scope is Scope.ROW_SPACE):
            return paths
        for place, index in enumerate(dict.fromkeys(indices)):
            left = ~paths.converged[place] & (paths.status[place] != Status.INVALID_INPUT)
            if left.any():
                self.bar.total += int(left.sum())
                again = self._solve(self._plain_batch(index, int(left.sum())), lams[None, place, left])
                for old, new in zip(jax.tree.leaves(paths), jax.tree.leaves(again), strict=True):
                    old[place, left] = new[0]
        return paths

    def _solve(self, batch: Batch, lams: Any) -> Path:
        data, relax = self.request.data, self.request.relax
        n, p = data.X.shape
        fields = batch.solve(lams, int(np.sum(lams[0] == 0)), None if relax == 1 else relax, relax == 0).fields()
        for name, size in {"coef": p, "dual_coef": n, "bounded_support": n}.items():
            fields[name] = None if fields[name] is None else fields[name][:, :, :size]
        return Path(lam=np.array(lams), basis=self.basis, **data.about, **fields)


def checked_batch(job: Job, weights: np.ndarray, data: Data, report: Any = lambda finished: None) -> Batch:
    """Prepare the weightings, and raise a ValueError if that reveals bad input."""
    count, valid = len(weights), np.ones(len(weights), bool)
    driver = Concrete(job.plan.budget, lambda finished: report(count * finished))
    batch = Batch(job, driver, beside_rows(data.X, weights, 1), valid)  # type: ignore[arg-type]
    batch.findings = sizes, is_finite, status, _ = fetch(batch.findings)
    is_used = status != Status.PRECISION
    require_in_range(sizes[is_used], data)
    if not is_finite[is_used].all():
        raise ValueError(
            "the loss or its derivative is not finite at the start, where every coefficient is zero. "
            "Check the scale of y and of the offset, and that the loss is defined at z = offset."
        )
    if batch.embedding is None:
        problem = batch.prepared.problem
        batch.prepared = batch.prepared._replace(problem=problem.with_proximal(problem.penalty.proximal.specialized()))
    return batch


def prepared_whole(request: Request) -> tuple[Prepared, bool]:
    """The problem on all rows and on the columns as they are, and whether it is ridge. It must run with x64 on."""
    plain, counts = dataclasses.replace(request, solver=None), np.ones((1, len(request.data.weights)))
    job, weights, _ = make_job(plain, counts, 1, shortcuts=False)
    return checked_batch(job, weights, request.data).first(), Structure.of(request.objective, job.model).is_ridge


def _batches(first: int, stop: int, size: int) -> list[tuple[int, ...]]:
    """Batches of one size, so that they share their programs. The last is padded by repeating its last weighting."""
    return [tuple(min(start + i, stop - 1) for i in range(size)) for start in range(first, stop, size)]
