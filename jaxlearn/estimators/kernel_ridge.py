import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils import Tags

from jaxlearn import kernels
from jaxlearn.annotations import ArrayLike, TableLike, TargetsLike
from jaxlearn.estimators.base import Regressor
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.kernel_parameters import NAMES, KernelLike, named_kernel, read_gamma
from jaxlearn.estimators.parameters import alpha_of_each_target, estimator_fields
from jaxlearn.losses import Squared
from jaxlearn.penalties import L2
from jaxlearn.tables import Matrix


@estimator_fields
class KernelRidge(Regressor):
    """Minimize sum_i v_i (y_i - z_i)^2 + alpha |w|^2, so lam = alpha / sum_i v_i.

    As in scikit-learn, it has no intercept, so without weights `dual_coef_` is (K + alpha I)^-1 y. `kernel` is any that
    `sklearn.metrics.pairwise_kernels` takes, or one from `jaxlearn.kernels`. `fits_` has each target's `Fit`.

    >>> KernelRidge(alpha=1.0, kernel="precomputed").fit([[1.0, 0.0], [0.0, 3.0]], [4.0, 4.0]).dual_coef_.round(6)
    array([2., 1.])
    """

    alpha: ArrayLike = 1.0
    _: dataclasses.KW_ONLY
    kernel: KernelLike = "linear"
    gamma: float | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, object] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed" or isinstance(self.kernel, kernels.Precomputed)
        return tags

    def _takes_many_targets(self) -> bool:
        return True

    def _jaxlearn_kernel(self, X: Matrix) -> kernels.Kernel | None:
        """The jaxlearn kernel, or None if only scikit-learn can compute this one."""
        if isinstance(self.kernel, kernels.Kernel):
            return self.kernel
        name = "poly" if self.kernel == "polynomial" else self.kernel
        if name not in NAMES or (name == "poly" and self.degree % 1):
            return None
        return named_kernel(name, read_gamma("auto" if self.gamma is None else self.gamma, X), self.degree, self.coef0)

    def _inputs(self, X: Matrix) -> Matrix:
        if self._jaxlearn_kernel(X) is not None:
            return X
        given: Mapping[str, object] = {"gamma": self.gamma, "degree": self.degree, "coef0": self.coef0}
        given = self.kernel_params or {} if callable(self.kernel) else given
        return pairwise_kernels(X.astype(float), self.X_fit_, metric=self.kernel, filter_params=True, **given)

    def fit(self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        self.X_fit_, kernel = X.astype(float), self._jaxlearn_kernel(X) or kernels.Precomputed()
        fitter = Fitter(self, self._inputs(X), weights, intercept=False)
        self.fits_ = [
            fitter.fit(fitter.request(Squared(), L2(), target, alpha, summed=True, kernel=kernel))
            for target, alpha in alpha_of_each_target(self.alpha, y)
        ]
        fitter.finish()
        self.dual_coef_ = np.column_stack([np.asarray(fit.dual_coef) for fit in self.fits_]).reshape(y.shape)
        return self

    def _predictions(self, X: Matrix) -> np.ndarray:
        inputs = self._inputs(X)
        return np.column_stack([fit.predict(inputs) for fit in self.fits_]).reshape(-1, *self.dual_coef_.shape[1:])
