"""From scikit-learn's `tol`, `max_iter`, `cv` and `scoring` to paths and their scores."""

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv

from jaxlearn.api.reporting import Report
from jaxlearn.api.request import Request, read_request
from jaxlearn.api.weightings import fit_paths
from jaxlearn.estimators.parameters import flag, number
from jaxlearn.kernels import Kernel
from jaxlearn.losses import Loss
from jaxlearn.objective import Objective
from jaxlearn.penalties import Penalty
from jaxlearn.results import Fit, Path
from jaxlearn.results.validation import Fold
from jaxlearn.tables import Matrix
from jaxlearn.validation.folds import Weightings, read_folds

FINEST_AIM = 450  # epsilons: a smaller relative gap is lost in rounding
FEW_ROWS = 500  # an exact set of support vectors then takes only milliseconds more


class Fitter:
    """The fits of one call of `fit`, which share their data and give one warning."""

    def __init__(self, estimator: Any, X: Matrix, weights: np.ndarray, intercept: bool = True) -> None:
        """`intercept` is for an estimator that has no `fit_intercept`."""
        self.estimator, self.X, self.weights, self.report = estimator, X, weights, Report()
        self.intercept = flag(getattr(estimator, "fit_intercept", intercept), "fit_intercept")
        self.tol = number(getattr(estimator, "tol", 1e-6), "tol", "finite and not negative")

    def of_rows(self, X: Matrix, weights: np.ndarray) -> "Fitter":
        """For other rows or weights, with the same one warning."""
        other = copy.copy(self)
        other.X, other.weights = X, weights
        return other

    def request(
        self,
        loss: Loss,
        penalty: Penalty,
        y: np.ndarray,
        lams: Any,
        summed: bool = False,
        kernel: Kernel | None = None,
        **grid: Any,
    ) -> Request:
        """With `summed`, lams weigh the penalty against the sum of the losses, in every fold."""
        objective = Objective(loss, penalty, kernel=kernel, intercept=self.intercept)
        lams = np.divide(lams, self.weights.sum()) if summed else lams
        max_iter = getattr(self.estimator, "max_iter", None)
        max_iter = None if kernel is not None and max_iter == -1 else max_iter  # as LIBSVM says "no limit"
        options: dict[str, Any] = {"tol": self.tol, "max_iter": max_iter, "progress": False}
        request = read_request(objective, self.X, y, lams, sample_weight=self.weights, **options, **grid)
        # A gap of tol squared leaves the coefficients within about tol, as scikit-learn's rules of stopping do.
        aim = 0.0 if not loss.smooth and len(y) <= FEW_ROWS else self.tol**2
        return dataclasses.replace(
            request, aim=min(self.tol, max(aim, FINEST_AIM * np.finfo(float).eps)), summed=summed
        )

    def fit(self, request: Request) -> Fit:
        (path,) = fit_paths(request, [np.ones(len(self.weights))])
        return self.report.add(path, request)[0]

    def folds(self, request: Request, y: np.ndarray, groups: Any) -> tuple[Fold, ...]:
        """A count gives scikit-learn's folds, which are not shuffled."""
        splitter = check_cv(self.estimator.cv, y, classifier=is_classifier(self.estimator))
        folds = read_folds(splitter, request, self.X, y, groups, None)
        return tuple(fold for fold in folds if self.weights[fold[1]].any())

    def paths(self, request: Request, folds: Sequence[Fold]) -> Iterator[Path]:
        """On all rows, and then on each training fold."""
        weightings = Weightings(folds, len(self.weights))
        for index, path in enumerate(fit_paths(request, weightings)):
            yield self.report.add(path, request, weightings[index])

    def finish(self) -> None:
        self.report.warn(stacklevel=4)


def score(scoring: Any, model: Any, X: Any, y: np.ndarray, weights: np.ndarray) -> float:
    """Higher is better. The scorer gets the weights if they differ."""
    scorer = get_scorer(scoring) or type(model).score
    if np.ptp(weights) == 0:
        return scorer(model, X, y)
    if not {"sample_weight", "kwargs"} & set(inspect.signature(scorer).parameters):
        raise ValueError("scoring takes no sample_weight, so the weights of the held-out rows would be ignored")
    return scorer(model, X, y, sample_weight=weights)


def best_of(scores: Any) -> tuple[np.intp, ...]:
    """The index of the first of the highest scores."""
    if np.isnan(scores).all():
        raise ValueError("every cross-validated score is NaN; the folds may be too small for this scoring")
    return np.unravel_index(np.nanargmax(scores), scores.shape)
