from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import GroupsLike
from jaxlearn.numerics.arrays import Scalar
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import PyTree, as_pytree, replace
from jaxlearn.penalties.base import Coefficients, Penalty
from jaxlearn.penalties.groups import GroupLasso
from jaxlearn.penalties.numerical_prox import separable_prox
from jaxlearn.tables import Names


class Custom(Penalty):
    """A user's function `fn(w)` of the coefficients, with what is known about it.

    Args:
        fn: a pure JAX function, or a callable pytree whose leaves are its parameters.
        prox: `prox(w, step, lam)`, the minimizer over v of lam * fn(v) + |v - w|^2 / (2 step).
            Without it, fn counts as smooth, unless it is `convex` and `separable`. Its prox is then found numerically.
        separable: fn is a sum over coordinates and `prox` accepts one step per coordinate. It gets working sets.
        groups: fn is a sum over these groups of features, given as for `GroupLasso`. It gets working sets too.
        convex: fn is convex. This earns a duality gap, by a slower solver than `dual_norm` does.
        constraint: fn is 0 on a set and `prox` projects onto it. The set is then in the units of `coef`, also under
            `standardize=True`.
        dual_norm: only if fn is a norm, `dual_norm(v)`, the largest v . w with fn(w) <= 1. It earns a duality gap.

    >>> import jax.numpy as jnp
    >>> lasso = Custom(
    ...     lambda w: jnp.abs(w).sum(),
    ...     prox=lambda w, step, lam: w - jnp.clip(w, -step * lam, step * lam),
    ...     separable=True,
    ...     dual_norm=lambda v: jnp.abs(v).max(),
    ... )
    >>> lasso.prox(jnp.array([3.0, 0.5]), 1.0, 1.0).tolist()
    [2.0, 0.0]
    >>> found = Custom(lambda w: jnp.abs(w).sum(), convex=True, separable=True)
    >>> found.prox(jnp.array([3.0, 0.5]), 1.0, 1.0).tolist()
    [2.0, 0.0]
    """

    fn: Callable[..., Array]
    given: dict[str, Callable[..., PyTree]]
    separable: bool = eqx.field(static=True, default=False)
    convex: bool = eqx.field(static=True, default=False)
    constraint: bool = eqx.field(static=True, default=False)
    groups: GroupLasso | None = None

    def __init__(
        self,
        fn: Callable[[PyTree], Array],
        *,
        prox: Callable[[PyTree, Array, Array], PyTree] | None = None,
        separable: bool = False,
        dual_norm: Callable[[PyTree], Array] | None = None,
        groups: "GroupsLike" = None,
        convex: bool = False,
        constraint: bool = False,
    ) -> None:
        if constraint and prox is None:
            raise ValueError("a constraint needs a prox, which projects onto its set; or use LinearConstraint")
        if dual_norm is not None and prox is None:
            raise ValueError("a norm has a kink at zero, so a penalty with dual_norm needs a prox too")
        self.fn = as_pytree(fn, "the penalty")
        methods = {"prox": prox, "dual_norm": dual_norm}
        self.given = {name: as_pytree(method, name) for name, method in methods.items() if method is not None}
        self.separable, self.convex, self.constraint = bool(separable), bool(convex), bool(constraint)
        self.groups = None if groups is None else GroupLasso(groups)

    def _matched(self, columns: Names) -> Penalty:
        return self if self.groups is None else replace(self, groups=self.groups._matched(columns))

    def _groups(self, features: int) -> np.ndarray | None:
        return None if self.groups is None else self.groups._codes_and_weights(features)[0]

    def __call__(self, w: object) -> Array:
        return self.fn(w)

    @property
    def _finds_prox(self) -> bool:
        return self.convex and self.separable and "prox" not in self.given

    def _defines(self, method: str) -> bool:
        return method in self.given or (method == "prox" and self._finds_prox)

    def prox(self, w: Coefficients, step: Array, lam: Scalar) -> Coefficients:
        if not self._finds_prox:
            return self.given.get("prox", super().prox)(w, step, lam)
        layout = Layout(w)
        x = layout.pack(w) * 1.0
        threshold = jnp.broadcast_to(layout.pack(step) * lam, x.shape).astype(x.dtype)
        return layout.unpack(separable_prox(lambda v: jnp.asarray(self.fn(layout.unpack(v)), v.dtype), x, threshold))

    def dual_norm(self, v: object) -> Scalar:
        return self.given.get("dual_norm", super().dual_norm)(v)


Penalty._Custom = Custom
