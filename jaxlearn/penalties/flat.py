"""Penalties as solvers see them, on one flat vector x that ends with any intercepts; and the elastic net as one."""

import abc
from collections.abc import Callable
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, FlagLike, Mask, Matrix, Numbers, Scalar, ScalarLike, Vector
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import Module, concatenate, replace


class FlatPenalty(Module):
    """The part of an objective that is handled by its prox.

    `neg_grad` is minus the gradient of the objective's other terms. The methods from `gap_closes` on serve the duality
    gap.

    Attributes:
        max_free: a bound on how many coordinates are free. It sizes arrays, so it is static.
        selects: it holds coordinates at zero, and `restrict` can leave those out.
    """

    max_free = cast(Any, 0)  # a field in some subclasses, and a property in others
    convex = True
    selects = False

    @property
    @abc.abstractmethod
    def separable(self) -> bool:
        """It is a sum over the coordinates."""

    @property
    def takes_any_steps(self) -> bool:
        """The prox accepts one step per coordinate."""
        return self.separable

    @property
    def is_known_convex(self) -> bool:
        """Whether a certificate may rely on convexity. Solvers assume it of a user's penalty even if undeclared."""
        return self.convex

    @property
    @abc.abstractmethod
    def has_dual(self) -> bool:
        """The methods for the duality gap work."""

    @abc.abstractmethod
    def value(self, x: Vector, lam: ScalarLike) -> Scalar: ...

    @abc.abstractmethod
    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector: ...

    def prox_rounding(self, x: Vector) -> Vector | float:
        """The error of each entry of a prox that gives x, beyond the rounding of that entry itself."""
        return 0.0

    def envelope_slope(self, x: Vector, image: Vector, metric: Vector, lam: Scalar) -> Vector:
        """metric * (x - image), where `image` is the prox of x with the steps 1 / metric. It is a subgradient there.

        A large metric magnifies the rounding of that difference, so a subclass returns its gradient where it has one.
        """
        return metric * (x - image)

    def coordinate_prox(self, value: Scalar, step: Scalar, lam: Scalar, index: Count) -> Scalar:
        """For a separable penalty: `prox` at one coordinate."""
        if self.elastic_part() is None:  # a user's prox takes all the coefficients
            return self.prox(jnp.full(self.is_free().shape, value), step, lam)[index]
        return jax.tree.map(jnp.asarray, self).restrict(index[None]).prox(value[None], step, lam)[0]

    @abc.abstractmethod
    def project(self, x: Vector) -> Vector:
        """The nearest point that meets the constraints."""

    @abc.abstractmethod
    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        """The derivative of the prox in x: its diagonal if the penalty is separable, and otherwise the matrix."""

    def _common(self, values: Array, pick: Callable[..., Array], neutral: float, power: int = 1) -> Array:
        """Give all penalized coordinates one value, chosen by `pick`. `values` are in units of column scale^`power`."""
        free = self.is_free()
        return jnp.where(free, values, pick(jnp.where(free, neutral, values), axis=-1, keepdims=True))

    def metric(self, diagonal: Array) -> Array:
        """The smallest diagonal at least this large whose inverse the prox accepts as its steps."""
        return diagonal if self.takes_any_steps else self._common(diagonal, jnp.max, 0, 2)

    def standardized(self, divisor: Vector) -> "FlatPenalty":
        """For x = w * divisor: the same weights on x, and the same constraints on w."""
        return self

    def suited_to(self, scale: Vector) -> "FlatPenalty":
        """The same penalty, in the form that is fastest on columns of these scales."""
        return self

    def specialized(self) -> "FlatPenalty":
        """Make the form that `suited_to` chose static, so that no other form compiles. Call it outside `jit`."""
        return self

    def group_size(self) -> float:
        """About how many coordinates enter a fit together."""
        return 1.0

    def elastic_part(self) -> "Elastic | None":
        """An `Elastic` with the same bounds and L2 weights, and an L1 weight at each kink. None unless built in."""
        return None

    def majorizer(self, x: Vector, lam: Scalar) -> "FlatPenalty":
        """A convex penalty that, plus a constant, lies above this one and touches it at x."""
        return self

    def near(self, x: Vector, lam: Scalar) -> "FlatPenalty":
        """A local model: it equals this penalty near x, up to a constant, and adds no lower minimum far from x."""
        return self

    def entry_lams(self, neg_grad: Vector) -> Vector:
        """The smallest lam that holds each coordinate at zero, or infinity. It needs an `elastic_part`."""
        raise NotImplementedError

    def screening_scores(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        """If `selects`: the lam at which each coordinate would enter, divided by `lam`. Infinite if it is in use."""
        elastic = self.elastic_part()
        assert elastic is not None
        ratios = jnp.fmin(self.entry_lams(-grad) / jnp.maximum(lam, jnp.finfo(x.dtype).tiny ** 0.5), 1e30)
        is_never_held = (elastic.l1 == 0) | (elastic.lower > 0) | (elastic.upper < 0)
        return jnp.where(self.in_use(x) | is_never_held, jnp.inf, ratios)

    def has_kink_at_zero(self) -> Mask:
        return ~self.is_free()

    def in_use(self, x: Vector) -> Mask:
        """The coordinates that are not zero, and those that enter with them."""
        return x != 0

    def restrict(self, columns: Array) -> "FlatPenalty":
        """The penalty on these coordinates, with all others held at zero."""
        raise NotImplementedError

    def with_elastic(self, change: Callable[["Elastic"], "Elastic"]) -> "FlatPenalty":
        """The penalty with `change` applied to its coordinatewise terms, if it has any."""
        return self

    def on_support_of(self, x: Vector, outputs: int) -> "FlatPenalty":
        """The penalty with the features that x leaves out fixed at zero. It needs an `elastic_part`."""
        elastic = self.elastic_part()
        assert elastic is not None
        kept = ((x != 0) | (elastic.l1 == 0)).reshape(-1, outputs).any(axis=1).repeat(outputs)
        lower, upper = (jnp.where(kept, bound, 0) for bound in (elastic.lower, elastic.upper))
        return self.with_elastic(lambda part: replace(part, lower=lower, upper=upper))

    def free_directions(self) -> Matrix | None:
        """None, or rows over the features along which the penalty is constant too. Rows of zeros do not count."""
        return None

    @abc.abstractmethod
    def is_free(self) -> Mask:
        """Which coordinates the penalty does not touch."""

    def is_valid(self) -> FlagLike:
        """False for parameters that a constructor would have refused, had they not been traced."""
        return np.True_

    def is_feasible(self) -> FlagLike:
        return np.True_

    def violations(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        """How far each coordinate is from optimal, divided by its `scale`. `grad_size` is a typical such quotient."""
        # This is the gradient mapping. A long step would stop at the nearest kink and understate it, and a short one
        # would be lost to rounding. So the step moves x by at most a tenth of its size. If columns of different scales
        # must share a step, the steps of the largest and the smallest scale are both tried.
        width = largest(jnp.where(self.is_free(), 0, x * scale))
        grad_size = jnp.maximum(grad_size, largest(grad / scale))
        length = 0.1 * jnp.where(width > 0, width, 1e-3) / jnp.where(grad_size > 0, grad_size, 1)

        def measure(scales: Array) -> Array:
            step = length / scales**2
            move = abs(x - self.prox(x - step * grad, step, lam))
            return jnp.maximum(move - 2 * epsilon(x) * abs(x), 0) / (step * scale)

        if self.takes_any_steps:
            return measure(scale)
        return jnp.maximum(measure(self._common(scale, jnp.max, 0)), measure(self._common(scale, jnp.min, np.inf)))

    def on_face(self, x: Vector, optimum: Vector, lam: Scalar) -> Vector:
        """For derivatives: x, with the coordinates that are at a kink or a bound in `optimum` fixed there."""
        return x + np.finfo(x.dtype).tiny ** 0.4  # which keeps a norm from its NaN derivative at zero

    def stationarity(self, x: Vector, grad: Vector, optimum: Vector, lam: Scalar, curvatures: Array) -> Vector:
        """For derivatives: a function that is smooth near the optimum, and zero where x is optimal."""
        metric = self.metric(curvatures)
        return self.fixed_point_error(x, grad, lam, jnp.where(metric > 0, metric, 1))

    def fixed_point_error(self, x: Vector, grad: Vector, lam: Scalar, metric: Array) -> Vector:
        """Like `stationarity`, but from the prox's fixed point, so `grad` may be one of several subgradients."""
        return metric * (x - self.prox(x - grad / metric, 1 / metric, lam))

    def has_true_derivative(self, x: Vector, grad: Vector, lam: Scalar) -> FlagLike:
        """Whether autodiff is right about the prox at this optimum. It is wrong about one that bisects."""
        return True

    @abc.abstractmethod
    def gap_closes(self, lam: Scalar) -> FlagLike:
        """Whether the dual bound is tight at the optimum. Without a dual, whether the penalty is in force at lam."""

    def binds(self, x: Vector) -> FlagLike:
        """False if the whole penalty is a constraint and x is in its interior, where the duality gap is not tight."""
        return np.True_

    def has_finite_conjugate(self) -> FlagLike:
        """Whether no gradient in the penalized coordinates needs shrinking."""
        return np.False_

    def dual_shrinks(self, neg_grad: Vector, lam: Scalar) -> tuple[Array, ...]:
        """Factors in [0, 1] worth trying on `neg_grad`, each of which makes the conjugate finite."""
        raise NotImplementedError

    def conjugate(self, neg_grad: Vector, lam: Scalar) -> Scalar:
        """The largest neg_grad . x - value(x, lam), at a neg_grad that one of `dual_shrinks` has shrunk."""
        raise NotImplementedError


class Elastic(FlatPenalty):
    """lam * sum_j (l1_j |x_j| + l2_j x_j^2 / 2), on lower <= x <= upper.

    Every sum of `L1`, `L2`, `ElasticNet` and `Box` takes this one form, so they all share their compiled code.
    """

    l1: Array  # all four are NumPy arrays until a program takes them, so that a plan can read them
    l2: Array
    lower: Array
    upper: Array
    max_free: int = eqx.field(static=True, default=0)

    separable = True
    has_dual = True
    selects = True

    def elastic_part(self) -> "Elastic":
        return self

    def plus(self, other: "Elastic") -> "Elastic":
        lower = concatenate([self.lower[None], other.lower[None]]).max(axis=0)
        upper = concatenate([self.upper[None], other.upper[None]]).min(axis=0)
        return Elastic(self.l1 + other.l1, self.l2 + other.l2, lower, upper, max(self.max_free, other.max_free))

    def times(self, factor: ScalarLike) -> "Elastic":
        return replace(self, l1=factor * self.l1, l2=factor * self.l2)

    def with_intercepts(self, count: int) -> "Elastic":
        """Append free coordinates."""
        longer = self._extended(count, 0.0, -np.inf, np.inf)
        return replace(longer, max_free=self.max_free + count)

    def with_padding(self, count: int) -> "Elastic":
        """Append coordinates that are fixed at zero. They get an L1 weight, which keeps them out of working sets."""
        return self._extended(count, self.l1.max(), 0.0, 0.0) if count else self

    def _extended(self, count: int, l1: ScalarLike, lower: float, upper: float) -> "Elastic":
        def extend(array: Array, value: ScalarLike) -> Array:
            return concatenate([array, np.full(count, value, array.dtype)])

        weights = extend(self.l1, l1), extend(self.l2, 0.0)
        return Elastic(*weights, extend(self.lower, lower), extend(self.upper, upper), self.max_free)

    def with_elastic(self, change: Callable[["Elastic"], "Elastic"]) -> "Elastic":
        return change(self)

    def standardized(self, divisor: Vector) -> "Elastic":
        def scaled(bound: Array) -> Array:  # mask infinite bounds, or the derivative in the divisor is NaN
            return jnp.where(jnp.isinf(bound), bound, jnp.where(jnp.isinf(bound), 0, bound) * divisor)

        return replace(self, lower=scaled(self.lower), upper=scaled(self.upper))

    def unscale(self, scaled: Array, scale: Vector) -> Vector:
        """x from x * scale. A coordinate that was on a bound is exactly on it again."""
        x = jnp.where(scaled <= self.lower * scale, self.lower, self.project(scaled / scale))
        return jnp.where(scaled >= self.upper * scale, self.upper, x)

    def restrict(self, columns: Numbers) -> "Elastic":
        return jax.tree.map(lambda array: array[columns], self)

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        size = abs(x)
        outside = ((x < self.lower) | (x > self.upper)).any(axis=-1)
        return jnp.where(outside, jnp.inf, lam * inner(self.l1 + self.l2 / 2 * size, size))

    def _unclipped_prox(self, x: Vector, step: Array, lam: Scalar) -> tuple[Array, Array]:
        l1, l2 = lam * self.l1, lam * self.l2
        divisor = 1 + step * l2  # a real division keeps XLA from computing the prox again for each of its uses
        return soft(x, step * l1) / divisor, divisor

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        # In one dimension, the prox over an interval is the clipped prox.
        return self.project(self._unclipped_prox(x, step, lam)[0])

    def envelope_slope(self, x: Vector, image: Vector, metric: Vector, lam: Scalar) -> Vector:
        gradient = lam * (self.l1 * jnp.sign(image) + self.l2 * image)
        return jnp.where(self.moves(image, lam), gradient, metric * (x - image))

    def project(self, x: Vector) -> Vector:
        return _clip(x, self.lower, self.upper)

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        image, divisor = self._unclipped_prox(x, step, lam)
        return (((image != 0) | (lam * self.l1 == 0)) & (self.lower < image) & (image < self.upper)) / divisor

    def violations(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        ridge = self.l2 * x
        left = jnp.where(x <= self.lower, -jnp.inf, grad) + lam * (ridge + jnp.where(x > 0, self.l1, -self.l1))
        right = jnp.where(x >= self.upper, -jnp.inf, -grad) - lam * (ridge + jnp.where(x < 0, -self.l1, self.l1))
        return jnp.maximum(jnp.maximum(left, right), 0) / scale

    def moves(self, x: Vector, lam: Scalar) -> Mask:
        return ((x != 0) | (lam * self.l1 == 0)) & (self.lower < x) & (x < self.upper)

    def on_face(self, x: Vector, optimum: Vector, lam: Scalar) -> Vector:
        held = jnp.where(optimum <= self.lower, self.lower, jnp.where(optimum >= self.upper, self.upper, 0))
        return jnp.where(self.moves(optimum, lam), x, held)

    def stationarity(self, x: Vector, grad: Vector, optimum: Vector, lam: Scalar, curvatures: Array) -> Vector:
        return jnp.where(self.moves(optimum, lam), grad + lam * (self.l1 * jnp.sign(optimum) + self.l2 * x), 0)

    def is_free(self) -> Mask:
        return (self.l1 == 0) & (self.l2 == 0) & (self.lower == -np.inf) & (self.upper == np.inf)

    def has_kink_at_zero(self) -> Mask:
        return self.l1 > 0

    def _is_bounded(self) -> Array:
        return (self.lower > -np.inf) & (self.upper < np.inf)

    def is_valid(self) -> FlagLike:
        return ((self.l1 >= 0) & (self.l2 >= 0)).all()

    def is_feasible(self) -> FlagLike:
        return (self.lower <= self.upper).all()

    def entry_lams(self, neg_grad: Vector) -> Vector:
        units = 1 / jnp.where(self.l1 > 0, self.l1, 1)
        entries = jnp.maximum(neg_grad * (units * (self.upper > 0)), neg_grad * (-units * (self.lower < 0)))
        return jnp.where(self.l1 > 0, entries, jnp.inf)

    def gap_closes(self, lam: Scalar) -> FlagLike:
        free, bounded, weighted = self.is_free(), self._is_bounded(), self.l1 + self.l2 > 0
        closes = jnp.where(lam > 0, (weighted | bounded | free).all(), (bounded | free).all())
        return closes & ~free.all() & (free.sum(axis=-1) <= self.max_free)

    def has_finite_conjugate(self) -> FlagLike:
        return ((self.l2 > 0) | self._is_bounded() | self.is_free()).all()

    def dual_shrinks(self, neg_grad: Vector, lam: Scalar) -> tuple[Array, ...]:
        # The first factor just keeps the conjugate finite. The second scales into the L1 term's dual ball, which gives
        # the smaller gap when the L2 weights are tiny or the bounds far away.
        entries = jnp.where(self.l1 > 0, self.entry_lams(neg_grad), 0) * (1 + 4 * epsilon(neg_grad))
        unbounded = (self.l2 == 0) & jnp.where(neg_grad > 0, self.upper == np.inf, self.lower == -np.inf)
        return tuple(jnp.where(norm > lam, lam / norm, 1) for norm in (largest(entries * unbounded), largest(entries)))

    def conjugate(self, neg_grad: Vector, lam: Scalar) -> Scalar:
        l1, l2 = lam * self.l1, lam * self.l2
        excess = soft(neg_grad, l1)
        best = _clip(jnp.where(excess == 0, 0, excess / l2), self.lower, self.upper)
        total = (neg_grad * best - l1 * abs(best) - l2 * best * best / 2).sum(axis=-1)
        return jnp.where(jnp.isfinite(total), total, jnp.inf)


def _clip(x: Vector, lower: Array | float, upper: Array | float) -> Array:
    return jnp.minimum(jnp.maximum(x, lower), upper)


def soft(x: Vector, threshold: Array | float) -> Array:
    return x - _clip(x, -threshold, threshold)
