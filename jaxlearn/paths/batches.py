"""The paths of any number of weightings of the rows, in batches that fit in memory."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from scipy import sparse
from tqdm.auto import tqdm

from jaxlearn import hardware
from jaxlearn.design.sharded import ShardedTable
from jaxlearn.kernels import Linear
from jaxlearn.lanes import in_float64
from jaxlearn.paths import compress
from jaxlearn.paths.blocks import Limits
from jaxlearn.paths.dual import DualWork
from jaxlearn.paths.engine import Engine, Method, block_width
from jaxlearn.paths.grid import Grid, Top
from jaxlearn.paths.kernels import Explicit, with_standardized_kernel
from jaxlearn.paths.kinked import KinkedWork
from jaxlearn.paths.request import Request
from jaxlearn.penalties.sums import is_ridge
from jaxlearn.problems.linear import SMALL_HESSIAN, largest_hessian
from jaxlearn.results import Path
from jaxlearn.solvers import ProximalNewton
from jaxlearn.solving.driver import read_max_iter
from jaxlearn.solving.routes import Route, choose_solver
from jaxlearn.status import Status

PROGRESS_DELAY_SECONDS = 2.0
MAX_GROUPS = 64
LANE_CELLS = 1 << 23  # in each of the dozen arrays that hold a number for every lane, and every row or column
GROUP_CELLS = 1 << 25  # in each of the few that hold a Hessian, a factorization or a whole path for every group


def fit_paths(request: Request, weightings: Sequence[np.ndarray], grid_from: int = 1) -> Iterator[Path]:
    """One path for each weighting, in turn. A default grid starts where it suits the first `grid_from` of them.

    A weighting multiplies the data's weights.
    """
    if isinstance(table := request.data.X, ShardedTable):
        data = dataclasses.replace(request.data.in_slots(table.rows, table.slots), X=table.array)
        slotted = [counts[table.rows] for counts in weightings]
        for path in _fit_batches(dataclasses.replace(request, data=data), slotted, grid_from):
            of_rows = {name: getattr(path, name) for name in ("dual_coef", "bounded_support")}
            yield dataclasses.replace(path, **jax.tree.map(lambda array: array[..., table.slots], of_rows))
    elif (
        request.objective.kernel is not None
        and request.standardize
        and not isinstance(request.objective.kernel, Linear)
    ):
        for counts in weightings:  # each has a kernel of its own
            (path,) = fit_paths(with_standardized_kernel(request, counts), [counts])
            request = dataclasses.replace(request, lams=path.lams) if isinstance(request.lams, Grid) else request
            yield path
    elif request.route is Route.FEATURES:
        explicit = Explicit(request)
        for index, path in enumerate(fit_paths(explicit.request, weightings, grid_from)):
            yield explicit.lift(path, weightings[index])
    else:
        yield from _fit_batches(request, weightings, grid_from)


def _fit_batches(request: Request, weightings: Sequence[np.ndarray], grid_from: int) -> Iterator[Path]:
    progress, total = request.progress, request.n_lams * len(weightings)
    style = {"disable": None, "delay": PROGRESS_DELAY_SECONDS} if progress is None else {"disable": not progress}
    with tqdm(total=total, unit="fit", desc="path", leave=False, miniters=0, **style) as bar:
        kind: Any = {Route.DUAL: DualWork, Route.SPLIT: KinkedWork}.get(request.route, _Work)
        work, lams = kind(request, weightings, bar), request.lams
        if isinstance(lams, Grid):
            with in_float64():
                lams = work.default_lams(lams, grid_from)
        order = np.argsort(-lams, kind="stable")
        as_asked = slice(None) if np.all(np.diff(order) == 1) else np.argsort(order)
        for batch in work.batches:
            with in_float64():
                paths = work.solve(batch, lams[order])
            yield from (paths[group, as_asked] for group in range(len(set(batch))))


class _Work:
    def __init__(self, request: Request, weightings: Sequence[np.ndarray], bar: tqdm) -> None:
        self.request, self.weightings, self.bar = request, weightings, bar
        self.methods = _methods(request)
        max_iter = read_max_iter(request.max_iter, self.methods[-1].solver)
        self.limits = Limits(request.tol, request.aim, max_iter, bar.update)
        self.batches = _batches(len(weightings), _most_groups(request, self.methods[0]))
        self.kept: dict[tuple[int, ...], Engine] = {}  # the one that set the grid

    def _engine(self, batch: tuple[int, ...], n_lams: int, method: Method) -> Engine:
        counts = np.array([self.weightings[index] for index in batch], float)
        return Engine(self.request, counts, n_lams, method, self.limits)

    def default_lams(self, grid: Grid, count: int) -> np.ndarray:
        tops: list[Top] = []
        for batch in reversed([batch for batch in self.batches if batch[0] < count]):
            self.kept.clear()
            engine = self.kept[batch] = self._engine(batch, grid.n_lams, self.methods[0])
            wanted = np.array(batch) < count
            tops += engine.tops(np.flatnonzero(wanted & engine.prepared.resolved))
            for index in np.array(batch)[wanted & ~engine.prepared.resolved]:
                tops += self._engine((index,), grid.n_lams, self.methods[-1]).tops(np.zeros(1, int))
        data = self.request.data
        return grid.lams(tops, tall=np.count_nonzero(data.weights) > data.X.shape[1])

    def solve(self, batch: tuple[int, ...], lams: np.ndarray) -> Path:
        """What the first method leaves of a group, the others take in turn, with that group alone."""
        lams = self.request.lams_of([self.weightings[index] for index in batch], lams)
        engine = self.kept.pop(batch, None) or self._engine(batch, lams.shape[1], self.methods[0])
        self.bar.total += lams.shape[1] * (len(batch) - len(set(batch)))
        paths, resolved = engine.solve(lams), engine.prepared.resolved
        del engine  # and its copy of X
        for group, index in enumerate(dict.fromkeys(batch)):
            for method in self.methods[int(resolved[group]) :]:
                left = ~paths.converged[group] & (paths.status[group] != Status.INVALID_INPUT)
                if left.any():
                    self.bar.total += int(left.sum())
                    again = self._engine((index,), int(left.sum()), method).solve(lams[None, group, left])
                    for old, new in zip(jax.tree.leaves(paths), jax.tree.leaves(again), strict=True):
                        old[group, left] = new[0]
        return paths


def _methods(request: Request) -> list[Method]:
    """The fastest method first, and after a shortcut the plain one: Newton steps on the data as given."""
    objective, X = request.objective, request.data.X
    chosen = request.solver or (choose_solver(objective, None) if isinstance(X, np.ndarray) else ProximalNewton())
    methods = [Method(chosen)]
    if request.solver is None and type(chosen) is not ProximalNewton:
        methods.append(Method(ProximalNewton()))
    # An SVD of X has more digits than one of its Gram matrix. That matters at lam = 0.
    positive = isinstance(request.lams, Grid) or request.lams.all()
    suits = type(chosen) is ProximalNewton or (request.solver is None and positive)
    if suits and compress.is_worthwhile(objective.loss, X):
        methods.insert(0, Method(chosen, compressed=True))
    return methods


def _most_groups(request: Request, method: Method) -> int:
    X, outputs = request.data.X, request.objective.loss.outputs or 1
    n, p = X.shape
    rows = p if method.compressed else n
    lane = max(block_width(compressed=False) * (rows + p) * outputs, n)
    hessian = min(p * outputs, max(2 * rows, SMALL_HESSIAN), largest_hessian(sparse.issparse(X))) ** 2
    factorizes = is_ridge(request.objective.penalty) and isinstance(X, np.ndarray)
    factors = 4 * rows * p if factorizes and (type(method.solver) is not ProximalNewton or p > n) else 0
    group, room = max(hessian, factors, method.compressed * p * p, request.n_lams * p * outputs), hardware.room()
    return int(np.clip(min(room * LANE_CELLS // lane, room * GROUP_CELLS // group), 1, MAX_GROUPS))


def _batches(count: int, most: int) -> list[tuple[int, ...]]:
    """They have one size, so that they share their programs. The last repeats its last weighting if it must."""
    size = -(-count // -(-count // most))
    return [tuple(min(first + i, count - 1) for i in range(size)) for first in range(0, count, size)]
