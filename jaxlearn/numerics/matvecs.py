"""Products of a matrix and a vector, which on a CPU take up to fifteen times as long since JAX 0.12.1.

They are swapped for forms that kept their speed. Those forms would be slow under `vmap`, where the vectors make a
matrix. So only an outermost program is rewritten, as no `vmap` is applied to it afterwards.
"""

import functools
from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn
from jaxtyping import Array

from jaxlearn.numerics import hardware
from jaxlearn.numerics.arrays import Matrix, Vector
from jaxlearn.numerics.linalg import contract
from jaxlearn.numerics.rewriting import Rewrite
from jaxlearn.numerics.trees import Result


def with_fast_matvecs(fn: Callable[..., Result]) -> Callable[..., Result]:
    if jax.__version_info__ < (0, 12, 1) or hardware.on_accelerator():
        return fn
    return functools.wraps(fn)(lambda *args: _call_swapped(jax.jit(fn), *args))


def _matvec(matrix: Matrix, vector: Vector, axis: int) -> Vector:
    """The product over this axis of the matrix, in the form that was measured fastest for that axis."""
    if axis == 1:
        vector = jax.lax.optimization_barrier(vector)  # or XLA may compute it again for every row
        return (matrix * vector[None]).sum(axis=1)
    return contract(jnp.stack([vector, vector]), matrix, 1, 0)[0]  # a spare copy makes it a product of two matrices


def _swap(equation: JaxprEqn) -> JaxprEqn | None:
    if equation.primitive.name != "dot_general":
        return None
    left, right, result = (cast(ShapedArray, atom.aval) for atom in (*equation.invars, *equation.outvars))
    (left_axes, right_axes), (batch_axes, _) = equation.params["dimension_numbers"]
    is_plain = len(left_axes) == 1 and not batch_axes and left.dtype == right.dtype == result.dtype
    is_local = all(aval.sharding.mesh.empty for aval in (left, right, result))  # those forms name no mesh axes
    if not (is_plain and is_local and result.dtype in (jnp.float32, jnp.float64)):
        return None
    (left_axis,), (right_axis,) = left_axes, right_axes
    smaller, larger = sorted((left, right), key=lambda operand: operand.size)
    has_vector = smaller.size == left.shape[left_axis]  # any other axes have the length 1
    if not (has_vector and larger.ndim == 2 and larger.size > smaller.size):
        return None

    def product(a: Array, b: Array) -> Array:
        flat = _matvec(a, b.ravel(), left_axis) if larger is left else _matvec(b, a.ravel(), right_axis)
        return flat.reshape(result.shape)

    (call,) = jax.make_jaxpr(jax.jit(product))(left, right).eqns  # `jit` makes it one equation
    return call.replace(invars=equation.invars, outvars=equation.outvars)


_call_swapped = Rewrite(_swap).call
