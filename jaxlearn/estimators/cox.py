import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np
from jaxtyping import Array
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jaxlearn import losses, penalties
from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, Label, LabelsLike, TableLike, TargetsLike
from jaxlearn.api.data import read_data
from jaxlearn.api.validation.metrics import read_metric
from jaxlearn.estimators.parameters import estimator_fields
from jaxlearn.estimators.penalized import Chooses, RowArguments
from jaxlearn.numerics.programs import in_float64
from jaxlearn.objective import Objective


@estimator_fields
class CoxRegression(Chooses):
    """Minimize the mean of `losses.Cox(ties)` plus lam * penalty(w). The default penalty is `L1()`.

    y is as for `losses.Cox`. scikit-learn's splitters can divide it if it is a frame or a record array. `lam` is a
    number, with 0 for R's coxph; or "min" or "1se". The other parameters and the attributes are those of
    `PenalizedRegressor`. The `groups` of `fit`, such as subjects, are also the clusters of `fit_.summary()`.

    >>> X, y = [[1.0], [0.0], [1.0], [0.0]], {"time": [1, 2, 3, 4], "event": [1, 1, 1, 0]}
    >>> model = CoxRegression(lam=0).fit(X, y)
    >>> model.coef_.round(2), round(model.score(X, y), 2)
    (array([0.94]), 0.67)
    """

    penalty: penalties.Penalty | Callable[[Array], Array] | None = None
    lam: float | str = "min"
    ties: str = dataclasses.field(default="efron", kw_only=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def fit(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None = None,
        groups: LabelsLike | None = None,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        rows = RowArguments(X=X, sample_weight=sample_weight, groups=groups, offset=self._read_offset(X, y, offset))
        check_indexes(X=X, sample_weight=sample_weight, groups=groups)
        objective = Objective(losses.Cox(self.ties), penalties.L1() if self.penalty is None else self.penalty)
        self.fit_, self.cv_ = self._solve(objective, self._matrix(X, reset=True, least_rows=2), y, self.lam, rows)
        self.coef_, self.intercept_ = self.fit_.coef.copy(), 0.0
        self.lam_, self.n_iter_ = float(self.fit_.lam), max(int(self.fit_.n_iter), 1)
        return self

    def predict(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """z, the logarithm of the relative hazard. Higher means an earlier event."""
        return self._decide(X, offset)

    def predict_survival(
        self, X: TableLike, times: ArrayLike, strata: LabelsLike | Label | None = None, offset: ArrayLike | None = None
    ) -> np.ndarray:
        """Each row's chance to outlast each of the times, as `Fit.survival` gives it."""
        check_is_fitted(self)
        check_indexes(X=X, strata=strata, offset=offset)
        return self.fit_.survival(self._matrix(X, reset=False), times, strata=strata, offset=offset)

    def score(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """Harrell's concordance index."""
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        z, objective = self.predict(X, offset), Objective(losses.Cox())
        data = read_data(objective, z[:, None], y, sample_weight, None)
        with in_float64():
            return 1 - float(read_metric("concordance", objective.loss, data)(data.y, z[None], data.weights)[0])
