"""Running a planned request on concrete arrays: its weightings in batches, side by side where the plan says so."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlearn.engine.batch import Batch
from jaxlearn.engine.drivers import Concrete, Progress
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.jobs import Job, at_rows, make_job
from jaxlearn.engine.plan import MAX_WEIGHTINGS, Plan
from jaxlearn.engine.planning import make_plan
from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.radius import ball_multiplier, within_radius
from jaxlearn.engine.reductions import Solved
from jaxlearn.engine.refusals import require_finite_start, require_in_range
from jaxlearn.engine.request import Request
from jaxlearn.engine.routes import Route
from jaxlearn.engine.structure import Structure
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.programs import fetch, one_blas_thread
from jaxlearn.numerics.streams import on_stream
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.status import Status

if TYPE_CHECKING:
    from tqdm import tqdm

PROGRESS_DELAY_SECONDS = 2.0


class _UnderWay(NamedTuple):
    batch: Batch
    progress: Progress | None = None  # on its first segment, once it has been started and launched


class Schedule:
    """The batches of one request, by their places in order."""

    def __init__(self, plan: Plan, request: Request) -> None:
        self._plan, self._request = plan, request
        self._weightings = _batched(len(request.weightings), plan.batch_size)
        self._job: dict[int, tuple[Job, np.ndarray]] = {}  # only the latest, by its first weighting
        self._under_way: dict[int, _UnderWay] = {}

    def batches(self) -> Generator[Solved, None, None]:
        request, is_parallel = self._request, self._plan.streams > 1
        with _progress_bar(request) as self._bar:
            with request.settings():
                lams = self._default_lams(request.lams) if isinstance(request.lams, Grid) else request.lams
            with one_blas_thread() if is_parallel else contextlib.nullcontext():
                for place in range(len(self._weightings)):
                    with request.settings():
                        solved = self._finish(place, lams)
                    yield solved

    def _prepare(self, place: int) -> Batch:
        indices = np.array(self._weightings[place])
        first = indices[0] - indices[0] % MAX_WEIGHTINGS
        if first not in self._job:
            self._job.clear()
            stop = min(first + MAX_WEIGHTINGS, len(self._request.weightings))
            self._job[first] = make_job(self._plan, self._request, range(first, stop))
        job, weights = self._job[first]
        return _checked_batch(self._request, job, weights[indices - first], self._bar.update)

    def _default_lams(self, grid: Grid) -> np.ndarray:
        """The grid that suits the first weightings. Their batches are kept for their paths, as far as they fit."""
        request, lambda_maxes = self._request, []
        places = [place for place, indices in enumerate(self._weightings) if indices[0] < request.grid_from]
        for place in reversed(places):
            if self._under_way and (len(self._under_way) + 1) * self._plan.batch_size > self._plan.in_memory:
                del self._under_way[max(self._under_way)]  # the one that is needed last
            batch, found = self._prepare(place).with_lambda_max()
            self._under_way[place], found = _UnderWay(batch), fetch(found)
            for lane, index in enumerate(self._weightings[place]):
                if index >= request.grid_from:
                    break
                if batch.findings.status[lane] == Status.PRECISION:  # the Gram matrix is too inexact, so use X
                    lambda_maxes.append(fetch(plain_batch(request, request.weightings[index]).with_lambda_max()[1]))
                else:
                    lambda_maxes.append(take_lanes(found, slice(lane, lane + 1)))
        return grid.lams(np.hstack([top.lam for top in lambda_maxes]), np.hstack([top.zeroes for top in lambda_maxes]))

    def _lams_of(self, place: int, lams: np.ndarray) -> np.ndarray:
        """A row of lambdas for each weighting of a batch."""
        request, indices = self._request, self._weightings[place]
        totals = request.counts(indices) @ request.data.weights if request.summed else np.ones(len(indices))
        return (lams / totals[:, None]).astype(request.dtype)

    def _take(self, place: int, lams: np.ndarray) -> _UnderWay:
        """Remove the batch from those under way, and start it if it is new."""
        batch, progress = self._under_way.pop(place) if place in self._under_way else _UnderWay(self._prepare(place))
        if progress is None:
            batch = batch.started(cast_floats(self._request.start, self._request.dtype), lams[0, 0])
        return _UnderWay(batch, progress)

    def _launch(self, place: int, lams: np.ndarray) -> bool:
        """Start a batch's next steps on its stream, and say whether its first segment is done."""
        batch_lams = self._lams_of(place, lams)
        batch, progress = self._take(place, batch_lams)
        with on_stream(1 + place % self._plan.streams):
            progress, is_done = batch.launch(batch_lams, progress)
        self._under_way[place] = _UnderWay(batch, progress)
        return is_done

    def _run_side_by_side(self, place: int, lams: np.ndarray) -> None:
        """Advance the batches from `place` on, up to two on each stream, until the one at `place` is done."""
        at_once = min(2 * self._plan.streams, self._plan.in_memory // self._plan.batch_size)
        later = range(place + 1, min(place + at_once, len(self._weightings)))
        for other in place, *later:
            if other not in self._under_way or self._under_way[other].progress is None:
                self._launch(other, lams)
        while not self._launch(place, lams):
            for other in later:
                self._launch(other, lams)

    def _finish(self, place: int, lams: np.ndarray) -> Solved:
        if self._plan.streams > 1:
            self._run_side_by_side(place, lams)
        batch_lams, weightings = self._lams_of(place, lams), tuple(dict.fromkeys(self._weightings[place]))
        batch, progress = self._take(place, batch_lams)
        solved = fetch(solve_batch(self._request, weightings, batch, batch_lams, progress))
        lam, fits = take_lanes((solved.lam, solved.fits), slice(len(weightings)))  # without the batch's padding
        return solved._replace(lam=lam, fits=fits)


def solve_batch(
    request: Request, weightings: Sequence[int], batch: Batch, lams: Numbers, launched: Progress | None = None
) -> Solved:
    """The paths of a started batch, under either driver."""
    if request.radius is not None and batch.job.plan.route is Route.DUAL:
        multiplier, fits = within_radius(
            batch, request.scalar(request.radius), cast_floats(request.start, request.dtype)
        )
        return Solved(weightings, fetch(multiplier)[None], fits)
    fits, state = batch.solve(lams, launched)
    if request.radius is not None:
        lams = fetch(ball_multiplier(batch.first(), state.runs, fits))[None]
    return Solved(weightings, lams, fits, state.runs and state.runs.trace)


def plain_batch(request: Request, weighting: np.ndarray) -> Batch:
    """One weighting, prepared with no shortcut. It must run within `request.settings()`."""
    plan, reduced = make_plan(request._replace(weightings=[weighting], shortcuts=False))
    return _checked_batch(reduced.request, *make_job(plan, reduced.request, [0]), lambda finished: None)


def whole_problem(request: Request) -> tuple[Prepared, bool]:
    """The problem on all rows and on the columns as they are, for its statistics; and whether it is ridge."""
    plain = request._replace(solver=None, start=None)
    return plain_batch(plain, np.ones(len(request.data.weights))).first(), Structure.of(plain).is_ridge


def _checked_batch(request: Request, job: Job, weights: Numbers, report: Callable[[int], object]) -> Batch:
    """Prepare the weightings, and raise a ValueError if that reveals bad input."""
    driver = Concrete(job.plan.budget, lambda finished: report(len(weights) * finished))
    batch = Batch.of(job, driver, at_rows(request, weights, 1), np.ones(len(weights), bool))
    findings = fetch(batch.findings)
    is_resolved = findings.status != Status.PRECISION
    require_in_range(findings.column_sizes[is_resolved], request.data.feature_names)
    require_finite_start(findings.starts_finite[is_resolved], request.objective.model is not None)
    return batch._replace(findings=findings).specialized()


def _batched(count: int, size: int) -> list[tuple[int, ...]]:
    """Batches of one size, so that they share their programs. A short one repeats its last weighting."""
    batches = []
    for first in range(0, count, MAX_WEIGHTINGS):
        stop = min(first + MAX_WEIGHTINGS, count)
        batches += [tuple(min(start + lane, stop - 1) for lane in range(size)) for start in range(first, stop, size)]
    return batches


def _progress_bar(request: Request) -> "tqdm":
    """By default it shows only on a long run at a terminal."""
    from tqdm.auto import tqdm

    is_hidden, delay = (None, PROGRESS_DELAY_SECONDS) if request.progress is None else (not request.progress, 0)
    total = request.n_lams * len(request.weightings)
    return tqdm(total=total, unit="fit", desc="path", leave=False, miniters=0, disable=is_hidden, delay=delay)
