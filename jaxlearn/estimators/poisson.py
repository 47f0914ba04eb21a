from typing import Any, Self

import numpy as np
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from jaxlearn.alignment import check_indexes
from jaxlearn.estimators.base import Regressor
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.parameters import number
from jaxlearn.losses import Poisson
from jaxlearn.penalties import L2
from jaxlearn.tables import unmasked


class PoissonRegressor(Regressor):
    """Minimize half the mean Poisson deviance of exp(x_i . w + b), plus alpha |w|^2 / 2, so lam = alpha.

    >>> PoissonRegressor(alpha=0.0).fit([[0.0], [1.0]], [2.0, 6.0]).predict([[2.0]]).round(3)
    array([18.])
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        max_iter: int = 100,
        tol: float = 1e-4,
        solver: str = "lbfgs",
        warm_start: bool = False,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.warm_start = warm_start
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        alpha, fitter = number(self.alpha, "alpha", "finite and not negative"), Fitter(self, X, weights)
        fit = fitter.fit(fitter.request(Poisson(), L2(), y, alpha))
        fitter.finish()
        self.n_iter_ = max(int(fit.n_iter), 1)
        return self._keep([fit], y)

    def predict(self, X: Any) -> np.ndarray:
        """The mean exp(z) of each row."""
        return np.exp(self._decide(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """D^2, the share of the deviance that the model explains."""
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        return d2_tweedie_score(unmasked(y), self.predict(X), sample_weight=unmasked(sample_weight), power=1)
