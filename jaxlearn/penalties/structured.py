"""The built-in penalties beyond the elastic net. Each takes the coordinatewise terms of a sum into its prox."""

import abc
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Mask, Numbers, Scalar, ScalarLike, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import cast_floats, concatenate, replace
from jaxlearn.penalties.base import Coefficients, Penalty
from jaxlearn.penalties.coordinatewise import Box, Coordinatewise
from jaxlearn.penalties.flat import Elastic, FlatPenalty

MAX_STEPS = 60


class RootBounds(NamedTuple):
    """The state of an iteration that closes in on a root from both sides."""

    lower: Array
    upper: Array
    going: Array

    def narrowed(self, iterate: Callable[["RootBounds"], "RootBounds"]) -> "RootBounds":
        return repeat(iterate, self, lambda last: last.going, MAX_STEPS)


class Structured(Penalty):
    """A built-in penalty whose sum with `L1`, `L2` and signs from `Box` has an exact prox."""

    convex = True
    _pads = True  # its `Joined` form can take padding

    def __check_init__(self) -> None:
        self._refuse_overrides(Structured)

    @abc.abstractmethod
    def _join(self, factor: ScalarLike, rest: Elastic, layout: Layout) -> "Joined":
        """factor * self + rest. `rest` ends with the intercepts."""

    def _joins(self, term: Coordinatewise) -> bool:
        """Whether the sum with this term has an exact prox. A `Box` may only fix signs."""
        return not isinstance(term, Box) or term.fixes_signs

    def _flatten(self, w: object, factor: ScalarLike = 1.0) -> tuple[Layout, Array, "Joined"]:
        layout = Layout(w)
        x = layout.pack(w) * 1.0
        return layout, x, cast_floats(self, x.dtype)._join(factor, Box()._spread(layout, x.dtype), layout)

    def __call__(self, w: object) -> Array:
        return self.value(w, 1.0)

    def value(self, w: object, lam: ScalarLike) -> Scalar:
        return self._value_times(1.0, w, lam)

    def _value_times(self, factor: ScalarLike, w: object, lam: ScalarLike) -> Array:
        _, x, flat = self._flatten(w, factor)
        return _value(flat, x, jnp.asarray(lam, x.dtype))

    def prox(self, w: Coefficients, step: Array, lam: Scalar) -> Coefficients:
        layout, x, flat = self._flatten(w)
        return layout.unpack(prox_of(flat, x, layout.pack(step), jnp.asarray(lam, x.dtype)))


@compiled
def _value(penalty: FlatPenalty, x: Vector, lam: ScalarLike) -> Array:
    return penalty.value(x, lam)


@compiled
def prox_of(penalty: FlatPenalty, x: Vector, step: Array, lam: Scalar) -> Array:
    """The prox, compiled once. A user's direct calls would otherwise compile its loops each time."""
    return penalty.prox(x, jnp.asarray(step, x.dtype), lam)


class Even(Structured):
    """A penalty whose prox compares coordinates, so the terms added to it must treat all coordinates alike."""

    def _joins(self, term: Coordinatewise) -> bool:
        return super()._joins(term) and not any(np.ndim(leaf) for leaf in jax.tree.leaves(term))


def _is_sign(bounds: Array) -> FlagLike:
    return ((bounds == 0) | (abs(bounds) == np.inf)).all()


def features_by_outputs(penalty: Penalty, layout: Layout, axis: int = 0) -> tuple[int, int]:
    """The length of the coefficients' axis of features, and how many coefficients each feature has."""
    name, shape = type(penalty).__name__, layout.shapes[0] or (1,)
    if len(layout.shapes) > 1:
        raise ValueError(f"{name} takes one array of coefficients; pick leaves of a pytree with its method on(where)")
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name} has axis={axis}, but the coefficients have shape {layout.shapes[0]}")
    return shape[axis], layout.size // shape[axis]


def weights_in(rest: Elastic) -> dict[str, bool]:
    """The fields of a `Norm` that say which weights `rest` may have."""
    weights = {"has_l1": rest.l1, "has_l2": rest.l2}
    return {name: if_concrete(lambda values: bool(values.any()), values, True) for name, values in weights.items()}


def padded(values: Numbers, like: Numbers) -> Array:
    """The values, padded with zeros for the intercepts."""
    return concatenate([values, np.zeros(like.size - values.size)]).astype(like.dtype)


class Joined(FlatPenalty):
    """A structured term plus `rest`, whose bounds are 0 or infinite.

    Attributes:
        weights: of the structured term, for each coordinate. They are 0 where it does not act.
    """

    rest: Elastic
    weights: Array
    max_free: int = eqx.field(static=True)

    separable = False
    has_dual = True
    selects = True

    def elastic_part(self) -> Elastic:
        return replace(self.rest, l1=self.rest.l1 + self.weights, max_free=self.max_free)

    def with_padding(self, size: int, count: int) -> Self:
        """Put `count` coordinates after the first `size`. They are fixed at zero.

        They get the largest weights, so that they stay out of working sets and never count as unpenalized.
        """

        def longer(array: Array, value: ScalarLike) -> Array:
            return concatenate([array[:size], np.full(count, value, array.dtype), array[size:]])

        rest = self.rest
        l1, l2, weights = (longer(array, array.max()) for array in (rest.l1, rest.l2, self.weights))
        rest = replace(rest, l1=l1, l2=l2, lower=longer(rest.lower, 0), upper=longer(rest.upper, 0))
        return replace(self, rest=rest, weights=weights)

    def project(self, x: Vector) -> Vector:
        return self.rest.project(x)

    def with_elastic(self, change: Callable[[Elastic], Elastic]) -> Self:
        return replace(self, rest=change(self.rest))

    def has_kink_at_zero(self) -> Mask:
        return (self.elastic_part() if self.selects else self.rest).l1 > 0

    def is_free(self) -> Mask:
        return self.elastic_part().is_free()

    def is_valid(self) -> FlagLike:
        return self.rest.is_valid() & (self.weights >= 0).all() & _is_sign(self.rest.lower) & _is_sign(self.rest.upper)

    def gap_closes(self, lam: Scalar) -> FlagLike:
        return self.elastic_part().gap_closes(lam)


class Norm(Joined):
    """The structured term is lam times a norm. A subclass gives its prox, `shrink`, and its dual norm, `entry_lams`.

    Attributes:
        has_l1, has_l2: False if `rest` is known to lack those weights, which then compile nothing.
    """

    has_l1: bool = eqx.field(static=True, kw_only=True)
    has_l2: bool = eqx.field(static=True, kw_only=True)

    takes_any_steps = True

    @abc.abstractmethod
    def norm(self, x: Vector) -> Scalar: ...

    @abc.abstractmethod
    def shrink(self, x: Vector, threshold: Array, divisor: Array) -> Array:
        """The v within the bounds that minimizes sum (divisor v^2 / 2 - x v) / threshold + l1 . |v| + norm(v)."""

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        return self.rest.value(x, lam) + lam * self.norm(x)

    def _steps(self, x: Vector, step: Array, lam: Scalar) -> tuple[Array, Array]:
        threshold = jnp.broadcast_to(step * lam, x.shape)
        return threshold, 1 + threshold * self.rest.l2

    def _masses(self, threshold: Array) -> tuple[Array, Array]:
        """The largest threshold among the coefficients, and its ratio to each coordinate's threshold."""
        top = largest(threshold * (self.weights > 0))
        return top, jnp.where(threshold > 0, top / jnp.where(threshold > 0, threshold, 1), 1)

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        return self.shrink(x, *self._steps(x, step, lam))

    def _is_curved(self) -> Array:
        """Where L2 weights keep the conjugate finite."""
        return self.rest.l2 > 0

    def has_finite_conjugate(self) -> FlagLike:
        return (self._is_curved() | self.is_free()).all()

    def dual_shrinks(self, neg_grad: Vector, lam: Scalar) -> tuple[Array, ...]:
        entries = jnp.where(self.elastic_part().l1 > 0, self.entry_lams(neg_grad), 0) * (1 + 4 * epsilon(neg_grad))
        norms = largest(entries * ~self._is_curved()), largest(entries)
        return tuple(jnp.where(norm > lam, lam / norm, 1) for norm in norms)

    def conjugate(self, neg_grad: Vector, lam: Scalar) -> Scalar:
        if not self.has_l2:
            return 0 * lam
        curved = self._is_curved()
        threshold = jnp.broadcast_to(lam, neg_grad.shape)
        best = self.shrink(neg_grad * curved, threshold, jnp.where(curved, threshold * self.rest.l2, 1))
        total = inner(neg_grad, best) - self.value(best, lam)
        return jnp.where(jnp.isfinite(total), total, jnp.inf)
