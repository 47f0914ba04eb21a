"""What the estimators share: scikit-learn's conventions for input, and predictions from `coef_` and `intercept_`."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, check_X_y, validate_data

from jaxlearn import migrations
from jaxlearn.alignment import check_indexes, names_nothing
from jaxlearn.annotations import ArrayLike, ClassWeight, Label, LabelsLike, TableLike, TargetsLike
from jaxlearn.api.data import normalized
from jaxlearn.api.room import require_room
from jaxlearn.frames import EncodedNames, column_names, columns_of, encoded_names, is_frame
from jaxlearn.losses import Multinomial
from jaxlearn.numerics.arrays import unmasked
from jaxlearn.objective import Objective
from jaxlearn.results import Fit
from jaxlearn.tables import (
    Matrix,
    Names,
    as_numbers,
    check_finite,
    is_an_offset,
    one_per_row,
    read_matrix,
    read_offset,
    require_offset,
    to_dense,
)

MATRIX = {"accept_sparse": ["csc", "csr"], "ensure_all_finite": False}  # our own check names the column


def rows_of(fit: Fit) -> np.ndarray:
    """A row for each output: its coefficients and then its intercept. A kernel or a model has only the intercept."""
    coef = [] if fit._coef is None else [np.atleast_2d(fit.coef.T)]
    return np.column_stack([*coef, np.atleast_1d(fit.intercept)])


def minus_offset(y: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
    """y minus the offset. A loss that depends only on y - z can take its offset this way."""
    if offset is None:
        return y
    outputs = y.shape[1] if y.size > len(y) else None
    return y - read_offset(offset, len(y), outputs).reshape(y.shape if offset.ndim else ())


def _finite_offset(offset: object) -> np.ndarray:
    values = as_numbers(offset, "offset")
    check_finite(values, "offset")
    return values


class Estimator(BaseEstimator):
    coef_: np.ndarray
    intercept_: np.ndarray | float
    _features: Names = None
    _has_offset = False
    _auto_request_sample_weight = True  # as scikit-learn's own estimators do from version 1.10

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        migrations.restore(self, {})

    @property
    def feature_names_(self) -> np.ndarray:
        """A name for each column of `coef_`, if X was a frame. A factor has one for each level."""
        if self._features is None:
            raise AttributeError("feature_names_ needs a fit to a frame")
        return np.array(self._features, object)

    def _read(
        self,
        X: TableLike,
        y: TargetsLike,
        sample_weight: ArrayLike | None,
        groups: LabelsLike | None = None,
        *,
        reset: bool = True,
        least_rows: int = 2,
    ) -> tuple[Matrix, np.ndarray, np.ndarray]:
        """X, y, and weights in the user's units."""
        check_indexes(X=X, y=y, sample_weight=sample_weight, groups=groups)
        if y is None:
            validate_data(self, X, y, skip_check_array=True)  # raises scikit-learn's own error
        tags = get_tags(self).target_tags
        rules = {"y_numeric": is_regressor(self), "multi_output": tags.multi_output}
        matrix, targets = check_X_y(self._matrix(X, reset, least_rows), unmasked(y), **MATRIX, **rules, estimator=self)
        if sparse.issparse(targets):
            raise ValueError("y must be dense; pass y.toarray()")
        weights = as_numbers(1.0 if sample_weight is None else sample_weight, "sample_weight")
        n = len(targets)
        weights = one_per_row(weights, n, "sample_weight") if weights.ndim else np.full(n, weights)
        normalized(weights)
        if targets.ndim == 1 and not tags.single_output:
            raise ValueError(f"y has one target; use {type(self).__name__.removeprefix('MultiTask')}")
        return matrix, targets, weights.astype(float)

    def _read_offset(
        self, X: TableLike, y: TargetsLike, offset: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray | None:
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset)
        self._has_offset = is_an_offset(offset)
        return _finite_offset(offset) if self._has_offset else None

    def _matrix(self, X: TableLike, reset: bool, least_rows: int = 1) -> Matrix:
        """As scikit-learn asks, a frame must have just the columns that `fit` had, in their order."""
        names = None
        if is_frame(X):
            self._check_columns(X, reset)
            names = encoded_names(X) if reset else self._features
            factors = names if isinstance(names, EncodedNames) else None  # without them, columns go by position
            X = check_array(read_matrix(X, factors)[0], ensure_min_samples=least_rows, **MATRIX, estimator=self)
        elif not reset and isinstance(self._features, EncodedNames):
            raise ValueError("this model was fitted to a frame with factors, so X must be such a frame too")
        else:
            X = validate_data(self, unmasked(X), reset=reset, ensure_min_samples=least_rows, **MATRIX)
        if reset:
            self._features = names
        check_finite(X, "X", names)
        return X

    def _check_columns(self, frame: object, reset: bool) -> None:
        """scikit-learn compares only labels that are text. Others, such as years, are held to the same rule."""
        found = column_names(frame)
        wanted = found
        if not (reset or self._features is None):
            wanted = tuple(column.name for column in columns_of(self._features))
        moved = [pair for pair in zip(found, wanted, strict=False) if pair[0] != pair[1]]
        where = "X has the column {!r} where fit had {!r}".format(*moved[0]) if moved else ""
        try:
            validate_data(self, frame, reset=reset, skip_check_array=True)
        except ValueError as error:
            raise ValueError(f"{error}\n{where}".strip()) from None
        has_default_labels = names_nothing(found) or names_nothing(wanted)  # 0, 1, 2, ..., as an array would get
        if moved and (set(found) == set(wanted) or not has_default_labels):
            raise ValueError(f"The feature names should match those that were passed during fit. {where}")

    def _decide(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        check_is_fitted(self, ["intercept_", "fits_"], all_or_any=any)
        check_indexes(X=X, offset=offset)
        require_offset(offset, self._has_offset)
        z = self._predictions(self._matrix(X, reset=False))
        return z if offset is None else minus_offset(z, -1.0 * _finite_offset(offset))

    def _predictions(self, X: Matrix) -> np.ndarray:
        return safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_


class Regressor(RegressorMixin, Estimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = self._takes_many_targets()
        return tags

    def _takes_many_targets(self) -> bool:
        return False

    def _keep(self, fits: Sequence[Fit], y: np.ndarray) -> Self:
        """Set `coef_` and `intercept_` in scikit-learn's shapes, from one fit for each target or one for all."""
        rows = np.vstack([rows_of(fit) for fit in fits])
        self.coef_ = rows[0 if len(rows) == 1 else slice(None), :-1].copy()
        self.intercept_ = rows[:, -1].copy() if y.ndim > 1 and self.get_params()["fit_intercept"] else rows[0, -1]
        return self

    def predict(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """z for each row: for a linear model, X coef_' + intercept_ + offset."""
        return self._decide(X, offset)

    def score(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """R^2."""
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        return r2_score(unmasked(y), self.predict(X, offset), sample_weight=unmasked(sample_weight))


class Classifier(ClassifierMixin, Estimator):
    """`coef_` has one row for two classes, and otherwise one for each class."""

    class_weight: ClassWeight
    classes_: np.ndarray
    intercept_: np.ndarray
    _balances_weights = True  # class_weight="balanced" balances the sample weights; if False, the counts of rows

    def _weigh_classes(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The sample weights times the class weights. Sets `classes_` to the classes that still have a weight."""
        check_classification_targets(y)
        used = weights > 0
        classes, codes = np.unique(y[used], return_inverse=True)
        if len(classes) > 2:
            require_room(Objective(Multinomial(len(classes))), (len(y), 1), 1)
        weights = weights.copy()
        factors = self._class_factors(classes, y, weights)
        weights[used] *= factors[codes]
        normalized(weights, "sample_weight times class_weight")
        self.classes_ = classes[factors > 0]
        if len(self.classes_) < 2:
            raise ValueError(f"a classifier needs two classes that have a weight, but y has one class: {self.classes_}")
        return weights

    def _class_factors(self, classes: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The class weight of each of `classes`."""
        used, given = weights > 0, self.class_weight
        if not isinstance(given, dict):
            balanced = weights[used] if self._balances_weights else None
            return compute_class_weight(given, classes=classes, y=y[used], sample_weight=balanced)
        # A label such as "1" may also be given as that number, as scikit-learn reads it.
        keys = {label: label if label in given else _as_integer(label) for label in {*y.tolist(), *classes.tolist()}}
        unweighted = [label for label in classes.tolist() if keys[label] not in given]
        if unweighted and (unknown := [key for key in given if key not in keys.values()]):
            raise ValueError(f"The classes, {unweighted}, are not in class_weight, and its keys {unknown} are not in y")
        return np.array([given.get(keys[label], 1.0) for label in classes.tolist()], float)

    def _each_against_the_rest(
        self, y: np.ndarray, weights: np.ndarray, weighted: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each fit, a mask of its class and the row weights.

        With more than two classes, a class's weight applies only in that class's own fit.
        """
        is_binary = len(self.classes_) == 2
        for label in self.classes_[1:] if is_binary else self.classes_:
            yield y == label, np.where(is_binary | (y == label) | (weighted == 0), weighted, weights)

    def _keep(self, rows: np.ndarray) -> Self:
        self.coef_, self.intercept_ = rows[:, :-1].copy(), rows[:, -1].copy()
        return self

    def _has_probabilities(self) -> bool:
        return True

    def decision_function(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """z, of shape (rows,) for two classes, where z > 0 predicts the second; otherwise (rows, classes)."""
        z = self._decide(X, offset)
        return z[:, 0] if z.shape[1] == 1 else z

    def _scores(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        z = self._decide(X, offset)
        return np.pad(z, ((0, 0), (1, 0))) if z.shape[1] == 1 else z

    def predict(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The most likely class of each row."""
        best = self._scores(X, offset).argmax(axis=1)
        return self.classes_[best]

    def score(
        self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None, offset: ArrayLike | None = None
    ) -> float:
        """The accuracy."""
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        return accuracy_score(unmasked(y), self.predict(X, offset), sample_weight=unmasked(sample_weight))

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The probability of each of `classes_`."""
        return np.exp(self.predict_log_proba(X, offset))

    @available_if(lambda self: self._has_probabilities())
    def predict_log_proba(self, X: TableLike, offset: ArrayLike | None = None) -> np.ndarray:
        """The logarithm of the probability of each of `classes_`."""
        # NumPy is slow to reduce many short rows, so store each class's column together.
        return special.log_softmax(np.asfortranarray(self._log_odds(self._scores(X, offset))), axis=1)

    def _log_odds(self, z: np.ndarray) -> np.ndarray:
        return z


def _as_integer(label: Label) -> Label:
    return int(label) if isinstance(label, str) and label.removeprefix("-").isdecimal() else label


class LinearClassifier(Classifier):
    def sparsify(self) -> Self:
        """Keep `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Keep `coef_` as an array again."""
        check_is_fitted(self)
        self.coef_ = to_dense(self.coef_)
        return self
