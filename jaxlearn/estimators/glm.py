"""Generalized linear models of the Tweedie family, with an elastic net."""

import dataclasses
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array
from sklearn.metrics import d2_tweedie_score
from sklearn.utils import Tags

from jaxlearn import losses
from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, TableLike, TargetsLike
from jaxlearn.estimators.base import Regressor
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.parameters import estimator_fields, number, one_of
from jaxlearn.numerics.arrays import unmasked
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties import L2, ElasticNet


@estimator_fields
class _Glm(Regressor):
    _: dataclasses.KW_ONLY
    alpha: float = 1.0
    l1_ratio: float = 0.0
    fit_intercept: bool = True
    max_iter: int = 100
    tol: float = 1e-4
    solver: str = "auto"
    warm_start: bool = False
    verbose: int = 0

    def _family(self) -> tuple[float, bool]:
        """The power, and whether the link is the logarithm."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = getattr(self, "power", 1) != 0
        return tags

    def fit(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, *, offset: ArrayLike | None = None
    ) -> Self:
        offset = self._read_offset(X, y, offset, sample_weight)
        X, y, weights = self._read(X, y, sample_weight)
        alpha, (power, is_log) = number(self.alpha, "alpha", "finite and not negative"), self._family()
        if power > 0 and not (allowed := y > 0 if power >= 2 else y >= 0).all():
            row = int(allowed.argmin())
            raise ValueError(
                f"{type(self).__name__} needs y {'>' if power >= 2 else '>='} 0, but y is {y[row]:g} in row {row}"
            )
        shift = 0.0
        if power and not is_log:  # a fit starts at z = offset, where the mean must be positive
            lowest = 0 if offset is None else min(offset.min(), 0)
            shift = self.fit_intercept * (np.average(abs(y), weights=weights) - lowest)
            offset = shift + (0 if offset is None else offset)
        fitter = Fitter(self, X, weights, offset=offset)
        l1_ratio = number(self.l1_ratio, "l1_ratio", "between 0 and 1")
        penalty = ElasticNet(l1_ratio) if l1_ratio else L2()  # a plain L2 can take the faster routes for ridge
        fit = fitter.fit(fitter.request(_loss(power, is_log), penalty, y, alpha))
        fitter.finish()
        self.n_iter_, self.solver_ = max(int(fit.n_iter), 1), self.solver
        return self._keep([replace(fit, intercept=fit.intercept + shift)], y)

    def predict(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The mean of each row."""
        z = self._decide(X, offset)
        return np.exp(z) if self._family()[1] else z

    def score(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """D^2, the share of the deviance about the mean of y that the model explains."""
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        mean = self.predict(X, offset)
        return d2_tweedie_score(unmasked(y), mean, sample_weight=unmasked(sample_weight), power=self._family()[0])


class PoissonRegressor(_Glm):
    """Minimize half the mean Poisson deviance of exp(x_i . w + b + offset_i), plus a penalty, with lam = alpha.

    The penalty is alpha (l1_ratio |w|_1 + (1 - l1_ratio) |w|^2 / 2).

    >>> PoissonRegressor(alpha=0.0).fit([[0.0], [1.0]], [2.0, 6.0]).predict([[2.0]]).round(3)
    array([18.])
    """

    def _family(self) -> tuple[float, bool]:
        return 1.0, True


class GammaRegressor(_Glm):
    """`PoissonRegressor` with the Gamma deviance, for y > 0.

    >>> GammaRegressor(alpha=0.0).fit([[0.0], [1.0]], [2.0, 6.0]).predict([[2.0]]).round(3)
    array([18.])
    """

    def _family(self) -> tuple[float, bool]:
        return 2.0, True


@estimator_fields
class TweedieRegressor(_Glm):
    """`PoissonRegressor` with the deviance of a variance mean^power: 0 is normal, 1 Poisson and 2 Gamma.

    No distribution has a power between 0 and 1. `link` is "log", "identity", or "auto" for the logarithm if the power
    is positive. Only the power 0 with the identity, and those from 1 to 2 with the logarithm, have a duality gap.

    >>> TweedieRegressor(power=1.5, alpha=0.0).fit([[0.0], [1.0]], [2.0, 6.0]).predict([[2.0]]).round(3)
    array([18.])
    """

    _: dataclasses.KW_ONLY
    power: float = 0.0
    link: str = "auto"

    def _family(self) -> tuple[float, bool]:
        power, link = number(self.power, "power", "finite"), one_of(self.link, "link", ("auto", "identity", "log"))
        if 0 < power < 1:
            raise ValueError(f"power must be at most 0 or at least 1, but got {power}")
        return power, link == "log" or (link == "auto" and power > 0)


def _loss(power: float, is_log: bool) -> losses.Loss:
    if is_log and power >= 1:
        return {1.0: losses.Poisson(), 2.0: losses.Gamma()}.get(power) or losses.Tweedie(power)
    if not (is_log or power):
        return losses.Squared()
    return losses.Custom(
        Partial(_of_mean, losses.Tweedie(power)) if power >= 1 else Partial(_up_to_normal, power, is_log)
    )


def _of_mean(loss: losses.Tweedie, y: Array, mean: Array) -> Array:
    return loss(y, jnp.log(mean))


def _up_to_normal(power: float, is_log: bool, y: Array, z: Array) -> Array:
    """Half the deviance for a power that is not positive."""
    mean, rise = jnp.exp(z) if is_log else jnp.where(z > 0, z, jnp.nan), 2 - power
    return jnp.maximum(y, 0) ** rise / (rise * (rise - 1)) - y * mean ** (rise - 1) / (rise - 1) + mean**rise / rise
