"""A user's penalty as solvers see it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Indices, Mask, Scalar, ScalarLike, Vector
from jaxlearn.numerics.differences import derivative_error
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, largest
from jaxlearn.numerics.segments import segment_maxima, segment_sums
from jaxlearn.numerics.trees import PyTree, concatenate, replace
from jaxlearn.numerics.watch import watched
from jaxlearn.operators.base import or_one
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.flat import FlatPenalty


class Lifted(FlatPenalty):
    """factor * penalty, for a penalty that is known through its methods alone.

    Attributes:
        ids: of each coordinate's group, if the penalty is a sum over groups.
        divisor: for a constraint on standardized columns, x / divisor is `coef` in its original units.
        columns: in a working set, the coordinates that x holds. The penalty still sees all, with zeros for the others.
    """

    factor: ScalarLike
    penalty: Penalty
    layout: Layout
    ids: Indices | None = None
    divisor: Vector | None = None
    columns: Indices | None = None

    @classmethod
    def of(cls, factor: ScalarLike, penalty: Penalty, layout: Layout) -> "Lifted":
        features = layout.size // (layout.outputs or 1)
        if (codes := penalty._groups(features)) is None:
            return cls(factor, penalty, layout)
        ids = concatenate([codes.repeat(layout.outputs or 1), codes.max() + 1 + np.arange(layout.intercepts)])
        return cls(factor, penalty, layout, ids.astype(np.int32))

    @property
    def separable(self) -> bool:
        return self.penalty.separable

    @property
    def selects(self) -> bool:  # type: ignore[override]
        return (self.separable or self.ids is not None) and not self.penalty.constraint

    @property
    def has_dual(self) -> bool:
        return self.penalty._defines("dual_norm")

    @property
    def is_known_convex(self) -> bool:
        return self.penalty.convex or self.has_dual

    @property
    def max_free(self) -> int:
        return self.layout.intercepts

    def _whole(self, x: Vector, absent: ScalarLike = 0.0) -> Vector:
        if self.columns is None:
            return x
        return jnp.full(self.layout.size + self.max_free, absent, x.dtype).at[self.columns].set(x)

    def _coefficients(self, x: Vector) -> PyTree:
        return self.layout.unpack(self._whole(x if self.divisor is None else x / self.divisor))

    def value(self, x: Vector, lam: ScalarLike) -> Scalar:
        value = jnp.asarray(watched(self.penalty, "value", self._coefficients(x), lam * self.factor), x.dtype)
        if value.ndim:
            raise ValueError(f"penalty(w) must give one number, but gave shape {value.shape}")
        return value

    def prox(self, x: Vector, step: Array, lam: Scalar) -> Vector:
        step = step if self.divisor is None else step / self.divisor**2
        if jnp.ndim(step):
            step = self.layout.unpack(self._whole(step, 1.0)) if self.separable else step[0]
        w = self.layout.pack(watched(self.penalty, "prox", self._coefficients(x), step, lam * self.factor))
        if w.size != self.layout.size:
            raise ValueError(f"the penalty's prox gave {w.size} numbers for {self.layout.size} coefficients")
        count = x.size - self.max_free
        w = (w if self.columns is None else w[self.columns[:count]]).astype(x.dtype)
        return jnp.concatenate([w if self.divisor is None else w * self.divisor[:count], x[count:]])

    def prox_rounding(self, x: Vector) -> Vector | float:
        if self.separable or self.ids is not None:
            return 0.0
        # A prox that mixes all the entries, as an SVD does, leaves each with the rounding of the largest.
        units = 1 if self.divisor is None else self.divisor
        return 8 * epsilon(x) * largest(x * ~self.is_free() / units) * units * ~self.is_free()

    def project(self, x: Vector) -> Vector:
        # At lam = 0 a prox only projects onto the constraints. A user's prox may divide 0 by 0 there.
        projected = self.prox(x, jnp.ones_like(x), jnp.zeros(x.shape[:-1], x.dtype))
        return jnp.where(jnp.isnan(projected), x, projected)

    def prox_jacobian(self, x: Vector, step: Array, lam: Scalar) -> Array:
        def prox(x: Vector) -> Vector:
            return self.prox(x, step, lam)

        # A norm's derivative at zero is NaN, exactly where its prox holds the coordinates still.
        return jnp.nan_to_num(jax.jvp(prox, (x,), (jnp.ones_like(x),))[1] if self.separable else jax.jacfwd(prox)(x))

    def has_true_derivative(self, x: Vector, grad: Vector, lam: Scalar) -> FlagLike:
        steps = 1 / self.metric(jnp.full_like(x, or_one(largest(grad)) / or_one(largest(x))))

        def prox(penalty: Penalty, x: Vector, lam: Scalar) -> Vector:
            return replace(self, penalty=penalty).prox(x, steps, lam)

        return derivative_error(prox, self.penalty, x - steps * grad, jnp.asarray(lam, x.dtype)) <= 1

    def standardized(self, divisor: Vector) -> "Lifted":
        return replace(self, divisor=divisor) if self.penalty.constraint else self

    def _common(self, values: Array, pick: Callable[..., Array], neutral: float, power: int = 1) -> Array:
        units = 1 if self.divisor is None else self.divisor**power
        return super()._common(values * units, pick, neutral) / units

    def is_free(self) -> Mask:
        size = self.layout.size + self.max_free if self.columns is None else len(self.columns)
        return jnp.arange(size) >= size - self.max_free

    def group_size(self) -> float:
        return len(self.ids) / (int(self.ids.max()) + 1) if isinstance(self.ids, np.ndarray) else 1.0

    def restrict(self, columns: Array) -> "Lifted":
        return replace(self, columns=columns, ids=None)

    def in_use(self, x: Vector) -> Mask:
        return x != 0 if self.ids is None else segment_sums(abs(x), self.ids) != 0

    def screening_scores(self, x: Vector, grad: Vector, lam: Scalar, scale: Vector, grad_size: Scalar) -> Vector:
        def lengths(v: Vector) -> Vector:
            return abs(v) if self.ids is None else jnp.sqrt(segment_sums(v * v, self.ids))

        # A short step that survives the prox is shortened by the threshold at zero, which reveals that threshold. The
        # step is doubled, so that this works for coordinates halfway to entering. The rest are ranked by gradient.
        steps = 1e-4 / self.metric(scale**2)
        move = -2 * steps * grad
        taken, sizes = lengths(move - self.prox(move, steps, lam)), lengths(grad / scale)
        ratios = jnp.where(taken < lengths(move), lengths(move) / (2 * taken), sizes / (2 * largest(sizes)))
        violated = self.in_use(self.violations(x, grad, lam, scale, grad_size))
        ratios = jnp.clip(jnp.nan_to_num(ratios), jnp.where(violated, 1.001, 0), jnp.where(violated, 1e30, 1))
        ratios = ratios if self.ids is None else segment_maxima(ratios, self.ids)
        return jnp.where(self.in_use(x) | self.is_free(), jnp.inf, ratios)

    def gap_closes(self, lam: Scalar) -> FlagLike:
        return lam * self.factor > 0

    def dual_shrinks(self, neg_grad: Vector, lam: Scalar) -> tuple[Array, ...]:
        norm = jnp.asarray(watched(self.penalty, "dual_norm", self._coefficients(neg_grad)), neg_grad.dtype)
        return (jnp.minimum(1, lam * self.factor / norm),)

    def conjugate(self, neg_grad: Vector, lam: Scalar) -> Scalar:
        return 0 * lam
