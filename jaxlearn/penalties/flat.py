"""Penalties as solvers see them: on one flat vector x that ends with the intercepts, if there are any."""

import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, FlagLike, Mask, Matrix, Scalar, ScalarLike, Vector
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.trees import Module

if TYPE_CHECKING:
    from jaxlearn.penalties.elastic import Elastic


class FlatPenalty(Module):
    """The part of an objective that is handled by its prox.

    `neg_grad` is minus the gradient of the objective's other terms. The methods from `gap_closes` on serve the duality
    gap.

    Attributes:
        max_free: a bound on how many coordinates are free. It sizes arrays, so it is static.
        selects: it holds coordinates at zero, and `restrict` can leave those out.
    """

    max_free = cast(Any, 0)  # not annotated, or it would be a field of every subclass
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

        A stiff metric magnifies the rounding of that difference. So a penalty that knows its gradient gives that.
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
        """A penalty that equals this one around x, less a constant, and makes no lower minimum far from x."""
        return self

    def entry_lams(self, neg_grad: Vector) -> Vector:
        """With an elastic: the smallest lam that holds each coordinate at zero against `neg_grad`, or infinity."""
        raise NotImplementedError

    def screening_scores(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        """If `selects`: the lam at which each coordinate would enter, divided by `lam`. Infinite if it is in use."""
        elastic = self.elastic_part()
        assert elastic is not None
        ratios = jnp.fmin(self.entry_lams(-grad) / jnp.maximum(lam, jnp.finfo(x.dtype).tiny ** 0.5), 1e30)
        return jnp.where(self.in_use(x) | elastic.is_never_held(), jnp.inf, ratios)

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
        """The penalty with the features that x leaves out fixed at zero. It needs an `elastic`."""
        elastic = self.elastic_part()
        assert elastic is not None
        kept = ((x != 0) | (elastic.l1 == 0)).reshape(-1, outputs).any(axis=1).repeat(outputs)
        return self.with_elastic(lambda elastic: elastic.held_outside(kept))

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
        # The move of a prox-gradient step, over its length. A long step hides a violation behind the nearest kink and
        # a short one loses it to rounding, so the step moves x by a tenth of its size at most. If columns of different
        # scales must share a step, both extremes are tried.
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
        """False where x lies inside a constraint that is the whole penalty. A gap does not close there."""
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
