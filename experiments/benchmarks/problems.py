"""The seeded problems, and the score that every contender is held to."""

from typing import NamedTuple

import numpy as np
from scipy import signal, sparse, special
from sklearn.datasets import load_diabetes


class Spec(NamedTuple):
    loss: str  # squared, logistic, custom (the logistic loss as a user's plain function), or one of MACHINES
    rows: int
    columns: int
    correlation: float | None  # of neighbouring columns; None takes the diabetes data
    folds: int = 0  # row i is held out in fold i % folds
    entries: int = 0  # a sparse X has this many draws in each row
    Cs: tuple[float, float, int] | None = None  # a support vector machine's first and last C, and their count


# The hinge loss with L2: linear with no intercept, which LIBLINEAR would penalize; with RBF(1 / columns); and with that
# kernel on 500 landmarks.
MACHINES = ("hinge", "rbf", "nystrom")


SPECS = {
    "lasso_small": Spec("squared", 442, 10, None),
    "lasso_tall": Spec("squared", 20_000, 500, 0.8),
    "lasso_wide": Spec("squared", 500, 10_000, 0.6),
    "logistic_tall": Spec("logistic", 20_000, 200, 0.8),
    "logistic_wide": Spec("logistic", 500, 10_000, 0.6),
    "custom_tall": Spec("custom", 20_000, 200, 0.8),
    "lasso_cv": Spec("squared", 20_000, 500, 0.8, folds=5),
    "logistic_cv": Spec("logistic", 10_000, 200, 0.8, folds=5),
    "logistic_sparse": Spec("logistic", 100_000, 200_000, 0.0, entries=55),
    "svm_linear": Spec("hinge", 20_000, 100, 0.5, Cs=(1e-4, 1, 20)),
    "svm_sparse": Spec("hinge", 20_000, 50_000, 0.0, entries=55, Cs=(1e-3, 1, 10)),
    "svm_kernel_cv": Spec("rbf", 3000, 20, 0.5, folds=5, Cs=(0.01, 100, 20)),
    "svm_kernel_large": Spec("rbf", 30_000, 20, 0.5, Cs=(1, 1, 1)),
    "svm_nystrom": Spec("nystrom", 200_000, 20, 0.5, Cs=(1, 1, 1)),
}


class Problem(NamedTuple):
    loss: str
    X: np.ndarray | sparse.csc_array
    y: np.ndarray
    lams: np.ndarray
    folds: int

    @property
    def accuracy(self) -> float:
        return 1e-3 if self.folds or self.loss in MACHINES else 1e-6

    def error(self, answer: np.ndarray, best: np.ndarray) -> float:
        """The worst relative error of a score, or the worst excess objective over the first lambda's."""
        if self.folds or self.loss in MACHINES:
            return np.max(np.abs(answer / best - 1))
        values, lowest = self._objectives(answer), self._objectives(best)
        return np.max(values - lowest) / lowest[0]

    def _objectives(self, solutions: np.ndarray) -> np.ndarray:
        """At each row of (intercept, coefficients)."""
        z = solutions[:, :1] + solutions[:, 1:] @ self.X.T
        losses = (z - self.y) ** 2 / 2 if self.loss == "squared" else -special.log_expit(self.y * z)
        return losses.mean(axis=1) + self.lams * np.abs(solutions[:, 1:]).sum(axis=1)


def generate(spec: Spec, seed: int, scale: float) -> Problem:
    """glmnet's range of lambdas, for a true model with few features. `scale` multiplies both dimensions."""
    if spec.correlation is None:
        X, y = load_diabetes(return_X_y=True)
    else:
        rng, (n, p) = np.random.default_rng(seed), (round(size * scale) for size in (spec.rows, spec.columns))
        if spec.entries:
            X, true = _words(n, p, spec.entries, rng), rng.permutation(p // 100)[:500]
        else:
            X = signal.lfilter([1], [1, -spec.correlation], rng.standard_normal((n, p)), axis=1)
            true = rng.permutation(p)[:25]
        z = X[:, true] @ rng.standard_normal(len(true))
        z /= z.std()
        z = 2 * np.sin(2 * z) if spec.loss in ("rbf", "nystrom") else z
        y = z + 0.6 * rng.standard_normal(n) if spec.loss == "squared" else np.sign(2 * z + rng.logistic(size=n))
    if not spec.entries:
        X = np.ascontiguousarray((X - X.mean(axis=0)) / X.std(axis=0))
    if spec.Cs:
        return Problem(spec.loss, X, y, 1 / (len(y) * np.geomspace(*spec.Cs)), spec.folds)
    top = np.abs((y - y.mean()) @ X).max() / len(y) / (1 if spec.loss == "squared" else 2)
    return Problem(spec.loss, X, y, top * np.geomspace(1, 1e-3 if X.shape[0] > X.shape[1] else 1e-2, 100), spec.folds)


def _words(n: int, p: int, draws: int, rng: np.random.Generator) -> sparse.csc_array:
    """Counts of words whose frequencies follow Zipf's law."""
    frequencies = 1 / (np.arange(p) + 5)
    words = rng.choice(p, n * draws, p=frequencies / frequencies.sum())
    return sparse.csc_array((np.ones(len(words)), (np.arange(n).repeat(draws), words)), (n, p))
