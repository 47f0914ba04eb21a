import dataclasses
import numbers
from collections.abc import Callable
from typing import Self

import jax
import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import unique_labels

from jaxlearn.annotations import ArrayLike, ClassWeight, LabelsLike, Seed, TableLike, TargetsLike
from jaxlearn.estimators.base import LinearClassifier
from jaxlearn.estimators.parameters import estimator_fields, flag, number
from jaxlearn.notices import warn
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.programs import fetch, in_float64
from jaxlearn.problems.examples import Examples, SparseRows
from jaxlearn.solvers.perceptron import Truncation, one_pass, penalized_pass
from jaxlearn.tables import Matrix, as_numbers, to_dense

ErrorRate = Callable[[np.ndarray], float]


@estimator_fields
class Perceptron(LinearClassifier):
    """Pass over the rows, and add eta0 v_i y_i (x_i, 1) to (w, b) wherever y_i z_i <= 0.

    v is the sample weight times the class weight. It stops once `n_iter_no_change` passes in a row have not lowered the
    mean of max(0, -y z) by `tol`. With `tol=None` it goes on until a pass makes no mistake, or for `max_iter` passes.
    More than two classes are fitted each against the rest. `n_updates_` counts each fit's mistakes.

    `penalty` is "l1", "l2" or "elasticnet": every row is then followed by a step on alpha times that, which also counts
    in the mean. With `early_stopping`, the accuracy on a `validation_fraction` of the rows takes the mean's place.

    >>> model = Perceptron(shuffle=False, tol=None).fit([[1.0], [2.0]], ["no", "yes"])
    >>> model.coef_.tolist(), model.intercept_.tolist(), model.n_updates_.tolist()
    ([[2.0]], [-3.0], [13])
    """

    _balances_weights = False

    _: dataclasses.KW_ONLY
    fit_intercept: bool = True
    max_iter: int = 1000
    tol: float | None = 1e-3
    shuffle: bool = True
    eta0: float = 1.0
    random_state: Seed = 0
    n_iter_no_change: int = 5
    class_weight: ClassWeight = None
    penalty: str | None = None
    alpha: float = 1e-4
    l1_ratio: float = 0.15
    early_stopping: bool = False
    validation_fraction: float = 0.1
    warm_start: bool = False
    verbose: int = 0
    n_jobs: int | None = None

    def fit(
        self,
        X: TableLike,
        y: TargetsLike,
        coef_init: ArrayLike | None = None,
        intercept_init: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        if flag(self.warm_start, "warm_start") and hasattr(self, "coef_") and coef_init is None:
            coef_init, intercept_init = self.coef_, self.intercept_ if intercept_init is None else intercept_init
        X, y, weights = self._read(X, y, sample_weight)
        for name in "max_iter", "n_iter_no_change":
            check_scalar(getattr(self, name), name, numbers.Integral, min_val=1)
        self.t_, weighted = 1.0, self._weigh_classes(y, weights)
        has_stopped = self._train(X, y, weights, weighted, self._start(coef_init, intercept_init), self.max_iter)
        if self.tol is not None and not has_stopped:
            warn("the loss was still falling after max_iter passes", ConvergenceWarning)
        return self

    def partial_fit(
        self, X: TableLike, y: TargetsLike, classes: LabelsLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One more pass, over these rows. The first call needs all the `classes`."""
        is_first = not hasattr(self, "coef_")
        if is_first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        if self.early_stopping or self.class_weight == "balanced":
            raise ValueError("partial_fit sees too few rows for early_stopping or class_weight='balanced'")
        X, y, weights = self._read(X, y, sample_weight, reset=is_first, least_rows=1)
        if is_first:
            self.classes_, self.t_ = unique_labels(classes), 1.0
        if classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes is {classes}, but was {self.classes_} in the first call to partial_fit")
        if not np.isin(y, self.classes_).all():
            raise ValueError(f"y has the labels {np.setdiff1d(y, self.classes_)}, which are not among the classes")
        weighted = weights * self._class_factors(self.classes_, y, np.ones(len(y)))[np.searchsorted(self.classes_, y)]
        start = self._start(None, None) if is_first else self._start(self.coef_, self.intercept_)
        self._train(X, y, weights, weighted, start, 1)
        return self

    def _start(self, coef: ArrayLike | None, intercept: ArrayLike | None) -> np.ndarray:
        """For each fit, its coefficients and then its intercept."""
        fits = 1 if len(self.classes_) == 2 else len(self.classes_)
        features = len(self._features) if self._features else self.n_features_in_
        rows = np.zeros((fits, features + 1))
        for name, given, part in ("coef_init", coef, rows[:, :-1]), ("intercept_init", intercept, rows[:, -1]):
            if given is not None:
                given = as_numbers(to_dense(given), name)
                if np.squeeze(given).shape != np.squeeze(part).shape:
                    raise ValueError(f"{name} has shape {given.shape}, but these data need {part.shape}")
                part[:] = given.reshape(part.shape)
        return rows

    def _train(
        self, X: Matrix, y: np.ndarray, weights: np.ndarray, weighted: np.ndarray, start: np.ndarray, passes: int
    ) -> bool:
        """Train, and return whether every fit met its stopping rule within `passes`."""
        rate, intercept = number(self.eta0, "eta0", "positive and finite"), flag(self.fit_intercept, "fit_intercept")
        rng = check_random_state(self.random_state) if flag(self.shuffle, "shuffle") else None
        runs = []
        with in_float64():
            rows = jax.device_put(SparseRows.of(X) if sparse.issparse(X) else X.astype(float, copy=False))
            for x, (members, row_weights) in zip(start, self._each_against_the_rest(y, weights, weighted), strict=True):
                examples = Examples(rows, 2.0 * members - 1, rate * row_weights, 0 * row_weights, intercept)
                runs.append(self._run(examples, x, passes, rng, *self._hold_out(X, members, weights)))
        found, counts, self.n_updates_, stopped = map(np.array, zip(*runs, strict=True))
        if not np.isfinite(found).all():
            raise ValueError("the perceptron overflowed; check the scale of X")
        self.n_iter_ = int(counts.max())
        self.t_ += self.n_iter_ * len(y)
        self._keep(found)
        return bool(stopped.all())

    def _hold_out(self, X: Matrix, members: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, ErrorRate | None]:
        """The rows to train on, and the share of the others that an iterate gets wrong."""
        if not flag(self.early_stopping, "early_stopping"):
            return np.arange(len(members)), None
        splitter = StratifiedShuffleSplit(test_size=self.validation_fraction, random_state=self.random_state)
        train, test = next(splitter.split(members, members))
        if not weights[test].any():
            raise ValueError("the rows held out for early_stopping have no weight; try another random_state")
        held = X[test]
        return np.sort(train), lambda x: np.average((held @ x[:-1] + x[-1] > 0) != members[test], weights=weights[test])

    def _steps(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The weights of the penalty's two terms, times eta0."""
        ratios = {None: 0.0, "l2": 0.0, "l1": 1.0, "elasticnet": number(self.l1_ratio, "l1_ratio", "between 0 and 1")}
        if self.penalty not in list(ratios):
            raise ValueError(f"penalty must be one of {list(ratios)}, but got {self.penalty!r}")
        step, ratio = self.eta0 * number(self.alpha, "alpha", "finite and not negative"), ratios[self.penalty]
        return (np.array(step * ratio), np.array(step * (1 - ratio))) if self.penalty else None

    def _run(
        self,
        examples: Examples,
        x: np.ndarray,
        passes: int,
        rng: np.random.RandomState | None,
        order: np.ndarray,
        error_rate: ErrorRate | None,
    ) -> tuple[np.ndarray, int, int, bool]:
        """The iterate, the counts of passes and of updates, and whether it stopped by itself."""
        tol = -np.inf if self.tol is None else number(self.tol, "tol", "finite and not negative")
        steps, updates, best, idle = self._steps(), 0, np.inf, 0
        truncation = Truncation(np.zeros(()), np.zeros(len(x) - 1))  # type: ignore[arg-type]
        for count in range(1, passes + 1):
            order = order if rng is None else rng.permutation(order)
            penalties: Numbers | float = 0.0
            if steps is None:
                iterate, margins = fetch(one_pass(examples, x, order))
            else:
                found = penalized_pass(examples, x, truncation, order, *steps)
                (iterate, truncation), (margins, penalties) = fetch(found)
            x = np.asarray(iterate)
            loss = float(error_rate(x) if error_rate else np.mean(np.maximum(-margins, 0) + penalties / self.eta0))
            mistakes = int(np.count_nonzero(examples.gains[order][margins <= 0]))
            updates += mistakes
            idle = idle + 1 if loss > best - tol else 0
            best = min(best, loss)
            if not (mistakes or steps) or idle >= self.n_iter_no_change:
                return x, count, updates, True
        return x, passes, updates, False

    def _has_probabilities(self) -> bool:
        return False
