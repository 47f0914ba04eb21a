"""Sums of penalties, and how a solver takes one apart."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.numerics.arrays import FlagLike, Indices, Matrix, Scalar, ScalarLike, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.trees import Module, cast_floats, replace
from jaxlearn.penalties.base import Coefficients, OnLeaves, Penalty
from jaxlearn.penalties.blocks import Blocks, as_spans
from jaxlearn.penalties.coordinatewise import L2, Box, Coordinatewise
from jaxlearn.penalties.flat import Elastic, FlatPenalty
from jaxlearn.penalties.grouped import Grouped
from jaxlearn.penalties.lifted import Lifted
from jaxlearn.penalties.mapped import Mapped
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

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return all(term.convex for _, term in self.terms)

    def __call__(self, w: object) -> Array:
        return self.value(w, 1.0)

    def value(self, w: object, lam: ScalarLike) -> Scalar:
        return functools.reduce(jnp.add, [term._value_times(factor, w, lam) for factor, term in self.terms])

    def prox(self, w: Coefficients, step: Array, lam: Scalar) -> Coefficients:
        layout = Layout(w)
        x = layout.pack(w) * 1.0
        parts = split(located(self, layout), layout, x.dtype)
        if parts.mapped:
            raise ValueError(f"{describe(self)} has no exact prox; solvers give each of its terms a multiplier")
        if parts.smooth:
            raise ValueError(f"{describe(self)} has no exact prox; solvers treat its smooth terms by their gradient")
        step, lam = layout.pack(step) if jnp.ndim(step) else jnp.asarray(step), jnp.asarray(lam, x.dtype)
        return layout.unpack(prox_of(parts.proximal, x, step, lam))


Penalty._Sum = Sum


class Split(Module):
    """A penalty as smooth terms, one part with an exact prox, and terms that have one only on a map of x."""

    smooth: tuple[Lifted, ...]
    proximal: FlatPenalty
    only_smooth: bool = eqx.field(static=True, default=False)
    mapped: tuple[Mapped, ...] = ()

    @property
    def has_other_terms(self) -> bool:
        """Whether there are smooth or mapped terms, which may penalize what the proximal part leaves free."""
        return bool(self.smooth or self.mapped)

    @property
    def is_known_convex(self) -> bool:
        parts = self.proximal, *self.smooth, *(term.penalty for term in self.mapped)
        return all(part.is_known_convex for part in parts)

    def standardized(self, divisor: Vector) -> "Split":
        mapped = tuple(term.standardized(divisor) for term in self.mapped)
        return replace(self, proximal=self.proximal.standardized(divisor), mapped=mapped)

    def restrict(self, columns: Indices) -> "Split":
        smooth = tuple(term.restrict(columns) for term in self.smooth)
        mapped = tuple(replace(term, columns=columns) for term in self.mapped)
        return replace(self, smooth=smooth, proximal=self.proximal.restrict(columns), mapped=mapped)

    def is_valid(self) -> FlagLike:
        of_mapped = [term.penalty.is_valid() for term in self.mapped]
        return functools.reduce(jnp.logical_and, of_mapped, self.proximal.is_valid())

    def push(self, multipliers: Sequence[Vector]) -> Vector | float:
        """sum_k D_k' u_k: the mapped terms' part of the gradient, given their multipliers u."""
        return sum((term.transposed_times(u) for term, u in zip(self.mapped, multipliers, strict=True)), 0.0)

    @property
    def selects(self) -> bool:
        """Whether working sets apply: smooth terms must be `L2`, and mapped terms constraints that x = 0 meets."""
        is_ridge_only = all(isinstance(term.penalty, L2) for term in self.smooth)
        return self.proximal.selects and is_ridge_only and all(term.admits_zero for term in self.mapped)

    @property
    def has_convex_smooth_terms(self) -> bool:
        return all(isinstance(term.penalty, Quadratic | L2) for term in self.smooth)

    @property
    def has_dual(self) -> bool:
        is_convex = self.proximal.has_dual and self.has_convex_smooth_terms and not self.mapped
        return is_convex and not (self.only_smooth and len(self.smooth) > 1)

    @property
    def lone_quadratic(self) -> Any:
        """The term, if a `Quadratic` is the whole penalty."""
        return self.smooth[0] if self.only_smooth and self.has_dual else None

    def gap_closes(self, lam: Scalar) -> FlagLike:
        """As for a `FlatPenalty`. With a smooth term, the proximal part must also leave no coefficient free."""
        if term := self.lone_quadratic:
            values = term.penalty.values
            return (lam * term.factor > 0) & (values[term.penalty.nullity :] > 0).all() & values.any()
        closes, directions = self.proximal.gap_closes(lam), self.proximal.free_directions()
        if not self.smooth:
            return closes
        closes = closes & ~self.proximal.is_free()[..., : self.smooth[0].layout.size].any()
        return closes if directions is None else closes & ~directions.any()

    def holds(self, lam: Scalar) -> FlagLike:
        """Whether the penalty keeps the coefficients bounded along nearly dependent columns."""
        return self.gap_closes(lam) | ((lam > 0) & self.has_other_terms)

    def free_directions(self) -> Matrix | None:
        if (term := self.lone_quadratic) and term.penalty.nullity:
            return term.penalty.vectors[:, : term.penalty.nullity].T
        return None if self.has_other_terms else self.proximal.free_directions()

    def smooth_value(self, x: Vector, lam: ScalarLike) -> Scalar:
        return sum((term.value(x, lam) for term in self.smooth), jnp.zeros((), x.dtype))

    def _quadratics(self) -> list[tuple[Lifted, Quadratic]]:
        return [(term, term.penalty) for term in self.smooth if isinstance(term.penalty, Quadratic)]

    def smooth_sizes(self, x: Vector, lam: Scalar) -> Vector:
        """The size of the terms that make up each entry of a `Quadratic`'s gradient. They cancel in its null space."""
        absolute = (
            replace(term, penalty=replace(Q, matrix=abs(Q.matrix), nullity=0)) for term, Q in self._quadratics()
        )
        return sum((jax.grad(term.value)(abs(x), lam) for term in absolute), jnp.zeros_like(x))

    def smooth_rounding(self, x: Vector, lam: Scalar) -> ScalarLike:
        """About how far that cancellation can put `smooth_value` from the truth."""
        errors = (lam * term.factor * Q._rounding(term.layout.unpack(x)) for term, Q in self._quadratics())
        return epsilon(x) * sum(errors, 0.0)

    def smooth_value_and_grad(self, x: Vector, lam: Scalar) -> tuple[Array, Array]:
        return jax.value_and_grad(self.smooth_value)(x, lam)

    def smooth_hessian(self, x: Vector, lam: Scalar) -> Array:
        return jnp.nan_to_num(jax.hessian(self.smooth_value)(x, lam), posinf=0)

    def smooth_hessian_times(self, d: Vector, x: Vector, lam: Scalar) -> Array:
        return jax.jvp(lambda x: jax.grad(self.smooth_value)(x, lam), (x,), (d,))[1]


def terms_of(penalty: Penalty | None) -> list[Penalty]:
    """Without their factors, or the leaves that they are on."""
    return [] if penalty is None else [_bare(term) for _, term in penalty._terms()]


def _bare(term: Penalty) -> Penalty:
    return term.penalty if isinstance(term, OnLeaves) else term


def picks_leaves(penalty: Penalty | None) -> bool:
    return penalty is not None and any(isinstance(term, OnLeaves) for _, term in penalty._terms())


def located(penalty: Penalty | None, layout: Layout) -> Penalty | None:
    """The penalty as `split` takes it: unchanged if each term takes the whole pytree, or else each with a `Picker`."""
    is_one_array = jax.tree_util.treedef_is_leaf(layout.structure)
    needs_leaves = not is_one_array and any(term._takes_one_leaf for term in terms_of(penalty))
    if penalty is None or not (picks_leaves(penalty) or needs_leaves):
        return penalty
    terms: list[tuple[ScalarLike, Penalty]] = []
    for factor, term in penalty._terms():
        on_leaves = term if isinstance(term, OnLeaves) else OnLeaves(term, ())
        terms += [(factor, part) for part in on_leaves._located(layout)]
    return Sum(tuple(terms))


def describe(penalty: Penalty | None) -> str:
    return " + ".join(type(term).__name__ for term in terms_of(penalty)) or "no penalty"


def is_smooth(penalty: Penalty | None) -> bool:
    return all(isinstance(term, L2) or not term._defines("prox") for term in terms_of(penalty))


def takes_padding(penalty: Penalty | None) -> bool:
    """Whether it can be extended to further columns of zeros, without changing any fit."""
    terms = terms_of(penalty)
    is_known = all(isinstance(term, Coordinatewise) or (isinstance(term, Structured) and term._pads) for term in terms)
    return is_known and has_exact_prox(penalty)


def is_ridge(penalty: Penalty | None) -> bool:
    return all(isinstance(term, L2) for term in terms_of(penalty))


def _arranged(terms: Sequence[Penalty]) -> tuple[int | None, list[int]]:
    """The index of any term whose prox absorbs the coordinatewise terms, and those of the others with a prox."""
    with_prox = [i for i, term in enumerate(terms) if term._defines("prox") and not isinstance(term, Coordinatewise)]
    simple = [term for term in terms if isinstance(term, Coordinatewise)]

    def joins(term: Penalty) -> bool:
        if term._is_mapped:
            return False
        if isinstance(term, Structured):
            return all(map(term._joins, simple))
        return all(isinstance(other, L2) for other in simple)

    # Prefer a constraint: the fit is an output of this prox, and so meets it exactly.
    candidates = [place for place in with_prox if joins(terms[place])]
    first = min(candidates, key=lambda place: not terms[place].constraint, default=None)
    return first, [place for place in with_prox if place != first]


def has_exact_prox(penalty: Penalty | None) -> bool:
    """Whether the sum of the penalty's terms with a kink has an exact prox."""
    return not _arranged(terms_of(penalty))[1]


def gains_from_multipliers(penalty: Penalty | None) -> bool:
    """Whether it is declared convex, but has a duality gap only under the method of multipliers."""
    users = [term for term in terms_of(penalty) if not isinstance(term, Coordinatewise | Structured | Quadratic)]
    unknown = [term for term in users if not term._defines("dual_norm")]
    return bool(unknown) and all(term.convex or term._defines("dual_norm") for term in terms_of(penalty))


def split(penalty: Penalty | None, layout: Layout, dtype: DTypeLike, padding: int = 0) -> Split:
    """Merge as many terms as have a prox together.

    If the penalty `takes_padding`, it gets that many more coordinates before the intercepts, which stay at zero.
    """
    terms = () if penalty is None else cast_floats(penalty._terms(), dtype)
    if picks_leaves(penalty):
        return _split_by_leaves(terms, layout, dtype)
    first, apart = _arranged([term for _, term in terms])
    simple = [(factor, term) for factor, term in terms if isinstance(term, Coordinatewise)]
    smooth = tuple(Lifted(factor, term, layout) for factor, term in terms if not term._defines("prox"))
    mapped = tuple(_mapped(factor, term, layout, dtype) for place, (factor, term) in enumerate(terms) if place in apart)
    factor, leader = (1.0, None) if first is None else terms[first]
    if leader is not None and not isinstance(leader, Structured):
        smooth += tuple(Lifted(*pair, layout) for pair in simple)
        return Split(smooth, Lifted.of(factor, leader, layout), mapped=mapped)
    spread = [term._spread(layout, dtype).times(factor) for factor, term in simple]
    merged = functools.reduce(Elastic.plus, spread, Box()._spread(layout, dtype))
    if leader is not None:
        joined = leader._join(factor, merged.with_intercepts(layout.intercepts), layout)
        return Split(smooth, joined.with_padding(layout.size, padding) if padding else joined, mapped=mapped)
    merged = merged.with_padding(padding).with_intercepts(layout.intercepts)
    return Split(smooth, merged, only_smooth=bool(smooth) and not (simple or mapped), mapped=mapped)


class _Placed(NamedTuple):
    """A term on some leaves, with their coordinates in the whole and their own layout."""

    factor: ScalarLike
    term: OnLeaves
    coordinates: np.ndarray
    layout: Layout

    def overlaps(self, other: "_Placed") -> bool:
        return bool(np.intersect1d(self.coordinates, other.coordinates).size)

    def spread(self, size: int, dtype: DTypeLike) -> Elastic:
        """A coordinatewise term on all `size` coordinates, of which it leaves the others free."""
        assert isinstance(self.term.penalty, Coordinatewise)
        # `with_intercepts` appends a free coordinate to the term's own. Each of the others becomes a copy of that one.
        places = np.full(size, len(self.coordinates))
        places[self.coordinates] = np.arange(len(self.coordinates))
        return self.term.penalty._spread(self.layout, dtype).times(self.factor).with_intercepts(1).restrict(places)


def _split_by_leaves(terms: Sequence[tuple[ScalarLike, Any]], layout: Layout, dtype: DTypeLike) -> Split:
    """Each term with a prox of its own leads a block, and takes in the coordinatewise terms on its leaves."""
    placed = [_Placed(factor, term, *term.picker.coordinates(layout)) for factor, term in terms]
    with_prox = [part for part in placed if part.term._defines("prox")]
    leaders = [part for part in with_prox if not isinstance(part.term.penalty, Coordinatewise)]
    for leader in leaders:
        together = Sum(tuple((1.0, part.term.penalty) for part in with_prox if part.overlaps(leader)))
        if not has_exact_prox(together):
            raise ValueError(f"{describe(together)} has no exact prox, which terms on the same leaves need")

    def is_simple(part: _Placed) -> bool:
        """Coordinatewise, and on no leaf with a user's prox. Beside one of those, `L2` goes by its gradient."""
        is_absorbed = (isinstance(leader.term.penalty, Structured) for leader in leaders if leader.overlaps(part))
        return isinstance(part.term.penalty, Coordinatewise) and all(is_absorbed)

    by_gradient = [part for part in placed if not (is_simple(part) or any(part is leader for leader in leaders))]
    smooth = tuple(Lifted(part.factor, part.term, layout) for part in by_gradient)
    spread = [part.spread(layout.size, dtype) for part in placed if is_simple(part)]
    merged = functools.reduce(Elastic.plus, spread, Box()._spread(layout, dtype))
    if not leaders:
        return Split(smooth, merged)

    def block(leader: _Placed) -> FlatPenalty:
        if isinstance(term := leader.term.penalty, Structured):
            return term._join(leader.factor, merged.restrict(leader.coordinates), leader.layout)
        return Lifted.of(leader.factor, term, leader.layout)

    blocks = [(block(leader), as_spans(leader.coordinates)) for leader in leaders]
    rest = np.setdiff1d(np.arange(layout.size), np.concatenate([leader.coordinates for leader in leaders]))
    if rest.size:
        blocks.append((merged.restrict(rest), as_spans(rest)))
    return Split(smooth, Blocks(*zip(*blocks, strict=True)))


def _mapped(factor: ScalarLike, term: Penalty, layout: Layout, dtype: DTypeLike) -> Mapped:
    maps, shape, outer = [], layout.shapes[0], term
    while outer._is_mapped:
        matrix, outer = outer._through(shape)
        maps.append(cast_floats(matrix, dtype))
        shape = (matrix.shape[0], *shape[1:])
    image = Layout(np.zeros(shape), outputs=layout.outputs)
    flat = split(Sum(((factor, outer),)), image, dtype).proximal
    if isinstance(flat, Grouped):  # a split variable has one step for all entries
        flat = replace(flat, even=True)
    admits_zero = isinstance(outer, Box) and outer.admits_zero
    return Mapped(tuple(maps), flat, layout, is_constraint=term.constraint, admits_zero=admits_zero)
