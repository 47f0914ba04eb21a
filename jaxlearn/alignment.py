"""Arguments that carry labels for their rows or features. Rows are paired by position, and features by name."""

import collections
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlearn.frames import columns_of, is_pandas, spans_of
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.tracing import namespace
from jaxlearn.tables import Names, Values

if TYPE_CHECKING:
    import pandas as pd


def _counts_from_zero(index: "pd.Index") -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def check_indexes(**arguments: object) -> None:
    """Raise a ValueError if arguments that have an entry for each row disagree on what the rows are."""
    indexes = [
        (name + jax.tree_util.keystr(keys), leaf.index)
        for name, value in arguments.items()
        for keys, leaf in jax.tree.leaves_with_path(value, is_leaf=lambda node: isinstance(node, list))
        if is_pandas(leaf)
    ]
    for (first, index), (name, other) in itertools.combinations(indexes, 2):
        if len(index) != len(other) or index.equals(other):
            continue
        is_permuted = set(index) == set(other)
        # An index that was reset says nothing of where the rows came from.
        if not is_permuted and (_counts_from_zero(index) or _counts_from_zero(other)):
            continue
        for row, (wanted, found) in enumerate(zip(index.tolist(), other.tolist(), strict=True)):
            if (wanted,) != (found,):  # in tuples, a missing label equals itself
                raise ValueError(
                    f"the index of {name} is not that of {first}{', but another order of it' * is_permuted}: row {row} "
                    f"is {found!r} in one and {wanted!r} in the other. To pair the rows by index, pass "
                    f"{name}.loc[{first}.index]; to pair them by position, pass {name}.to_numpy()."
                )


def names_of(values: object) -> Names:
    """The index of a pandas Series or frame, as text. None for anything else."""
    return tuple(map(str, values.index)) if is_pandas(values) else None


def names_nothing(names: Names) -> bool:
    """Whether there are no names, or only pandas's default index 0, 1, 2, ..."""
    return names is None or names == tuple(map(str, range(len(names))))


def order_of(names: Names, wanted: Names, what: str, among: str = "the columns of X") -> np.ndarray | None:
    """Where each wanted name is in `names`. None means by position."""
    if names is None or wanted is None or names == wanted or len(names) != len(wanted):
        return None
    if set(names) != set(wanted) or len(set(names)) < len(names):
        if names_nothing(names) or names_nothing(wanted):
            return None
        missing, unknown = sorted(set(wanted) - set(names))[:5], sorted(set(names) - set(wanted))[:5]
        why = f"it lacks {missing} and has {unknown}" if missing or unknown else "a name is repeated"
        raise ValueError(
            f"the index of {what} does not match {among}: {why}. To pair them by name, correct the index; to pair "
            "them by position, pass its to_numpy()."
        )
    places = {name: place for place, name in enumerate(names)}
    return np.array([places[name] for name in wanted])


def in_order(values: Values, names: Names, wanted: Names, what: str, among: str = "the columns of X") -> Values:
    """An array whose first axis has these names, in the wanted order."""
    order = order_of(names, wanted, what, among)
    return values if order is None else values[order]


def features_named(names: Sequence[object], features: Names, what: str) -> list[list[int]]:
    """The numbers of the features that each name stands for. That of a factor stands for all its levels."""
    if features is None:
        raise ValueError(f"{what} are given by column name, but X has no column names; pass a frame")
    known: dict[str, list[int]] = collections.defaultdict(list)
    for column, span in spans_of(features):
        known[column.name] += span
        for place in span if column.levels else ():
            known[features[place]].append(place)
    if unknown := [name for name in names if str(name) not in known]:
        raise ValueError(f"{what} name {unknown[0]!r}, which is not a column of X or a level such as 'colour[red]'")
    return [known[str(name)] for name in names]


def per_feature(values: Any, names: Names, features: Names, default: float, what: str) -> Numbers:
    """A value for each feature, from a dict by name, or an array with an entry for each feature or each column."""
    if not isinstance(values, dict):
        if features is None or not np.ndim(values) or len(values) == len(features):
            return in_order(values, names, features, what)
        if names_nothing(names):
            sizes = [len(column.features) for column in columns_of(features)]
            return values.repeat(np.array(sizes), axis=0) if len(values) == len(sizes) else values
        values = dict(zip(names or (), values, strict=True))
    places, xp = features_named(list(values), features, what), namespace(values)
    choices = np.zeros(len(features or ()), int)
    for choice, named in sorted(enumerate(places, 1), key=lambda pair: -len(pair[1])):  # a level overrules its factor
        choices[named] = choice
    return xp.stack(xp.broadcast_arrays(default, *map(xp.asarray, values.values())))[choices]
