"""The group lasso and the sparse group lasso."""

import operator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import GroupsLike, PerFeature
from jaxlearn.frames import empty_levels
from jaxlearn.numerics.arrays import Indices, Numbers, ScalarLike
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.segments import segment_sums
from jaxlearn.numerics.trees import PyTree, concatenate, replace, scalar
from jaxlearn.operators.maps import LinearMap
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import L1, count_free, read_weights
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.grouped import Grouped
from jaxlearn.penalties.grouping import Naming, matched_groups, matched_weights, read_groups, read_naming
from jaxlearn.penalties.structured import Structured, features_by_outputs, padded, weights_in
from jaxlearn.penalties.sums import Sum
from jaxlearn.tables import Names

REWEIGHTINGS = 5000  # iterations to evaluate a latent penalty at a given w. A fit solves for the parts directly.


class GroupLasso(Structured):
    """sum_g weights_g * |w_g|, with the Euclidean norm. A group holds all the outputs of its features.

    Args:
        groups: one label for each feature; a list of each group's column numbers; a number, for consecutive groups of
            that size; or None, for a group of each column. For a frame also lists of column names, or a dict of those
            by label. A column that is in no list is a group by itself, and a factor's group has all its levels.
        weights: one for each group, in the order of the sorted labels or of the lists, or a dict by label or column
            name. The default is the square root of its number of features. A weight of 0 leaves its group free.
        overlap: needed if the lists share columns. With "sum" the formula stands as it is, and a feature is dropped if
            any of its groups is. With "latent", w is split in the cheapest way into one part for each group, and a
            feature is kept if any of its groups is (Jacob, Obozinski and Vert, 2009).
        axis: for a leaf of a model or of `minimize`, the axis of its features. Equinox stores a layer's weights as
            (out, in), so there `axis=1` drops inputs and `axis=0` drops units.

    >>> import jax.numpy as jnp
    >>> float(GroupLasso(["a", "a", "b"], weights=[1.0, 2.0])(jnp.array([3.0, 4.0, -1.0])))
    7.0
    """

    groups: tuple[int, ...] | int = eqx.field(static=True)
    weights: Numbers | None
    max_free: int = eqx.field(static=True, repr=False)
    names: Naming | None = eqx.field(static=True, repr=False, default=None, kw_only=True)
    overlap: str | None = eqx.field(static=True, default=None, kw_only=True)
    axis: int = eqx.field(static=True, default=0, kw_only=True)
    # If groups overlap, `groups` labels copies of the features, and these say which feature each one is.
    members: tuple[int, ...] = eqx.field(static=True, repr=False, default=(), kw_only=True)

    _takes_one_leaf = True

    def __init__(
        self, groups: "GroupsLike" = None, weights: "PerFeature" = None, *, overlap: str | None = None, axis: int = 0
    ) -> None:
        self.axis = operator.index(axis)
        if overlap not in (None, "sum", "latent"):
            raise ValueError(f"overlap must be 'sum', 'latent' or None, but got {overlap!r}")
        self.names = read_naming(groups, weights)
        self.groups, self.members = read_groups(groups if self.names.listed is None else 1, overlap is not None)
        self.overlap = overlap if self.members or self.names.listed else None
        self.weights = None if weights is None else read_weights(weights)
        if self.names.weighted and self.names.labels and len(self.names.weighted) == len(self.names.labels):
            self.weights = matched_weights(self.names, self.weights, self.names.labels, np.zeros(0))
            self.names = self.names._replace(weighted=None)
        largest = self.groups if isinstance(self.groups, int) else int(np.bincount(self.groups).max())
        self.max_free = count_free(self.weights) * largest

    def _matched(self, columns: Names) -> Penalty:
        if self.names is None:
            return self
        groups, labels = matched_groups(self.names, self.groups, columns)
        matched = self if groups is None else GroupLasso(groups, overlap=self.overlap)
        codes = matched.groups
        sizes = np.full(len(labels or ()), codes) if isinstance(codes, int) else np.bincount(codes)
        counts, weights = sizes, self.weights
        if (empty := empty_levels(columns)) and not isinstance(codes, int):  # default weights ignore empty levels
            counts = np.maximum(np.bincount(codes, ~np.isin(matched.members or range(len(codes)), empty)), 1)
            weights = np.sqrt(counts) if weights is None else weights
        weights = matched_weights(self.names, weights, labels, counts)
        is_reordered = not isinstance(self.weights, dict) and np.size(codes) == np.size(self.groups)
        max_free = self.max_free if is_reordered else count_free(weights) * int(sizes.max())
        regrouped = replace(self, groups=codes, members=matched.members, overlap=matched.overlap)
        return replace(regrouped, weights=weights, max_free=max_free, names=None)

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty | None:
        if self.overlap:
            return None
        codes, weights = self._codes_and_weights(shape[0])
        kept, codes = np.unique(codes[features], return_inverse=True)
        return replace(GroupLasso(codes, weights[kept] if np.ndim(weights) else weights), names=None)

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

    def _codes_and_weights(self, features: int) -> tuple[np.ndarray, Numbers]:
        if isinstance(self.weights, dict) or (self.names and self.names.listed):
            raise ValueError("groups or weights that are given by name have a value only in a fit to a frame")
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
        features, outputs = features_by_outputs(self, layout, self.axis)
        codes, weights = self._codes_and_weights(features)
        count = codes.max() + 1
        shape = layout.shapes[0] or (1,)
        of_coefficients = np.broadcast_to(codes.reshape(-1, *[1] * len(shape[self.axis :][1:])), shape).ravel()
        ids = concatenate([of_coefficients, count + np.arange(layout.intercepts)]).astype(np.int32)
        weights = (factor * weights + np.zeros(count))[ids[: layout.size]]
        max_free = min(self.max_free, features) * outputs + layout.intercepts
        return Grouped(rest, padded(weights, rest.l1), max_free, ids, **weights_in(rest))


class SparseGroupLasso(Sum):
    """l1_ratio * `L1()` + (1 - l1_ratio) * `GroupLasso(groups, weights)`, which also zeroes features within a group.

    >>> import jax.numpy as jnp
    >>> float(SparseGroupLasso(2, l1_ratio=0.5, weights=1.0)(jnp.array([3.0, 4.0])))
    6.0
    """

    def __init__(
        self, groups: "GroupsLike" = None, l1_ratio: float = 0.5, weights: "PerFeature" = None, *, axis: int = 0
    ) -> None:
        l1_ratio = scalar(l1_ratio, "l1_ratio", "between 0 and 1", lambda a: (a >= 0) & (a <= 1))
        self.terms = ((l1_ratio, L1()), (1 - l1_ratio, GroupLasso(groups, weights, axis=axis)))


@compiled
def _cheapest_parts(w: Array, members: Indices, codes: Indices, weights: Array) -> Array:
    """Split w among its groups at the least penalty.

    Each iteration shares a feature among its groups in proportion to their lengths over their weights.
    """
    rows, eps = w.reshape(len(w), -1)[members], epsilon(w)

    def share(_: int, parts: Array) -> Array:
        lengths = jnp.sqrt(segment_sums((parts**2).sum(axis=1), codes) + (eps * largest(w.ravel())) ** 2 + eps**4)
        claims = (lengths / jnp.maximum(weights, eps)).astype(w.dtype)
        return rows * (claims / segment_sums(claims, members))[:, None]

    return jax.lax.fori_loop(0, REWEIGHTINGS, share, rows).reshape(-1, *w.shape[1:])


def is_latent(term: object) -> bool:
    return isinstance(term, GroupLasso) and term.overlap == "latent"
