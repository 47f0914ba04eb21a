"""Stability selection: how often each column is selected in random halves of the rows."""

from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from jaxlearn.annotations import ArrayLike, LabelsLike, Seed, SolverLike, TableLike, TargetsLike
from jaxlearn.api.reading import read_request
from jaxlearn.api.reporting import Report
from jaxlearn.api.room import room_of
from jaxlearn.api.unpenalized import free_columns
from jaxlearn.api.validation.folds import over_folds, read_folds
from jaxlearn.api.validation.shuffling import as_random_state
from jaxlearn.engine.request import Arguments, Request
from jaxlearn.frames import spans_of
from jaxlearn.numerics import hardware
from jaxlearn.numerics.trees import at_least_one
from jaxlearn.objective import Objective
from jaxlearn.penalties import FusedLasso, Generalized, Nuclear, Penalty
from jaxlearn.penalties.sums import is_smooth, terms_of
from jaxlearn.results import Path, Stability
from jaxlearn.results.validation import Fold


def stability(
    objective: Objective,
    X: TableLike,
    y: TargetsLike,
    lams: ArrayLike | None = None,
    *,
    n_subsamples: int = 100,
    groups: LabelsLike | None = None,
    random_state: Seed = 0,
    n_lams: int = 30,
    lam_min_ratio: float = 0.05,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    standardize: bool = False,
    solver: SolverLike | None = None,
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
    of_path = {name: value for name, value in locals().items() if name not in ("n_subsamples", "random_state")}
    count = at_least_one(n_subsamples, "n_subsamples")
    with hardware.beside(X):
        request = read_request(Arguments(**of_path))
        if objective.model is not None:
            raise ValueError("stability counts the columns that a linear model selects, so it takes no model=")
        if not any(map(_selects, terms_of(objective.penalty))) or objective.kernel is not None:
            raise ValueError(f"stability needs a penalty that selects features, unlike that of '{objective}'")
        if request.traced:
            raise ValueError("stability cannot be traced; give path a sample_weight of shape (subsamples, rows)")
        room_of(request)(folds=count)
        rng = as_random_state(random_state)
        halves = [half for _ in range(0, count, 2) for half in read_folds(2, request, None, rng)]
        return _count_selections(request, halves[:count])


def _count_selections(request: Request, halves: Sequence[Fold]) -> Stability:
    p, report = request.data.X.shape[1], Report()
    spans = spans_of(request.data.feature_names or [f"x{j}" for j in range(p)])
    starts = [span.start for _, span in spans]
    is_free = np.logical_or.reduceat(np.isin(np.arange(p), free_columns(request.objective, p, 1.0)), starts)
    times = np.zeros((request.n_lams, len(spans)))

    def count(paths: Sequence[Path], half: Fold) -> np.ndarray:
        """Add up the selected columns, and return how many penalized ones have been selected down to each lam."""
        (path,) = paths
        coef = path.coef[np.argsort(-path.lams, kind="stable")].reshape(len(path), p, -1)
        is_selected = np.logical_or.reduceat((abs(coef) > 0).any(axis=-1), starts, axis=1)
        times[:] += is_selected
        return np.logical_or.accumulate(is_selected & ~is_free).sum(axis=1)

    (whole,), sizes = over_folds([request], halves, report, count)
    report.warn()
    names = tuple(column.name for column, _ in spans)
    return Stability(-np.sort(-whole.lams), times / len(halves), np.mean(sizes, axis=0), names, int(is_free.sum()))


def _selects(term: Penalty) -> bool:
    return not (is_smooth(term) or term.constraint or isinstance(term, FusedLasso | Generalized | Nuclear))
