"""cv="loo": every row's held-out prediction, without a fit for each."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlearn.api.concrete import prepared_whole
from jaxlearn.api.features import Explicit
from jaxlearn.api.kernels import with_standardized_kernel
from jaxlearn.api.labels import class_counts
from jaxlearn.api.reporting import Report
from jaxlearn.api.request import Request
from jaxlearn.api.validation.limits import MAX_REFITS
from jaxlearn.api.validation.one_step import OneStepShortcut
from jaxlearn.api.validation.ridge import RidgeShortcut
from jaxlearn.api.weightings import fit_paths
from jaxlearn.engine.routes import Route
from jaxlearn.kernels import Linear
from jaxlearn.numerics.programs import in_float64
from jaxlearn.problems.build import is_least_squares
from jaxlearn.results import Path


class LeftOut(NamedTuple):
    path: Path  # on all rows
    predictions: np.ndarray  # NaN for a row without a weight
    exact: bool


def leave_one_out(request: Request, report: Report, is_thorough: bool = True) -> LeftOut:
    """Unless it `is_thorough`, small lambdas that would take many refits get NaN predictions."""
    data, everything = request.data, np.ones((1, len(request.data.weights)))
    used = np.flatnonzero(data.weights)
    if len(used) < 2:
        raise ValueError("cv='loo' needs at least two rows with a positive weight")
    if data.labels and (sizes := class_counts(data.y, data.labels, used)).min() < 2:
        raise ValueError(f"class {data.labels[sizes.argmin()]!r} has one row, which cv='loo' cannot leave out")
    if data.needs and (rows := used[data.needs._is_informative(data.y)[used]]).size < 2:
        raise ValueError(
            data.needs._uninformative_message.format(f"the data without row {rows[0]}, which cv='loo' leaves out")
        )
    if narrow := request.narrowed:
        found = leave_one_out(request.within(narrow), report, is_thorough)
        return found._replace(path=narrow.widened(found.path, data.feature_names))
    if request.objective.kernel is not None and request.objective.loss.smooth:
        in_kernel = request.standardize and not isinstance(request.objective.kernel, Linear)
        explicit = Explicit(with_standardized_kernel(request, everything[0]) if in_kernel else request)
        path, predictions, exact = leave_one_out(explicit.request, Report(), is_thorough)
        path = report.add(explicit.lift(path, everything[0]), request)
        return LeftOut(path, predictions, exact and not request.standardize)
    with in_float64():  # before the path, so that a problem that is too large is refused at once
        shortcut = _choose_shortcut(request, is_thorough)
    (path,) = fit_paths(request, list(everything))
    report.add(path, request)
    with in_float64():
        predictions, unsure, exact = shortcut(path)

    rows, lams = np.flatnonzero(unsure.any(axis=0)), unsure.any(axis=1)
    if len(rows):
        weightings = [np.arange(len(data.weights)) != row for row in rows]
        refits = fit_paths(dataclasses.replace(request, lams=path.lams[lams]), weightings)
        for row, counts, refit in zip(rows, weightings, refits, strict=True):
            report.add(refit, request, counts)
            predictions[lams, row] = refit._predictions(data.X[[row]], data.offset[[row]])[:, 0]
    predictions[:, data.weights == 0] = np.nan
    return LeftOut(path, predictions, exact and not (request.standardize and request.route is Route.PRIMAL))


def _choose_shortcut(request: Request, is_thorough: bool) -> Callable[[Path], tuple[np.ndarray, np.ndarray, bool]]:
    """A function of a path. It returns the predictions, which of them need a refit, and whether the rest are exact."""
    used = request.data.weights > 0
    if request.route is Route.PRIMAL:
        prepared, is_ridge = prepared_whole(request)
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
