"""MCP and SCAD: L1 near zero, and flat far from it."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import PerFeature
from jaxlearn.numerics.arrays import FlagLike, Scalar, ScalarLike, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.trees import replace, scalar
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import L1
from jaxlearn.penalties.flat import Elastic, soft
from jaxlearn.penalties.structured import Joined, Structured, padded
from jaxlearn.tables import Names


class Folded(Structured):
    """A folded concave penalty. Its slope is lam up to |w| = knee * lam, and falls linearly to 0 at gamma * lam."""

    gamma: Scalar
    lasso: L1

    separable = True
    convex = False
    _knee = 0

    def _read(self, gamma: float, weights: PerFeature) -> None:
        least = self._knee + 1
        self.gamma = scalar(gamma, "gamma", f"finite and above {least}", lambda a: np.isfinite(a) & (a > least))
        self.lasso = L1(weights)

    def _matched(self, columns: Names) -> Penalty:
        return replace(self, lasso=self.lasso._matched(columns))

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty | None:
        lasso = self.lasso._among(features, shape)
        return None if lasso is None else replace(self, lasso=lasso)

    def _join(self, factor: ScalarLike, rest: Elastic, layout: Layout) -> "Concave":
        lasso = self.lasso._spread(layout, rest.l1.dtype)
        weights = padded(factor * lasso.l1, rest.l1)
        return Concave(rest, weights, lasso.max_free + layout.intercepts, self.gamma, self._knee)


class MCP(Folded):
    """sum_j weights_j * p(|w_j|), where p(t) = lam t - t^2 / (2 gamma) up to t = gamma lam, and is constant beyond.

    It is not convex, so a fit is a stationary point and has no gap. lam is inside p, and does not multiply it again.

    >>> import jax.numpy as jnp
    >>> MCP(gamma=2.0).prox(jnp.array([0.5, 1.5, 5.0]), 1.0, 1.0).tolist()
    [0.0, 1.0, 5.0]
    """

    def __init__(self, gamma: float = 3.0, weights: PerFeature = None) -> None:
        self._read(gamma, weights)


class SCAD(Folded):
    """sum_j weights_j * p(|w_j|), where p has the slope lam up to lam, and then max(gamma lam - t, 0) / (gamma - 1).

    It is not convex, so a fit is a stationary point and has no gap. lam is inside p, and does not multiply it again.

    >>> import jax.numpy as jnp
    >>> SCAD(gamma=3.0).prox(jnp.array([1.5, 2.5, 5.0]), 1.0, 1.0).round(3).tolist()
    [0.5, 2.0, 5.0]
    """

    _knee = 1

    def __init__(self, gamma: float = 3.7, weights: PerFeature = None) -> None:
        self._read(gamma, weights)


class Concave(Joined):
    gamma: Scalar
    knee: int = eqx.field(static=True)

    separable = True
    has_dual = False
    convex = False

    def _terms(self, size: Array, lam: ScalarLike) -> Array:
        size = jnp.minimum(size, self.gamma * lam)
        return lam * size - jnp.maximum(size - self.knee * lam, 0) ** 2 / (2 * (self.gamma - self.knee))

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        return self.rest.value(x, lam) + inner(self.weights, self._terms(abs(x), lam))

    def majorizer(self, x: Vector, lam: Scalar) -> Elastic:
        share = (self.gamma - abs(x) / jnp.where(lam > 0, lam, 1)) / (self.gamma - self.knee)
        return replace(self.rest, l1=self.rest.l1 + self.weights * jnp.clip(share, 0, 1))

    def near(self, x: Vector, lam: Scalar) -> "Concave":
        return replace(self, weights=self.weights * (abs(x) < self.gamma * lam))

    def _prox_and_slope(self, x: Vector, step: Array, lam: Scalar) -> tuple[Array, Array]:
        threshold = step * lam
        x, divisor = self.project(soft(x, threshold * self.rest.l1)), 1 + threshold * self.rest.l2
        size, concavity = abs(x), step * self.weights / (self.gamma - self.knee)
        low, high = jnp.maximum(size - threshold * self.weights, 0) / divisor, size / divisor
        is_convex = concavity < divisor
        between = (size - concavity * self.gamma * lam) / jnp.where(is_convex, divisor - concavity, 1)
        # With a long step, the prox's objective is concave between `low` and `high`, so take the better end.
        gain = step * self.weights * (self._terms(high, lam) - self._terms(low, lam)) < divisor * (high - low) ** 2 / 2
        size = jnp.where(is_convex, jnp.minimum(jnp.maximum(between, low), high), jnp.where(gain, high, low))
        return jnp.sign(x) * size, 1 / (divisor - concavity * ((low < size) & (size < high)))

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        return self._prox_and_slope(x, step, lam)[0]

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        v, slope = self._prox_and_slope(x, step, lam)
        return slope * self.elastic_part().moves(v, lam)

    def violations(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        return self.majorizer(x, lam).violations(x, grad, lam, scale, grad_size)

    def on_face(self, x: Vector, optimum: Vector, lam: Scalar) -> Vector:
        return self.elastic_part().on_face(x, optimum, lam)

    def stationarity(self, x: Vector, grad: Vector, optimum: Vector, lam: Scalar, curvatures: Array) -> Vector:
        return self.majorizer(x, lam).stationarity(x, grad, optimum, lam, curvatures)

    def restrict(self, columns: Array) -> "Concave":
        return replace(self, rest=self.rest.restrict(columns), weights=self.weights[columns])

    def entry_lams(self, neg_grad: Vector) -> Vector:
        return self.elastic_part().entry_lams(neg_grad)

    def is_valid(self) -> FlagLike:
        return super().is_valid() & (self.gamma > self.knee + 1)
