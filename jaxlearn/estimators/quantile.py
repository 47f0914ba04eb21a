import dataclasses
from typing import Self

from jaxlearn.annotations import ArrayLike, TableLike, TargetsLike
from jaxlearn.estimators.base import Regressor, minus_offset
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.parameters import estimator_fields, number
from jaxlearn.losses import Pinball
from jaxlearn.penalties import L1


@estimator_fields
class QuantileRegressor(Regressor):
    """Minimize the mean pinball loss of y_i - x_i . w - b, plus alpha |w|_1, so lam = alpha.

    `dual_gap_` is the fit's proven gap, which is NaN at alpha = 0.

    >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0]], [0.0, 2.0, 40.0, 6.0, 8.0]
    >>> QuantileRegressor(alpha=0.01).fit(X, y).coef_.round(3)
    array([2.])
    """

    _: dataclasses.KW_ONLY
    quantile: float = 0.5
    alpha: float = 1.0
    fit_intercept: bool = True
    max_iter: int = 300
    tol: float = 1e-5
    solver: str = "highs"
    solver_options: dict[str, object] | None = None

    def fit(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight)
        y = minus_offset(y, offset)
        alpha, fitter = number(self.alpha, "alpha", "finite and not negative"), Fitter(self, X, weights)
        fit = fitter.fit(fitter.request(Pinball(number(self.quantile, "quantile", "finite")), L1(), y, alpha))
        fitter.finish()
        self.dual_gap_, self.n_iter_ = float(fit.gap), max(int(fit.n_iter), 1)
        return self._keep([fit], y)
