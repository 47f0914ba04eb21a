"""A user's penalty as solvers see it."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Mask, Scalar, ScalarLike, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.flat import FlatPenalty


class Lifted(FlatPenalty):
    """factor * penalty, for a penalty that is known through its methods alone."""

    factor: ScalarLike
    penalty: Penalty
    layout: Layout

    @property
    def separable(self) -> bool:
        return self.penalty.separable

    @property
    def has_dual(self) -> bool:
        return self.penalty._defines("dual_norm")

    @property
    def max_free(self) -> int:
        return self.layout.intercepts

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        value = jnp.asarray(self.penalty.value(self.layout.unpack(x), lam * self.factor), x.dtype)
        if value.ndim:
            raise ValueError(f"penalty(w) must give one number, but gave shape {value.shape}")
        return value

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        if jnp.ndim(step):
            step = self.layout.unpack(step) if self.separable else step[0]
        w = self.layout.pack(self.penalty.prox(self.layout.unpack(x), step, lam * self.factor))
        if w.size != self.layout.size:
            raise ValueError(f"the penalty's prox gave {w.size} numbers for {self.layout.size} coefficients")
        return jnp.concatenate([w.astype(x.dtype), x[w.size :]])

    def project(self, x: Vector) -> Vector:
        # Constraints are all that is left of a prox at lam = 0. There a prox may also divide 0 by 0.
        projected = self.prox(x, jnp.ones_like(x), jnp.zeros(x.shape[:-1], x.dtype))
        return jnp.where(jnp.isnan(projected), x, projected)

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        def prox(x: Vector) -> Vector:
            return self.prox(x, step, lam)

        # A norm's derivative at zero is NaN, exactly where its prox holds the coordinates still.
        return jnp.nan_to_num(jax.jvp(prox, (x,), (jnp.ones_like(x),))[1] if self.separable else jax.jacfwd(prox)(x))

    def is_free(self) -> Mask:
        return jnp.arange(self.layout.size + self.max_free) >= self.layout.size

    def gap_closes(self, lam: Scalar) -> FlagLike:
        return lam * self.factor > 0

    def dual_shrinks(self, neg_grad: Vector, lam: Scalar) -> tuple[Array, ...]:
        norm = jnp.asarray(self.penalty.dual_norm(self.layout.unpack(neg_grad)), neg_grad.dtype)
        return (jnp.minimum(1, lam * self.factor / norm),)

    def conjugate(self, neg_grad: Vector, lam: Scalar) -> Scalar:
        return 0 * lam
