"""The built-in convex penalties that are sums over the coordinates."""

import abc
from collections.abc import Callable, Sequence

import equinox as eqx
import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.alignment import in_order, names_of, per_feature
from jaxlearn.annotations import PerFeature
from jaxlearn.numerics.arrays import Numbers, Scalar, ScalarLike
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import PyTree, concatenate, is_number, parameter, replace, scalar
from jaxlearn.penalties.base import Coefficients, Penalty
from jaxlearn.penalties.flat import Elastic
from jaxlearn.tables import Names, column_name

# Traced weights hide how many of them are zero. A certificate then makes room for this many free features.
TRACED_MAX_FREE = 8


class Coordinatewise(Penalty):
    """A penalty that can be written as an `Elastic`."""

    separable = True
    convex = True

    def __check_init__(self) -> None:
        self._refuse_overrides(Coordinatewise)

    @abc.abstractmethod
    def _spread(self, layout: Layout, dtype: DTypeLike) -> Elastic:
        """The penalty with its parameters broadcast to the coefficients."""

    def _flatten(self, w: object) -> tuple[Layout, Array, Elastic]:
        layout = Layout(w)
        x = layout.pack(w) * 1.0
        return layout, x, self._spread(layout, x.dtype)

    def __call__(self, w: object) -> Array:
        _, x, elastic = self._flatten(w)
        return elastic.value(x, 1.0)

    def prox(self, w: Coefficients, step: Array, lam: Scalar) -> Coefficients:
        layout, x, elastic = self._flatten(w)
        return layout.unpack(elastic.prox(x, layout.pack(step), lam))


def _vector(values: object, layout: Layout, dtype: DTypeLike) -> Array:
    return concatenate([leaf.ravel() for leaf in _broadcast(values, layout)]).astype(dtype)


def _broadcast(values: PyTree, layout: Layout) -> list[Array]:
    """One array per leaf of the coefficients, from a number, an array or a pytree of them."""
    if jax.tree_util.all_leaves([values]):
        if np.shape(values) == (layout.size,):
            return [values]
        if [len(shape) for shape in layout.shapes] == [2] and np.shape(values) == layout.shapes[0][:1]:
            return [values.repeat(layout.shapes[0][1])]  # one per feature serves all its outputs
        leaves = [values] * len(layout.shapes)
    else:
        template = layout.structure.unflatten(range(len(layout.shapes)))
        try:
            leaves = jax.tree.leaves(jax.tree.broadcast(values, template))
        except ValueError:
            raise ValueError(
                "a penalty's weights or bounds must be a number, one number per feature in column order, "
                "or in minimize a pytree like x0"
            ) from None
    for leaf, shape in zip(leaves, layout.shapes, strict=True):
        if np.shape(leaf) not in ((), shape):
            raise ValueError(
                f"the penalty's weights or bounds have shape {np.shape(leaf)}, but the coefficients have shape {shape}"
            )
    return [leaf + np.zeros(shape) for leaf, shape in zip(leaves, layout.shapes, strict=True)]


def _per_feature(values: object, name: str, rule: str, holds: Callable[[np.ndarray], np.ndarray]) -> PyTree:
    if isinstance(values, list | tuple) and all(is_number(value) and np.ndim(value) == 0 for value in values):
        values = concatenate([value + np.zeros(1) for value in values]) if values else np.zeros(0)
    values = eqx.filter(values, lambda leaf: not callable(leaf))
    return jax.tree.map(lambda leaf: parameter(leaf, name, rule, holds), values)


def _filled(bound: PerFeature, infinity: float) -> PerFeature:
    if isinstance(bound, dict):
        return {name: _filled(value, infinity) for name, value in bound.items()}
    if isinstance(bound, list):
        return [_filled(value, infinity) for value in bound]
    return infinity if bound is None else bound


def _of_features(values: PyTree, features: np.ndarray, shape: tuple[int, ...]) -> Numbers | float | None:
    """The weights or bounds of these features. None unless there is one in all, per feature or per coefficient."""
    if not jax.tree_util.all_leaves([values]) or np.shape(values) not in ((), shape[:1], shape):
        return None
    return values[features] if np.ndim(values) else values


def _is_zero_or_infinite(bound: np.ndarray) -> bool:
    return bool(np.all((bound == 0) | np.isinf(bound)))


def _contains_zero(bounds: Sequence[object]) -> bool:
    lower, upper = map(jax.tree.leaves, bounds)
    return all(np.all(leaf <= 0) for leaf in lower) and all(np.all(leaf >= 0) for leaf in upper)


def read_weights(weights: PerFeature) -> PyTree:
    weights, rule = 1.0 if weights is None else weights, "finite and not negative"
    return _per_feature(weights, "penalty weights", rule, lambda a: np.isfinite(a) & (a >= 0))


def count_free(weights: object) -> int:
    """A bound on the number of zeros."""
    arrays = [leaf for leaf in jax.tree.leaves(weights) if np.ndim(leaf)]
    return sum(if_concrete(lambda a: int(np.sum(a == 0)), array, min(array.size, TRACED_MAX_FREE)) for array in arrays)


class Weighted(Coordinatewise):
    """A penalty with per-feature weights."""

    weights: PyTree
    max_free: int = eqx.field(static=True, repr=False)
    names: Names = eqx.field(static=True, repr=False, default=None, kw_only=True)

    def __init__(self, weights: PerFeature = None) -> None:
        self.weights, self.names = read_weights(weights), names_of(weights)
        self.max_free = count_free(self.weights)

    def _matched(self, columns: Names) -> Penalty:
        weights = per_feature(self.weights, self.names, columns, 1.0, "the penalty's weights")
        is_reordered = not isinstance(self.weights, dict) and np.shape(weights) == np.shape(self.weights)
        max_free = self.max_free if is_reordered else count_free(weights)
        return replace(self, weights=weights, names=None, max_free=max_free)

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty | None:
        weights = _of_features(self.weights, features, shape)
        if weights is None:
            return None
        return replace(self, weights=weights, max_free=min(self.max_free, count_free(weights)))

    @abc.abstractmethod
    def _l1_share(self) -> ScalarLike: ...

    def _spread(self, layout: Layout, dtype: DTypeLike) -> Elastic:
        l1 = jax.tree.map(lambda weights: self._l1_share() * weights, self.weights)
        l2 = jax.tree.map(lambda weights: (1 - self._l1_share()) * weights, self.weights)
        l1, l2, lower, upper = (_vector(values, layout, dtype) for values in (l1, l2, -np.inf, np.inf))
        return Elastic(l1, l2, lower, upper, max_free=self.max_free * (layout.outputs or 1))


class L1(Weighted):
    """sum_j weights_j * |w_j|. A weight of 0 leaves its feature free.

    For a frame, `weights` may be a dict by column name, as in {"age": 0}. The other columns then weigh 1.

    >>> import jax.numpy as jnp
    >>> float(L1(weights=[1.0, 0.0, 2.0])(jnp.array([1.0, 5.0, -2.0])))
    5.0
    """

    def __init__(self, weights: PerFeature = None) -> None:  # or type checkers would ask for every field
        super().__init__(weights)

    def _l1_share(self) -> float:
        return 1.0


class L2(Weighted):
    """sum_j weights_j * w_j^2 / 2. A weight of 0 leaves its feature free.

    >>> import jax.numpy as jnp
    >>> float(L2()(jnp.array([3.0, 4.0])))
    12.5
    """

    def __init__(self, weights: PerFeature = None) -> None:  # or type checkers would ask for every field
        super().__init__(weights)

    def _l1_share(self) -> float:
        return 0.0


class ElasticNet(Weighted):
    """sum_j weights_j * (l1_ratio * |w_j| + (1 - l1_ratio) * w_j^2 / 2).

    >>> import jax.numpy as jnp
    >>> float(ElasticNet(l1_ratio=0.5)(jnp.array([3.0, 4.0])))
    9.75
    """

    l1_ratio: Scalar

    def __init__(self, l1_ratio: float = 0.5, weights: PerFeature = None) -> None:
        super().__init__(weights)
        self.l1_ratio = scalar(l1_ratio, "l1_ratio", "between 0 and 1", lambda a: (a >= 0) & (a <= 1))

    def _l1_share(self) -> Scalar:
        return self.l1_ratio


class Box(Coordinatewise):
    """The constraint lower <= w <= upper: 0 inside and infinite outside, at every lam.

    A bound is a number, one number per feature, a dict by column name, or None for no bound. Bounds are in the units of
    `coef`, also under `standardize=True`.

    >>> import jax.numpy as jnp
    >>> (L1() + Box(lower=0.0)).prox(jnp.array([3.0, -3.0]), 1.0, 1.0).tolist()
    [2.0, 0.0]
    """

    lower: PyTree
    upper: PyTree
    names: tuple[Names, Names] = eqx.field(static=True, repr=False, default=(None, None), kw_only=True)
    # Static, because solvers are chosen by them. Traced bounds are assumed to be 0 or infinite, and checked later.
    fixes_signs: bool = eqx.field(static=True, repr=False, default=True, kw_only=True)
    admits_zero: bool = eqx.field(static=True, repr=False, default=False, kw_only=True)

    constraint = True

    def __init__(self, lower: PerFeature = None, upper: PerFeature = None) -> None:
        self.names = names_of(lower), names_of(upper)
        self.lower = _per_feature(_filled(lower, -np.inf), "lower", "below infinity", lambda a: a < np.inf)
        self.upper = _per_feature(_filled(upper, np.inf), "upper", "above -infinity", lambda a: a > -np.inf)
        if all(self.names) and set(self.names[0] or ()) == set(self.names[1] or ()):
            self.upper, self.names = in_order(self.upper, self.names[1], self.names[0], "upper"), (self.names[0],) * 2
        bounds = [self.lower, self.upper]
        self.fixes_signs = all(if_concrete(_is_zero_or_infinite, leaf, True) for leaf in jax.tree.leaves(bounds))
        self.admits_zero = if_concrete(_contains_zero, bounds, False)
        if not jax.tree_util.all_leaves(bounds):
            return
        # A Series cannot be compared with an array until the columns' order is known.
        if self.names[0] == self.names[1] or not (np.ndim(self.lower) and np.ndim(self.upper)):
            if_concrete(lambda _: self._require_a_point(self.names[0] or self.names[1]), bounds, None)

    def _require_a_point(self, names: Names) -> None:
        if len({np.shape(self.lower), np.shape(self.upper)} - {()}) > 1:
            raise ValueError(f"lower has shape {np.shape(self.lower)}, but upper has shape {np.shape(self.upper)}")
        if np.any(crossed := self.lower > self.upper):
            index = tuple(np.argwhere(crossed)[0])
            lower, upper = (bound[index] for bound in np.broadcast_arrays(self.lower, self.upper))
            where = f" for {column_name(index[0], names)}" if index else ""
            raise ValueError(f"the box is empty: lower is {lower:g} and upper is {upper:g}{where}")

    def _matched(self, columns: Names) -> Penalty:
        lower = per_feature(self.lower, self.names[0], columns, -np.inf, "the lower bounds")
        upper = per_feature(self.upper, self.names[1], columns, np.inf, "the upper bounds")
        box = replace(self, lower=lower, upper=upper, names=(None, None))
        if columns:
            if_concrete(lambda box: box._require_a_point(columns), box, None)
        return box

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty | None:
        lower, upper = (_of_features(bound, features, shape) for bound in (self.lower, self.upper))
        if lower is None or upper is None or not if_concrete(_contains_zero, [self.lower, self.upper], False):
            return None
        return replace(self, lower=lower, upper=upper)

    def _spread(self, layout: Layout, dtype: DTypeLike) -> Elastic:
        l1, l2, lower, upper = (_vector(values, layout, dtype) for values in (0.0, 0.0, self.lower, self.upper))
        return Elastic(l1, l2, lower, upper)
