"""Reading and checking what a user gives to `path` and `cross_validate`."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlearn.api.labels import encode_labels, names_a_label, require_every_class
from jaxlearn.api.room import require_room
from jaxlearn.frames import is_frame, is_series
from jaxlearn.inputs import read_array, read_features, read_table
from jaxlearn.losses import Logistic, Loss, Multinomial
from jaxlearn.losses.base import is_binary
from jaxlearn.losses.links import link_of
from jaxlearn.numerics.trees import PyTree, is_traced
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.problems.build import (
    class_count,
    named_targets,
    needs_a_row,
    require_known_classes,
    shape_targets,
    takes_labels,
    takes_numbers,
)
from jaxlearn.results.linear import LinearResult
from jaxlearn.tables import (
    Matrix,
    Named,
    Names,
    as_numbers,
    check_finite,
    column_name,
    is_an_offset,
    map_targets,
    one_per_row,
    read_offset,
)

SIZE_RANGE = 1e-146, 1e154  # of a column whose squares keep their digits in float64


@dataclasses.dataclass(frozen=True)
class Data:
    """Checked data. The arrays may be the caller's own, so nothing writes to them.

    Only the shape of a traced array is checked here. The engine reports wrong values in `status`.
    """

    X: Matrix  # or a ShardedTable, and while that is being fitted its array
    y: PyTree  # labels are -1 and +1, or 0 to K - 1
    weights: np.ndarray  # in float64, summing to 1
    offset: np.ndarray  # shaped like the predictions
    labels: tuple[Any, ...] | None
    feature_names: Names
    needs: Loss | None = None  # the loss, if a fit needs a row that `_is_informative` it
    has_offset: bool = False
    link: str | None = None

    @property
    def about(self) -> dict[str, Any]:
        """The fields that a result takes from its data."""
        return {name: getattr(self, name) for name in ("labels", "feature_names", "has_offset", "link")}

    def require_a_fit(self, counts: np.ndarray | float, what: str) -> None:
        """Refuse a weighting of the rows that leaves the intercept no finite optimum."""
        weights = counts * self.known().weights
        if is_traced((self.y, counts)):
            return
        require_every_class(self.y, self.labels, weights, what)
        if self.needs and not self.needs._is_informative(self.y)[weights > 0].any():
            raise ValueError(self.needs._uninformative_message.format(what))

    def known(self) -> "Data":
        """The data without tracers, to draw folds from. Traced weights count as equal, and traced targets as absent."""
        n = len(self.weights)
        changes: Any = {"weights": np.full(n, 1 / n)} if is_traced(self.weights) else {}
        changes |= {"y": None, "labels": None, "needs": None} if is_traced(self.y) else {}
        changes |= {"X": np.broadcast_to(np.nan, self.X.shape)} if is_traced(self.X) else {}
        return dataclasses.replace(self, **changes) if changes else self

    def targets(self, rows: Any) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[rows], self.y)

    def in_slots(self, rows: np.ndarray, slots: np.ndarray) -> "Data":
        """Take these `rows` of y and the offset, but not of X. The weights go to `slots`; other rows are padding."""
        weights = np.zeros(len(rows))
        weights[slots] = self.weights
        return dataclasses.replace(self, y=self.targets(rows), weights=weights, offset=self.offset[rows])

    def check_finite(self) -> None:
        if not isinstance(self.X, jax.Array | matrix_free.Operator):  # which were checked when they were made
            check_finite(self.X, "X", self.feature_names)

    def predictions(self, result: LinearResult, rows: Any = None) -> np.ndarray:
        """The result's z for these rows, or for all rows."""
        offset = self.offset if rows is None else self.offset[rows]
        if isinstance(self.X, SparseMatrix | matrix_free.Operator):
            z = result._predictions(self.X, self.offset)
            return z if rows is None else z[:, rows]
        if not isinstance(self.X, ShardedTable):
            return result._predictions(self.X if rows is None else self.X[rows], offset)
        z = self.X.times(result.coef.mT if result._outputs else result.coef) + np.asarray(result.intercept)[..., None]
        z = z if rows is None else z[..., rows]
        return (z.mT if result._outputs else z) + offset


def read_data(objective: Objective, X: Any, y: Any, sample_weight: Any, offset: Any) -> Data:
    """X is checked for NaN later, where its column scales show one for free."""
    X, names = X if isinstance(X, Named) else read_features(X)
    X = read_table(X)[0] if isinstance(X, jax.Array) else X
    n, p = X.shape
    if n < 2 or p < 1:
        raise ValueError(f"X needs at least two rows and one feature, but has shape {X.shape}")
    weights = np.full(n, 1 / n)
    if sample_weight is not None:
        weights = normalized(one_per_row(read_numbers(sample_weight, "sample_weight"), n, "sample_weight"))
    if y is None:
        raise ValueError("y is None; give one target for each row of X")

    y, labels, outputs, has_offset = objective.loss._unpacked(y), None, objective.loss.outputs, is_an_offset(offset)
    if is_traced(y) and not names_a_label(objective.loss):  # so its labels are encoded already
        require_known_classes(objective.loss)
        y = shape_targets(objective, map_targets(lambda leaf: read_numbers(leaf, "y"), y), n)
        if takes_labels(objective):
            labels = (-1, 1) if is_binary(objective.loss) else tuple(range(class_count(objective.loss) or 0))
    elif takes_labels(objective):
        y, labels = encode_labels(objective.loss, y, np.ones(n) if is_traced(weights) else weights)
        if isinstance(objective.loss, Multinomial):
            outputs = len(labels)
            require_room(Objective(Multinomial(outputs)), (n, p), 1)  # before the offset takes a column for each
    else:
        y = shape_targets(objective, map_targets(_read_targets, y), n)
        for name, leaf in named_targets(objective.loss, y):
            check_finite(leaf, name)
        y = y.astype(float, copy=False) if takes_numbers(objective) else y
        _require_allowed(objective.loss, y)
    offset = read_offset(read_numbers(0.0 if offset is None else offset, "offset"), n, outputs)
    if not is_traced(offset):
        check_finite(offset, "offset")
    needs = objective.loss if needs_a_row(objective) else None
    offset = offset + np.zeros((n, outputs) if outputs else n)
    data = Data(X, y, weights, offset, labels, names, needs, has_offset, link_of(objective.loss))
    data.require_a_fit(1.0, "the data")
    return data


def read_numbers(values: Any, name: str) -> Any:
    """The values as a NumPy array, unless they are traced."""
    return read_array(values, name) if is_traced(values) else as_numbers(values, name)


def _require_allowed(loss: Loss, y: np.ndarray) -> None:
    if loss._domain_message and not is_traced(loss._in_domain(y)) and not (allowed := loss._in_domain(y)).all():
        row = int(allowed.argmin())
        found = ", ".join(f"{name} is {leaf[row]:g}" for name, leaf in named_targets(loss, y))
        name = (
            "Logistic, unless y has just two labels or is a pair of counts,"
            if isinstance(loss, Logistic)
            else type(loss).__name__
        )
        raise ValueError(f"{name} needs {loss._domain_message}, but {found} in row {row}")


def _read_targets(values: Any) -> np.ndarray:
    """Integers stay integers, so that a user's loss can index with them."""
    numbers = as_numbers(values, "y")
    is_labelled = is_frame(values) or is_series(values)
    return np.asarray(values) if is_labelled and np.asarray(values).dtype.kind in "biu" else numbers


def normalized(weights: np.ndarray, name: str = "sample_weight") -> np.ndarray:
    """Checked weights, as a new array that sums to 1."""
    if is_traced(weights):
        weights = weights / abs(weights).max()
        return weights / abs(weights).sum()
    check_finite(weights, name)
    if weights.min() < 0:
        raise ValueError(f"{name} is negative in row {np.argmax(weights < 0)}")
    if not weights.any():
        raise ValueError(f"{name} is zero in every row")
    weights = weights.astype(float) / weights.max()
    return weights / weights.sum()


def read_lams(lams: Any) -> np.ndarray:
    lams = read_numbers(lams, "lams")
    lams = lams if lams.ndim else lams[None]
    if lams.ndim != 1 or not lams.size:
        raise ValueError(f"lams must be a list of at least one number, but has shape {lams.shape}")
    if is_traced(lams):
        return lams
    lams = lams.astype(float)
    bad = np.flatnonzero(~np.isfinite(lams) | (lams < 0))
    if bad.size:
        raise ValueError(f"lams must be finite and not negative, but lams[{bad[0]}] is {lams[bad[0]]}")
    return lams


def require_in_range(sizes: np.ndarray, data: Data) -> None:
    in_range = ((sizes > SIZE_RANGE[0]) & (sizes < SIZE_RANGE[1])).all(axis=0)
    if not in_range.all():
        data.check_finite()
        column = column_name(int(np.argmin(in_range)), data.feature_names)
        raise ValueError(f"the scale of {column} of X is too large or too small to square; rescale it")
