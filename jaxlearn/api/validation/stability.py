"""Stability selection: how often each column is selected in random halves of the rows."""

import contextlib
from typing import Any

import numpy as np
from jax.sharding import Mesh
from sklearn.utils import check_random_state

from jaxlearn.alignment import check_indexes
from jaxlearn.api.placement import place
from jaxlearn.api.processes import from_first, spans_processes
from jaxlearn.api.reporting import Report
from jaxlearn.api.request import read_request
from jaxlearn.api.training import Training
from jaxlearn.api.unpenalized import free_columns
from jaxlearn.api.validation.folds import Weightings, as_random_state, read_folds
from jaxlearn.api.weightings import fit_paths
from jaxlearn.frames import spans_of
from jaxlearn.numerics import hardware
from jaxlearn.numerics.trees import at_least_one
from jaxlearn.objective import Objective
from jaxlearn.penalties import FusedLasso, Generalized, Nuclear, Penalty
from jaxlearn.penalties.sums import is_smooth, terms_of
from jaxlearn.results import Stability


def stability(
    objective: Objective,
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    n_subsamples: int = 100,
    groups: Any = None,
    random_state: Any = 0,
    n_lams: int = 30,
    lam_min_ratio: float = 0.05,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    solver: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> Stability:
    """Fit the path on many random halves of the rows, all at once, and count how often each column is selected.

    The halves come in complementary pairs, are stratified for labels and events, and keep each of `groups` together.
    They share the grid of the whole data. It is shorter than that of `path`, where in the end every column enters.
    The other arguments are those of `cross_validate`.

    >>> import jaxlearn as jl
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> stability(jl.Objective(jl.losses.Squared(), jl.penalties.L1()), X, y, n_subsamples=20).selected()
    ['bmi', 's5']
    """
    settings: dict[str, Any] = {"lams": lams, "n_lams": n_lams, "lam_min_ratio": lam_min_ratio}
    settings |= {"standardize": standardize, "solver": solver, "tol": tol, "max_iter": max_iter}
    count = at_least_one(n_subsamples, "n_subsamples")
    with hardware.beside(X):
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset, groups=groups)
        given = Training.of(objective, X, y, sample_weight, offset, settings, mesh)
        if not any(map(_selects, terms_of(objective.penalty))) or objective.kernel is not None:
            raise ValueError(f"stability needs a penalty that selects features, unlike that of '{objective}'")
        rows = {"y": given.y, "sample_weight": given.sample_weight, "offset": offset, "groups": groups}
        X, y, sample_weight, offset, groups = place(mesh, given.objective, given.X, settings, **rows)
        request = read_request(
            given.objective, X, y, sample_weight=sample_weight, offset=offset, progress=progress, **settings
        )
        if request.traced:
            raise ValueError("stability cannot be traced; give path a sample_weight of shape (subsamples, rows)")
        request.require_room(folds=count)

        def draw() -> list[Any]:
            rng = check_random_state(as_random_state(random_state))
            return [half for _ in range(0, count, 2) for half in read_folds(2, request, None, y, groups, rng)][:count]

        weightings = Weightings(from_first(draw) if spans_processes(mesh) else draw(), len(request.data.weights))
        p, report = request.data.X.shape[1], Report()
        spans = spans_of(request.data.feature_names or [f"x{j}" for j in range(p)])
        starts = [span.start for _, span in spans]
        is_free = np.logical_or.reduceat(np.isin(np.arange(p), free_columns(request.objective, p, 1.0)), starts)
        times, sizes = np.zeros((request.n_lams, len(spans))), np.zeros(request.n_lams)
        with contextlib.closing(fit_paths(request, weightings)) as paths:
            grid = report.add(next(paths), request).lams
            falling = np.argsort(-grid, kind="stable")
            for index, path in enumerate(paths, 1):
                coef = report.add(path, request, weightings[index]).coef[falling].reshape(len(grid), p, -1)
                selected = np.logical_or.reduceat((abs(coef) > 0).any(axis=-1), starts, axis=1)
                times += selected
                sizes += np.logical_or.accumulate(selected & ~is_free).sum(axis=1)
    report.warn()
    names = tuple(column.name for column, _ in spans)
    return Stability(grid[falling], times / count, sizes / count, names, int(is_free.sum()))


def _selects(term: Penalty) -> bool:
    return not (is_smooth(term) or term.constraint or isinstance(term, FusedLasso | Generalized | Nuclear))
