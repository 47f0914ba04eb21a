"""From the argument `cv` to pairs of training and held-out rows, and the one loop over them."""

import contextlib
import numbers
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxlearn.annotations import ArrayLike, Folds, Seed, TableLike
from jaxlearn.api.data import informative_rows, require_a_fit
from jaxlearn.api.labels import class_counts
from jaxlearn.api.paths import fit_paths
from jaxlearn.api.processes import from_first, spans_processes
from jaxlearn.api.reporting import Report
from jaxlearn.api.room import room_of
from jaxlearn.api.validation.shuffling import as_random_state, fold_of_each_row
from jaxlearn.engine.request import Data, Request, Weightings
from jaxlearn.frames import is_frame
from jaxlearn.losses import Cox
from jaxlearn.losses.risk_sets import Survival
from jaxlearn.notices import warn
from jaxlearn.numerics.arrays import unmasked
from jaxlearn.operators import matrix_free
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.results import Path
from jaxlearn.results.validation import Fold
from jaxlearn.tables import Named, one_per_row

Score = TypeVar("Score")


def weightings_of(folds: Sequence[Fold], n: int, has_whole: bool = True) -> Weightings:
    """How often each fit counts each row: first any fit on all rows, then one for each fold."""

    first_fold = 1 if has_whole else 0

    def counts(index: int) -> np.ndarray:
        if index < first_fold:
            return np.ones(n)
        train, _ = folds[index - first_fold]
        return np.bincount(train, minlength=n)

    return Weightings(first_fold + len(folds), counts)


def over_folds(
    requests: Sequence[Request],
    folds: Sequence[Fold],
    report: Report,
    score: Callable[[Sequence[Path], Fold], Score],
    has_whole: bool = True,
) -> tuple[list[Path], list[Score]]:
    """Fit each request on all rows and on each fold's training rows. Return the paths on all rows, and the scores.

    `score` gets a fold and each request's path on it. Those of the last request are scored as they come, and not kept.
    """
    weightings = weightings_of(folds, len(requests[0].data.weights), has_whole)

    def reported(request: Request) -> Generator[Path, None, None]:
        with contextlib.closing(fit_paths(request._replace(weightings=weightings))) as paths:
            for index, path in enumerate(paths):
                yield report.add(path, request, weightings[index])

    earlier = [list(reported(request)) for request in requests[:-1]]
    with contextlib.closing(reported(requests[-1])) as last:
        by_weighting = zip(*earlier, last, strict=True)
        whole = list(next(by_weighting)) if has_whole else []
        return whole, [score(paths, fold) for paths, fold in zip(by_weighting, folds, strict=True)]


def read_folds(cv: Folds, request: Request, X: TableLike | Named | None, random_state: Seed) -> tuple[Fold, ...]:
    """A splitter sees X and y as the user gave them, or for `Cox` the events."""
    if not spans_processes(request.mesh):
        return _read_folds(cv, request, X, random_state)
    blank = np.broadcast_to(np.nan, request.data.X.shape)  # no process has the X that a splitter would see
    return from_first(lambda: _read_folds(cv, request._replace(mesh=None), blank, random_state))


def _read_folds(cv: Any, request: Request, X: Any, random_state: Seed) -> tuple[Fold, ...]:
    data, require_room = request.data.known(), room_of(request)
    n, y, groups = len(data.weights), data.given_y, data.groups
    pairs: Iterable[object]
    groups = None if groups is None else one_per_row(np.asarray(unmasked(groups)), n, "groups")
    if groups is not None and any(missing := [group is None or group != group for group in groups]):
        raise ValueError(f"groups has a missing value in row {missing.index(True)}")
    if isinstance(cv, numbers.Integral) and not isinstance(cv, bool):
        require_room(folds=min(int(cv), n))
        pairs = _shuffled(int(cv), data, groups, random_state)
    elif isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(f"cv must be a count, a splitter, pairs of (train, test) rows or 'loo', but got {cv!r}")
    elif hasattr(cv, "split"):
        y = y if isinstance(data.y, np.ndarray) else Survival(*data.y).event if isinstance(data.needs, Cox) else None
        X = X if is_frame(X) or isinstance(data.X, ShardedTable) else data.X
        X = np.broadcast_to(np.nan, X.shape) if isinstance(X, matrix_free.Operator) else X
        is_sklearns = type(cv).__module__.startswith("sklearn.")
        if is_sklearns:  # a user's splitter need not know its count
            require_room(folds=cv.get_n_splits(X, y, groups))
        if is_sklearns and groups is not None and "groups" not in cv.get_metadata_routing().split.requests:
            pairs = _keeping_groups(cv.split(X, y), groups, type(cv).__name__)
        else:
            pairs = cv.split(X, y, groups)
    elif groups is not None:
        raise ValueError("groups cannot be respected when cv gives the rows of each fold itself")
    else:
        pairs = cv
    folds = []
    for index, pair in enumerate(pairs):
        require_room(folds=index + 1)
        folds.append(_read_fold(pair, index, data))
    if not any(data.weights[test].any() for _, test in folds):
        raise ValueError("cv holds out no row that has a weight" if folds else "cv gave no folds")
    return tuple(folds)


def _keeping_groups(pairs: Iterable[Fold], groups: np.ndarray, splitter: str) -> Iterator[Fold]:
    """The folds of a splitter that ignores the groups, as long as none has rows of one group on both sides."""
    for index, (train, test) in enumerate(pairs):
        if divided := set(groups[train].tolist()) & set(groups[test].tolist()):
            raise ValueError(
                f"{splitter} ignores groups, and its fold {index} both trains on and holds out group {min(divided)!r}. "
                "Use a splitter that takes groups, such as GroupKFold, or leave groups out."
            )
        yield train, test


def _shuffled(count: int, data: Data, groups: np.ndarray | None, random_state: Seed) -> list[Fold]:
    """Rows without a weight are in no fold, as if they had been dropped."""
    used = np.flatnonzero(data.weights)
    groups = None if groups is None else groups[used]
    most, unit = (len(used), "rows") if groups is None else (len(np.unique(groups)), "groups")
    if not 2 <= count <= most:
        raise ValueError(f"cv must be between 2 and the number of {unit}, which is {most}, but got {count}")
    strata = data.y if data.labels else informative_rows(data) if isinstance(data.needs, Cox) else None
    stratify = strata is not None and np.unique(strata[used], return_counts=True)[1].max() >= count
    if data.labels:
        sizes = class_counts(data.y, data.labels, used)
        rare = int(sizes.argmin())
        if 1 < sizes[rare] < count:  # with one row, a training fold lacks the class, which is an error
            label = data.labels[rare]
            warn(f"class {label!r} has only {sizes[rare]} rows, so some of the {count} folds hold out none")
    strata = strata[used] if strata is not None and stratify else None
    held_out_by = fold_of_each_row(count, len(used), strata, groups, as_random_state(random_state))
    return [(used[held_out_by != fold], used[held_out_by == fold]) for fold in range(count)]


def _read_fold(pair: Any, index: int, data: Data) -> Fold:
    n = len(data.weights)
    if not hasattr(pair, "__len__") or len(pair) != 2:
        hint = "; for an array of fold numbers, use sklearn.model_selection.PredefinedSplit" * np.isscalar(pair)
        raise ValueError(f"each fold in cv must be a pair of (train, test) rows{hint}")

    def rows(given: ArrayLike) -> np.ndarray:
        given = np.array(given)
        if given.dtype == bool and given.shape == (n,):
            return np.flatnonzero(given)
        if given.ndim != 1 or (given.size and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= n)):
            raise ValueError(
                f"fold {index} must list rows by whole numbers from 0 to {n - 1}, or by masks of length {n}"
            )
        return given.astype(int)

    train, test = map(rows, pair)
    if not data.weights[train].any():
        raise ValueError(f"fold {index} has no training row with a positive weight")
    require_a_fit(data, np.bincount(train, minlength=n), f"the training part of fold {index}")
    return train, test
