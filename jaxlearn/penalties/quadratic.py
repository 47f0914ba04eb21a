from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.alignment import names_of, order_of
from jaxlearn.annotations import TableLike
from jaxlearn.frames import is_pandas
from jaxlearn.inputs import read_finite_array
from jaxlearn.numerics.arrays import Matrix, Vector
from jaxlearn.numerics.linalg import epsilon, precision_of, product
from jaxlearn.numerics.trees import constant, is_traced, replace
from jaxlearn.penalties.base import Penalty
from jaxlearn.tables import Names, to_dense


class Quadratic(Penalty):
    """w' Q w / 2, summed over the outputs, for a symmetric positive semi-definite matrix Q.

    Q = D'D, with D a matrix of differences, makes the coefficients smooth. What Q maps to zero is left free. Solvers
    take this penalty by its gradient, so it adds to any other.

    >>> float(Quadratic([[1.0, -1.0], [-1.0, 1.0]])(jnp.array([1.0, 4.0])))
    4.5
    """

    matrix: Matrix
    roots: Array = eqx.field(repr=False)  # of its diagonal
    values: Array = eqx.field(repr=False)  # rising, with Q v = value * roots^2 * v
    vectors: Array = eqx.field(repr=False)
    nullity: int = eqx.field(static=True, repr=False)
    names: Names = eqx.field(static=True, repr=False, default=None, kw_only=True)

    convex = True

    def __init__(self, matrix: TableLike) -> None:
        self.names = names_of(matrix)
        if is_pandas(matrix):
            order = order_of(names_of(matrix.T), self.names, "Q's columns", "its rows")
            matrix = matrix if order is None else matrix.iloc[:, order]
        self._decompose(read_finite_array(to_dense(matrix), "Q"))

    def _decompose(self, matrix: Any) -> None:
        """Set the fields. A traced matrix is not checked, and is assumed to have full rank."""
        traced = is_traced(matrix)
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
            raise ValueError(f"Q must be a square matrix, but has shape {matrix.shape}")
        eps = precision_of(matrix)
        if not traced:
            matrix = matrix.astype(float)
            if abs(matrix - matrix.T).max() > eps**0.5 * abs(matrix).max():
                raise ValueError("Q must be symmetric")
        matrix = (matrix + matrix.T) / 2
        # Scale to a unit diagonal, or a large entry's rounding would swamp the small eigenvalues.
        roots = abs(constant(matrix).diagonal()) ** 0.5
        self.roots = roots = roots + (roots == 0)
        values, vectors = (jnp.linalg.eigh if traced else np.linalg.eigh)(constant(matrix) / roots / roots[:, None])
        size = 4 * len(matrix) ** 0.5 * abs(values).max()
        if not traced and values[0] < -eps * size:
            lowest = np.linalg.eigvalsh(matrix)[0]
            raise ValueError(f"Q must be positive semi-definite, but has the eigenvalue {lowest:.3g}")
        rounding = precision_of(matrix) * size
        self.values, self.vectors = abs(values) * (values > rounding), vectors / roots[:, None]
        self.nullity = 0 if traced else int(np.sum(self.values == 0))
        if not traced and values[0] < -rounding:  # Q was rounded to a narrower type, so make it semi-definite again
            factor = roots[:, None] * vectors * np.sqrt(self.values)
            matrix = factor @ factor.T
        self.matrix = matrix

    def __check_init__(self) -> None:
        self._refuse_overrides(Quadratic)

    def _matched(self, columns: Names) -> Penalty:
        if (order := order_of(self.names, columns, "Q")) is None:
            return replace(self, names=None)
        matrix, roots, vectors = self.matrix[order][:, order], self.roots[order], self.vectors[order]
        return replace(self, matrix=matrix, roots=roots, vectors=vectors, names=None)

    def __call__(self, w: Vector) -> Array:
        if np.shape(w)[:1] != self.matrix.shape[:1]:
            raise ValueError(f"Q has shape {self.matrix.shape}, but the coefficients have shape {np.shape(w)}")
        rows = self._penalized_part(w)
        return jnp.sum(rows * product(rows, jnp.asarray(self.matrix, rows.dtype))) / 2

    def _penalized_part(self, w: Vector) -> Array:
        """A row for each output, less its part in Q's null space. That may be huge, and would leave only rounding."""
        rows = jnp.asarray(w).T * 1.0
        if not self.nullity:
            return rows
        null, roots = (jnp.asarray(array, rows.dtype) for array in (self.vectors[:, : self.nullity], self.roots))
        return rows - product(product(rows * roots**2, null), null, 1)

    def _rounding(self, w: Vector) -> Array:
        """About the error of the value, in epsilons."""
        rows = abs(self._penalized_part(w))
        return jnp.linalg.norm(rows * product(rows, abs(jnp.asarray(self.matrix, rows.dtype)))) / 2

    def _null_space_error(self) -> Vector:
        """For each feature, the relative error that rounding leaves in Q's null vectors. A row of zeros has none."""
        condition = self.values[-1] / self.values[min(self.nullity, len(self.values) - 1)]
        return jnp.where(self.matrix.diagonal() > 0, 4 * epsilon(self.values) * condition, 0)

    def _conjugate(self, rows: Array) -> Array:
        """The conjugate at `rows`, of shape (..., outputs, features), ignoring their part in Q's null space."""
        parts = product(rows, self.vectors)[..., self.nullity :]
        return (parts**2 / self.values[self.nullity :]).sum(axis=(-2, -1)) / 2
