"""From scikit-learn's `tol`, `max_iter` and `cv` to paths."""

import copy
import functools
import numbers
from collections.abc import Callable
from typing import TypeAlias, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv

from jaxlearn.annotations import ArrayLike, LabelsLike, TableLike
from jaxlearn.api.paths import fit_paths
from jaxlearn.api.reading import read_request
from jaxlearn.api.reporting import Report
from jaxlearn.api.validation.folds import read_folds
from jaxlearn.engine.request import Arguments, Request
from jaxlearn.estimators.base import Estimator, rows_of
from jaxlearn.estimators.parameters import flag, number
from jaxlearn.estimators.routing import Metadata
from jaxlearn.frames import EncodedNames
from jaxlearn.kernels import Kernel
from jaxlearn.losses import Loss
from jaxlearn.objective import Objective
from jaxlearn.penalties import Penalty
from jaxlearn.problems.task import Start
from jaxlearn.results import Fit
from jaxlearn.results.validation import Fold
from jaxlearn.tables import Matrix, Named, read_matrix, to_dense

Scoring: TypeAlias = str | Callable[..., float] | None
Model = TypeVar("Model", bound=Estimator)

FINEST_AIM = 450  # epsilons: a smaller relative gap is lost in rounding
FEW_ROWS = 500  # an exact set of support vectors then takes only milliseconds more


class Fitter:
    """The fits of one call of `fit`, which share their data and give one warning."""

    def __init__(
        self,
        estimator: Estimator,
        X: Matrix,
        weights: np.ndarray,
        intercept: bool = True,
        scaling: float | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        """`intercept` is for an estimator that has no `fit_intercept`.

        With `scaling`, the intercept is LIBLINEAR's: a penalized coefficient of a column that holds this constant.
        """
        self.estimator, self.X, self.weights, self.report = estimator, X, weights, Report()
        self.intercept = flag(getattr(estimator, "fit_intercept", intercept), "fit_intercept")
        self.tol = number(getattr(estimator, "tol", 1e-6), "tol", "finite and not negative")
        self.names, self.offset = estimator._features, offset
        has_column = self.intercept and scaling is not None
        self.scaling = number(scaling, "intercept_scaling", "positive and finite") if has_column else None
        if self.scaling:
            constant = np.full((len(weights), 1), self.scaling)
            self.X = sparse.hstack([X, constant]) if sparse.issparse(X) else np.hstack([X, constant])
            self.intercept, self.names = False, self.names and (*self.names, "intercept")

    def rows_of(self, fit: Fit) -> np.ndarray:
        """For each output, its coefficients and then its intercept."""
        rows = rows_of(fit)
        return np.column_stack([rows[:, :-2], self.scaling * rows[:, -2]]) if self.scaling else rows

    def of_rows(self, X: Matrix, weights: np.ndarray) -> "Fitter":
        """A fitter for other rows or weights, which adds to the same warning."""
        other = copy.copy(self)
        other.X, other.weights = X, weights
        return other

    def request(
        self,
        loss: Loss,
        penalty: Penalty,
        y: np.ndarray | tuple[np.ndarray, ...],
        lams: float | np.ndarray | None,
        summed: bool = False,
        kernel: Kernel | None = None,
        n_lams: int = 100,
        lam_min_ratio: float | None = None,
    ) -> Request:
        """With `summed`, lams weigh the penalty against the sum of the losses, in every fold."""
        objective = Objective(loss, penalty, kernel=kernel, intercept=self.intercept)
        lams = np.divide(lams, self.weights.sum()) if summed and lams is not None else lams
        max_iter = getattr(self.estimator, "max_iter", None)
        max_iter = None if kernel is not None and max_iter == -1 else max_iter  # as LIBSVM says "no limit"
        X = Named(read_matrix(self.X)[0], self.names if kernel is None else None)
        arguments = Arguments(
            objective,
            X,
            y,
            lams,
            n_lams=n_lams,
            lam_min_ratio=lam_min_ratio,
            sample_weight=self.weights,
            offset=self.offset,
            tol=self.tol,
            max_iter=max_iter,
            progress=False,
        )
        request = read_request(arguments)
        if isinstance(request.data.feature_names, EncodedNames):  # which now know the levels that they cannot predict
            self.estimator._features = request.data.feature_names
        # A gap of tol squared leaves the coefficients within about tol, as scikit-learn's rules of stopping do.
        aim = 0.0 if not loss.smooth and len(y) <= FEW_ROWS else self.tol**2
        return request._replace(aim=min(self.tol, max(aim, FINEST_AIM * np.finfo(float).eps)), summed=summed)

    def fit(self, request: Request, target: int | None = None) -> Fit:
        """One fit. If each target is fitted separately, `target` is its index, for the warm start."""
        (path,) = fit_paths(request._replace(start=self._warm_start(request, target)))
        return self.report.add(path, request)[0]

    def _warm_start(self, request: Request, target: int | None) -> Start | None:
        """The estimator's last fit, if it asks for that and the shapes agree."""
        estimator, outputs = self.estimator, request.objective.loss.outputs
        if not (getattr(estimator, "warm_start", False) and hasattr(estimator, "coef_")) or self.scaling:
            return None
        coef = np.atleast_2d(to_dense(estimator.coef_))
        rows = np.column_stack([coef, np.resize(estimator.intercept_, len(coef))])
        rows = rows if target is None else rows[target : target + 1]
        if rows.shape != (outputs or 1, self.X.shape[1] + 1):
            return None
        columns = rows.T if outputs else rows[0]
        return Start(columns[:-1], columns[-1], is_hint=True)

    def folds(self, request: Request, y: np.ndarray, metadata: Metadata) -> tuple[Fold, ...]:
        """The folds of the estimator's `cv`. A count gives scikit-learn's unshuffled folds, by any groups."""
        splitter = check_cv(self.estimator.cv, y, classifier=is_classifier(self.estimator))
        if "groups" in metadata.for_splitter and isinstance(self.estimator.cv, numbers.Integral | None):
            grouped = StratifiedGroupKFold if isinstance(splitter, StratifiedKFold) else GroupKFold
            splitter = grouped(splitter.n_splits)
        if set(metadata.for_splitter) - {"groups"}:
            splitter = list(splitter.split(self.X, y, **metadata.for_splitter))
        groups = None if isinstance(splitter, list) else cast(LabelsLike | None, metadata.for_splitter.get("groups"))
        folds = read_folds(splitter, request._replace(data=request.data._replace(groups=groups)), self.X, None)
        return tuple(fold for fold in folds if self.weights[fold[1]].any())

    def finish(self) -> None:
        self.report.warn()


def with_offset(model: Model, offset: ArrayLike | None) -> Model:
    """A fitted model for a scorer, which passes no offset: a copy that adds this one to every prediction."""
    if offset is None:
        return model
    shifted = copy.copy(model)
    shifted._decide = functools.partial(_decide_with, model, offset)  # type: ignore[method-assign]
    return shifted


def _decide_with(model: Estimator, offset: ArrayLike, X: TableLike, _: object = None) -> np.ndarray:
    return model._decide(X, offset)


def best_of(scores: np.ndarray) -> tuple[np.intp, ...]:
    """The index of the first of the highest scores."""
    if scores.size > 1 and np.isnan(scores).all():
        raise ValueError("every cross-validated score is NaN, so none is best; the folds may be too small to score")
    return np.unravel_index(np.argmax(np.fmax(scores, -np.inf)), scores.shape)
