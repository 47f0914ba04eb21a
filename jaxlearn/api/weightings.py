"""The paths of any number of weightings of the rows."""

import contextlib
import dataclasses
import operator
from collections.abc import Generator, Sequence

import jax
import numpy as np

from jaxlearn.api.concrete import concrete_paths
from jaxlearn.api.features import Explicit
from jaxlearn.api.grid import Grid
from jaxlearn.api.kernels import with_standardized_kernel
from jaxlearn.api.request import Request
from jaxlearn.api.traced import traced_paths
from jaxlearn.engine.routes import Route
from jaxlearn.kernels import Linear
from jaxlearn.numerics.programs import in_float64
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.results import Path


def fit_paths(request: Request, weightings: Sequence[np.ndarray], grid_from: int = 1) -> Generator[Path, None, None]:
    """One path for each weighting, in turn. A default grid starts where it suits the first `grid_from` of them.

    A weighting multiplies the data's weights. Later ones may be under way, so close this if it is left unfinished.
    """
    if isinstance(table := request.data.X, ShardedTable):
        data = dataclasses.replace(request.data.in_slots(table.rows, table.slots), X=table.array)
        slotted = [counts[table.rows] for counts in weightings]
        for path in fit_paths(dataclasses.replace(request, data=data), slotted, grid_from):
            of_rows = {name: getattr(path, name) for name in ("dual_coef", "bounded_support")}
            yield dataclasses.replace(path, **jax.tree.map(lambda array: array[..., table.slots], of_rows))
    elif request.mesh is not None and request.objective.kernel is None:  # it has become explicit columns
        with in_float64():
            data = dataclasses.replace(request.data, X=ShardedTable.of_shared(request.data.X, request.mesh))
        yield from fit_paths(dataclasses.replace(request, data=data, mesh=None), weightings, grid_from)
    elif narrow := request.narrowed:
        with contextlib.closing(fit_paths(request.within(narrow), weightings, grid_from)) as narrow_paths:
            yield from (narrow.widened(path, request.data.feature_names) for path in narrow_paths)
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
        yield from concrete_paths(request, weightings, grid_from)


def _has_own_space(request: Request) -> bool:
    """Whether each weighting must be fitted alone when its columns are standardized."""
    is_dual = request.route in (Route.DUAL, Route.FEATURES) and not request.objective.loss.smooth
    return is_dual or not isinstance(request.objective.kernel, Linear | None)
