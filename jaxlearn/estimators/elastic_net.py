from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from jaxlearn import penalties
from jaxlearn.estimators.base import Regressor
from jaxlearn.estimators.fitting import Fitter, best_of
from jaxlearn.estimators.parameters import grid_size, number, numbers_in, signed
from jaxlearn.losses import Squared
from jaxlearn.results import Fit


class _NetModel(Regressor):
    dual_gap_: Any
    n_iter_: Any

    def _keep(self, fits: Sequence[Fit], y: np.ndarray) -> Self:
        gaps, counts = [float(fit.gap) for fit in fits], [max(int(fit.n_iter), 1) for fit in fits]
        self.dual_gap_, self.n_iter_ = (np.array(gaps), counts) if len(fits) > 1 else (gaps[0], counts[0])
        return super()._keep(fits, y)


class ElasticNet(_NetModel):
    """Minimize mean_i (y_i - x_i . w - b)^2 / 2 + alpha * (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2), so lam = alpha.

    Each column of a two-dimensional y is fitted by itself. `dual_gap_` is the fit's proven gap.

    >>> ElasticNet(alpha=1.0, l1_ratio=0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(3)
    array([1.])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.positive = positive
        self.random_state = random_state

    def _takes_many_targets(self) -> bool:
        return True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        alpha, fitter = number(self.alpha, "alpha", "finite and not negative"), Fitter(self, X, weights)
        penalty = signed(penalties.ElasticNet(number(self.l1_ratio, "l1_ratio", "between 0 and 1")), self.positive)
        fits = [fitter.fit(fitter.request(Squared(), penalty, target, alpha)) for target in y.reshape(len(y), -1).T]
        fitter.finish()
        return self._keep(fits, y)


class Lasso(ElasticNet):
    """Minimize mean_i (y_i - x_i . w - b)^2 / 2 + alpha |w|_1: `ElasticNet` with `l1_ratio=1`.

    >>> Lasso(alpha=0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(3)
    array([1.5])
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        shared = {"max_iter": max_iter, "tol": tol, "random_state": random_state}
        super().__init__(alpha, l1_ratio=1.0, fit_intercept=fit_intercept, copy_X=copy_X, positive=positive, **shared)


class ElasticNetCV(_NetModel):
    """`ElasticNet`, with the `alpha_` and `l1_ratio_` whose held-out squared error has the lowest mean over the folds.

    `alphas` is a list, or the length of a grid that falls from the smallest alpha that zeroes w to `eps` times that.
    `l1_ratio` may be a list. `mse_path_` has the shape (l1_ratios, alphas, folds), without its axes of length 1.

    >>> from sklearn.datasets import load_diabetes
    >>> ElasticNetCV(l1_ratio=[0.1, 1.0], alphas=10).fit(*load_diabetes(return_X_y=True)).l1_ratio_
    1.0
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        ratios, fitter = numbers_in(self.l1_ratio, "l1_ratio", "between 0 and 1"), Fitter(self, X, weights)
        size, eps = grid_size(self.alphas, "alphas"), number(self.eps, "eps", "between 0 and 1")
        alphas = None if size else -np.sort(-numbers_in(self.alphas, "alphas", "finite and not negative"))
        folds, wholes, errors = None, [], []
        for ratio in ratios:
            penalty = signed(penalties.ElasticNet(ratio), self.positive)
            request = fitter.request(Squared(), penalty, y, alphas, n_lams=size or 1, lam_min_ratio=eps)
            folds = folds or fitter.folds(request, y, groups)
            paths = fitter.paths(request, folds)
            wholes.append(next(paths))
            for (_, test), path in zip(folds, paths, strict=True):
                squares = (path.predict(request.data.X[test]) - y[test]) ** 2
                errors.append(np.average(squares, axis=1, weights=weights[test]))
        fitter.finish()

        mse = np.reshape(errors, (len(ratios), -1, len(wholes[0]))).swapaxes(1, 2)
        which, index = best_of(-mse.mean(axis=2))
        self.mse_path_, self.l1_ratio_ = np.squeeze(mse), float(ratios[which])
        self.alphas_ = np.array([whole.lams for whole in wholes]) if size and len(ratios) > 1 else wholes[0].lams
        self.alpha_ = float(wholes[which].lams[index])
        return self._keep([wholes[which][int(index)]], y)


class LassoCV(ElasticNetCV):
    """`Lasso`, with the `alpha_` that cross-validates best: `ElasticNetCV` with `l1_ratio=1`.

    >>> from sklearn.datasets import load_diabetes
    >>> LassoCV(alphas=10).fit(*load_diabetes(return_X_y=True)).mse_path_.shape
    (10, 5)
    """

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        shared = {"alphas": alphas, "max_iter": max_iter, "tol": tol, "cv": cv, "random_state": random_state}
        super().__init__(l1_ratio=1.0, eps=eps, fit_intercept=fit_intercept, copy_X=copy_X, positive=positive, **shared)
