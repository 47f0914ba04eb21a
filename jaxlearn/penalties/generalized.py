"""Penalties and constraints on a linear map of the coefficients."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.alignment import order_of
from jaxlearn.annotations import PerFeature, TableLike
from jaxlearn.inputs import read_finite_table
from jaxlearn.numerics.arrays import Scalar, ScalarLike
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.operators.maps import LinearMap
from jaxlearn.penalties.base import Penalty, as_penalty
from jaxlearn.penalties.coordinatewise import L1, Box
from jaxlearn.tables import Names


class Generalized(Penalty):
    """penalty(D w), as in the generalized lasso, trend filtering and total variation.

    Like every penalty, under `standardize=True` it sees the coefficients of the standardized columns.

    Args:
        D: dense or sparse, of any rank, with a column for each feature. With several outputs it acts on each.
        penalty: on the entries of D w, which take the place of features. The default is `L1()`.

    >>> import numpy as np
    >>> second_differences = np.diff(np.eye(4), 2, axis=0)
    >>> float(Generalized(second_differences)(jnp.array([0.0, 1.0, 2.0, 5.0])))
    2.0
    """

    map: LinearMap
    penalty: Penalty
    names: Names = eqx.field(static=True, repr=False, default=None, kw_only=True)

    _symbol = "D"

    def __init__(self, D: TableLike | LinearMap, penalty: Penalty | Callable[[Array], Array] | None = None) -> None:
        self.map, self.names = (D, None) if isinstance(D, LinearMap) else _read_map(D, self._symbol)
        self.penalty = L1() if penalty is None else as_penalty(penalty)

    def __check_init__(self) -> None:
        self._refuse_overrides(Generalized)

    @property
    def convex(self) -> bool:  # type: ignore[override]
        return self.penalty.convex

    @property
    def constraint(self) -> bool:  # type: ignore[override]
        return self.penalty.constraint

    def _image(self, w: Array) -> Array:
        self._require_fit(np.shape(w))
        return self.map.times(jnp.asarray(w) * 1.0)

    def _require_fit(self, shape: tuple[int, ...]) -> None:
        if shape[:1] != self.map.shape[1:] or len(shape) > 2:
            raise ValueError(
                f"{self._symbol} has {self.map.shape[1]} columns, but the coefficients have shape {shape}; "
                "it needs a column for each feature"
            )

    def __call__(self, w: Array) -> Array:
        return self.penalty(self._image(w))

    def value(self, w: Array, lam: ScalarLike) -> Scalar:
        return self.penalty.value(self._image(w), lam)

    def _value_times(self, factor: ScalarLike, w: PyTree, lam: ScalarLike) -> Array:
        return self.penalty._value_times(factor, self._image(w), lam)

    def _defines(self, method: str) -> bool:
        """Its prox has no closed form, but it has a kink if its penalty does."""
        return method == "prox" and self.penalty._defines(method)

    def _terms(self) -> tuple[tuple[ScalarLike, Penalty], ...]:
        return tuple((factor, replace(self, penalty=term)) for factor, term in self.penalty._terms())

    def _through(self, shape: tuple[int, ...]) -> tuple[LinearMap, Penalty]:
        self._require_fit(shape)
        return self.map, self.penalty

    @property
    def _is_mapped(self) -> bool:  # type: ignore[override]
        return self._defines("prox")

    def _matched(self, columns: Names) -> Penalty:
        if (order := order_of(self.names, columns, f"{self._symbol}'s columns")) is None:
            return replace(self, names=None)
        return replace(self, map=LinearMap.of(self.map.to_scipy()[:, order]), names=None)


class LinearConstraint(Generalized):
    """The constraint lower <= A w <= upper, at every lam. It is in the units of `coef`, also under `standardize=True`.

    A fit meets it to about ten digits in float64, and to four in float32.

    Args:
        A: dense or sparse, with a column for each feature. A vector is one row. With several outputs it acts on each.
        lower, upper: a number, one for each row of A, or None for no bound. Equal bounds make an equality.

    >>> import numpy as np, jaxlearn as jl
    >>> sums_to_zero = jl.Objective(jl.losses.Squared(), LinearConstraint(np.ones(2), 0, 0), intercept=False)
    >>> jl.path(sums_to_zero, np.eye(2), [3.0, 1.0], [0.0]).coef.round(6).tolist()
    [[1.0, -1.0]]
    """

    _symbol = "A"

    def __init__(self, A: TableLike | LinearMap, lower: PerFeature = None, upper: PerFeature = None) -> None:
        super().__init__(A, box := Box(lower, upper))
        for name, bound in {"lower": box.lower, "upper": box.upper}.items():
            if np.shape(bound)[:1] not in ((), self.map.shape[:1]):
                raise ValueError(f"A has {self.map.shape[0]} rows, but {name} has shape {np.shape(bound)}")


def _read_map(matrix: Any, name: str) -> tuple[LinearMap, Names]:
    if len(shape := np.shape(matrix)) == 1:
        matrix, shape = matrix.to_frame().T if hasattr(matrix, "to_frame") else [matrix], (1, *shape)
    if len(shape) != 2 or not min(shape):
        raise ValueError(f"{name} must be a matrix with a column for each feature, but has shape {shape}")
    table, names = read_finite_table(matrix, name)
    return LinearMap.of(table), names
