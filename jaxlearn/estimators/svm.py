"""LIBSVM's estimators."""

import copy
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import special
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxlearn import kernels
from jaxlearn.annotations import ArrayLike, ClassWeight, Seed, TableLike, TargetsLike
from jaxlearn.estimators.base import Classifier, Estimator, Regressor
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.kernel_parameters import KernelLike, named_kernel, read_gamma
from jaxlearn.estimators.parameters import estimator_fields, flag, number, or_default
from jaxlearn.estimators.platt import couple, fit_sigmoid
from jaxlearn.losses import EpsilonInsensitive, HardMargin, Hinge
from jaxlearn.penalties import L2
from jaxlearn.results import Fit
from jaxlearn.status import Status
from jaxlearn.tables import Matrix, to_dense

RISING_C = 100.0 ** np.arange(1, 8)  # tried for an infinite C, until no dual coefficient is at its bound


class _Machine(Estimator):
    """One or more fits, each on some of the rows."""

    kernel: Any
    gamma: float | str
    degree: int
    coef0: float
    _objects: Any = None  # the training samples, if they are not rows of numbers

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed" or isinstance(self.kernel, kernels.Precomputed)
        return tags

    def _matrix(self, X: TableLike, reset: bool, least_rows: int = 1) -> Matrix:
        if reset:  # a function of two collections may take objects other than rows of numbers, such as texts
            is_flat = isinstance(X, list | tuple | np.ndarray) and self._is_matrix_function() and np.ndim(X[:1]) == 1
            self._objects = X if is_flat else None
        return super()._matrix(X if self._objects is None else np.zeros((len(self._objects), 1)), reset, least_rows)

    def _decide(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        if offset is not None:
            raise ValueError(f"{type(self).__name__} takes no offset; use PenalizedClassifier or PenalizedRegressor")
        return self._predictions(X) if self._objects is not None else super()._decide(X)

    def _is_matrix_function(self) -> bool:
        return callable(self.kernel) and not isinstance(self.kernel, kernels.Kernel)

    def _prepare(self, X: Matrix) -> tuple[kernels.Kernel, Matrix]:
        """The kernel, and what it takes as X."""
        self.shape_fit_ = X.shape if self._objects is None else X.shape[:1]
        if self._is_matrix_function():
            self._rows = X.copy() if self._objects is None else copy.copy(self._objects)
            gram = to_dense(self.kernel(self._rows, self._rows))
            if np.ndim(gram) != 2:
                raise ValueError("kernel(X, Z) must give a matrix; wrap a function of two rows in kernels.Custom")
            return kernels.Precomputed(), gram
        if isinstance(self.kernel, kernels.Kernel):
            return self.kernel, X
        return named_kernel(self.kernel, read_gamma(self.gamma, X), self.degree, self.coef0), X

    def _remember(
        self, fits: Sequence[Fit], columns: Sequence[np.ndarray | slice], X: Matrix, support: np.ndarray
    ) -> None:
        """Set the fitted attributes. `columns` has, for each fit, the columns of X that it predicts from."""
        self.fits_, self._columns, self.support_ = list(fits), list(columns), support.astype(np.int32)
        self.support_vectors_ = np.empty((0, 0)) if isinstance(fits[0].kernel, kernels.Precomputed) else X[support]
        self.intercept_ = np.array([fit.intercept for fit in fits])
        self.fit_status_ = int(not all(fit.converged for fit in fits))

    def _predictions(self, X: Matrix) -> np.ndarray:
        X = to_dense(self.kernel(X, self._rows)) if self._is_matrix_function() else X
        pairs = zip(self.fits_, self._columns, strict=True)
        return np.column_stack([fit.predict(X[:, columns]) for fit, columns in pairs])

    def _linear_coef(self) -> np.ndarray:
        check_is_fitted(self)
        if not isinstance(self.fits_[0].kernel, kernels.Linear):
            raise AttributeError("coef_ is only available when using a linear kernel")
        return np.array([fit.row_coef for fit in self.fits_])


@estimator_fields
class SVC(_Machine, Classifier):
    """Minimize |w|^2 / 2 + C sum_i v_i max(0, 1 - y_i z_i), so lam = 1 / (C sum_i v_i).

    v is the sample weight times the class weight. `C=numpy.inf` is the hard margin, and raises a ValueError if the
    classes overlap. More than two classes are fitted in pairs, which vote. `kernel` is one of scikit-learn's names or
    "laplacian"; a function of two matrices; or a kernel from `jaxlearn.kernels`, such as `Nystrom`. `fits_` has each
    pair's `Fit`, with its certificate. `probability=True` fits Platt's sigmoid to each pair's held-out z, on five folds
    that `random_state` shuffles, and gives `predict_proba`.

    >>> model = SVC(C=np.inf, kernel="linear").fit([[0.0], [2.0], [5.0]], ["no", "yes", "yes"])
    >>> model.support_.tolist(), model.coef_.round(3).tolist(), model.intercept_.round(3).tolist()
    ([0, 1], [[1.0]], [-1.0])
    """

    _balances_weights = False

    _: dataclasses.KW_ONLY
    C: float = 1.0
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    class_weight: ClassWeight = None
    max_iter: int = -1
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: Seed = None
    shrinking: bool = True
    probability: bool | str = False
    cache_size: float = 200
    verbose: bool = False

    def fit(self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        C, weights = number(self.C, "C", "positive"), self._weigh_classes(y, weights)
        kernel, inputs = self._prepare(X)
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise ValueError(f"decision_function_shape must be 'ovr' or 'ovo', not {self.decision_function_shape!r}")
        flag(self.break_ties, "break_ties")
        is_square = isinstance(kernel, kernels.Precomputed)
        if is_square and inputs.shape != (len(y), len(y)):
            raise ValueError(f"a precomputed kernel must be a square matrix, but has shape {inputs.shape}")

        codes = np.where(weights > 0, np.searchsorted(self.classes_, y), -1)
        fitter, dual = Fitter(self, inputs, weights), np.zeros((len(self.classes_) - 1, len(y)))
        fits, columns, sigmoids = [], [], []
        largest_pair = int(np.sort(np.bincount(codes[codes >= 0]))[-2:].sum())
        for first, second in self._pairs():
            rows = np.flatnonzero((codes == first) | (codes == second))
            columns.append(rows if is_square else slice(None))
            part = fitter.of_rows(inputs if len(rows) == len(y) else inputs[rows][:, columns[-1]], weights[rows])
            loss, lam = (HardMargin(), 1.0) if np.isinf(C) else (Hinge(), 1 / C)
            request = part.request(loss, L2(), y[rows], lam, summed=True, kernel=kernel)
            fits.append(fit := part.fit(request := request._replace(sibling_rows=largest_pair)))
            if fit.status == Status.INFEASIBLE:
                raise ValueError(
                    f"the hard margin is infeasible: the classes {fit.labels} overlap, or are closer than rounding can "
                    "resolve. Use a finite C, or standardize X."
                )
            dual[np.where(codes[rows] == first, second - 1, first), rows] = self._sign() * np.asarray(fit.dual_coef)
            if self._has_probabilities():
                sigmoids.append(fit_sigmoid(part, request, fit, self.random_state))
        fitter.finish()

        support = np.flatnonzero(dual.any(axis=0))
        self._remember(fits, columns, X, support[np.argsort(codes[support], kind="stable")])
        self.dual_coef_, self.intercept_ = dual[:, self.support_], self._sign() * self.intercept_
        self.n_support_ = np.bincount(codes[support], minlength=len(self.classes_)).astype(np.int32)
        self.probA_, self.probB_ = (np.reshape(sigmoids, (-1, 2)) * [-1, 1]).T
        self.n_iter_ = np.array([max(fit.n_iter, 1) for fit in fits], np.int32)
        return self

    def _class_factors(self, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        self.class_weight_ = super()._class_factors(classes, y, weights)
        return self.class_weight_

    def _pairs(self) -> list[tuple[int, int]]:
        return list(itertools.combinations(range(len(self.classes_)), 2))

    def _sign(self) -> float:
        """Among more than two classes, scikit-learn's attributes are positive for the first of a pair."""
        return 1.0 if len(self.classes_) == 2 else -1.0

    @property
    def coef_(self) -> np.ndarray:  # type: ignore[override]
        """w for each pair of classes, if the kernel is linear."""
        return self._linear_coef() * self._sign()

    def _has_probabilities(self) -> bool:
        return bool(or_default(self.probability, False))

    def _votes(self, z: np.ndarray, graded: bool) -> np.ndarray:
        """Each class's wins. `graded` adds its summed z, squeezed so that it can only break a tie."""
        first, second = np.eye(len(self.classes_))[np.transpose(self._pairs())]
        lead = z @ (second - first)
        return (z > 0) @ second + (z <= 0) @ first + graded * lead / (3 * (np.abs(lead) + 1))

    def decision_function(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """z for two classes. For more, each class's votes, or with `decision_function_shape="ovo"` each pair's z."""
        z = self._decide(X, offset)
        if z.shape[1] == 1:
            return z[:, 0]
        return -z if self.decision_function_shape == "ovo" else self._votes(z, True)

    def _scores(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        return self._votes(self._decide(X, offset), self.break_ties)

    @available_if(lambda self: self._has_probabilities())
    def predict_log_proba(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The logarithms of the probabilities. They are fitted after the machines, and may disagree with `predict`."""
        z = self._decide(X, offset)
        if not len(self.probA_):
            raise NotFittedError("predict_proba is not available when fitted with probability=False")
        wins = special.expit(self.probA_ * z - self.probB_)
        return np.log(couple(wins, self._pairs(), len(self.classes_)))


@estimator_fields
class SVR(_Machine, Regressor):
    """Minimize |w|^2 / 2 + C sum_i v_i max(0, |y_i - z_i| - epsilon), so lam = 1 / (C sum_i v_i).

    `kernel` is as in `SVC`. `fits_[0]` is the `Fit`, with its certificate.

    >>> SVR(kernel="linear", C=100.0, epsilon=0.5).fit([[-1.0], [1.0]], [-2.0, 2.0]).coef_.round(3).tolist()
    [[1.5]]
    """

    _: dataclasses.KW_ONLY
    kernel: KernelLike = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    C: float = 1.0
    epsilon: float = 0.1
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float = 200
    verbose: bool = False

    def fit(self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        C, (kernel, inputs) = number(self.C, "C", "positive"), self._prepare(X)
        loss = EpsilonInsensitive(number(self.epsilon, "epsilon", "finite and not negative"))
        for bound in RISING_C if np.isinf(C) else [C]:
            fitter = Fitter(self, inputs, weights)
            fit = fitter.fit(fitter.request(loss, L2(), y, 1 / bound, summed=True, kernel=kernel))
            if bound == C or not np.asarray(fit.bounded_support).any():
                break
        else:
            raise ValueError("C is infinite, but no function keeps every row within epsilon; use a finite C")
        fitter.finish()
        dual = np.asarray(fit.dual_coef)
        self._remember([fit], [slice(None)], X, np.flatnonzero(dual))
        self.dual_coef_, self.n_iter_ = dual[None, self.support_], max(int(fit.n_iter), 1)
        self.n_support_ = np.array([len(self.support_)], np.int32)
        return self

    @property
    def coef_(self) -> np.ndarray:  # type: ignore[override]
        """w, of shape (1, features), if the kernel is linear."""
        return self._linear_coef()

    def predict(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """z for each row."""
        return self._decide(X, offset)[:, 0]
