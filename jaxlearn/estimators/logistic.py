import dataclasses
from collections.abc import Sequence
from typing import Self, cast

import numpy as np
import sklearn
from sklearn.utils.fixes import parse_version

from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, ClassWeight, Folds, Label, LabelsLike, Seed, TableLike, TargetsLike
from jaxlearn.api.validation.folds import over_folds
from jaxlearn.engine.request import Request
from jaxlearn.estimators.base import LinearClassifier
from jaxlearn.estimators.callbacks import CallsBack, calling_back
from jaxlearn.estimators.fitting import Fitter, Scoring, best_of, with_offset
from jaxlearn.estimators.parameters import estimator_fields, flag, grid_size, number, numbers_in, one_of, or_default
from jaxlearn.estimators.routing import Routes, route
from jaxlearn.losses import Logistic, Multinomial
from jaxlearn.penalties import ElasticNet
from jaxlearn.results import Path
from jaxlearn.results.compact import unwritten_zeros
from jaxlearn.results.validation import Fold
from jaxlearn.tables import Matrix, as_labels

SOLVERS = "auto", "lbfgs", "liblinear", "newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky", "sag", "saga"
# Version 1.10 changed the attributes and the scores of `LogisticRegressionCV`, and ours follow the installed one.
BEFORE_1_10 = parse_version(sklearn.__version__).release < (1, 10)


class _LogisticModel(CallsBack, LinearClassifier):
    penalty: str | None
    solver: str
    intercept_scaling: float

    def _fitter(self, X: Matrix, y: np.ndarray, weights: np.ndarray, offset: ArrayLike | None) -> Fitter:
        self.solver_ = one_of(self.solver, "solver", SOLVERS)
        scaling = or_default(self.intercept_scaling, 1.0) if self.solver == "liblinear" else None
        return Fitter(self, X, self._weigh_classes(y, weights), scaling=scaling, offset=offset)

    def _l1_ratios(self, given: np.ndarray | None) -> np.ndarray:
        """The L1 ratios, from those given or from `penalty`, which is scikit-learn's older way to set them."""
        if self.penalty not in ("deprecated", "l1", "l2", "elasticnet", None):
            raise ValueError(f"penalty must be 'l1', 'l2', 'elasticnet', None or left out, but got {self.penalty!r}")
        if self.penalty == "elasticnet" and given is None:
            raise ValueError("penalty='elasticnet' needs an l1_ratio")
        if self.penalty in ("deprecated", "elasticnet"):
            return np.zeros(1) if given is None else given
        implied = float(self.penalty == "l1")
        if given is not None and given.any() and np.any(given != implied):
            raise ValueError(f"penalty={self.penalty!r} contradicts the l1_ratio {given.tolist()}")
        return np.array([implied])

    def _request(self, fitter: Fitter, y: np.ndarray, l1_ratio: float, alphas: float | np.ndarray) -> Request:
        loss = Logistic() if len(self.classes_) == 2 else Multinomial()
        return fitter.request(loss, ElasticNet(l1_ratio), y, alphas, summed=True)


@estimator_fields
class LogisticRegression(_LogisticModel):
    """Minimize sum_i v_i loss_i + alpha (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2), so lam = alpha / sum_i v_i.

    The loss is logistic for two classes and multinomial for more. v is the sample weight times the class weight.
    Set either `alpha` or `C`, which is 1 / alpha. `alpha=0` or `penalty=None` fits without a penalty; "l1" and "l2"
    stand for an `l1_ratio` of 1 and 0.
    `solver="liblinear"` penalizes the intercept, as the coefficient of a column that holds `intercept_scaling`.

    >>> model = LogisticRegression().fit([[0.0], [1.0], [2.0], [3.0], [4.0], [5.0]], list("aabbcc"))
    >>> model.predict([[-1.0], [2.5], [9.0]]).tolist(), model.coef_.shape
    (['a', 'b', 'c'], (3, 1))
    """

    penalty: str | None = "deprecated"
    _: dataclasses.KW_ONLY
    alpha: float = 1.0
    C: float = 1.0
    l1_ratio: float | None = 0.0
    tol: float = 1e-4
    fit_intercept: bool = True
    class_weight: ClassWeight = None
    random_state: Seed = None
    max_iter: int = 100
    dual: bool = False
    intercept_scaling: float = 1
    solver: str = "auto"
    verbose: int = 0
    warm_start: bool = False
    n_jobs: int | None = None

    @calling_back
    def fit(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        **params: object,
    ) -> Self:
        route(self, "fit", {}, params)  # refuses what no callback requests
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight)
        given = None if self.l1_ratio is None else np.array([number(self.l1_ratio, "l1_ratio", "between 0 and 1")])
        alpha, (ratio,) = number(self.alpha, "alpha", "finite and not negative"), self._l1_ratios(given)
        C = number(or_default(self.C, 1.0), "C", "positive")
        if alpha != 1 and C != 1:
            raise ValueError(f"set either alpha or C, which is 1 / alpha, but not both: alpha={alpha} and C={C}")
        if self.penalty is None and alpha / C not in (1, 0):
            raise ValueError(f"{f'alpha={alpha}' if C == 1 else f'C={C}'} would have no effect with penalty=None")
        fitter = self._fitter(X, y, weights, offset)
        fit = fitter.fit(self._request(fitter, y, ratio, 0.0 if self.penalty is None else alpha / C))
        fitter.finish()
        self.n_iter_ = np.array([max(int(fit.n_iter), int(self.max_iter != 0))])
        return self._keep(fitter.rows_of(fit))


@estimator_fields
class LogisticRegressionCV(Routes, _LogisticModel):
    """`LogisticRegression`, with the `alpha_` and `l1_ratio_` that score best. Every fold is fitted at the same alpha.

    `alphas` is a list, or the length of a geometric grid from 1e4 to 1e-4. `Cs` gives their inverses instead, and `C_`
    is 1 / `alpha_`. `scoring=None` is the accuracy. With `refit=False` the result is the mean of each fold's best fit.

    With `use_legacy_attributes`, `alpha_`, `C_` and `l1_ratio_` have an entry for each row of `coef_`, and `scores_`
    and `coefs_paths_` are dicts by class. Without it they are numbers, and arrays that start with (folds, l1_ratios,
    alphas). Its default is that of the installed scikit-learn: True before version 1.10.

    >>> from sklearn.datasets import load_iris
    >>> model = LogisticRegressionCV(alphas=[1e4, 0.1], scoring="neg_log_loss", use_legacy_attributes=False)
    >>> model.fit(*load_iris(return_X_y=True)).alpha_
    0.1
    """

    alpha_: float | np.ndarray = dataclasses.field(init=False)
    C_: float | np.ndarray = dataclasses.field(init=False)
    l1_ratio_: float | np.ndarray = dataclasses.field(init=False)
    scores_: np.ndarray | dict[Label, np.ndarray] = dataclasses.field(init=False)
    coefs_paths_: np.ndarray | dict[Label, np.ndarray] = dataclasses.field(init=False)

    _: dataclasses.KW_ONLY
    alphas: ArrayLike = 10
    Cs: ArrayLike = 10
    l1_ratios: ArrayLike | None = None if BEFORE_1_10 else (0.0,)
    fit_intercept: bool = True
    cv: Folds | None = None
    penalty: str = "deprecated"
    scoring: Scoring = None
    tol: float = 1e-4
    max_iter: int = 100
    class_weight: ClassWeight = None
    refit: bool = True
    random_state: Seed = None
    use_legacy_attributes: bool = BEFORE_1_10
    dual: bool = False
    intercept_scaling: float = 1.0
    solver: str = "auto"
    verbose: int = 0
    n_jobs: int | None = None

    @calling_back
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
        metadata = self._route("fit", weights, sample_weight, groups, params)
        if self.penalty is None:
            raise ValueError("penalty=None leaves nothing to choose; use LogisticRegression")
        has_ratios = or_default(self.l1_ratios, None) is not None
        given = numbers_in(self.l1_ratios, "l1_ratios", "between 0 and 1") if has_ratios else None
        self.l1_ratios_, is_by_alpha = self._l1_ratios(given), self._read_grid()
        fitter = self._fitter(X, y, weights, offset)
        if not (BEFORE_1_10 or sklearn.get_config()["enable_metadata_routing"]):
            metadata = metadata._replace(weights=fitter.weights)  # the class weights count in the scores too
        requests = [self._request(fitter, y, ratio, self.alphas_) for ratio in self.l1_ratios_]
        folds = fitter.folds(requests[0], y, metadata)
        n_outputs = 1 if len(self.classes_) == 2 else len(self.classes_)
        # The axes are (all rows and then the folds, Cs, l1_ratios).
        rows = unwritten_zeros((len(folds) + 1, len(self.Cs_), len(requests), n_outputs, X.shape[1] + 1))
        of_weightings, scoring = iter(rows[1:]), or_default(self.scoring, None)
        model = LogisticRegression()
        model.classes_ = self.classes_

        def keep(paths: Sequence[Path], into: np.ndarray) -> np.ndarray:
            for place, which in np.ndindex(into.shape[:2]):
                found = fitter.rows_of(paths[which][place])
                np.copyto(into[place, which], found, where=found != 0)
            return into

        def score(paths: Sequence[Path], fold: Fold) -> tuple[np.ndarray, np.ndarray]:
            (_, test), of_fold = fold, keep(paths, next(of_weightings))
            # scikit-learn's scorers take the classes from y, so one that is not held out joins with no weight.
            absent = np.setdiff1d(self.classes_, y[test]) if isinstance(scoring, str) else np.zeros(0)
            shown = np.array([*test, *(np.argmax(y == label) for label in absent)])
            held_out = X[shown], y[shown], shown, len(absent)
            shift = None if offset is None else requests[0].data.offset[shown]
            scores = [
                [metadata.score(scoring, with_offset(model._keep(fit), shift), *held_out) for fit in fits]
                for fits in of_fold
            ]
            return np.array(scores), np.column_stack([path.n_iter for path in paths])

        whole, found = over_folds(requests, folds, fitter.report, score)
        fitter.finish()
        keep(whole, rows[0])
        scores, n_iter = map(np.array, zip(*found, strict=True))

        if flag(self.refit, "refit"):
            choices = [(0, *best_of(scores.sum(axis=0)))]
        else:
            choices = [(fold + 1, *best_of(of_fold)) for fold, of_fold in enumerate(scores)]
        _, places, ratios = chosen = tuple(np.array(choices).T)
        with np.errstate(divide="ignore"):
            mean = (self.alphas_ if is_by_alpha else self.Cs_)[places].mean()
            alpha, C = (mean, 1 / mean) if is_by_alpha else (1 / mean, mean)
        self._describe(alpha, C, self.l1_ratios_[ratios].mean(), scores, rows[1:], n_iter)
        return self._keep(rows[chosen].mean(axis=0))

    def _read_grid(self) -> bool:
        """Set `alphas_` and `Cs_`. Returns whether `refit=False` averages the alphas, and not the Cs."""
        Cs = or_default(self.Cs, 10)
        alpha_count, C_count = grid_size(self.alphas, "alphas"), grid_size(Cs, "Cs")
        if alpha_count != 10 and C_count != 10:
            raise ValueError("set either alphas or Cs, which are 1 / alphas, but not both")
        if C_count != 10 or (alpha_count == 10 and BEFORE_1_10):
            self.Cs_ = np.logspace(-4, 4, C_count) if C_count else numbers_in(Cs, "Cs", "positive")
            self.alphas_ = 1 / self.Cs_
            return False
        alphas = np.logspace(4, -4, alpha_count) if alpha_count else self.alphas
        self.alphas_ = numbers_in(alphas, "alphas", "finite and not negative")
        with np.errstate(divide="ignore"):
            self.Cs_ = 1 / self.alphas_
        return True

    def score(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        **params: object,
    ) -> float:
        """The score that `scoring` names, or by default the accuracy."""
        if or_default(self.scoring, None) is None and not params:
            return super().score(X, y, sample_weight, offset)
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        rows = np.arange(len(as_labels(y)))
        weights = np.ones(len(rows)) if sample_weight is None else np.asarray(sample_weight)
        metadata = self._route("score", weights, sample_weight, None, params)
        return metadata.score(self.scoring, with_offset(self, offset), X, cast(np.ndarray, y), rows)

    def _describe(
        self, alpha: float, C: float, l1_ratio: float, scores: np.ndarray, rows: np.ndarray, n_iter: np.ndarray
    ) -> None:
        rows = rows if self.fit_intercept else rows[..., :-1]
        if not flag(or_default(self.use_legacy_attributes, BEFORE_1_10), "use_legacy_attributes"):
            self.alpha_, self.C_, self.l1_ratio_ = float(alpha), float(C), float(l1_ratio)
            self.scores_, self.coefs_paths_, self.n_iter_ = (a.swapaxes(1, 2) for a in (scores, rows, n_iter))
            return
        if or_default(self.l1_ratios, None) is None:
            scores, rows, n_iter = scores[:, :, 0], rows[:, :, 0], n_iter[:, :, 0]
        classes = self.classes_[-rows.shape[-2] :]
        self.alpha_, self.C_, self.l1_ratio_ = (np.full(len(classes), value) for value in (alpha, C, l1_ratio))
        self.n_iter_ = n_iter[None]
        self.scores_ = dict.fromkeys(classes, scores)
        self.coefs_paths_ = dict(zip(classes, np.moveaxis(rows, -2, 0), strict=True))
