"""Sums of penalties, and how a solver takes one apart."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Matrix, Scalar, ScalarLike, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import Module, PyTree, cast_floats, replace
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import L2, Box, Coordinatewise
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.penalties.lifted import Lifted
from jaxlearn.penalties.quadratic import Quadratic
from jaxlearn.penalties.structured import Structured, prox_of
from jaxlearn.tables import Names


class Sum(Penalty):
    """sum_k factor_k * term_k(w), as `+` and `*` build it."""

    terms: tuple[tuple[ScalarLike, Penalty], ...]

    def _terms(self) -> tuple[tuple[ScalarLike, Penalty], ...]:
        return self.terms

    def _matched(self, columns: Names) -> Penalty:
        return replace(self, terms=tuple((factor, term._matched(columns)) for factor, term in self.terms))

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> Penalty | None:
        terms = tuple((factor, term._among(features, shape)) for factor, term in self.terms)
        return None if any(term is None for _, term in terms) else replace(self, terms=terms)

    def __call__(self, w: PyTree) -> Array:
        return self.value(w, 1.0)

    def value(self, w: PyTree, lam: ScalarLike) -> Scalar:
        return functools.reduce(jnp.add, [term._value_times(factor, w, lam) for factor, term in self.terms])

    def prox(self, w: PyTree, step: Array, lam: Scalar) -> PyTree:
        layout = Layout(w)
        x = layout.pack(w) * 1.0
        parts = split(self, layout, x.dtype)
        if parts.smooth:
            raise ValueError(f"{describe(self)} has no exact prox; solvers treat its smooth terms by their gradient")
        step, lam = layout.pack(step) if jnp.ndim(step) else jnp.asarray(step), jnp.asarray(lam, x.dtype)
        return layout.unpack(prox_of(parts.proximal, x, step, lam))


class Split(Module):
    """A penalty as smooth terms plus one part with an exact prox."""

    smooth: tuple[Lifted, ...]
    proximal: FlatPenalty
    only_smooth: bool = eqx.field(static=True, default=False)

    @property
    def selects(self) -> bool:
        return self.proximal.selects and not self.smooth

    @property
    def has_convex_smooth_terms(self) -> bool:
        return all(isinstance(term.penalty, Quadratic) for term in self.smooth)

    @property
    def has_dual(self) -> bool:
        is_convex = self.proximal.has_dual and self.has_convex_smooth_terms
        return is_convex and not (self.only_smooth and len(self.smooth) > 1)

    @property
    def lone_quadratic(self) -> Any:
        """The term, if a `Quadratic` is the whole penalty."""
        return self.smooth[0] if self.only_smooth and self.has_dual else None

    def gap_closes(self, lam: Scalar) -> FlagLike:
        """As for a `FlatPenalty`. What the proximal part leaves free, a smooth term may not."""
        if term := self.lone_quadratic:
            return (
                (lam * term.factor > 0)
                & (term.penalty.values[term.penalty.nullity :] > 0).all()
                & term.penalty.values.any()
            )
        closes, directions = self.proximal.gap_closes(lam), self.proximal.free_directions()
        if not self.smooth:
            return closes
        closes = closes & ~self.proximal.is_free()[..., : self.smooth[0].layout.size].any()
        return closes if directions is None else closes & ~directions.any()

    def holds(self, lam: Scalar) -> FlagLike:
        """Whether it keeps the coefficients from running off along nearly dependent columns."""
        return self.gap_closes(lam) | ((lam > 0) & bool(self.smooth))

    def free_directions(self) -> Matrix | None:
        if (term := self.lone_quadratic) and term.penalty.nullity:
            return term.penalty.vectors[:, : term.penalty.nullity].T
        return None if self.smooth else self.proximal.free_directions()

    def smooth_value(self, x: Vector, lam: ScalarLike) -> Scalar:
        return sum((term.value(x, lam) for term in self.smooth), jnp.zeros((), x.dtype))

    def smooth_value_and_grad(self, x: Vector, lam: Scalar) -> tuple[Array, Array]:
        return jax.value_and_grad(self.smooth_value)(x, lam)

    def smooth_hessian(self, x: Vector, lam: Scalar) -> Array:
        return jnp.nan_to_num(jax.hessian(self.smooth_value)(x, lam), posinf=0)

    def smooth_hessian_times(self, d: Vector, x: Vector, lam: Scalar) -> Array:
        return jax.jvp(lambda x: jax.grad(self.smooth_value)(x, lam), (x,), (d,))[1]


def terms_of(penalty: Penalty | None) -> list[Penalty]:
    return [] if penalty is None else [term for _, term in penalty._terms()]


def describe(penalty: Penalty | None) -> str:
    return " + ".join(type(term).__name__ for term in terms_of(penalty)) or "no penalty"


def is_smooth(penalty: Penalty | None) -> bool:
    return all(isinstance(term, L2) or not term._defines("prox") for term in terms_of(penalty))


def is_coordinatewise(penalty: Penalty | None) -> bool:
    return all(isinstance(term, Coordinatewise) for term in terms_of(penalty))


def is_ridge(penalty: Penalty | None) -> bool:
    return all(isinstance(term, L2) for term in terms_of(penalty))


def _has_own_prox(term: Penalty) -> bool:
    return term._defines("prox") and not isinstance(term, Coordinatewise)


def require_a_prox(penalty: Penalty | None) -> None:
    """Refuse a sum whose terms with a kink have no exact prox together."""
    own = [term for term in terms_of(penalty) if _has_own_prox(term)]
    others = [term for term in terms_of(penalty) if isinstance(term, Coordinatewise)]
    why = None
    if len(own) == 1 and isinstance(own[0], Structured):
        why = next(filter(None, map(own[0]._objection, others)), None)
        why = why and f"beside {type(own[0]).__name__}, {why}"
    elif len(own) > 1 or (own and not all(isinstance(term, L2) for term in others)):
        why = "applying one prox after another solves a different problem"
    if why:
        raise ValueError(
            f"{describe(penalty)} has no exact prox: {why}. "
            "Write the non-smooth terms as one penalties.Custom with the prox of their sum."
        )


def split(penalty: Penalty | None, layout: Layout, dtype: Any, padding: int = 0) -> Split:
    """Merge the terms that have a prox into one.

    Coordinatewise terms alone can take `padding`: that many more coordinates before the intercepts, which stay at zero.
    """
    require_a_prox(penalty)
    terms = () if penalty is None else cast_floats(penalty._terms(), dtype)
    simple = [(factor, term) for factor, term in terms if isinstance(term, Coordinatewise)]
    smooth = tuple(Lifted(factor, term, layout) for factor, term in terms if not term._defines("prox"))
    factor, own = next(((factor, term) for factor, term in terms if _has_own_prox(term)), (1.0, None))
    if own is not None and not isinstance(own, Structured):
        return Split(smooth + tuple(Lifted(*pair, layout) for pair in simple), Lifted(factor, own, layout))
    spread = [term._spread(layout, dtype).times(factor) for factor, term in simple]
    merged = functools.reduce(Elastic.plus, spread, Box()._spread(layout, dtype))
    merged = merged.with_padding(padding).with_intercepts(layout.intercepts)
    if own is not None:
        return Split(smooth, own._join(factor, merged, layout))
    return Split(smooth, merged, bool(smooth) and not simple)
