"""The paths of any number of weightings of the rows, in batches that fit in memory."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from tqdm.auto import tqdm

from jaxlearn.api.concrete import Work
from jaxlearn.api.features import Explicit
from jaxlearn.api.grid import Grid
from jaxlearn.api.kernels import with_standardized_kernel
from jaxlearn.api.request import Request
from jaxlearn.api.routes import Route
from jaxlearn.api.traced import traced_paths
from jaxlearn.kernels import Linear
from jaxlearn.numerics.programs import in_float64
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.results import Path

PROGRESS_DELAY_SECONDS = 2.0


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
    elif request.standardize and _has_own_space(request) and len(weightings) > 1:
        for counts in weightings:
            (path,) = fit_paths(request, [counts])
            request = dataclasses.replace(request, lams=path.lams) if isinstance(request.lams, Grid) else request
            yield path
    elif request.standardize and not isinstance(request.objective.kernel, Linear | None):
        yield from fit_paths(with_standardized_kernel(request, weightings[0]), weightings)
    elif request.traced:
        paths = traced_paths(request, weightings, grid_from)
        yield from (paths._map_fits(operator.itemgetter(index)) for index in range(len(weightings)))
    elif request.route is Route.FEATURES:
        explicit = Explicit(request)
        for index, path in enumerate(fit_paths(explicit.request, weightings, grid_from)):
            yield explicit.lift(path, weightings[index])
    else:
        yield from _fit_batches(request, weightings, grid_from)


def _has_own_space(request: Request) -> bool:
    """Whether each weighting must be fitted alone when its columns are standardized."""
    is_dual = request.route in (Route.DUAL, Route.FEATURES) and not request.objective.loss.smooth
    return is_dual or not isinstance(request.objective.kernel, Linear | None)


def _fit_batches(request: Request, weightings: Sequence[np.ndarray], grid_from: int) -> Iterator[Path]:
    progress, total = request.progress, request.n_lams * len(weightings)
    style = {"disable": None, "delay": PROGRESS_DELAY_SECONDS} if progress is None else {"disable": not progress}
    with tqdm(total=total, unit="fit", desc="path", leave=False, miniters=0, **style) as bar:
        with in_float64():
            work = Work(request, weightings, bar)
            lams = work.default_lams(request.lams, grid_from) if isinstance(request.lams, Grid) else request.lams
        order = np.argsort(-lams, kind="stable")
        as_asked = slice(None) if np.all(np.diff(order) == 1) else np.argsort(order)
        for batch in work.batches:
            with in_float64():
                paths = work.solve(batch, lams[order])
            yield from (paths[group, as_asked] for group in range(len(set(batch))))
