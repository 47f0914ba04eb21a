"""The seeded problems, and the score that every contender is held to."""

from typing import NamedTuple

import numpy as np
from scipy import signal, sparse, special
from sklearn.datasets import load_diabetes


class Spec(NamedTuple):
    loss: str  # a key of RISKS, one of MACHINES, or "many"
    rows: int
    columns: int
    correlation: float | None  # of neighbouring columns; None takes the diabetes data
    folds: int = 0  # row i is held out in fold i % folds
    entries: int = 0  # a sparse X has this many draws in each row
    Cs: tuple[float, float, int] | None = None  # a support vector machine's first and last C, and their count
    min_ratio: float | None = None  # of the lambdas, if not the usual one


# The hinge loss with L2: linear with no intercept, which LIBLINEAR would penalize; with RBF(1 / columns); and with that
# kernel on 500 landmarks.
MACHINES = ("hinge", "rbf", "nystrom")
CLASSES = 5
GROUP_SIZE = 5
SMALL_ROWS = 100  # "many" is a lasso at one lambda on each run of so many rows


def _squared(y, z):
    return ((z[:, 0] - y) ** 2 / 2).mean(axis=1)


def _logistic(y, z):
    return -special.log_expit(y * z[:, 0]).mean(axis=1)


def _poisson(y, z):
    return special.kl_div(y, np.exp(z[:, 0])).mean(axis=1)


def _multinomial(y, z):
    return -special.log_softmax(z, axis=1)[:, y.astype(int), np.arange(len(y))].mean(axis=1)


def _breslow(y, z):
    order = np.argsort(-np.abs(y))
    y, z = y[order], z[:, 0, order]
    at_risk = np.logaddexp.accumulate(z, axis=1)[:, np.searchsorted(-np.abs(y), -np.abs(y), "right") - 1]
    return ((at_risk - z) @ (y > 0) + special.entr(np.unique(y[y > 0], return_counts=True)[1]).sum()) / len(y)


# Of z with the axes (lambdas, outputs, rows). "custom" is the logistic loss as a user's plain function. "group" is the
# squared loss under the group lasso, and the others have L1. For "cox", y is the time, and negative if it is censored.
RISKS = {
    "squared": _squared,
    "logistic": _logistic,
    "custom": _logistic,
    "poisson": _poisson,
    "multinomial": _multinomial,
    "cox": _breslow,
    "group": _squared,
}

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
    "logistic_sparse_deep": Spec("logistic", 100_000, 200_000, 0.0, entries=55, min_ratio=6e-5),
    "poisson_tall": Spec("poisson", 20_000, 200, 0.8),
    "poisson_wide": Spec("poisson", 500, 10_000, 0.6),
    "multinomial_tall": Spec("multinomial", 10_000, 100, 0.8),
    "multinomial_wide": Spec("multinomial", 500, 5000, 0.6),
    "cox_tall": Spec("cox", 20_000, 200, 0.8),
    "cox_wide": Spec("cox", 500, 10_000, 0.6),
    "group_tall": Spec("group", 20_000, 500, 0.8),
    "group_wide": Spec("group", 500, 10_000, 0.6),
    "svm_linear": Spec("hinge", 20_000, 100, 0.5, Cs=(1e-4, 1, 20)),
    "svm_sparse": Spec("hinge", 20_000, 50_000, 0.0, entries=55, Cs=(1e-3, 1, 10)),
    "svm_kernel_cv": Spec("rbf", 3000, 20, 0.5, folds=5, Cs=(0.01, 100, 20)),
    "svm_kernel_large": Spec("rbf", 30_000, 20, 0.5, Cs=(1, 1, 1)),
    "svm_nystrom": Spec("nystrom", 200_000, 20, 0.5, Cs=(1, 1, 1)),
    # Sized for an accelerator.
    "logistic_large_cv": Spec("logistic", 100_000, 5000, 0.6, folds=10),
    "many_small": Spec("many", 10_000 * SMALL_ROWS, 10, 0.6),
    "svm_kernel_large_cv": Spec("rbf", 20_000, 20, 0.5, folds=10, Cs=(0.01, 10, 50)),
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
        """At each row, which holds the intercept and the coefficients of one output after another."""
        if self.loss == "many":
            tables = self.X.reshape(len(solutions), SMALL_ROWS, -1)
            z = solutions[:, :1] + np.einsum("bij,bj->bi", tables, solutions[:, 1:])
            return _squared(self.y.reshape(z.shape), z[:, None]) + self.lams * np.abs(solutions[:, 1:]).sum(axis=1)
        solutions = solutions.reshape(len(solutions), -1, self.X.shape[1] + 1)
        coef = solutions[..., 1:]
        z = solutions[..., :1] + (coef.reshape(-1, coef.shape[-1]) @ self.X.T).reshape(*coef.shape[:2], -1)
        size = GROUP_SIZE if self.loss == "group" else 1
        norms = np.linalg.norm(coef.reshape(len(coef), -1, size), axis=-1)
        return RISKS[self.loss](self.y, z) + self.lams * size**0.5 * norms.sum(axis=1)


def generate(spec: Spec, seed: int, rows: float = 1, columns: float = 1) -> Problem:
    """glmnet's range of lambdas, for a true model with few features. `rows` and `columns` multiply its shape."""
    if spec.correlation is None:
        X, y = load_diabetes(return_X_y=True)
    else:
        rng, n, p = np.random.default_rng(seed), round(spec.rows * rows), round(spec.columns * columns)
        n -= n % SMALL_ROWS if spec.loss == "many" else 0
        p -= p % GROUP_SIZE if spec.loss == "group" else 0
        if spec.entries:
            X, true = _words(n, p, spec.entries, rng), rng.permutation(p // 100)[:500]
        else:
            X = signal.lfilter([1], [1, -spec.correlation], rng.standard_normal((n, p)), axis=1)
            true = rng.permutation(p)[:25]
        y = _targets(spec.loss, X[:, true], rng)
    if not spec.entries:
        X = np.ascontiguousarray(X)
        X -= X.mean(axis=0)
        X /= X.std(axis=0)
    if spec.loss == "many":
        return Problem(spec.loss, X, y, np.full(len(y) // SMALL_ROWS, 0.05), 0)
    if spec.Cs:
        return Problem(spec.loss, X, y, 1 / (len(y) * np.geomspace(*spec.Cs)), spec.folds)
    pull, size = _null_residuals(spec.loss, y) @ X / len(y), GROUP_SIZE if spec.loss == "group" else 1
    top = np.sqrt((pull.reshape(-1, size) ** 2).mean(axis=1).max())
    ratio = spec.min_ratio or (1e-3 if X.shape[0] > X.shape[1] else 1e-2)
    return Problem(spec.loss, X, y, top * np.geomspace(1, ratio, 100), spec.folds)


def _targets(loss: str, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n, count = features.shape
    z = features @ rng.standard_normal((count, CLASSES) if loss == "multinomial" else count)
    z /= z.std()
    if loss in ("squared", "group", "many"):
        return z + 0.6 * rng.standard_normal(n)
    if loss == "poisson":
        return rng.poisson(np.exp(z)).astype(float)
    if loss == "multinomial":
        return (2 * z + rng.gumbel(size=z.shape)).argmax(axis=1).astype(float)
    if loss == "cox":
        failure, censoring = np.ceil(365 * rng.exponential([np.exp(-z), np.full(n, 3)]))  # days, so there are ties
        return np.where(failure <= censoring, failure, -censoring)
    z = 2 * np.sin(2 * z) if loss in ("rbf", "nystrom") else z
    return np.sign(2 * z + rng.logistic(size=n))


def _null_residuals(loss: str, y: np.ndarray) -> np.ndarray:
    """Minus the slopes of the loss, where every coefficient is zero."""
    if loss == "cox":
        _, moment, rows = np.unique(np.abs(y), return_inverse=True, return_counts=True)
        return (y > 0) - np.cumsum(np.bincount(moment, y > 0) / rows[::-1].cumsum()[::-1])[moment]
    y = y == np.arange(CLASSES)[:, None] if loss == "multinomial" else y > 0 if RISKS[loss] is _logistic else y
    return y - y.mean(axis=-1, keepdims=True)


def _words(n: int, p: int, draws: int, rng: np.random.Generator) -> sparse.csc_array:
    """Counts of words whose frequencies follow Zipf's law."""
    frequencies = 1 / (np.arange(p) + 5)
    words = rng.choice(p, n * draws, p=frequencies / frequencies.sum())
    return sparse.csc_array((np.ones(len(words)), (np.arange(n).repeat(draws), words)), (n, p))
