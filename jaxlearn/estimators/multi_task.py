"""Lassos whose targets share their features."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.utils import Tags

from jaxlearn.annotations import ArrayLike, Seed, TableLike, TargetsLike
from jaxlearn.estimators.base import minus_offset
from jaxlearn.estimators.elastic_net import NetCV, NetModel, net_penalty
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.parameters import estimator_fields, number
from jaxlearn.losses import Squared
from jaxlearn.results import Fit


class _MultiTask(NetModel):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.single_output = False
        return tags

    def _takes_many_targets(self) -> bool:
        return True

    def _keep(self, fits: Sequence[Fit], y: np.ndarray) -> Self:
        super()._keep(fits, y)
        self.coef_ = np.atleast_2d(self.coef_)
        return self


@estimator_fields
class _MultiTaskFit(_MultiTask):
    alpha: float = 1.0
    _: dataclasses.KW_ONLY
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    warm_start: bool = False
    random_state: Seed = None
    selection: str = "cyclic"

    def fit(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight)
        alpha, fitter = number(self.alpha, "alpha", "finite and not negative"), Fitter(self, X, weights)
        penalty = net_penalty(number(getattr(self, "l1_ratio", 1.0), "l1_ratio", "between 0 and 1"), y)
        fit = fitter.fit(fitter.request(Squared(), penalty, minus_offset(y, offset), alpha))
        fitter.finish()
        return self._keep([fit], y)


class MultiTaskLasso(_MultiTaskFit):
    """Minimize mean_i |y_i - W x_i - b|^2 / 2 + alpha sum_j |W_j|, with each feature's Euclidean norm, so lam = alpha.

    >>> MultiTaskLasso(alpha=2.5).fit([[-1.0], [1.0]], [[-3.0, -4.0], [3.0, 4.0]]).coef_.round(3).tolist()
    [[1.5], [2.0]]
    """

    path = staticmethod(functools.partial(NetModel.path, l1_ratio=1.0))


@estimator_fields
class MultiTaskElasticNet(_MultiTaskFit):
    """`MultiTaskLasso` with the penalty alpha * (l1_ratio sum_j |W_j| + (1 - l1_ratio) |W|^2 / 2).

    >>> MultiTaskElasticNet(alpha=2.0).fit([[-1.0], [1.0]], [[-3.0, -4.0], [3.0, 4.0]]).coef_.round(3).tolist()
    [[1.2], [1.6]]
    """

    l1_ratio: float = dataclasses.field(default=0.5, kw_only=True)


class MultiTaskLassoCV(_MultiTask, NetCV):
    """`MultiTaskLasso`, with the `alpha_` that cross-validates best, as in `LassoCV`.

    >>> from sklearn.datasets import load_linnerud
    >>> MultiTaskLassoCV(alphas=4).fit(*load_linnerud(return_X_y=True)).mse_path_.shape
    (4, 5)
    """

    path = staticmethod(functools.partial(NetModel.path, l1_ratio=1.0))


@estimator_fields
class MultiTaskElasticNetCV(_MultiTask, NetCV):
    """`MultiTaskElasticNet`, with the `alpha_` and `l1_ratio_` that cross-validate best, as in `ElasticNetCV`.

    >>> from sklearn.datasets import load_linnerud
    >>> MultiTaskElasticNetCV(l1_ratio=[0.5, 1], alphas=4).fit(*load_linnerud(return_X_y=True)).mse_path_.shape
    (2, 4, 5)
    """

    l1_ratio: ArrayLike = dataclasses.field(default=0.5, kw_only=True)
