"""Estimators for any objective."""

from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.base import is_classifier
from sklearn.utils import Tags

from jaxlearn import losses, penalties
from jaxlearn.api.labels import names_a_label
from jaxlearn.api.path import path
from jaxlearn.estimators.base import Classifier, Estimator, Regressor, rows_of
from jaxlearn.estimators.parameters import number
from jaxlearn.kernels import Precomputed
from jaxlearn.losses.base import is_binary
from jaxlearn.losses.log_link import LogLink
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.problems.build import check_objective, takes_labels
from jaxlearn.results import CrossValidation, Fit
from jaxlearn.tables import Matrix, Named
from jaxlearn.validation.cross_validate import cross_validate


class _Penalized(Estimator):
    fit_: Any
    coef_: Any

    def __init__(
        self,
        objective: Objective | None = None,
        lam: float | str = "min",
        *,
        lams: Any = None,
        n_lams: int = 100,
        lam_min_ratio: float | None = None,
        cv: Any = 5,
        metric: Any = None,
        random_state: Any = 0,
        standardize: bool = False,
        solver: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
    ) -> None:
        self.objective = objective
        self.lam = lam
        self.lams = lams
        self.n_lams = n_lams
        self.lam_min_ratio = lam_min_ratio
        self.cv = cv
        self.metric = metric
        self.random_state = random_state
        self.standardize = standardize
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = isinstance(getattr(self.objective, "kernel", None), Precomputed)
        return tags

    def _predictions(self, X: Matrix) -> np.ndarray:
        fits = self.fit_ if isinstance(self.fit_, list) else [self.fit_]
        if fits[0].coef is not None:
            return super()._predictions(X)
        if not is_classifier(self):
            return fits[0].predict(X)
        z = np.column_stack([fit.predict(X) for fit in fits])
        return z[:, 1:] - z[:, :1] if z.shape[1] == 2 else z

    def _solve(
        self, objective: Objective, X: Matrix, y: np.ndarray, weights: np.ndarray, groups: Any
    ) -> tuple[Fit, CrossValidation | None]:
        options: dict[str, Any] = {"sample_weight": weights, "progress": False}
        options |= {name: getattr(self, name) for name in ("standardize", "solver", "tol", "max_iter")}
        if hasattr(self, "feature_names_in_"):
            X = Named(X, tuple(self.feature_names_in_))
        if not isinstance(self.lam, str):
            if self.lams is not None or self.metric is not None or groups is not None:
                raise ValueError("lams, metric and groups are for choosing a lambda, so lam must be 'min' or '1se'")
            return path(objective, X, y, [number(self.lam, "lam", "finite and not negative")], **options)[0], None
        if self.lam not in ("min", "1se"):
            raise ValueError(f"lam must be a number, 'min' or '1se', but got {self.lam!r}")
        options |= {name: getattr(self, name) for name in ("n_lams", "lam_min_ratio", "cv", "metric", "random_state")}
        cv = cross_validate(objective, X, y, self.lams, groups=groups, **options)
        return cv.best if self.lam == "min" else cv.best_1se, cv


class PenalizedRegressor(Regressor, _Penalized):
    """Minimize any `Objective`, and predict its z, or exp(z) for `Poisson` and its kin. The default is the lasso.

    `lam` is a number, or "min" or "1se" to choose one by `cross_validate`, whose arguments the other parameters are.
    After `fit`, `lam_` is that lambda, `fit_` is the `Fit` with its certificate, and `cv_` is the `CrossValidation`.
    With a kernel, `coef_` is None.

    >>> import jaxlearn as jl
    >>> robust = jl.Objective(jl.losses.Huber(), jl.penalties.L1())
    >>> PenalizedRegressor(robust, lam=0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(2)
    array([1.5])
    """

    def _takes_many_targets(self) -> bool:
        loss = self.objective.loss if isinstance(self.objective, Objective) else losses.Squared()
        return type(loss) is losses.Squared or loss.outputs is not None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        objective = Objective(losses.Squared(), penalties.L1()) if self.objective is None else self.objective
        _check(objective)
        if takes_labels(objective):
            raise ValueError(f"'{objective}' is for classes; use PenalizedClassifier")
        if isinstance(objective.loss, losses.Cox):
            raise ValueError("Cox ranks hazards and predicts no y; use jaxlearn.path or jaxlearn.cross_validate")
        self.fit_, self.cv_ = self._solve(objective, *self._read(X, y, sample_weight, groups), groups)
        self.coef_ = None if self.fit_.coef is None else self.fit_.coef.T.copy()
        self.intercept_ = self.fit_.intercept.copy()
        self.lam_, self.n_iter_ = float(self.fit_.lam), max(int(self.fit_.n_iter), 1)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The fitted mean of each row."""
        z = self._decide(X)
        return np.exp(z) if isinstance(getattr(self.objective, "loss", None), LogLink) else z


class PenalizedClassifier(Classifier, _Penalized):
    """Minimize any `Objective` on class labels. The default is the logistic or multinomial loss with `L2`.

    A loss with one output gets the labels -1 and +1, and on more than two classes fits each against the rest: `lam_`,
    `fit_` and `cv_` are then lists. One with K outputs gets 0 to K - 1. `Logistic` and `Multinomial` give
    probabilities. The parameters are those of `PenalizedRegressor`, and `class_weight`.

    >>> import jaxlearn as jl
    >>> svm = jl.Objective(jl.losses.SquaredHinge(), jl.penalties.L2())
    >>> PenalizedClassifier(svm, lam=0.1).fit([[-1.0], [1.0]], ["no", "yes"]).predict([[3.0]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        objective: Objective | None = None,
        lam: float | str = "min",
        *,
        lams: Any = None,
        n_lams: int = 100,
        lam_min_ratio: float | None = None,
        cv: Any = 5,
        metric: Any = None,
        random_state: Any = 0,
        standardize: bool = False,
        solver: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        class_weight: Any = None,
    ) -> None:
        choice = {"lams": lams, "n_lams": n_lams, "lam_min_ratio": lam_min_ratio, "cv": cv, "metric": metric}
        solving = {"standardize": standardize, "solver": solver, "tol": tol, "max_iter": max_iter}
        super().__init__(objective, lam, random_state=random_state, **choice, **solving)
        self.class_weight = class_weight

    def _loss(self) -> Any:
        return getattr(self.objective, "loss", None)

    def _has_probabilities(self) -> bool:
        return self.objective is None or isinstance(self._loss(), losses.Logistic | losses.Multinomial)

    def _log_odds(self, z: np.ndarray) -> np.ndarray:
        return special.log_expit(z) if isinstance(self._loss(), losses.Logistic) and z.shape[1] > 2 else z

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight, groups)
        weights, count = self._weigh_classes(y, weights), len(self.classes_)
        default = Objective(losses.Logistic() if count == 2 else losses.Multinomial(), penalties.L2())
        objective = default if self.objective is None else self.objective
        _check(objective)
        if names_a_label(objective.loss):
            raise ValueError("a classifier's positive class is the last of classes_; use Logistic() without positive")
        objective = _on_labels(objective)
        against_rest = is_binary(objective.loss) and count > 2
        # These names sort with the class second, and show in messages.
        targets = [np.where(y == label, f"is {label}", "any other") for label in self.classes_] if against_rest else [y]
        fits, cvs = zip(*[self._solve(objective, X, target, weights, groups) for target in targets], strict=True)

        rows = np.vstack([rows_of(fit) for fit in fits])
        found: list[Any] = [list(fits), list(cvs), [float(fit.lam) for fit in fits]]
        self.fit_, self.cv_, self.lam_ = found if against_rest else [own[0] for own in found]
        self.n_iter_ = max(max(int(fit.n_iter) for fit in fits), 1)
        self._keep(rows[1:] - rows[:1] if len(rows) == 2 else rows)
        self.coef_ = None if objective.kernel else self.coef_
        return self


def _on_labels(objective: Objective) -> Objective:
    """The same objective, with a loss that `path` encodes labels for."""
    if takes_labels(objective):
        return objective
    if isinstance(objective.loss, losses.Custom):
        return replace(objective, loss=replace(objective.loss, margin=True))
    if objective.loss.fitted:
        raise ValueError(f"the loss in '{objective}' has fitted parameters, so it must declare margin = True itself")
    known = ("convex", "lower_bound", "curvature", "smooth", "outputs")
    loss = losses.Custom(objective.loss, margin=True, **{name: getattr(objective.loss, name) for name in known})
    return Objective(loss, objective.penalty, kernel=objective.kernel, intercept=objective.intercept)


def _check(objective: Objective) -> None:
    check_objective(objective)
    if isinstance(objective.loss, losses.Ordinal):
        raise ValueError("Ordinal predicts by its thresholds; use jaxlearn.path or jaxlearn.cross_validate")
