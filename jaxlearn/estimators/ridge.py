import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from jaxlearn.annotations import ArrayLike, Folds, LabelsLike, Seed, TableLike, TargetsLike
from jaxlearn.api.validation.folds import over_folds
from jaxlearn.api.validation.leave_one_out import leave_one_out
from jaxlearn.engine.request import Request
from jaxlearn.estimators.base import Regressor, minus_offset
from jaxlearn.estimators.fitting import Fitter, Scoring, best_of, with_offset
from jaxlearn.estimators.parameters import alpha_of_each_target, estimator_fields, flag, numbers_in, one_of, signed
from jaxlearn.estimators.routing import Metadata, Routes
from jaxlearn.losses import Squared
from jaxlearn.penalties import L2
from jaxlearn.results import Path
from jaxlearn.results.validation import Fold

SOLVERS = "auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs"


@estimator_fields
class Ridge(Regressor):
    """Minimize sum_i v_i (y_i - x_i . w - b)^2 + alpha |w|^2, so lam = alpha / sum_i v_i.

    Each column of a two-dimensional y is fitted by itself, and may have its own `alpha`. A dense X is solved exactly,
    and `tol` and `max_iter` matter for a sparse one and with `positive`.

    >>> Ridge(alpha=2.0).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(6)
    array([1.])
    """

    alpha: ArrayLike = 1.0
    _: dataclasses.KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    positive: bool = False
    random_state: Seed = None
    solver: str = "auto"

    def _takes_many_targets(self) -> bool:
        return True

    def fit(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight)
        y = minus_offset(y, offset)
        solver = one_of(self.solver, "solver", SOLVERS)
        fitter, penalty = Fitter(self, X, weights), signed(L2(), self.positive)
        fits = [
            fitter.fit(fitter.request(Squared(), penalty, target, alpha, summed=True))
            for target, alpha in alpha_of_each_target(self.alpha, y)
        ]
        fitter.finish()
        self.n_iter_, self.solver_ = np.array([max(fit.n_iter, 1) for fit in fits]), solver
        return self._keep(fits, y)


class _Echo(RegressorMixin, BaseEstimator):
    """A stand-in estimator that hands a scorer predictions that are already computed."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


@estimator_fields
class RidgeCV(Routes, Regressor):
    """`Ridge`, with the one of `alphas` that scores best. Every fold is fitted at the same alpha.

    `cv=None` leaves out each row in turn, exactly and from one factorization, and by default scores minus the mean
    squared error. Other values of `cv` score R^2 by default.

    >>> RidgeCV(alphas=[0.01, 100.0]).fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.0, 5.0, 7.0]).alpha_
    0.01
    """

    alpha_: float | np.ndarray = dataclasses.field(init=False)
    best_score_: float | np.ndarray = dataclasses.field(init=False)

    alphas: ArrayLike = (0.1, 1.0, 10.0)
    _: dataclasses.KW_ONLY
    fit_intercept: bool = True
    scoring: Scoring = None
    cv: Folds | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False
    gcv_mode: str | None = None

    def _takes_many_targets(self) -> bool:
        return True

    def fit(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None = None,
        groups: LabelsLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight, groups)
        shift = -minus_offset(np.zeros(y.shape), offset)  # the offset, shaped as y
        metadata = self._route("fit", weights, sample_weight, groups, params)
        alphas, fitter = numbers_in(self.alphas, "alphas", "finite and not negative"), Fitter(self, X, weights)
        apart, stores = flag(self.alpha_per_target, "alpha_per_target"), flag(self.store_cv_results, "store_cv_results")
        if self.cv is not None and (apart or stores):
            raise ValueError("alpha_per_target and store_cv_results need cv=None")
        if self.cv is None and groups is not None:
            raise ValueError("cv=None leaves out rows, not groups; pass a splitter that takes groups")
        requests = [
            fitter.request(Squared(), L2(), target, alphas, summed=True) for target in (y - shift).reshape(len(y), -1).T
        ]
        if self.cv is None:
            paths, scores = self._each_row(fitter, requests, y, shift, metadata)
        else:
            paths, scores = self._each_fold(fitter, requests, y, shift, metadata)
        fitter.finish()

        best = [best_of(row)[0] for row in scores]
        alpha, top = alphas[best], scores[range(len(best)), best]
        self.alpha_, self.best_score_ = (alpha, top) if len(best) > 1 else (alpha.item(), top.item())
        fits = [path[int(index)] for path, index in zip(paths, np.resize(best, len(paths)), strict=True)]
        return self._keep(fits, y)

    def _each_row(
        self, fitter: Fitter, requests: list[Request], y: np.ndarray, shift: np.ndarray, metadata: Metadata
    ) -> tuple[list[Path], np.ndarray]:
        """Each target's path, and a row of scores for each choice of alpha that is to be made."""
        left_out, used = [leave_one_out(request, fitter.report) for request in requests], fitter.weights > 0
        predictions, targets = np.stack([target.predictions for target in left_out], axis=-1), y.reshape(len(y), -1)
        predictions += shift.reshape(targets.shape)
        errors = np.where(used[:, None], fitter.weights[:, None] * (predictions - targets) ** 2, 0)
        if self.store_cv_results:
            results = errors if self.scoring is None else predictions
            self.cv_results_ = np.moveaxis(results, 0, -1).reshape(*y.shape, -1)

        def rate(index: int, columns: int | slice) -> float:
            if self.scoring is None:
                return -errors[index][:, columns].mean()
            held_out = predictions[index][used][:, columns], targets[used][:, columns]
            return metadata.score(self.scoring, _Echo(), *held_out, np.flatnonzero(used))

        choices = range(len(requests)) if self.alpha_per_target or y.ndim == 1 else [slice(None)]
        scores = [[rate(index, columns) for index in range(len(predictions))] for columns in choices]
        return [target.path for target in left_out], np.array(scores)

    def _each_fold(
        self, fitter: Fitter, requests: list[Request], y: np.ndarray, shift: np.ndarray, metadata: Metadata
    ) -> tuple[list[Path], np.ndarray]:
        def score(paths: Sequence[Path], fold: Fold) -> list[float]:
            _, test = fold
            X, models = requests[0].data.matrix[test], (Ridge()._keep(fits, y) for fits in zip(*paths, strict=True))
            return [metadata.score(self.scoring, with_offset(model, shift[test]), X, y[test], test) for model in models]

        whole, scores = over_folds(requests, fitter.folds(requests[0], y, metadata), fitter.report, score)
        return whole, np.mean(scores, axis=0, keepdims=True)
