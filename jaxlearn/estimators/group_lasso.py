import dataclasses
from typing import Self

from jaxlearn import penalties
from jaxlearn.annotations import ArrayLike, GroupsLike, PerFeature, TableLike, TargetsLike
from jaxlearn.estimators.base import Regressor, minus_offset
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.parameters import estimator_fields, number, signed
from jaxlearn.losses import Squared


@estimator_fields
class GroupLasso(Regressor):
    """Minimize mean_i |y_i - x_i . w - b|^2 / 2 + alpha * sum_g weights_g |w_g|, so lam = alpha.

    `groups` and `weights` are those of `penalties.GroupLasso`: by default a group weighs the square root of its number
    of features. A group holds its features in all the columns of y, so with no `groups` this is the multi-task lasso.
    `dual_gap_` is the fit's proven gap.

    >>> X, y = [[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0], [0.0, -1.0]], [3.0, -3.0, 4.0, -4.0]
    >>> GroupLasso(groups=2, alpha=1.25, weights=1.0).fit(X, y).coef_.round(3)
    array([1.5, 2. ])
    """

    groups: GroupsLike = None
    alpha: float = 1.0
    _: dataclasses.KW_ONLY
    weights: PerFeature = None
    fit_intercept: bool = True
    positive: bool = False
    max_iter: int = 1000
    tol: float = 1e-4

    def _takes_many_targets(self) -> bool:
        return True

    def fit(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight)
        y = minus_offset(y, offset)
        alpha, fitter = number(self.alpha, "alpha", "finite and not negative"), Fitter(self, X, weights)
        penalty = signed(penalties.GroupLasso(self.groups, self.weights), self.positive)
        fit = fitter.fit(fitter.request(Squared(), penalty, y, alpha))
        fitter.finish()
        self.dual_gap_, self.n_iter_ = float(fit.gap), max(int(fit.n_iter), 1)
        return self._keep([fit], y)
