"""The group lasso and the sparse group lasso."""

import numbers
from collections.abc import Set
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.alignment import in_order, names_of, order_of
from jaxlearn.numerics.arrays import AnyArray, Indices, ScalarLike
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.segments import segment_sums
from jaxlearn.numerics.trees import PyTree, replace, scalar
from jaxlearn.operators.maps import LinearMap
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import L1, count_free, read_weights
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.grouped import Grouped
from jaxlearn.penalties.structured import Structured, features_by_outputs, padded, weights_in
from jaxlearn.penalties.sums import Sum
from jaxlearn.tables import Names

REWEIGHTINGS = 5000  # for the value of a latent penalty. A fit has the parts themselves.


class GroupLasso(Structured):
    """sum_g weights_g * |w_g|, with the Euclidean norm. A group holds all the outputs of its features.

    Args:
        groups: one label for each feature; a list of each group's column numbers; a number, for consecutive groups of
            that size; or None, for a group of each feature's outputs.
        weights: one for each group, in the order of the sorted labels or of the lists. The default is the square root
            of its number of features. A weight of 0 leaves its group free.
        overlap: needed if the lists share columns. With "sum" the formula stands as it is, and a feature is dropped if
            any of its groups is. With "latent", w is split in the cheapest way into one part for each group, and a
            feature is kept if any of its groups is (Jacob, Obozinski and Vert, 2009).

    >>> import jax.numpy as jnp
    >>> float(GroupLasso(["a", "a", "b"], weights=[1.0, 2.0])(jnp.array([3.0, 4.0, -1.0])))
    7.0
    """

    groups: tuple[int, ...] | int = eqx.field(static=True)
    weights: AnyArray
    max_free: int = eqx.field(static=True, repr=False)
    names: Names = eqx.field(static=True, repr=False, default=None, kw_only=True)
    overlap: str | None = eqx.field(static=True, default=None, kw_only=True)
    # If groups overlap, `groups` labels copies of the features, and these say which feature each one is.
    members: tuple[int, ...] = eqx.field(static=True, repr=False, default=(), kw_only=True)

    def __init__(self, groups: Any = None, weights: Any = None, *, overlap: str | None = None) -> None:
        if overlap not in (None, "sum", "latent"):
            raise ValueError(f"overlap must be 'sum', 'latent' or None, but got {overlap!r}")
        self.groups, self.members = _read_groups(1 if groups is None else groups, overlap is not None)
        self.overlap = overlap if self.members else None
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

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty | None:
        if self.overlap:
            return None
        codes, weights = self._codes_and_weights(shape[0])
        kept, codes = np.unique(codes[features], return_inverse=True)
        return GroupLasso(codes, weights[kept] if np.ndim(weights) else weights)

    @property
    def _is_mapped(self) -> bool:  # type: ignore[override]
        return self.overlap == "sum"

    def _on_copies(self, features: int) -> tuple[np.ndarray, "GroupLasso"]:
        """If groups overlap: the feature of each copy, and the penalty with each group on its own copies."""
        if max(self.members) + 1 != features:
            raise ValueError(f"groups covers {max(self.members) + 1} features, but there are {features}")
        return np.array(self.members), replace(self, overlap=None, members=())

    def _through(self, shape: tuple[int, ...]) -> tuple[LinearMap, Penalty]:
        members, disjoint = self._on_copies(shape[0])
        return LinearMap.copying(members), disjoint

    def _value_times(self, factor: ScalarLike, w: PyTree, lam: ScalarLike) -> Array:
        if not self.overlap:
            return super()._value_times(factor, w, lam)
        w = jnp.asarray(w) * 1.0
        members, disjoint = self._on_copies(len(w))
        parts = w[members]
        if self.overlap == "latent":
            codes, weights = disjoint._codes_and_weights(len(members))
            parts = _cheapest_parts(w, members, codes, (weights + np.zeros(codes.max() + 1))[codes])
        return disjoint._value_times(factor, parts, lam)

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
        if self.overlap:
            raise ValueError(
                "overlapping groups have no exact prox; solve, path and cross_validate fit them without one"
            )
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


@compiled
def _cheapest_parts(w: Array, members: Indices, codes: Indices, weights: Array) -> Array:
    """By reweighting: a feature is shared among its groups in proportion to their lengths over their weights."""
    rows, eps = w.reshape(len(w), -1)[members], epsilon(w)

    def share(_: int, parts: Array) -> Array:
        lengths = jnp.sqrt(segment_sums((parts**2).sum(axis=1), codes) + (eps * largest(w.ravel())) ** 2 + eps**4)
        claims = (lengths / jnp.maximum(weights, eps)).astype(w.dtype)
        return rows * (claims / segment_sums(claims, members))[:, None]

    return jax.lax.fori_loop(0, REWEIGHTINGS, share, rows).reshape(-1, *w.shape[1:])


def _read_groups(groups: Any, may_overlap: bool) -> tuple[tuple[int, ...] | int, tuple[int, ...]]:
    """A size, or each feature's group as a number from 0; and if groups overlap, the features that they list."""
    if isinstance(groups, numbers.Integral) and int(groups) > 0:
        return int(groups), ()
    if np.isscalar(groups) or isinstance(groups, dict | set) or not len(groups):
        raise ValueError(f"groups must be labels, lists of column numbers or a positive size, but got {groups!r}")
    groups = list(np.asarray(groups) if hasattr(groups, "shape") else groups)
    groups = [list(group) if isinstance(group, Set) else group for group in groups]
    if not any(np.ndim(group) for group in groups):
        if not all(isinstance(label, str | numbers.Real | np.generic) and label == label for label in groups):
            raise ValueError("groups has a missing label; every feature needs a string or a number")
        return tuple(np.unique(groups, return_inverse=True)[1].tolist()), ()
    sizes, columns = [np.size(group) for group in groups], np.concatenate([np.ravel(group) for group in groups])
    if columns.dtype.kind not in "iuf" or (max(sizes) == 1 and len(set(columns)) < len(columns)):
        raise ValueError("groups must be a flat list of labels, or lists of column numbers, which names are not")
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
