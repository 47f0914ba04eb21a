import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TypedDict, Unpack, overload

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxlearn.annotations import ArrayLike, Folds, LabelsLike, Number, Seed, SolverLike, TableLike, TargetsLike
from jaxlearn.api.processes import require_same, spans_processes
from jaxlearn.api.reading import read_request
from jaxlearn.api.reporting import Report
from jaxlearn.api.room import room_of
from jaxlearn.api.training import with_statistics
from jaxlearn.api.validation.folds import over_folds, read_folds
from jaxlearn.api.validation.leave_one_out import leave_one_out, require_few_refits
from jaxlearn.api.validation.metrics import Metric, MetricLike, read_metric
from jaxlearn.api.validation.scales import scale_ratio
from jaxlearn.api.validation.sweep import sweep
from jaxlearn.engine.request import Arguments, Data, Request
from jaxlearn.losses import Cox
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.risk_sets import Survival
from jaxlearn.notices import warn
from jaxlearn.numerics import hardware
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.results import CrossValidation, Path, Sweep
from jaxlearn.results.validation import Fold, SingleRows

FEWEST_TO_RANK = 10  # held-out rows


class Keywords(TypedDict, total=False):
    """The keywords of `cross_validate` besides `grid`, for its overloads."""

    cv: Folds
    groups: LabelsLike | None
    metric: MetricLike | None
    random_state: Seed
    n_lams: int
    lam_min_ratio: float | None
    sample_weight: ArrayLike | None
    offset: ArrayLike | None
    standardize: bool
    relax: Number | None
    solver: SolverLike | None
    tol: Number | None
    max_iter: int | None
    progress: bool | None
    mesh: Mesh | None


@overload
def cross_validate(
    objective: Objective,
    X: TableLike,
    y: TargetsLike,
    lams: ArrayLike | None = None,
    *,
    grid: None = None,
    **options: Unpack[Keywords],
) -> CrossValidation: ...
@overload
def cross_validate(
    objective: Objective,
    X: TableLike,
    y: TargetsLike,
    lams: ArrayLike | None = None,
    *,
    grid: Mapping[str, Iterable[Number]],
    **options: Unpack[Keywords],
) -> Sweep: ...
def cross_validate(
    objective: Objective,
    X: TableLike,
    y: TargetsLike,
    lams: ArrayLike | None = None,
    *,
    grid: Mapping[str, Iterable[Number]] | None = None,
    cv: Folds = 5,
    groups: LabelsLike | None = None,
    metric: MetricLike | None = None,
    random_state: Seed = 0,
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    standardize: bool = False,
    relax: Number | None = None,
    solver: SolverLike | None = None,
    tol: Number | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> CrossValidation | Sweep:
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
    of_path = {name: value for name, value in locals().items() if name not in ("grid", "cv", "metric", "random_state")}
    arguments = Arguments(**of_path)

    def validate(objective: Objective, cv: Folds) -> CrossValidation:
        return _validate(dataclasses.replace(arguments, objective=objective), cv, metric, random_state)

    with hardware.beside(X):
        return validate(objective, cv) if grid is None else sweep(validate, objective, grid, cv, metric)


def _validate(arguments: Arguments, cv: Folds, metric: MetricLike | None, random_state: Seed) -> CrossValidation:
    is_loo = isinstance(cv, str) and cv == "loo"
    if is_loo and arguments.mesh is not None:
        raise ValueError(
            "cv='loo' takes no mesh, because its shortcuts need all of X on one host; use a count of folds"
        )
    request, report = read_request(dataclasses.replace(arguments, needs_host=is_loo)), Report()
    if spans_processes(arguments.mesh):
        require_same({"metric": metric})
    scorer = read_metric(metric, request.objective.loss, request.data)

    folds = rows_to_refit(request, scorer) if is_loo else read_folds(cv, request, arguments.X, random_state)
    if folds is not None:
        result = _each_fold(request, folds, scorer, report)
    else:
        room_of(request)(folds=1)
        result = _each_row(request, scorer, report, is_thorough=False)
        if result._is_last_scored():  # so the lambdas that were left out for speed may be better
            result = _each_row(request, scorer, report := Report(), is_thorough=True)

    if not request.traced:
        report.warn()
        _warn_of_unscored(result)
    if scorer.of_fold is not None and (size := np.mean([len(test) for _, test in result.folds])) < FEWEST_TO_RANK:
        warn(
            f"the folds are too small for {scorer.index_name}: they hold out {size:.1f} rows on average, and "
            f"fewer than {FEWEST_TO_RANK} leave many lambdas tied. The held-out loss breaks the ties. Use fewer "
            "folds, or metric='loss'."
        )
    return replace(result, scale_ratio=scale_ratio(request))._with_path(with_statistics(result.path, request))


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


def rows_to_refit(request: Request, metric: Metric) -> SingleRows | None:
    """For cv="loo", the folds if each row must be refitted. None if there is a shortcut."""
    if request.data.groups is not None:
        raise ValueError("cv='loo' leaves out rows, not groups; use sklearn.model_selection.LeaveOneGroupOut()")
    if metric.of_fold is not None:
        raise ValueError(f"one held-out row has no {metric.index_name}; use a count of folds")
    if request.traced:
        raise ValueError("the shortcuts of cv='loo' cannot be traced; pass sklearn.model_selection.LeaveOneOut()")
    if isinstance(request.data.X, matrix_free.Operator):
        raise ValueError("cv='loo' needs the rows of X, which an Operator does not give; use a count of folds")
    is_coupled = metric.coupled or couples_rows(request.objective.loss)
    why = "a loss that couples the rows" if is_coupled else None
    why = (
        "the relaxed lasso" if request.relax is not None else "a model" if request.objective.model is not None else why
    )
    if why is None:
        return None
    rows = np.flatnonzero(request.data.weights)
    require_few_refits(len(rows), why)
    return SingleRows(rows, rows)


def _each_fold(request: Request, folds: Sequence[Fold], metric: Metric, report: Report) -> CrossValidation:
    data, xp = request.data, jnp if request.traced else np
    # A ranking ignores the size of z, so it cannot tell a good fit from the same one shrunk to nothing.
    tie_breaker = metric.of_fold and read_metric("loss", request.objective.loss, data)
    sums = xp.zeros((len(data.weights), request.n_lams, *data.offset.shape[1:]), request.dtype)

    def score(paths: Sequence[Path], fold: Fold) -> tuple[Numbers, Numbers, Numbers | None]:
        nonlocal sums
        (path,), (_, test) = paths, fold
        with request.settings():
            z = data.predictions(path, test)
            scores = _score(data, metric, path, z, fold)
            losses = _score(data, tie_breaker, path, z, fold) if tie_breaker else None
        held_out, first = np.unique(test, return_index=True)
        if isinstance(sums, np.ndarray):
            sums[held_out] += z[:, first].swapaxes(0, 1)
        else:
            sums = sums.at[held_out].add(z[:, first].swapaxes(0, 1))
        return path.status, scores, losses

    (whole,), found = over_folds([request], folds, report, score)
    status, scores, losses = zip(*found, strict=True)
    times_held = sum(np.bincount(test, minlength=len(sums)) > 0 for _, test in folds)
    times_held = np.reshape(times_held, (-1, *[1] * (sums.ndim - 1)))
    predictions = xp.where(times_held > 0, sums / np.maximum(times_held, 1), np.nan).swapaxes(0, 1)
    held = xp.array([data.weights[test].sum() for _, test in folds])
    table = xp.array(scores)
    if isinstance(metric.loss, Cox):
        events = data.weights * Survival(*data.y).event
        table, held = _per_event(table, held, xp.array([events[test].sum() for _, test in folds]))
        table = table / events.sum() if metric.name == "deviance" else table
    ties = xp.array(losses) if tie_breaker else None
    return CrossValidation.of(whole, folds, table, held, xp.array(status), predictions, metric.name, False, ties)


def _per_event(scores: Numbers, held: Numbers, events: Numbers) -> tuple[Numbers, Numbers]:
    """The scores and weights of Cox folds. A fold's weight is its events, not its rows, if every fold has some.

    The scores are rescaled to leave their mean as it is.
    """
    xp = scores.__array_namespace__()
    by_events = events * (held.sum() / xp.where(events.any(), events.sum(), 1))
    weights = xp.where(((events > 0) | (held == 0)).all(), by_events, held)
    return scores * (held / xp.where(weights > 0, weights, 1))[:, None], weights


def _score(data: Data, metric: Metric, path: Path, z: Numbers, fold: Fold) -> Numbers:
    """The score of one fold, whose path predicts z for its test rows."""
    (train, test), weights = fold, data.sample_weight  # in the user's units, for a user's metric
    is_used = data.known().weights[test] > 0
    if not is_used.any():
        return np.full(len(path), np.nan)
    if metric.coupled:
        trained, held = (weights * np.bincount(rows, minlength=len(weights)) for rows in (train, test))
        return metric.added(data.y, data.predictions(path), trained, held)
    metric = metric._replace(parameters=path.loss_parameters)
    return metric(data.targets(test[is_used]), z[:, is_used], weights[test[is_used]])


def _each_row(request: Request, metric: Metric, report: Report, is_thorough: bool) -> CrossValidation:
    data, weights, rows = request.data, request.data.sample_weight, np.flatnonzero(request.data.weights)
    left_out = leave_one_out(request, report, is_thorough)
    path, z = left_out.path, left_out.predictions
    with in_float64():
        if metric.of_rows is None:
            scores = np.array([metric(data.targets(row), z[:, row], weights[row]) for row in rows[:, None]])
        else:
            scores = np.asarray(metric.each_row(data.targets(rows), z[:, rows])).T
    status = np.broadcast_to(path.status, scores.shape)
    return CrossValidation.of(
        path, SingleRows(rows, rows), scores, data.weights[rows], status, z, metric.name, not left_out.exact
    )
