import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxlearn.alignment import check_indexes
from jaxlearn.api.data import Data, read_numbers
from jaxlearn.api.placement import place
from jaxlearn.api.processes import from_first, spans_processes
from jaxlearn.api.reporting import Report
from jaxlearn.api.request import Request, read_request
from jaxlearn.api.training import Training
from jaxlearn.api.validation.folds import Weightings, read_folds
from jaxlearn.api.validation.leave_one_out import leave_one_out, require_few_refits
from jaxlearn.api.validation.metrics import Metric, read_metric
from jaxlearn.api.validation.scales import scale_ratio
from jaxlearn.api.validation.sweep import sweep
from jaxlearn.api.weightings import fit_paths
from jaxlearn.losses import Cox
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.notices import warn
from jaxlearn.numerics import hardware
from jaxlearn.numerics.arrays import AnyArray
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.trees import is_traced, replace
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.results import CrossValidation, Path
from jaxlearn.results.validation import Fold, SingleRows

FEWEST_TO_RANK = 10  # held-out rows


def cross_validate(
    objective: Objective,
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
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
) -> Any:
    """Fit the path on all rows and on each training fold, all at once, and score each lam on the held-out rows.

    With fold scores s_k and held-out weights V_k, mean = sum V_k s_k / sum V_k, and se^2 is the weighted mean of
    (s_k - mean)^2 over K - 1. For `Cox`, V_k counts events. All folds share the grid of the whole path.
    `standardize` sees only training rows.

    It works under `jit`, `vmap` and `grad`, as `path` does. The folds cannot depend on what is traced, so a count of
    folds is not stratified by a traced y.

    Args:
        grid: values to try for other numbers of the objective, as in {"penalty.l1_ratio": [0.1, 0.5, 1]}. Every
            combination is cross-validated on the same folds, and the result is a `Sweep`, not a `CrossValidation`.
        cv: a count of shuffled folds, which are stratified for labels and events; a scikit-learn splitter; pairs of
            (train, test) rows; or "loo". That leaves out each row, without refitting if the loss is smooth in each:
            exactly for ridge, and otherwise by one Newton step, which the result marks as `approximate`.
        groups: one label per row. A count keeps each group in one fold, and a splitter is passed them. One that
            ignores them and divides a group is an error. They are also the clusters of a fit's standard errors.
        metric: "loss" (the default), "deviance", "squared_error", "absolute_error", "zero_one", "auc" or "concordance"
            (which score 1 less the index), a loss such as `ZeroOne()`, or a function `metric(y, z, sample_weight)` of
            one fold's rows at one lam, where lower is better. Its labels are -1 and +1, or 0 to K - 1.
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
    rows = {"y": y, "sample_weight": sample_weight, "offset": offset, "groups": groups}
    if grid is not None:
        others = {"cv": cv, "metric": metric, "random_state": random_state, "progress": progress, "mesh": mesh}
        return sweep(cross_validate, objective, grid, {"X": X} | rows | settings | others)
    with hardware.beside(X):
        check_indexes(X=X, **rows)
        training = Training.of(objective, X, y, sample_weight, offset, settings, mesh)
        objective, table, y, sample_weight = training.objective, training.X, training.y, training.sample_weight
        if not (is_loo := isinstance(cv, str) and cv == "loo"):
            rows |= {"y": y, "sample_weight": sample_weight}
            table, y, sample_weight, offset, groups = place(
                mesh, objective, table, settings | {"metric": metric}, **rows
            )
        elif mesh is not None:
            raise ValueError(
                "cv='loo' takes no mesh, because its shortcuts need all of X on one host; use a count of folds"
            )
        request = read_request(
            objective, table, y, sample_weight=sample_weight, offset=offset, progress=progress, mesh=mesh, **settings
        )
        scorer = read_metric(metric, request.objective.loss, request.data, training.y)
        report, data = Report(), request.data.known()
        weights = np.ones(len(data.weights))  # in the user's units, for a user's metric
        if sample_weight is not None:
            weights = weights * read_numbers(sample_weight, "sample_weight").ravel()

        if is_loo and (cv := _read_loo(request, scorer, groups)) is None:
            request.require_room(folds=1)
            result = _each_row(request, scorer, weights, report, is_thorough=False)
            if result._is_last_scored():  # so the lambdas that were left out for speed may be better
                result = _each_row(request, scorer, weights, report := Report(), is_thorough=True)
        elif spans_processes(mesh):  # no process has the X that a splitter would see
            blank = np.broadcast_to(np.nan, data.X.shape)
            folds = from_first(lambda: read_folds(cv, request, blank, y, groups, random_state))
            result = _each_fold(request, folds, scorer, weights, report)
        else:
            result = _each_fold(request, read_folds(cv, request, X, y, groups, random_state), scorer, weights, report)
    if not request.traced:
        report.warn()
        _warn_of_unscored(result)
    if scorer.of_fold is not None and (size := np.mean([len(test) for _, test in result.folds])) < FEWEST_TO_RANK:
        warn(
            f"the folds are too small for {scorer.name[4:]}: they hold out {size:.1f} rows on average, and fewer than "
            f"{FEWEST_TO_RANK} leave many lambdas tied. The held-out loss breaks the ties. Use fewer folds, or "
            "metric='loss'."
        )
    # On a mesh the request's X is sharded. Across processes each has other rows, and all must get the same result.
    on_host = request.data.X if mesh is None or training.is_spread else training.X.matrix
    result = replace(result, scale_ratio=scale_ratio(request, on_host))
    return result._with_path(training.clustered_by(rows["groups"], "groups").given_to(result.path))


def _warn_of_unscored(result: CrossValidation) -> None:
    if unscored := np.flatnonzero(np.isnan(result.scores).all(axis=1)).tolist():
        warn(
            f"the mean leaves out {len(unscored)} of {len(result.folds)} folds, the first being fold {unscored[0]}: "
            f"their held-out rows give no {result.metric}"
        )
    if (unscored_lams := result.lams[np.isnan(result.mean)]).size:
        why = (
            " With cv='loo' that means too many rows all but determine their own prediction; use a count of folds."
        ) * result.approximate
        warn(
            f"{unscored_lams.size} of {len(result.lams)} lambdas have a NaN score and cannot be chosen, the largest "
            f"being {unscored_lams.max():.4g}.{why}"
        )


def _read_loo(request: Request, metric: Metric, groups: Any) -> SingleRows | None:
    """The folds, if each row must be refitted. None if there is a shortcut."""
    if groups is not None:
        raise ValueError("cv='loo' leaves out rows, not groups; use sklearn.model_selection.LeaveOneGroupOut()")
    if metric.of_fold is not None:
        raise ValueError(f"one held-out row has no {metric.name[4:]}; use a count of folds")
    if request.traced:
        raise ValueError("the shortcuts of cv='loo' cannot be traced; pass sklearn.model_selection.LeaveOneOut()")
    if isinstance(request.data.X, matrix_free.Operator):
        raise ValueError("cv='loo' needs the rows of X, which an Operator does not give; use a count of folds")
    is_coupled = metric.coupled or couples_rows(request.objective.loss)
    if not (request.is_relaxed or is_coupled):
        return None
    rows = np.flatnonzero(request.data.weights)
    require_few_refits(len(rows), "the relaxed lasso" if request.is_relaxed else "a loss that couples the rows")
    return SingleRows(rows, rows)


def _each_fold(
    request: Request, folds: Sequence[Fold], metric: Metric, weights: AnyArray, report: Report
) -> CrossValidation:
    data, weightings, xp = request.data, Weightings(folds, len(weights)), jnp if request.traced else np
    # A ranking ignores the size of z, so it cannot tell a good fit from the same one shrunk to nothing.
    second, losses = metric.of_fold and read_metric("loss", request.objective.loss, data), []
    with contextlib.closing(fit_paths(request, weightings)) as paths:
        whole, scores, status = report.add(next(paths), request, weightings[0]), [], []
        predictions = xp.zeros((len(weights), len(whole), *data.offset.shape[1:]), whole.value.dtype)
        for index, ((_, test), path) in enumerate(zip(folds, paths, strict=True), 1):
            status.append(report.add(path, request, weightings[index]).status)
            with contextlib.nullcontext() if request.traced else in_float64():
                z = data.predictions(path, test)
                scores.append(_score(data, metric, path, z, test, weights, weightings[index]))
                if second:
                    losses.append(_score(data, second, path, z, test, weights, weightings[index]))
            held_out, first = np.unique(test, return_index=True)
            if request.traced:
                predictions = predictions.at[held_out].add(z[:, first].swapaxes(0, 1))
            else:
                predictions[held_out] += z[:, first].swapaxes(0, 1)
    times_held = sum(np.bincount(test, minlength=len(weights)) > 0 for _, test in folds)
    times_held = np.reshape(times_held, (-1, *[1] * (predictions.ndim - 1)))
    predictions = xp.where(times_held > 0, predictions / np.maximum(times_held, 1), np.nan).swapaxes(0, 1)
    held = xp.array([data.weights[test].sum() for _, test in folds])
    table = xp.array(scores)
    if isinstance(metric.loss, Cox):
        table, held = _per_event(table, held, xp.array([(data.weights * data.y[1])[test].sum() for _, test in folds]))
        table = table / (data.weights @ data.y[1]) if metric.name == "deviance" else table
    ties = xp.array(losses) if second else None
    return CrossValidation.of(whole, folds, table, held, xp.array(status), predictions, metric.name, False, ties)


def _per_event(scores: AnyArray, held: AnyArray, events: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The scores and weights of Cox folds. A fold's weight is its events, not its rows, if every fold has some.

    The scores are rescaled to leave their mean as it is.
    """
    xp = jnp if is_traced((scores, events)) else np
    weights = xp.where(((events > 0) | (held == 0)).all(), events * (held.sum() / (events.sum() + ~events.any())), held)
    return scores * (held / xp.where(weights > 0, weights, 1))[:, None], weights


def _score(
    data: Data, metric: Metric, path: Path, z: AnyArray, test: np.ndarray, weights: AnyArray, counts: np.ndarray
) -> AnyArray:
    """The score of one fold, whose path predicts z for its test rows. `counts` is its training weighting."""
    is_used = data.known().weights[test] > 0
    if not is_used.any():
        return np.full(len(path), np.nan)
    if metric.coupled:
        held = weights * np.bincount(test, minlength=len(weights))
        return metric.added(data.y, data.predictions(path), weights * counts, held)
    metric = metric._replace(parameters=path.loss_parameters)
    return metric(data.targets(test[is_used]), z[:, is_used], weights[test[is_used]])


def _each_row(
    request: Request, metric: Metric, weights: np.ndarray, report: Report, is_thorough: bool
) -> CrossValidation:
    data, rows = request.data, np.flatnonzero(request.data.weights)
    path, z, exact = leave_one_out(request, report, is_thorough)
    with in_float64():
        if metric.of_rows is None:
            scores = np.array([metric(data.targets([row]), z[:, [row]], weights[[row]]) for row in rows])
        else:
            scores = metric.each_row(data.targets(rows), z[:, rows]).T
    status = np.broadcast_to(path.status, scores.shape)
    return CrossValidation.of(
        path, SingleRows(rows, rows), scores, data.weights[rows], status, z, metric.name, not exact
    )
