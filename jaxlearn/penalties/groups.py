"""The group lasso and the sparse group lasso."""

import numbers
from collections.abc import Set
from typing import Any

import equinox as eqx
import numpy as np

from jaxlearn.alignment import in_order, names_of, order_of
from jaxlearn.numerics.arrays import AnyArray, ScalarLike
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import replace, scalar
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import L1, count_free, read_weights
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.grouped import Grouped
from jaxlearn.penalties.structured import Structured, features_by_outputs, padded, weights_in
from jaxlearn.penalties.sums import Sum
from jaxlearn.tables import Names


class GroupLasso(Structured):
    """sum_g weights_g * |w_g|, with the Euclidean norm. A group holds all the outputs of its features.

    Args:
        groups: one label for each feature; a list of each group's column numbers; a number, for consecutive groups of
            that size; or None, for a group of each feature's outputs.
        weights: one for each group, in the order of the sorted labels or of the lists. The default is the square root
            of its number of features. A weight of 0 leaves its group free.

    >>> import jax.numpy as jnp
    >>> float(GroupLasso(["a", "a", "b"], weights=[1.0, 2.0])(jnp.array([3.0, 4.0, -1.0])))
    7.0
    """

    groups: tuple[int, ...] | int = eqx.field(static=True)
    weights: AnyArray
    max_free: int = eqx.field(static=True, repr=False)
    names: Names = eqx.field(static=True, repr=False, default=None, kw_only=True)

    def __init__(self, groups: Any = None, weights: Any = None) -> None:
        self.groups = _read_groups(1 if groups is None else groups)
        self.weights = None if weights is None else read_weights(weights)
        is_labelled = not isinstance(self.groups, int) and np.isscalar(next(iter(groups)))
        self.names = names_of(groups) if is_labelled else None
        if is_labelled and names_of(weights):
            labels = tuple(map(str, np.unique(groups).tolist()))
            self.weights = in_order(self.weights, names_of(weights), labels, "the weights", "the groups' labels")
        largest = self.groups if isinstance(self.groups, int) else int(np.bincount(self.groups).max())
        self.max_free = count_free(self.weights) * largest

    def _matched(self, columns: Names) -> Penalty:
        order = order_of(self.names, columns, "groups")
        groups = self.groups if order is None else tuple(np.array(self.groups)[order].tolist())
        return replace(self, groups=groups, names=None)

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty:
        codes, weights = self._codes_and_weights(shape[0])
        kept, codes = np.unique(codes[features], return_inverse=True)
        return GroupLasso(codes, weights[kept] if np.ndim(weights) else weights)

    def _codes_and_weights(self, features: int) -> tuple[np.ndarray, AnyArray]:
        codes = np.arange(features) // self.groups if isinstance(self.groups, int) else np.array(self.groups)
        if len(codes) != features:
            raise ValueError(f"groups covers {len(codes)} features, but there are {features}")
        sizes = np.bincount(codes)
        weights = np.sqrt(sizes) if self.weights is None else self.weights
        if np.shape(weights) not in ((), sizes.shape):
            raise ValueError(f"there are {len(sizes)} groups, but their weights have shape {np.shape(weights)}")
        return codes, weights

    def _join(self, factor: ScalarLike, rest: Elastic, layout: Layout) -> Grouped:
        features, outputs = features_by_outputs(self, layout)
        codes, weights = self._codes_and_weights(features)
        count = codes.max() + 1
        ids = np.append(codes.repeat(outputs), count + np.arange(layout.intercepts)).astype(np.int32)
        weights = (factor * weights + np.zeros(count))[ids[: layout.size]]
        max_free = min(self.max_free, features) * outputs + layout.intercepts
        return Grouped(rest, padded(weights, rest.l1), max_free, ids, **weights_in(rest))


class SparseGroupLasso(Sum):
    """l1_ratio * `L1()` + (1 - l1_ratio) * `GroupLasso(groups, weights)`, which also zeroes features within a group.

    >>> import jax.numpy as jnp
    >>> float(SparseGroupLasso(2, l1_ratio=0.5, weights=1.0)(jnp.array([3.0, 4.0])))
    6.0
    """

    def __init__(self, groups: Any = None, l1_ratio: float = 0.5, weights: Any = None) -> None:
        l1_ratio = scalar(l1_ratio, "l1_ratio", "between 0 and 1", lambda a: (a >= 0) & (a <= 1))
        self.terms = ((l1_ratio, L1()), (1 - l1_ratio, GroupLasso(groups, weights)))


def _read_groups(groups: Any) -> tuple[int, ...] | int:
    """A size, or each feature's group as a number from 0."""
    if isinstance(groups, numbers.Integral) and int(groups) > 0:
        return int(groups)
    if np.isscalar(groups) or isinstance(groups, dict | set) or not len(groups):
        raise ValueError(f"groups must be labels, lists of column numbers or a positive size, but got {groups!r}")
    groups = list(np.asarray(groups) if hasattr(groups, "shape") else groups)
    groups = [list(group) if isinstance(group, Set) else group for group in groups]
    if not any(np.ndim(group) for group in groups):
        if not all(isinstance(label, str | numbers.Real | np.generic) and label == label for label in groups):
            raise ValueError("groups has a missing label; every feature needs a string or a number")
        return tuple(np.unique(groups, return_inverse=True)[1].tolist())
    sizes, columns = [np.size(group) for group in groups], np.concatenate([np.ravel(group) for group in groups])
    if columns.dtype.kind not in "iuf" or (max(sizes) == 1 and len(set(columns)) < len(columns)):
        raise ValueError("groups must be a flat list of labels, or lists of column numbers, which names are not")
    if not all(sizes) or not np.array_equal(np.sort(columns), np.arange(len(columns))):
        raise ValueError("groups must list every column number exactly once: overlapping groups have no exact prox")
    return tuple(np.arange(len(groups)).repeat(sizes)[np.argsort(columns)].tolist())
