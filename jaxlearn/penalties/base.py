"""What a penalty is, and the algebra of penalties."""

import abc
from collections.abc import Callable
from typing import ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn import migrations
from jaxlearn.annotations import Number
from jaxlearn.numerics.arrays import Scalar, ScalarLike
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.picking import Picker
from jaxlearn.numerics.trees import PyTree, as_pytree, is_number, non_negative
from jaxlearn.operators.maps import LinearMap
from jaxlearn.tables import Names

Coefficients = TypeVar("Coefficients")  # an array, or in `minimize` any pytree


class Penalty(eqx.Module):
    """Base class of penalties. A subclass defines `__call__(w)`, and counts as smooth unless it also defines `prox`.

    Attributes:
        separable: the penalty is a sum over coordinates and `prox` accepts one step per coordinate.
            Solvers then take no harm from unscaled columns, and keep a working set.
        convex: the penalty is convex. This earns a duality gap, as `dual_norm` does for a norm.
        constraint: it is infinite outside a set, and takes `coef` in its own units under `standardize=True`.

    >>> class Euclidean(Penalty):
    ...     def __call__(self, w):
    ...         return jnp.linalg.norm(w)
    ...     def prox(self, w, step, lam):
    ...         return w * jnp.maximum(0, 1 - step * lam / jnp.maximum(jnp.linalg.norm(w), 1e-30))
    >>> Euclidean().prox(jnp.array([3.0, 4.0]), 1.0, 2.5).tolist()
    [1.5, 2.0]
    """

    separable = False
    convex = False
    constraint = False

    _is_mapped = False  # it has the form penalty(D w), with a prox for the outer penalty alone
    _takes_one_leaf = False  # it is a function of one vector or matrix, so on a pytree it is summed over the leaves
    __array_ufunc__ = None  # so that a NumPy number times a penalty reaches __rmul__

    # Set by sums.py and custom.py, since both classes derive from this one. Importing the package imports both.
    _Sum: ClassVar[Callable[..., "Penalty"]]
    _Custom: ClassVar[Callable[..., "Penalty"]]

    @abc.abstractmethod
    def __call__(self, w: PyTree) -> Array:
        """The penalty of the coefficients w."""

    def value(self, w: PyTree, lam: ScalarLike) -> Scalar:
        """The term in the objective: lam * penalty(w), but a violated constraint is infinite at lam = 0 too."""
        penalty = self(w)
        return jnp.where(penalty == jnp.inf, jnp.inf, lam * penalty)

    def prox(self, w: PyTree, step: Array, lam: Scalar) -> PyTree:
        """The minimizer over v of value(v, lam) + |v - w|^2 / (2 step)."""
        raise NotImplementedError(f"{type(self).__name__} has no prox")

    def dual_norm(self, v: PyTree) -> Scalar:
        """Only for a norm: the largest v . w with penalty(w) <= 1. Defining it earns a duality gap."""
        raise NotImplementedError(f"{type(self).__name__} has no dual norm")

    def on(self, where: Callable[[PyTree], object]) -> "Penalty":
        """penalty(where(w)): this penalty on some leaves of a model, or of the pytree of `minimize`.

        `where` picks whole leaves or subtrees, as in `equinox.tree_at`. A built-in penalty of one vector or matrix,
        such as `GroupLasso`, is summed over them. Terms on different leaves add up, and keep their exact prox.

        >>> from jaxlearn.penalties import L1, L2
        >>> penalty = L1().on(lambda w: w["a"]) + 2 * L2().on(lambda w: w["b"])
        >>> float(penalty({"a": jnp.array([1.0, -2.0]), "b": jnp.array(3.0), "free": jnp.array(9.0)}))
        12.0
        """
        where = as_pytree(where, "where")
        return Penalty._Sum(tuple((factor, OnLeaves.of(term, where)) for factor, term in self._terms()))

    __setstate__ = migrations.restore

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Penalty, method)

    def _refuse_overrides(self, base: type) -> None:
        if any(getattr(type(self), name) is not getattr(base, name) for name in ("__call__", "value", "prox")):
            raise TypeError(
                f"solvers would ignore what {type(self).__name__} overrides; derive it from penalties.Penalty"
            )

    def _value_times(self, factor: ScalarLike, w: PyTree, lam: ScalarLike) -> Array:
        return self.value(w, lam * factor)

    def _terms(self) -> tuple[tuple[ScalarLike, "Penalty"], ...]:
        """The penalty as a sum of factor * term."""
        return ((1.0, self),)

    def _through(self, shape: tuple[int, ...]) -> "tuple[LinearMap, Penalty]":
        """For a term penalty(D w): the map D for coefficients of this shape, and the outer penalty."""
        raise NotImplementedError

    def _groups(self, features: int) -> np.ndarray | None:
        """If it is known to be a sum over groups of the features: each one's group, as a number from 0."""
        return None

    def _matched(self, columns: Names) -> "Penalty":
        """The penalty with weights, bounds or groups given by name put in the order of these columns."""
        return self

    def _among(self, features: np.ndarray, shape: tuple[int, ...]) -> "Penalty | None":
        """The penalty on these features alone, for coefficients of this shape.

        None unless the penalty is smallest with the other features at zero.
        """
        return None

    def __add__(self, other: "Penalty | Callable[..., Array]") -> "Penalty":
        if isinstance(other, int) and other == 0:  # the start of sum()
            return self
        return Penalty._Sum(self._terms() + as_penalty(other)._terms()) if callable(other) else NotImplemented

    __radd__ = __add__

    def __mul__(self, factor: Number) -> "Penalty":
        if callable(factor):
            return NotImplemented
        factor = non_negative(factor, "a penalty's factor")
        return Penalty._Sum(tuple((factor * inner, term) for inner, term in self._terms()))

    __rmul__ = __mul__


class OnLeaves(Penalty):
    """A term of `Penalty.on`. `wheres` are applied in turn, and once the pytree is known they become one `Picker`."""

    penalty: Penalty
    wheres: tuple[Callable[[PyTree], object], ...]

    @classmethod
    def of(cls, term: Penalty, where: Callable[[PyTree], object]) -> "OnLeaves":
        return cls(term.penalty, (where, *term.wheres)) if isinstance(term, OnLeaves) else cls(term, (where,))

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return self.penalty.convex

    @property
    def picker(self) -> Picker:
        (picker,) = self.wheres
        assert isinstance(picker, Picker)
        return picker

    def _picked(self, w: object) -> PyTree:
        for where in self.wheres:
            w = where(w)
        return w

    def _located(self, layout: Layout) -> list["OnLeaves"]:
        picker = Picker.of(self._picked, layout)
        pickers = picker.one_by_one() if self.penalty._takes_one_leaf else [picker]
        return [OnLeaves(self.penalty, (picker,)) for picker in pickers]

    def __call__(self, w: PyTree) -> Array:
        return self.value(w, 1.0)

    def value(self, w: PyTree, lam: ScalarLike) -> Scalar:
        return self._value_times(1.0, w, lam)

    def _value_times(self, factor: ScalarLike, w: PyTree, lam: ScalarLike) -> Array:
        picked = self._picked(w)
        parts = filter(is_number, jax.tree.leaves(picked)) if self.penalty._takes_one_leaf else [picked]
        return sum((self.penalty._value_times(factor, part, lam) for part in parts), jnp.zeros(()))

    def _defines(self, method: str) -> bool:
        return self.penalty._defines(method)


def as_penalty(penalty: Penalty | Callable[[PyTree], Array]) -> Penalty:
    return penalty if isinstance(penalty, Penalty) else Penalty._Custom(penalty)
