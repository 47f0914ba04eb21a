"""Sums of penalties, and how a solver takes one apart."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxlearn.lanes import compiled, fetched, per_lane
from jaxlearn.layout import Layout
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.coordinatewise import L2, Box, Coordinatewise
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.penalties.lifted import Lifted
from jaxlearn.trees import Array, Module, PyTree, cast_floats, namespace


class Sum(Penalty):
    """sum_k factor_k * term_k(w), as `+` and `*` build it."""

    terms: tuple[tuple[Array, Penalty], ...]

    def _terms(self) -> tuple[tuple[Array, Penalty], ...]:
        return self.terms

    def __call__(self, w: PyTree) -> Array:
        return self.value(w, 1.0)

    def value(self, w: PyTree, lam: Array) -> Array:
        return sum(term.value(w, lam * factor) for factor, term in self.terms)

    def prox(self, w: PyTree, step: Array, lam: Array) -> PyTree:
        layout = Layout(w)
        x = layout.pack(w) * 1.0
        parts = split(self, layout, x.dtype)
        if parts.smooth:
            raise ValueError(f"{describe(self)} has no exact prox; solvers treat its smooth terms by their gradient")
        return layout.unpack(parts.proximal.prox(x, layout.pack(step) if jnp.ndim(step) else step, lam))


class Split(Module):
    """A penalty as smooth terms plus one part with an exact prox."""

    smooth: tuple[Lifted, ...]
    proximal: FlatPenalty

    def smooth_value(self, x: Array, lam: Array) -> Array:
        return sum((term.value(x, lam) for term in self.smooth), jnp.zeros((), x.dtype))

    @fetched
    @per_lane
    def smooth_value_and_grad(self, x: Array, lam: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(self.smooth_value)(x, lam)

    @fetched
    @compiled
    def smooth_hessian(self, x: Array, lam: Array) -> Array:
        return jnp.nan_to_num(jax.hessian(self.smooth_value)(x, lam), posinf=0)

    @fetched
    @per_lane
    def smooth_hessian_times(self, d: Array, x: Array, lam: Array) -> Array:
        return jax.jvp(lambda x: jax.grad(self.smooth_value)(x, lam), (x,), (d,))[1]


def terms_of(penalty: Penalty | None) -> list[Penalty]:
    return [] if penalty is None else [term for _, term in penalty._terms()]


def describe(penalty: Penalty | None) -> str:
    return " + ".join(type(term).__name__ for term in terms_of(penalty)) or "no penalty"


def is_smooth(penalty: Penalty | None) -> bool:
    return all(isinstance(term, L2) or not term._defines("prox") for term in terms_of(penalty))


def is_built_in(penalty: Penalty | None) -> bool:
    return all(isinstance(term, Coordinatewise) for term in terms_of(penalty))


def is_ridge(penalty: Penalty | None) -> bool:
    return all(isinstance(term, L2) for term in terms_of(penalty))


def split(penalty: Penalty | None, layout: Layout, dtype: Any, padding: int = 0) -> Split:
    """Merge the built-in terms, whose sum has an exact prox, and refuse a sum that has none.

    Built-in terms alone can take `padding`: that many more coordinates before the intercepts, which stay at zero.
    """
    terms = () if penalty is None else cast_floats(penalty._terms(), dtype, namespace(penalty))
    built_in = [(factor, term) for factor, term in terms if isinstance(term, Coordinatewise)]
    others = [Lifted(factor, term, layout) for factor, term in terms if not isinstance(term, Coordinatewise)]
    smooth = tuple(term for term in others if not term.penalty._defines("prox"))
    proximal = [term for term in others if term.penalty._defines("prox")]
    if not proximal:
        spread = [term._spread(layout, dtype).times(factor) for factor, term in built_in]
        merged = functools.reduce(Elastic.plus, spread, Box()._spread(layout, dtype))
        return Split(smooth, merged.with_padding(padding).with_intercepts(layout.intercepts))
    if len(proximal) > 1 or not all(isinstance(term, L2) for _, term in built_in):
        raise ValueError(
            f"{describe(penalty)} has no exact prox: applying one prox after another solves a different problem. "
            "Write the non-smooth terms as one penalties.Custom with the prox of their sum."
        )
    return Split(smooth + tuple(Lifted(factor, term, layout) for factor, term in built_in), proximal[0])
