"""cv="loo": every row's held-out prediction, without a fit for each."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxlearn.api.data import informative_rows
from jaxlearn.api.labels import class_counts
from jaxlearn.api.paths import paths_in
from jaxlearn.api.reporting import Report
from jaxlearn.api.validation.folds import over_folds
from jaxlearn.api.validation.one_step import MAX_REFITS, OneStepShortcut
from jaxlearn.api.validation.ridge import RidgeShortcut
from jaxlearn.engine import run
from jaxlearn.engine.planning import with_columns_chosen, with_features, with_kernel_standardized
from jaxlearn.engine.reductions import Reduced
from jaxlearn.engine.request import Request
from jaxlearn.engine.routes import Route, route_of
from jaxlearn.engine.schedule import whole_problem
from jaxlearn.numerics.programs import in_float64
from jaxlearn.problems.build import is_least_squares
from jaxlearn.results import Path
from jaxlearn.results.validation import Fold, SingleRows


class LeftOut(NamedTuple):
    path: Path  # on all rows
    predictions: np.ndarray  # NaN for a row without a weight
    exact: bool


def leave_one_out(request: Request, report: Report, is_thorough: bool = True) -> LeftOut:
    """Unless it `is_thorough`, small lambdas that would take many refits get NaN predictions."""
    data, used = request.data, np.flatnonzero(request.data.weights)
    if len(used) < 2:
        raise ValueError("cv='loo' needs at least two rows with a positive weight")
    if data.labels and (sizes := class_counts(data.y, data.labels, used)).min() < 2:
        raise ValueError(f"class {data.labels[sizes.argmin()]!r} has one row, which cv='loo' cannot leave out")
    if data.needs and (rows := used[informative_rows(data)[used]]).size < 2:
        raise ValueError(
            data.needs._uninformative_message.format(f"the data without row {rows[0]}, which cv='loo' leaves out")
        )

    with in_float64():  # before the path, so that a problem that is too large is refused at once
        reduced = with_columns_chosen(Reduced(request))
        has_features = request.objective.kernel is not None and request.objective.loss.smooth
        reduced = with_features(with_kernel_standardized(reduced)) if has_features else reduced
        linear, shortcut = reduced.request, _choose_shortcut(reduced.request, is_thorough)
    (solved,) = run.fit(linear)
    with in_float64():
        (path,) = paths_in(reduced.back(solved), request)
        report.add(path, request)
        predictions, unsure, exact = shortcut(*paths_in(solved, linear))

    rows, lams = np.flatnonzero(unsure.any(axis=0)), unsure.any(axis=1)

    def predict(paths: Sequence[Path], fold: Fold) -> None:
        (refit,), (_, row) = paths, fold
        predictions[lams, row[0]] = linear.data.predictions(refit, row)[:, 0]

    if len(rows):
        over_folds([linear._replace(lams=path.lams[lams])], SingleRows(used, rows), report, predict, has_whole=False)
    predictions[:, data.weights == 0] = np.nan
    # Each fold would standardize by its own rows, and the shortcuts use all rows.
    return LeftOut(path, predictions, exact and not (request.standardize and route_of(linear) is Route.PRIMAL))


def _choose_shortcut(request: Request, is_thorough: bool) -> Callable[[Path], tuple[np.ndarray, np.ndarray, bool]]:
    """A function of a path. It returns the predictions, which of them need a refit, and whether the rest are exact."""
    used = request.data.weights > 0
    if route_of(request) is Route.PRIMAL:
        prepared, is_ridge = whole_problem(request)
        if is_least_squares(request.objective):
            return RidgeShortcut(prepared.problem, request)
        return OneStepShortcut(prepared, request.data, is_ridge, is_thorough)
    require_few_refits(
        int(used.sum()), "a penalty with multipliers" if request.objective.loss.smooth else "a loss with a kink"
    )
    return lambda path: (np.zeros((len(path), len(used))), np.tile(used, (len(path), 1)), True)


def require_few_refits(count: int, what: str) -> None:
    if count > MAX_REFITS:
        raise ValueError(
            f"{what} has no shortcut, so cv='loo' would take {count} refits, and the limit is {MAX_REFITS}. "
            "Use a count of folds."
        )
