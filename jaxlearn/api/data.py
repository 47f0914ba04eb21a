"""Reading and checking X, y, the weights and the offset."""

from typing import cast

import numpy as np
from jaxtyping import Array

from jaxlearn.alignment import names_nothing
from jaxlearn.annotations import ArrayLike, TableLike, TargetsLike
from jaxlearn.api.labels import Labels, codes_of, encode_labels, has_levels, require_encoded, require_every_class
from jaxlearn.api.room import require_room
from jaxlearn.engine.request import Data
from jaxlearn.frames import column_names, is_frame, is_series, series_in
from jaxlearn.inputs import read_array, read_features
from jaxlearn.kernels import Precomputed
from jaxlearn.losses import Logistic, Loss, Multinomial
from jaxlearn.losses.links import link_of
from jaxlearn.numerics.linalg import precision_of
from jaxlearn.numerics.trees import PyTree, is_traced
from jaxlearn.numerics.watch import holds_users_code
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.problems.build import (
    named_targets,
    needs_a_row,
    shape_targets,
    takes_labels,
    takes_numbers,
)
from jaxlearn.tables import (
    Matrix,
    Named,
    Names,
    as_numbers,
    check_finite,
    is_an_offset,
    is_sparse,
    map_targets,
    one_per_row,
    read_offset,
)


def read_data(
    objective: Objective,
    X: TableLike | Named,
    y: TargetsLike | None,
    sample_weight: ArrayLike | None,
    offset: ArrayLike | None,
    checks_X: bool = True,
) -> Data:
    """Under a trace the program checks the values of X, so `checks_X` is False."""
    table, names = X if isinstance(X, Named) else read_features(X)
    n, p = table.shape
    if not (n and p):
        raise ValueError(f"X needs at least one row and one feature, but has shape {table.shape}")
    if checks_X:
        _require_finite_table(table, names)
    given = np.ones(n)
    if sample_weight is not None:
        given = one_per_row(read_numbers(sample_weight, "sample_weight"), n, "sample_weight")
    weights = normalized(given)
    if y is None:
        raise ValueError("y is None; give one target for each row of X")

    targets, labels = _read_y(
        objective, with_named_columns(objective, y), np.ones(n) if is_traced(weights) else weights
    )
    outputs = objective.loss.outputs
    if isinstance(objective.loss, Multinomial) and labels:
        outputs = len(labels)
        require_room(Objective(Multinomial(outputs)), (n, p), 1)  # before the offset takes a column for each
    offsets = read_offset(read_numbers(0.0 if offset is None else offset, "offset"), n, outputs)
    require_finite(offsets, "offset")
    data = Data(
        X=table,
        y=targets,
        weights=weights,
        offset=offsets + np.zeros((n, outputs) if outputs else n),
        labels=labels,
        feature_names=names,
        has_offset=is_an_offset(offset),
        link=link_of(objective.loss),
        needs=objective.loss if needs_a_row(objective) else None,
        needs_every_class=labels is not None and has_levels(objective),
        precision=precision_of(cast(Array, table)) if isinstance(objective.kernel, Precomputed) else 0.0,
        given_y=y,
        sample_weight=1.0 * given,
    )
    require_a_fit(data, 1.0, "the data")
    return data


def with_named_columns(objective: Objective, y: TargetsLike) -> TargetsLike:
    """For a loss of one's own, a frame of several named targets becomes a dict of its columns."""
    if not (is_frame(y) and holds_users_code(objective.loss)) or takes_numbers(objective):
        return y
    if len(names := column_names(y)) < 2 or names_nothing(names):
        return y
    if len(set(names)) < len(names):
        raise ValueError(f"the loss gets y's columns by name, but a name is repeated among {list(names)}")
    return {name: _read_targets(column, f"y's {name}") for name, column in zip(names, series_in(y), strict=True)}


def _read_y(objective: Objective, y: PyTree, weights: np.ndarray) -> tuple[PyTree, Labels | None]:
    """The targets as the loss takes them, and any labels that they encode."""
    loss, n = objective.loss, len(weights)
    y = loss._unpacked(y)
    if is_traced(y):
        require_encoded(loss)
        y = shape_targets(objective, map_targets(lambda leaf: read_numbers(leaf, "y"), y), n)
        return y, codes_of(loss) if takes_labels(objective) else None
    if takes_labels(objective):
        return encode_labels(objective, y, weights)
    y = shape_targets(objective, map_targets(_read_targets, y), n)
    for name, leaf in named_targets(loss, y):
        check_finite(leaf, name)
    y = y.astype(float, copy=False) if takes_numbers(objective) else y
    _require_in_domain(loss, y)
    return y, None


def _require_finite_table(X: Matrix, names: Names) -> None:
    """One sum shows whether there is a NaN, in a fraction of the time that finding it takes."""
    if isinstance(X, matrix_free.Operator | ShardedTable):  # which were checked when they were made
        return
    with np.errstate(all="ignore"):
        if not np.isfinite(X.data.sum() if is_sparse(X) else np.asarray(X.sum())):
            check_finite(X if is_sparse(X) else np.asarray(X), "X", names)


def require_finite(values: np.ndarray, name: str) -> None:
    if not is_traced(values):
        check_finite(values, name)


def require_a_fit(data: Data, counts: np.ndarray | float, what: str) -> None:
    """Refuse a weighting of the rows that leaves the intercept no finite optimum."""
    data = data.known()
    is_used = counts * data.weights > 0
    if data.needs_every_class and data.labels:
        require_every_class(data.y, data.labels, is_used, what)
    if data.needs and not informative_rows(data)[is_used].any():
        raise ValueError(data.needs._uninformative_message.format(what))


def informative_rows(data: Data) -> np.ndarray:
    """A mask of the rows, such as events, of which the loss needs one in every fit."""
    assert data.needs is not None
    return np.asarray(data.needs._is_informative(data.y))


def read_numbers(values: object, name: str) -> np.ndarray:
    """The values as a NumPy array, or a JAX array if they are traced."""
    return cast(np.ndarray, read_array(values, name)) if is_traced(values) else as_numbers(values, name)


def _require_in_domain(loss: Loss, y: np.ndarray) -> None:
    allowed = loss._in_domain(y) if loss._domain_message else None
    if allowed is not None and not is_traced(allowed) and not allowed.all():
        row = int(allowed.argmin())
        found = ", ".join(f"{name} is {leaf[row]:g}" for name, leaf in named_targets(loss, y))
        name = type(loss).__name__
        if isinstance(loss, Logistic):
            name = "Logistic, unless y has just two labels or is a pair of counts,"
        raise ValueError(f"{name} needs {loss._domain_message}, but {found} in row {row}")


def _read_targets(values: object, name: str = "y") -> np.ndarray:
    """Integers stay integers, so that a user's loss can index with them."""
    numbers = as_numbers(values, name)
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


def read_lams(given: ArrayLike) -> np.ndarray:
    lams = read_numbers(given, "lams")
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
