import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxlearn.lanes import in_float64
from jaxlearn.losses import Coupled
from jaxlearn.objective import Objective
from jaxlearn.paths.batches import fit_paths
from jaxlearn.paths.placement import place
from jaxlearn.paths.processes import from_first, spans_processes
from jaxlearn.paths.reporting import Report
from jaxlearn.paths.request import Request, read_request
from jaxlearn.results import CrossValidation
from jaxlearn.results.validation import Fold, SingleRows
from jaxlearn.tables import as_numbers
from jaxlearn.validation.folds import Weightings, read_folds
from jaxlearn.validation.leave_one_out import leave_one_out, require_few_refits
from jaxlearn.validation.metrics import Metric, read_metric


def cross_validate(
    objective: Objective,
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    cv: Any = 5,
    groups: Any = None,
    metric: Any = None,
    random_state: Any = 0,
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    relax: float | None = None,
    solver: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> CrossValidation:
    """Fit the path on all rows and on each training fold, all at once, and score each lam on the held-out rows.

    With fold scores s_k and held-out weights V_k, mean = sum V_k s_k / sum V_k, and se^2 is the weighted mean of
    (s_k - mean)^2 over K - 1. All folds share the grid of the whole path. `standardize` sees only training rows.

    Args:
        cv: a count of shuffled folds, which are stratified for labels and events; a scikit-learn splitter; pairs of
            (train, test) rows; or "loo". That leaves out each row, without refitting if the loss is smooth in each:
            exactly for ridge, and otherwise by one Newton step, which the result marks as `approximate`.
        groups: one label per row. A count keeps each group in one fold, and a splitter is passed them.
        metric: "loss" (the default), "squared_error", "absolute_error", "zero_one", "auc" or "concordance" (which
            score 1 less the index), a loss such as `ZeroOne()`, or a function `metric(y, z, sample_weight)` of one
            fold's rows at one lam, where lower is better. It gets labels as the loss does: -1 and +1, or 0 to K - 1.
        random_state: shuffles a count of folds.

    The other arguments are those of `path`, with one weight for each row. Across processes, each passes its own rows
    of `groups` too, and the folds number the rows of process 0 first, then those of process 1, and so on.

    >>> import jaxlearn as jl
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> cv = cross_validate(jl.Objective(jl.losses.Squared(), jl.penalties.L1()), X, y)
    >>> cv.scores.shape, bool(cv.lam_1se > cv.lam_min), cv.best.predict(X).shape
    ((5, 100), True, (442,))
    """
    settings: dict[str, Any] = {
        "lams": lams,
        "n_lams": n_lams,
        "lam_min_ratio": lam_min_ratio,
        "standardize": standardize,
        "relax": relax,
        "solver": solver,
        "tol": tol,
        "max_iter": max_iter,
    }
    table = X
    if not (isinstance(cv, str) and cv == "loo"):
        rows = {"y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
        table, y, sample_weight, offset, groups = place(mesh, objective, X, settings | {"metric": metric}, **rows)
    elif mesh is not None:
        raise ValueError(
            "cv='loo' takes no mesh, because its shortcuts need all of X on one host; use a count of folds"
        )
    request = read_request(
        objective, table, y, sample_weight=sample_weight, offset=offset, progress=progress, **settings
    )
    scorer, report = read_metric(metric, request.objective.loss, request.data), Report()
    weights = np.ones(len(request.data.weights))  # in the user's units, for a user's metric
    if sample_weight is not None:
        weights *= as_numbers(sample_weight, "sample_weight").ravel()
    if isinstance(cv, str) and cv == "loo":
        if groups is not None:
            raise ValueError("cv='loo' leaves out rows, not groups; use sklearn.model_selection.LeaveOneGroupOut()")
        if isinstance(metric, str) and metric in ("auc", "concordance"):
            raise ValueError(f"one held-out row has no {scorer.name[4:]}; use a count of folds")
        if request.relax < 1:
            cv = _single_rows(np.flatnonzero(weights), "the relaxed lasso")
        elif scorer.coupled or isinstance(request.objective.loss, Coupled):
            cv = _single_rows(np.flatnonzero(weights), "a loss that couples the rows")
    if isinstance(cv, str) and cv == "loo":
        result = _each_row(request, scorer, weights, report)
    elif spans_processes(mesh):  # no process has the X that a splitter would see
        blank = np.broadcast_to(np.nan, request.data.X.shape)
        folds = from_first(lambda: read_folds(cv, request.data, blank, y, groups, random_state))
        result = _each_fold(request, folds, scorer, weights, report)
    else:
        result = _each_fold(request, read_folds(cv, request.data, X, y, groups, random_state), scorer, weights, report)
    report.warn()
    if unscored := np.flatnonzero(np.isnan(result.scores).all(axis=1)).tolist():
        warnings.warn(
            f"the mean leaves out {len(unscored)} of {len(result.folds)} folds, the first being fold {unscored[0]}: "
            f"their held-out rows give no {scorer.name}",
            stacklevel=2,
        )
    if (unscored_lams := result.lams[np.isnan(result.mean)]).size:
        why = " With cv='loo' that means too many rows determine their own prediction." * result.approximate
        warnings.warn(
            f"{unscored_lams.size} of {len(result.lams)} lambdas have a NaN score and cannot be chosen, the largest "
            f"being {unscored_lams.max():.4g}.{why}",
            stacklevel=2,
        )
    return result


def _single_rows(rows: np.ndarray, what: str) -> SingleRows:
    require_few_refits(len(rows), what)
    return SingleRows(rows, rows)


def _each_fold(
    request: Request, folds: Sequence[Fold], metric: Metric, weights: np.ndarray, report: Report
) -> CrossValidation:
    data, weightings = request.data, Weightings(folds, len(weights))
    paths = fit_paths(request, weightings)
    whole = report.add(next(paths), request)
    scores, status = np.full((len(folds), len(whole)), np.nan), np.zeros((len(folds), len(whole)), np.int32)
    predictions, times_held = np.zeros((len(weights), len(whole), *data.offset.shape[1:])), np.zeros(len(weights))
    for index, ((_, test), path) in enumerate(zip(folds, paths, strict=True)):
        status[index] = report.add(path, request, weightings[index + 1]).status
        with in_float64():
            z, counted = data.predictions(path, test), weights[test] > 0
            if counted.any() and metric.coupled:
                own = weights * weightings[index + 1], weights * np.bincount(test, minlength=len(weights))
                scores[index] = metric.added(data.y, data.predictions(path), *own)
            elif counted.any():
                rows = test[counted]
                scores[index] = metric(data.targets(rows), z if counted.all() else z[:, counted], weights[rows])
            predictions[test] += z.swapaxes(0, 1)
        times_held[test] += 1
    predictions /= np.where(times_held > 0, times_held, np.nan).reshape(-1, *[1] * (predictions.ndim - 1))
    held = np.array([data.weights[test].sum() for _, test in folds])
    return CrossValidation.of(whole, folds, scores, held, status, predictions.swapaxes(0, 1), metric.name, False)


def _each_row(request: Request, metric: Metric, weights: np.ndarray, report: Report) -> CrossValidation:
    data, rows = request.data, np.flatnonzero(request.data.weights)
    path, z, exact = leave_one_out(request, report)
    with in_float64():
        if metric.of_rows is None:
            scores = np.array([metric(data.targets([row]), z[:, [row]], weights[[row]]) for row in rows])
        else:
            finite = np.isfinite(z[:, rows]).reshape(len(z), len(rows), -1).all(axis=-1)
            scores = np.where(finite, metric.of_rows(data.targets(rows), z[:, rows]), np.nan).T
    status = np.broadcast_to(path.status, scores.shape)
    return CrossValidation.of(
        path, SingleRows(rows, rows), scores, data.weights[rows], status, z, metric.name, not exact
    )
