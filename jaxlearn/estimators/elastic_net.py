import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils.metadata_routing import UNUSED

from jaxlearn import penalties
from jaxlearn.annotations import ArrayLike, Folds, LabelsLike, Seed, TableLike, TargetsLike
from jaxlearn.api.paths import fit_paths
from jaxlearn.api.validation.folds import over_folds
from jaxlearn.estimators.base import Regressor, minus_offset
from jaxlearn.estimators.fitting import Fitter, best_of
from jaxlearn.estimators.parameters import estimator_fields, grid_size, number, numbers_in, signed
from jaxlearn.estimators.routing import Routes
from jaxlearn.losses import Squared
from jaxlearn.results import Fit, Path
from jaxlearn.results.validation import Fold

# The arguments of scikit-learn's `enet_path` that only steer its solver.
STEERING = {"precompute", "Xy", "copy_X", "coef_init", "verbose", "check_input", "random_state", "selection"}


def net_penalty(l1_ratio: float, y: np.ndarray) -> penalties.Penalty:
    """Several targets share their features. Each level of a factor is a group by itself, as for one target."""
    if y.size == len(y):
        return penalties.ElasticNet(l1_ratio)
    return l1_ratio * penalties.GroupLasso(1) + (1 - l1_ratio) * penalties.L2()


class NetModel(Regressor):
    dual_gap_: float | np.ndarray
    n_iter_: int | list[int]

    @staticmethod
    def path(
        X: TableLike,
        y: TargetsLike,
        *,
        l1_ratio: float = 0.5,
        eps: float = 1e-3,
        alphas: ArrayLike | None = 100,
        positive: bool = False,
        return_n_iter: bool = False,
        tol: float = 1e-4,
        max_iter: int = 1000,
        **steering: object,
    ) -> tuple[np.ndarray | list[int], ...]:
        """As scikit-learn's `enet_path`: the falling alphas, the coefficients with that axis last, and the gaps.

        There is no intercept, and several targets share their features.
        """
        if unknown := set(steering) - STEERING - {"n_alphas"}:
            raise TypeError(f"path got the unexpected arguments {sorted(unknown)}")
        model = ElasticNet(fit_intercept=False, tol=tol, max_iter=max_iter)
        X, y, weights = model._read(X, y, None)
        lams, count, eps = _read_alphas(steering.get("n_alphas", 100) if alphas is None else alphas, eps)
        fitter = Fitter(model, X, weights)
        request = fitter.request(
            Squared(), signed(net_penalty(l1_ratio, y), positive), y, lams, n_lams=count, lam_min_ratio=eps
        )
        (path,) = fit_paths(request)
        fitter.report.add(path, request)
        fitter.finish()
        coef = path.coef.T.reshape(*y.shape[1:], -1, len(path))
        return (path.lams, coef, path.gap, *[path.n_iter.tolist()] * return_n_iter)

    def _keep(self, fits: Sequence[Fit], y: np.ndarray) -> Self:
        gaps, counts = [float(fit.gap) for fit in fits], [max(int(fit.n_iter), 1) for fit in fits]
        self.dual_gap_, self.n_iter_ = (np.array(gaps), counts) if len(fits) > 1 else (gaps[0], counts[0])
        return super()._keep(fits, y)


@estimator_fields
class ElasticNet(NetModel):
    """Minimize mean_i (y_i - x_i . w - b)^2 / 2 + alpha * (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2), so lam = alpha.

    Each column of a two-dimensional y is fitted by itself. `dual_gap_` is the fit's proven gap.

    >>> ElasticNet(alpha=1.0, l1_ratio=0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(3)
    array([1.])
    """

    __metadata_request__fit: ClassVar = {"check_input": UNUSED}

    alpha: float = 1.0
    _: dataclasses.KW_ONLY
    l1_ratio: float = 0.5
    fit_intercept: bool = True
    max_iter: int = 1000
    copy_X: bool = True
    tol: float = 1e-4
    positive: bool = False
    random_state: Seed = None
    precompute: bool | ArrayLike = False
    warm_start: bool = False
    selection: str = "cyclic"

    def _takes_many_targets(self) -> bool:
        return True

    @property
    def sparse_coef_(self) -> sparse.csr_matrix:
        """`coef_` as a sparse matrix, with a row for each target."""
        return sparse.csr_matrix(self.coef_)

    def fit(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None = None,
        check_input: bool = True,
        *,
        offset: ArrayLike | None = None,
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight)
        y = minus_offset(y, offset)
        alpha, fitter = number(self.alpha, "alpha", "finite and not negative"), Fitter(self, X, weights)
        penalty = signed(penalties.ElasticNet(number(self.l1_ratio, "l1_ratio", "between 0 and 1")), self.positive)
        fits = [
            fitter.fit(fitter.request(Squared(), penalty, target, alpha), index)
            for index, target in enumerate(y.reshape(len(y), -1).T)
        ]
        fitter.finish()
        return self._keep(fits, y)


@estimator_fields
class Lasso(ElasticNet):
    """Minimize mean_i (y_i - x_i . w - b)^2 / 2 + alpha |w|_1: `ElasticNet` with `l1_ratio=1`.

    >>> Lasso(alpha=0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(3)
    array([1.5])
    """

    l1_ratio: float = dataclasses.field(default=1.0, init=False)


@estimator_fields
class NetCV(Routes, NetModel):
    _: dataclasses.KW_ONLY
    l1_ratio: ArrayLike = dataclasses.field(default=1.0, init=False)
    eps: float = 1e-3
    alphas: ArrayLike = 100
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    cv: Folds | None = None
    copy_X: bool = True
    verbose: int = 0
    n_jobs: int | None = None
    random_state: Seed = None
    selection: str = "cyclic"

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
        y = minus_offset(y, offset)
        metadata = self._route("fit", weights, sample_weight, groups, params)
        ratios, fitter = numbers_in(self.l1_ratio, "l1_ratio", "between 0 and 1"), Fitter(self, X, weights)
        alphas, count, eps = _read_alphas(self.alphas, self.eps)
        folds, wholes, errors = None, [], []

        def squared_error(paths: Sequence[Path], fold: Fold) -> np.ndarray:
            (path,), (_, test) = paths, fold
            residuals = (request.data.predictions(path, test) - request.data.y[test]).reshape(len(path), len(test), -1)
            return np.average((residuals**2).mean(axis=-1), axis=1, weights=weights[test])

        for ratio in ratios:
            penalty = signed(net_penalty(ratio, y), getattr(self, "positive", False))
            request = fitter.request(Squared(), penalty, y, alphas, n_lams=count, lam_min_ratio=eps)
            folds = folds or fitter.folds(request, y, metadata)
            (whole,), of_ratio = over_folds([request], folds, fitter.report, squared_error)
            wholes.append(whole)
            errors.append(of_ratio)
        fitter.finish()

        mse = np.swapaxes(errors, 1, 2)
        which, index = best_of(-mse.mean(axis=2))
        self.mse_path_, self.l1_ratio_ = np.squeeze(mse), float(ratios[which])
        self.alphas_ = (
            np.array([whole.lams for whole in wholes]) if alphas is None and len(ratios) > 1 else wholes[0].lams
        )
        self.alpha_ = float(wholes[which].lams[index])
        return self._keep([wholes[which][int(index)]], y)


@estimator_fields
class ElasticNetCV(NetCV):
    """`ElasticNet`, with the `alpha_` and `l1_ratio_` whose held-out squared error has the lowest mean over the folds.

    `alphas` is a list, or the length of a grid that falls from the smallest alpha that zeroes w to `eps` times that.
    `l1_ratio` may be a list. `mse_path_` has the shape (l1_ratios, alphas, folds), without its axes of length 1.

    >>> from sklearn.datasets import load_diabetes
    >>> ElasticNetCV(l1_ratio=[0.1, 1.0], alphas=10).fit(*load_diabetes(return_X_y=True)).l1_ratio_
    1.0
    """

    _: dataclasses.KW_ONLY
    l1_ratio: ArrayLike = 0.5
    positive: bool = False
    precompute: bool | str | ArrayLike = "auto"


@estimator_fields
class LassoCV(ElasticNetCV):
    """`Lasso`, with the `alpha_` that cross-validates best: `ElasticNetCV` with `l1_ratio=1`.

    >>> from sklearn.datasets import load_diabetes
    >>> LassoCV(alphas=10).fit(*load_diabetes(return_X_y=True)).mse_path_.shape
    (10, 5)
    """

    path = staticmethod(functools.partial(ElasticNet.path, l1_ratio=1.0))

    l1_ratio: float = dataclasses.field(default=1.0, init=False)


def _read_alphas(alphas: object, eps: float) -> tuple[np.ndarray | None, int, float]:
    """The falling alphas, or None for a default grid; and that grid's length and `eps`."""
    size, eps = grid_size(alphas, "alphas"), number(eps, "eps", "between 0 and 1")
    given = None if size else -np.sort(-numbers_in(alphas, "alphas", "finite and not negative"))
    return given, size or 1, eps
