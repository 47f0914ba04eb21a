from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.annotations import ArrayLike, TableLike
from jaxlearn.api.data import read_lams
from jaxlearn.numerics.trees import non_negative
from jaxlearn.results.plots.axes import lambda_axes
from jaxlearn.tables import as_numbers, check_finite, read_matrix, to_dense

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

COLUMNS = ("squared_bias", "variance", "expected_error", "prediction_error", "degrees_of_freedom", "condition_number")


class RidgeRisk:
    """The exact risk of `Squared` with `L2` along a grid, from one SVD, where y = X coef + b + independent noise.

    With a = n lam and A = X'X + a I, the estimate is A^-1 X'y. With an intercept, X is centred first. At lam = 0 it is
    the least-squares fit of least norm, so the part of `coef` in X's null space stays a bias.

    Attributes:
        lams: in the order given. It is the first axis of every other array.
        bias: -a A^-1 coef.
        squared_bias: its squared norm.
        covariance: noise_std^2 A^-1 X'X A^-1. It has lambdas x features^2 entries, and is built when asked for.
        variance: its trace.
        expected_error: E |estimate - coef|^2, the sum of those two.
        prediction_error: the expected mean squared error on new noise at the same rows.
        degrees_of_freedom: the trace of X A^-1 X'. An intercept adds 1, which this leaves out.
        condition_number: of A.

    >>> risk = RidgeRisk([[2.0], [0.0]], coef=[3.0], noise_std=1.0, lams=[0.0, 2.0], intercept=False)
    >>> risk.bias.tolist(), risk.variance.tolist(), risk.degrees_of_freedom.tolist()
    ([[0.0], [-1.5]], [0.25, 0.0625], [1.0, 0.5])
    """

    def __init__(
        self, X: TableLike, coef: ArrayLike, noise_std: float, lams: ArrayLike, *, intercept: bool = True
    ) -> None:
        X, names = read_matrix(X)
        coef = as_numbers(coef, "coef").astype(float)
        check_finite(X, "X", names)
        X = to_dense(X).astype(float)
        n, p = X.shape
        if not X.size or coef.shape != (p,):
            raise ValueError(
                f"X needs rows and features, and coef a number for each, not shapes {X.shape}, {coef.shape}"
            )
        check_finite(coef, "coef")
        self.lams, noise = read_lams(lams), non_negative(noise_std, "noise_std") ** 2
        X = X - X[0] if intercept else X  # which makes a constant column exactly zero
        _, singular, directions = np.linalg.svd(X - intercept * X.mean(axis=0), full_matrices=False)
        kept = singular > max(n, p) * np.finfo(float).eps * singular[0]
        squares, self._directions, a = singular[kept] ** 2, directions[kept], n * self.lams[:, None]

        along, shrinks, losses = self._directions @ coef, squares / (squares + a), a / (squares + a)
        unseen = 0 if kept.sum() == p else coef - along @ self._directions
        self.bias = 0 - (losses * along) @ self._directions - unseen
        self._variances = noise * shrinks**2 / squares
        self.squared_bias, self.variance = (self.bias**2).sum(axis=1), self._variances.sum(axis=1)
        self.expected_error, self.degrees_of_freedom = self.squared_bias + self.variance, shrinks.sum(axis=1)
        self.prediction_error = noise + ((self._variances + (losses * along) ** 2) @ squares + intercept * noise) / n
        top, bottom = squares.max(initial=0) + a[:, 0], (squares[-1] if kept.sum() == p else 0) + a[:, 0]
        self.condition_number = np.divide(top, bottom, out=np.full(len(a), np.inf), where=bottom > 0)

    @property
    def covariance(self) -> np.ndarray:
        return self._directions.T * self._variances[:, None] @ self._directions

    def to_frame(self) -> "DataFrame":
        """One row for each lambda. Needs pandas."""
        import pandas as pd

        return pd.DataFrame({"lam": self.lams} | {name: getattr(self, name) for name in COLUMNS})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the squared bias, the variance and their sum against lambda. Needs matplotlib."""
        ax, order = lambda_axes(self.lams, ax), np.argsort(self.lams)
        for name in COLUMNS[:3]:
            ax.plot(self.lams[order], getattr(self, name)[order], label=name.replace("_", " "))
        ax.set_ylabel("squared error of the coefficients")
        ax.legend(fontsize=9)
        return ax

    def __repr__(self) -> str:
        best = self.expected_error.argmin()
        return (
            f"RidgeRisk over {len(self.lams)} lambdas: the least expected error is {self.expected_error[best]:.4g}, "
            f"at lam {self.lams[best]:.4g} with {self.degrees_of_freedom[best]:.3g} degrees of freedom"
        )
