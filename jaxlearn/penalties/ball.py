"""The constraint penalty(w) <= radius, for an `L1` or an `L2` penalty."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Mask, Scalar, ScalarLike, Vector
from jaxlearn.numerics.iterative import find_root
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.penalties.flat import Elastic, FlatPenalty


class Ball(FlatPenalty):
    """0 inside and infinite outside, whatever lam is.

    Attributes:
        norm: has only L1 weights, or only L2 weights if the ball is `round`.
    """

    norm: Elastic
    radius: Scalar
    round: bool = eqx.field(static=True)

    separable = False
    takes_any_steps = True
    has_dual = True

    @property
    def max_free(self) -> int:
        return self.norm.max_free

    def size(self, x: Vector) -> Array:
        return self.norm.value(x, jnp.ones((), x.dtype))

    def binds(self, x: Vector) -> Array:
        return self.size(x) >= self.radius * (1 - epsilon(x) ** 0.75)

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        return jnp.where(self.size(x) <= self.radius * (1 + epsilon(x) ** 0.75), 0, jnp.inf).astype(x.dtype)

    def _normal(self, x: Vector) -> Array:
        return self.norm.l1 * jnp.sign(x) + self.norm.l2 * x

    def _prox_multiplier(self, x: Vector, step: Array) -> Array:
        """The lam whose prox lands on the ball's surface, or 0 from inside."""

        def excess(lam: Scalar) -> tuple[Scalar, Scalar, float]:
            shrunk = self.norm.prox(x, step, lam)
            size, normal = self.size(shrunk), self._normal(shrunk)
            fall = inner(normal, normal * step * self.norm.prox_jacobian(x, step, lam))
            # In these terms each equation is concave, and nearly linear.
            value, slope = (self.radius / size) ** 0.5 - 1, fall * self.radius**0.5 / (2 * size**1.5)
            if not self.round:
                value, slope = 1 - size / self.radius, fall / self.radius
            return jnp.where((lam == 0) & (size <= self.radius), 0, value), slope, 4 * epsilon(x)

        return find_root(excess, jnp.zeros((), x.dtype), jnp.finfo(x.dtype).max ** 0.5)

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        multiplier = self._prox_multiplier(x, step)
        x = self.norm.prox(x, step, multiplier)
        # Far outside, rounding leaves the prox off the surface.
        size = self.size(x)
        factor = jnp.where((multiplier > 0) & (size > 0), (self.radius / size) ** (0.5 if self.round else 1), 1)
        return jnp.where(self.is_free(), x, x * jnp.where(self.radius > 0, factor, 0))

    def project(self, x: Vector) -> Vector:
        return self.prox(x, jnp.ones_like(x), self.radius)

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        multiplier = self._prox_multiplier(x, step)
        passes, normal = self.norm.prox_jacobian(x, step, multiplier), self._normal(self.norm.prox(x, step, multiplier))
        along = passes * normal
        total = inner(step * along, normal)
        inverse = jnp.where((multiplier > 0) & (total > 0), 1 / total, 0)
        matrix = jnp.diag(passes) - jnp.outer(step * along, along) * inverse
        return matrix * ((self.radius > 0) | self.is_free())

    def multiplier(self, x: Vector, grad: Vector) -> Array:
        """The lam at which the penalized problem has the same solution, if x solves the constrained one."""
        neg_grad = jnp.where(self.is_free(), 0, -grad)
        zeroing = jnp.where(neg_grad.any(), jnp.inf, 0) if self.round else self._dual_norm(neg_grad)
        lam = jnp.where(self.radius > 0, jnp.maximum(inner(neg_grad, x) / inner(self._normal(x), x), 0), zeroing)
        return jnp.where(self.binds(x), lam, 0)

    def violations(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        found = self.norm.violations(x, grad, jnp.where(self.radius > 0, self.multiplier(x, grad), 0), scale, grad_size)
        return found * ((self.radius > 0) | self.is_free())

    def is_free(self) -> Mask:
        return self.norm.is_free()

    def is_valid(self) -> FlagLike:
        return self.norm.is_valid() & (self.radius >= 0)

    def gap_closes(self, lam: Scalar) -> FlagLike:
        return self.norm.gap_closes(jnp.ones_like(lam))

    def has_finite_conjugate(self) -> FlagLike:
        return jnp.array(True)

    def dual_shrinks(self, neg_grad: Vector, lam: Scalar) -> tuple[Array, ...]:
        return (jnp.ones_like(lam),)

    def _dual_norm(self, neg_grad: Vector) -> Array:
        weights = self.norm.l2**0.5 if self.round else self.norm.l1
        neg_grad = jnp.where(weights > 0, neg_grad / weights, 0)
        return jnp.linalg.norm(neg_grad) if self.round else largest(neg_grad)

    def conjugate(self, neg_grad: Vector, lam: Scalar) -> Scalar:
        return self._dual_norm(neg_grad) * ((2 * self.radius) ** 0.5 if self.round else self.radius)
