"""The ways to say which features form a group."""

import collections
import numbers
from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple, TypeVar

import numpy as np

from jaxlearn.alignment import features_named, in_order, names_nothing, names_of, per_feature
from jaxlearn.annotations import GroupsLike
from jaxlearn.frames import factors_of, spans_of
from jaxlearn.numerics.tracing import namespace
from jaxlearn.tables import Names

Codes = tuple[int, ...] | int  # each feature's group as a number from 0, or one size for consecutive groups
SortedLabel = TypeVar("SortedLabel", str, int)
Listed = tuple[tuple[str, tuple[str, ...]], ...]


class Naming(NamedTuple):
    """The names that were given for groups and weights, kept until the columns of X are known.

    Attributes:
        listed: each group's label and its columns' names. A column that is in none is a group by itself.
        labelled: the features that a Series of labels named.
        labels: of the groups, in their order.
        weighted: the groups that a Series of weights named.
    """

    listed: Listed | None = None
    labelled: Names = None
    labels: Names = None
    weighted: Names = None


def read_naming(groups: Any, weights: object) -> Naming:
    naming = Naming(weighted=names_of(weights))
    if groups is None:
        return naming._replace(listed=())
    if isinstance(groups, dict) and groups:
        if all(np.isscalar(label) for label in groups.values()):
            return naming._replace(listed=_by_label(groups, list(groups.values())))
        return naming._replace(listed=tuple((str(label), _texts(names)) for label, names in groups.items()))
    if np.isscalar(groups) or isinstance(groups, dict | set) or not len(groups):
        return naming
    if all(np.isscalar(label) for label in groups):
        return naming._replace(labelled=names_of(groups), labels=tuple(map(str, np.unique(groups).tolist())))
    is_listed = all(isinstance(name, str) for group in groups for name in (group if np.iterable(group) else [group]))
    listed = tuple((str(i), _texts(names)) for i, names in enumerate(groups)) if is_listed else None
    return naming._replace(listed=listed)


def _texts(names: Any) -> tuple[str, ...]:
    return tuple(map(str, [names] if np.isscalar(names) else names))


def _by_label(names: Iterable[object], labels: Sequence[SortedLabel]) -> Listed:
    members: dict[SortedLabel, list[str]] = collections.defaultdict(list)
    for name, label in zip(names, labels, strict=True):
        members[label].append(str(name))
    return tuple((str(label), tuple(members[label])) for label in sorted(members))


def matched_groups(naming: Naming, groups: Codes, features: Names) -> tuple[GroupsLike, Names]:
    """The groups for these features, in a form that `read_groups` takes or None if unchanged; and their labels."""
    listed, labels = naming.listed, naming.labels
    if labels and not isinstance(groups, int):
        if names_nothing(naming.labelled) or features is None or len(groups) == len(features):
            return per_feature(np.array(groups), naming.labelled, features, 0, "groups"), labels
        listed = tuple((labels[int(code)], names) for code, names in _by_label(naming.labelled or (), list(groups)))
    if listed is None or not (listed or factors_of(features)):
        return None, None if listed is None else features
    found = iter(features_named([name for _, names in listed for name in names], features, "the groups"))
    lists = [(label, [place for _ in names for place in next(found)]) for label, names in listed]
    taken = {place for _, places in lists for place in places}
    rest = [(column.name, [place for place in span if place not in taken]) for column, span in spans_of(features or ())]
    lists += [pair for pair in rest if pair[1]]
    return [places for _, places in lists], tuple(label for label, _ in lists)


def matched_weights(naming: Naming, weights: Any, labels: Names, sizes: np.ndarray) -> Any:
    """One weight for each group. The default is the square root of the group's size."""
    if not isinstance(weights, dict):
        if not np.ndim(weights) or labels is None or len(weights) == len(labels):
            return in_order(weights, naming.weighted, labels, "the weights", "the groups' labels")
        if not names_nothing(naming.weighted):
            weights = dict(zip(naming.weighted or (), weights, strict=True))
        elif len(weights) == len(naming.listed or naming.labels or ()):
            weights = dict(zip(labels, weights, strict=False))
        else:
            return weights
    given = {str(label): weight for label, weight in weights.items()}
    if unknown := sorted(given.keys() - set(labels or ())):
        raise ValueError(f"the weights name {unknown[0]!r}, which is neither a group's label nor a column in no group")
    pairs = zip(labels or (), np.sqrt(sizes), strict=True)
    return namespace(given).array([given.get(label, default) for label, default in pairs])


def read_groups(groups: Any, may_overlap: bool) -> tuple[Codes, tuple[int, ...]]:
    """A size, or each feature's group as a number from 0; and if groups overlap, the features that they list."""
    if isinstance(groups, numbers.Integral) and int(groups) > 0:
        return int(groups), ()
    if np.isscalar(groups) or isinstance(groups, dict | set) or not len(groups):
        raise ValueError(f"groups must be labels, lists of columns or a positive size, but got {groups!r}")
    groups = list(np.asarray(groups) if hasattr(groups, "shape") else groups)
    groups = [list(group) if isinstance(group, Set) else group for group in groups]
    if not any(np.ndim(group) for group in groups):
        if not all(isinstance(label, str | numbers.Real | np.generic) and label == label for label in groups):
            raise ValueError("groups has a missing label; every feature needs a string or a number")
        return tuple(np.unique(groups, return_inverse=True)[1].tolist()), ()
    sizes, columns = [np.size(group) for group in groups], np.concatenate([np.ravel(group) for group in groups])
    if columns.dtype.kind not in "iuf" or (max(sizes) == 1 and len(set(columns)) < len(columns)):
        raise ValueError("groups must be a flat list of labels, lists of column numbers, or lists of column names")
    if not all(sizes) or not np.array_equal(np.unique(columns), np.arange(len(set(columns)))):
        raise ValueError("groups must list every column number from 0 on, and none of them may be empty")
    codes = np.arange(len(groups)).repeat(sizes)
    if len(set(zip(codes, columns, strict=True))) < len(columns):
        raise ValueError("a group lists the same column twice")
    if len(set(columns)) == len(columns):
        return tuple(codes[np.argsort(columns)].tolist()), ()
    if not may_overlap:
        raise ValueError("these are overlapping groups: pass overlap='sum' or overlap='latent' to say which penalty")
    return tuple(codes.tolist()), tuple(columns.astype(int).tolist())
