"""Arguments that may be traced. Only their shapes and types can be checked."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxlearn.frames import encoded_names, is_frame
from jaxlearn.numerics import watch
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.trees import is_traced
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.tables import (
    Matrix,
    Named,
    Names,
    as_numbers,
    check_finite,
    check_matrix_shape,
    is_jax_sparse,
    read_matrix,
)

Table: TypeAlias = Matrix | jax.Array | SparseMatrix | matrix_free.Operator


def read_array(values: object, name: str) -> Numbers:
    """Real numbers. A JAX array stays one."""
    if not (isinstance(values, jax.Array) or is_traced(values)):
        return as_numbers(values, name)
    values = jnp.asarray(values)
    if jnp.iscomplexobj(values):
        raise ValueError(f"{name} must hold real numbers, but its type is {values.dtype}")
    return values


def read_table(X: Any, expected: Names = None) -> tuple[Table, Names]:
    """As `read_matrix`, but a matrix-free or traced X stays as it is, and if it is sparse becomes a `SparseMatrix`."""
    if isinstance(X, matrix_free.Operator):
        watch.refresh(X)
        return X, None
    if not is_traced(X):
        return read_matrix(X, expected)
    X = X if is_jax_sparse(X) else read_array(X, "X")
    check_matrix_shape(X.shape)
    return SparseMatrix.of_bcoo(X) if is_jax_sparse(X) else X, None


def read_finite_table(X: object, name: str, expected: Names = None) -> tuple[Table, Names]:
    """As `read_table`, but concrete entries must be finite."""
    table, names = read_table(X, expected)
    if not (is_traced(table) or isinstance(table, matrix_free.Operator)):
        check_finite(table, name, names)
    return table, names


def read_finite_array(values: object, name: str) -> Numbers:
    """Real numbers. Concrete ones must be finite, and come in NumPy."""
    if is_traced(values):
        return read_array(values, name)
    array = as_numbers(values, name)
    check_finite(array, name)
    return array


def read_features(X: object) -> Named:
    """Read an X that is to be fitted, and learn the levels of its factors. A JAX array stays on its device."""
    if isinstance(X, jax.Array):
        X = read_array(X, "X")
        check_matrix_shape(X.shape)
        return Named(X, None)
    return Named(*read_table(X, encoded_names(X) if is_frame(X) else None))
