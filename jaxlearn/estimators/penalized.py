"""Estimators for any objective."""

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self, TypeVar, cast

import numpy as np
from scipy import special
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from jaxlearn import losses, penalties
from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, ClassWeight, Folds, LabelsLike, Seed, TableLike, TargetsLike
from jaxlearn.api.labels import names_a_label
from jaxlearn.api.path import path
from jaxlearn.api.trials import Proportions, with_trials
from jaxlearn.api.validation.cross_validate import cross_validate
from jaxlearn.estimators.base import Classifier, Estimator, Regressor, rows_of
from jaxlearn.estimators.parameters import estimator_fields, number
from jaxlearn.frames import is_pandas
from jaxlearn.kernels import Precomputed
from jaxlearn.losses.base import is_binary
from jaxlearn.losses.links import LINKS, PROBABILITIES, link_of, response
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.problems.build import check_objective, takes_labels, with_loss
from jaxlearn.results import CrossValidation, Fit, Sweep
from jaxlearn.solvers import Solver
from jaxlearn.tables import Matrix, Named, read_matrix

Choice = CrossValidation | Sweep
Found = TypeVar("Found")


class RowArguments(NamedTuple):
    """The arguments of `fit`, besides y, that have an entry for each row."""

    X: TableLike  # as the user gave it, with any index
    sample_weight: ArrayLike | None
    groups: LabelsLike | None
    offset: np.ndarray | None


@estimator_fields
class Chooses(Estimator):
    """Fits at a given lam, or at one that it cross-validates. Its fields are arguments of `cross_validate`."""

    _: dataclasses.KW_ONLY
    lams: ArrayLike | None = None
    n_lams: int = 100
    lam_min_ratio: float | None = None
    cv: Folds = 5
    metric: str | Callable[..., object] | None = None
    random_state: Seed = 0
    standardize: bool = False
    solver: Solver | None = None
    tol: float | None = None
    max_iter: int | None = None

    def get_metadata_routing(self) -> MetadataRequest:
        """Under scikit-learn's `enable_metadata_routing`, `fit` requests `groups` if its folds can respect them."""
        requests = super().get_metadata_routing()
        if requests.fit.requests["groups"] is None:
            splitter = get_routing_for_object(self.cv if hasattr(self.cv, "split") else None)
            takes_groups = isinstance(self.cv, numbers.Integral) or bool(splitter.consumes("split", ["groups"]))
            requests.fit.add_request(param="groups", alias=takes_groups and isinstance(self.get_params()["lam"], str))
        return requests

    def _solve(
        self, objective: Objective, X: Matrix, y: TargetsLike, lam: float | str, rows: RowArguments
    ) -> tuple[Fit, Choice | None]:
        """The fit, and the `CrossValidation` or `Sweep` that chose it."""
        table = cast(TableLike, Named(read_matrix(X)[0], self._features))  # the entry points take an encoded X too
        options = {name: getattr(self, name) for name in ("standardize", "solver", "tol", "max_iter")}
        options |= {"sample_weight": rows.sample_weight, "offset": rows.offset}
        options |= {"progress": False, "relax": getattr(self, "relax", None)}
        if not isinstance(lam, str):
            if self.lams is not None or self.metric is not None:
                raise ValueError("lams and metric are for choosing a lambda, so lam must be 'min' or '1se'")
            fit = path(objective, table, y, [number(lam, "lam", "finite and not negative")], **options)[0]
            self._features = fit.feature_names  # the fit has marked the levels that it cannot predict
            if rows.groups is not None:
                fit = replace(fit, _statistics=fit._statistics.clustered_by(rows.groups, "groups"))
            return _indexed_like(fit, rows.X), None
        if lam not in ("min", "1se"):
            raise ValueError(f"lam must be a number, 'min' or '1se', but got {lam!r}")
        options |= {name: getattr(self, name) for name in ("n_lams", "lam_min_ratio", "cv", "metric", "random_state")}
        found = cross_validate(
            objective, table, y, self.lams, groups=rows.groups, grid=getattr(self, "grid", None), **options
        )
        cv = found.best_cv if isinstance(found, Sweep) else found
        self._features = cv.best.feature_names
        return _indexed_like(cv.best if lam == "min" else cv.best_1se, rows.X), found


@estimator_fields
class _Penalized(Chooses):
    objective: Objective | None = None
    lam: float | str = "min"

    fit_: Fit | list[Fit] = dataclasses.field(init=False)
    coef_: np.ndarray = dataclasses.field(init=False)

    def _link(self) -> str | None:
        return link_of(self.objective.loss) if isinstance(self.objective, Objective) else None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(getattr(self.objective, "kernel", None), Precomputed)
        return tags

    def _predictions(self, X: Matrix) -> np.ndarray:
        fits = self.fit_ if isinstance(self.fit_, list) else [self.fit_]
        if fits[0]._coef is not None:
            return super()._predictions(X)
        if not is_classifier(self):
            return fits[0].predict(X, 0)
        z = np.column_stack([fit.predict(X, 0) for fit in fits])
        return z[:, 1:] - z[:, :1] if z.shape[1] == 2 else z


class PenalizedRegressor(Regressor, _Penalized):
    """Minimize any `Objective`, and predict the mean that its link gives, or else z. The default is the lasso.

    `lam` is a number, or "min" or "1se" to choose one by `cross_validate`, whose arguments the other parameters are.
    After `fit`, `lam_` is that lambda, `fit_` is the `Fit` with its certificate, and `cv_` is the `CrossValidation`.
    With a kernel, `coef_` is None.

    >>> import jaxlearn as jl
    >>> robust = jl.Objective(jl.losses.Huber(), jl.penalties.L1())
    >>> PenalizedRegressor(robust, lam=0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(2)
    array([1.5])
    """

    fit_: Fit

    def _takes_many_targets(self) -> bool:
        loss = self.objective.loss if isinstance(self.objective, Objective) else losses.Squared()
        return type(loss) is losses.Squared or loss.outputs is not None

    def fit(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None = None,
        groups: LabelsLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        objective = Objective(losses.Squared(), penalties.L1()) if self.objective is None else self.objective
        _check(objective)
        if takes_labels(objective):
            raise ValueError(f"'{objective}' is for classes; use PenalizedClassifier")
        if isinstance(objective.loss, losses.Cox):
            raise ValueError("Cox ranks hazards and predicts no y; use CoxRegression")
        counted = _proportions(objective, X, y, None)
        matrix, targets, weights = self._read(X, counted.y, sample_weight, groups)
        y = targets if counted.trials is None else y  # the likelihood needs the counts themselves
        rows = RowArguments(X=X, sample_weight=weights, groups=groups, offset=offset)
        self.fit_, self.cv_ = self._solve(objective, matrix, y, self.lam, rows)
        self.coef_ = cast(np.ndarray, None if self.fit_._coef is None else self.fit_.coef.T.copy())
        self.intercept_ = self.fit_.intercept.copy()
        self.lam_, self.n_iter_ = float(self.fit_.lam), max(int(self.fit_.n_iter), 1)
        return self

    def predict(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The fitted mean of each row."""
        z = self._decide(X, offset)
        return response(self._link(), z) if self._link() in LINKS else z

    def score(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """R^2. Counts of successes and failures are scored as proportions, weighted by their trials."""
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        counted = _proportions(self.objective or Objective(losses.Squared()), X, y, sample_weight)
        return super().score(X, counted.y, counted.sample_weight, offset)


@estimator_fields
class PenalizedClassifier(Classifier, _Penalized):
    """Minimize any `Objective` on class labels. The default is the logistic or multinomial loss with `L2`.

    A loss with one output gets the labels -1 and +1, and on more than two classes fits each against the rest: `lam_`,
    `fit_` and `cv_` are then lists. One with K outputs gets 0 to K - 1. It has `predict_proba` if the loss's link
    gives probabilities. The parameters are those of `PenalizedRegressor`, and `class_weight`.

    >>> import jaxlearn as jl
    >>> svm = jl.Objective(jl.losses.SquaredHinge(), jl.penalties.L2())
    >>> PenalizedClassifier(svm, lam=0.1).fit([[-1.0], [1.0]], ["no", "yes"]).predict([[3.0]]).tolist()
    ['yes']
    """

    class_weight: ClassWeight = dataclasses.field(default=None, kw_only=True)
    lam_: float | list[float] = dataclasses.field(init=False)
    cv_: Choice | list[Choice | None] | None = dataclasses.field(init=False)

    def _has_probabilities(self) -> bool:
        return self.objective is None or self._link() in (*PROBABILITIES, "softmax")

    def _log_odds(self, z: np.ndarray) -> np.ndarray:
        if (link := self._link()) == "logit":
            return special.log_expit(z) if z.shape[1] > 2 else z
        if link not in PROBABILITIES:
            return z
        shares = response(link, z) if z.shape[1] > 2 else response(link, z[:, 1:]) * [-1, 1] + [1, 0]
        return np.log(np.maximum(shares, np.finfo(float).tiny))

    def predict(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The most likely class of each row."""
        z = self._scores(X, offset)
        return self.classes_[(self._log_odds(z) if self._link() == "cloglog" else z).argmax(axis=1)]

    def fit(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None = None,
        groups: LabelsLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        matrix, y, weights = self._read(X, y, sample_weight, groups)
        weights, count = self._weigh_classes(y, weights), len(self.classes_)
        default = Objective(losses.Logistic() if count == 2 else losses.Multinomial(), penalties.L2())
        objective = default if self.objective is None else self.objective
        _check(objective)
        if names_a_label(objective.loss):
            raise ValueError("a classifier's positive class is the last of classes_; use Logistic() without positive")
        objective = _on_labels(objective)
        against_rest = is_binary(objective.loss) and count > 2
        # These labels show in messages, and sort so that the class is the positive one.
        targets = [np.where(y == label, f"is {label}", "any other") for label in self.classes_] if against_rest else [y]
        if offset is not None and offset.ndim and (against_rest or (count == 2 and not is_binary(objective.loss))):
            raise ValueError("an offset needs a loss with one output for two classes, and one for each of more classes")
        rows = RowArguments(X=X, sample_weight=weights, groups=groups, offset=offset)
        solved = [self._solve(objective, matrix, target, self.lam, rows) for target in targets]
        fits, cvs = zip(*solved, strict=True)

        table = np.vstack([rows_of(fit) for fit in fits])
        if against_rest:
            self.fit_, self.cv_, self.lam_ = list(fits), list(cvs), [float(fit.lam) for fit in fits]
        else:
            self.fit_, self.cv_, self.lam_ = fits[0], cvs[0], float(fits[0].lam)
        self.n_iter_ = max(max(int(fit.n_iter) for fit in fits), 1)
        self._keep(table[1:] - table[:1] if len(table) == 2 else table)
        if objective.kernel or objective.model is not None:
            self.coef_ = fits[0]._coef  # None
        return self


@estimator_fields
class _Validated(_Penalized):
    _: dataclasses.KW_ONLY
    grid: Mapping[str, ArrayLike] | None = None
    relax: float | None = None

    def _solve(
        self, objective: Objective, X: Matrix, y: TargetsLike, lam: float | str, rows: RowArguments
    ) -> tuple[Fit, Choice | None]:
        if not isinstance(lam, str):
            raise ValueError(f"{type(self).__name__} chooses lam by the rule 'min' or '1se'; pass candidates as lams")
        return super()._solve(objective, X, y, lam, rows)

    def _of_each(self, read: Callable[[Choice], Found]) -> Found | list[Found]:
        found = vars(self).get("cv_")
        if found is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet")
        return list(map(read, found)) if isinstance(found, list) else read(found)

    @property
    def lams_(self) -> np.ndarray | list[np.ndarray]:
        """The lambdas that were tried, with an axis in front for each name of `grid`."""
        return self._of_each(lambda found: found.lams)

    @property
    def mean_scores_(self) -> np.ndarray | list[np.ndarray]:
        """The held-out metric at each of `lams_`. Lower is better."""
        return self._of_each(lambda found: found.mean)

    @property
    def best_params_(self) -> dict[str, float] | list[dict[str, float]]:
        """The values of `grid` that won."""
        return self._of_each(lambda found: found.best_params if isinstance(found, Sweep) else {})


@estimator_fields
class PenalizedRegressorCV(_Validated, PenalizedRegressor):
    """`PenalizedRegressor` that always cross-validates, by the rule `lam`, also over a `grid` of other numbers.

    It also takes `relax`, and has `lams_`, `mean_scores_` and `best_params_`. With `grid`, `cv_` is the `Sweep`.

    >>> import jaxlearn as jl
    >>> from sklearn.datasets import load_diabetes
    >>> net = jl.Objective(jl.losses.Squared(), jl.penalties.ElasticNet())
    >>> model = PenalizedRegressorCV(net, grid={"l1_ratio": [0.1, 1.0]})
    >>> model.fit(*load_diabetes(return_X_y=True)).best_params_
    {'l1_ratio': 1.0}
    """


@estimator_fields
class PenalizedClassifierCV(_Validated, PenalizedClassifier):
    """`PenalizedClassifier` that always cross-validates, as `PenalizedRegressorCV` does.

    >>> X, y = np.arange(10.0)[:, None], ["no"] * 5 + ["yes"] * 5
    >>> float(PenalizedClassifierCV(lams=[100.0, 0.1]).fit(X, y).lam_)
    0.1
    """


def _proportions(objective: Objective, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None) -> Proportions:
    if not isinstance(objective.loss, losses.Binomial):
        return Proportions(objective, y, sample_weight)
    return with_trials(objective, X.shape[0] if hasattr(X, "shape") else len(X), y, sample_weight)


def _indexed_like(fit: Fit, X: TableLike) -> Fit:
    return replace(fit, _statistics=fit._statistics.indexed_like(X)) if is_pandas(X) else fit


def _on_labels(objective: Objective) -> Objective:
    """The same objective, with a loss that `path` encodes labels for."""
    if takes_labels(objective):
        return objective
    if isinstance(objective.loss, losses.Custom):
        return replace(objective, loss=replace(objective.loss, margin=True))
    if objective.loss.fitted:
        raise ValueError(f"the loss in '{objective}' has fitted parameters, so it must declare margin = True itself")
    known = ("convex", "lower_bound", "curvature", "smooth", "outputs")
    link = link_of(objective.loss)
    loss = losses.Custom(
        objective.loss,
        margin=True,
        link=link if link in LINKS else None,
        **{name: getattr(objective.loss, name) for name in known},
    )
    return with_loss(objective, loss)


def _check(objective: Objective) -> None:
    check_objective(objective)
    if isinstance(objective.loss, losses.Ordinal):
        raise ValueError("Ordinal predicts by its thresholds; use jaxlearn.path or jaxlearn.cross_validate")
