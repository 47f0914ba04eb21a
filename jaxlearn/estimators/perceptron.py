import numbers
import warnings
from typing import Any, Self

import jax
import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.class_weight import compute_class_weight

from jaxlearn.estimators.base import Classifier
from jaxlearn.estimators.parameters import flag, number
from jaxlearn.numerics.programs import fetch, in_float64
from jaxlearn.problems.examples import Examples, SparseRows
from jaxlearn.solvers.perceptron import one_pass


class Perceptron(Classifier):
    """Pass over the rows, and add eta0 v_i y_i (x_i, 1) to (w, b) wherever y_i z_i <= 0.

    v is the sample weight times the class weight. It stops once `n_iter_no_change` passes in a row have not lowered the
    mean of max(0, -y z) by `tol`. With `tol=None` it goes on until a pass makes no mistake, or for `max_iter` passes.
    More than two classes are fitted each against the rest. `n_updates_` counts each fit's mistakes.

    >>> model = Perceptron(shuffle=False, tol=None).fit([[1.0], [2.0]], ["no", "yes"])
    >>> model.coef_.tolist(), model.intercept_.tolist(), model.n_updates_.tolist()
    ([[2.0]], [-3.0], [13])
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        eta0: float = 1.0,
        random_state: Any = 0,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.eta0 = eta0
        self.random_state = random_state
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        for name in "max_iter", "n_iter_no_change":
            check_scalar(getattr(self, name), name, numbers.Integral, min_val=1)
        rate, intercept = number(self.eta0, "eta0", "positive and finite"), flag(self.fit_intercept, "fit_intercept")
        rng = check_random_state(self.random_state) if flag(self.shuffle, "shuffle") else None
        with in_float64():
            rows = jax.device_put(SparseRows.of(X) if sparse.issparse(X) else X.astype(float, copy=False))
            runs = [
                self._run(Examples(rows, 2.0 * members - 1, rate * own, 0 * own, intercept), X.shape[1], rng)
                for members, own in self._each_against_the_rest(y, weights, self._weigh_classes(y, weights))
            ]
        found, passes, self.n_updates_, stopped = map(np.array, zip(*runs, strict=True))
        if not np.isfinite(found).all():
            raise ValueError("the perceptron overflowed; check the scale of X")
        if self.tol is not None and not stopped.all():
            warnings.warn("the loss was still falling after max_iter passes", ConvergenceWarning, stacklevel=2)
        self.n_iter_ = int(passes.max())
        return self._keep(found)

    def _run(self, examples: Examples, features: int, rng: Any) -> tuple[np.ndarray, int, int, bool]:
        """The iterate, the counts of passes and of updates, and whether it stopped by itself."""
        tol = -np.inf if self.tol is None else number(self.tol, "tol", "finite and not negative")
        x, order, updates, best, idle = np.zeros(features + 1), np.arange(len(examples.y)), 0, np.inf, 0
        for count in range(1, self.max_iter + 1):
            order = order if rng is None else rng.permutation(order)
            x, margins = fetch(one_pass(examples, x, order))
            loss, mistakes = np.maximum(-margins, 0).mean(), np.count_nonzero(examples.gains[order][margins <= 0])
            updates, idle, best = updates + int(mistakes), (idle + 1) * (loss > best - tol), min(best, loss)
            if not mistakes or idle >= self.n_iter_no_change:
                return x, count, updates, True
        return x, self.max_iter, updates, False

    def _class_factors(self, given: Any, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return compute_class_weight(given, classes=classes, y=y)  # scikit-learn's perceptron balances the counts

    def _has_probabilities(self) -> bool:
        return False
