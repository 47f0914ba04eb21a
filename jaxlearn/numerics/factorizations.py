"""Factorizing a batch of matrices on a CPU without a deadlock.

Before JAX 0.12.2, a batched LAPACK call blocks its thread of XLA's pool until other threads of that pool have done the
work. With as many such calls as threads, none is left to do it. A call on one matrix waits for nobody.

So in every program, each factorization is swapped for `_in_turn`, a primitive that lowers to a loop over its batch. Its
rules for `vmap` and for derivatives are those of the factorization, with the same swap. That covers users' own
functions, and the batches that a user's `vmap` makes later.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir
from jaxlib import lapack
from jaxtyping import Array

from jaxlearn.numerics import hardware
from jaxlearn.numerics.rewriting import Rewrite
from jaxlearn.numerics.trees import Result

Options = tuple[tuple[str, Hashable], ...]  # the parameters of a LAPACK primitive, by name
ONE_PER_DEVICE = "one_per_device"  # a `jax.named_scope` for a batch that a mesh shares out, which a loop would gather
LAPACK = {"cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "ormqr", "qr"}
LAPACK |= {"schur", "svd", "triangular_solve", "tridiagonal"}


def without_deadlock(fn: Callable[..., Result], *args: object) -> Result:
    """fn(*args), with its factorizations swapped if they could deadlock. Call it within a trace."""
    if jax.__version_info__ >= (0, 12, 2) or hardware.on_accelerator():
        return fn(*args)
    return _call_swapped(jax.jit(fn), *args)


def load_lapack() -> None:
    """JAX loads LAPACK when it first lowers a factorization. A program from disk skips that step."""
    lapack.prepare_lapack_call("potrf_ffi", np.float32)


def _swap(equation: JaxprEqn) -> JaxprEqn | None:
    if ONE_PER_DEVICE in str(equation.source_info.name_stack):
        return equation
    if equation.primitive.name not in LAPACK:
        return None
    params = {"routine": equation.primitive, "options": tuple(equation.params.items())}
    return equation.replace(primitive=_in_turn, params=params)


_call_swapped = Rewrite(_swap).call


def _factorize(*operands: Array, routine: Primitive, options: Options) -> list[Array]:
    return jax.tree.leaves(routine.bind(*operands, **dict(options)))


def _factorize_each(*operands: Array, routine: Primitive, options: Options) -> list[Array]:
    batch = operands[0].shape[:-2]
    if math.prod(batch) <= 1:
        return _factorize(*operands, routine=routine, options=options)
    stacks = [operand.reshape(math.prod(batch), *operand.shape[len(batch) :]) for operand in operands]
    results = jax.lax.map(lambda matrices: _factorize(*matrices, routine=routine, options=options), stacks)
    return [result.reshape(*batch, *result.shape[1:]) for result in results]


def _shapes(*operands: object, routine: Primitive, options: Options) -> list[object]:
    return jax.tree.leaves(routine.abstract_eval(*operands, **dict(options))[0])


def _batched(
    operands: Sequence[Array], axes: Sequence[int | None], routine: Primitive, options: Options
) -> tuple[list[Array], list[int]]:
    factorize = functools.partial(_factorize, routine=routine, options=options)
    results = _call_swapped(jax.vmap(factorize, tuple(axes)), *operands)
    return results, [0] * len(results)


def _as_list(routine: Primitive, results: Any) -> list[Array]:
    return list(results) if routine.multiple_results else [results]


def _jvp(
    operands: Sequence[Array], tangents: Sequence[Array], *, routine: Primitive, options: Options
) -> tuple[list[Array], list[Array]]:
    rule = functools.partial(ad.primitive_jvps[routine], **dict(options))
    results, changes = _call_swapped(rule, operands, tangents)
    return _as_list(routine, results), _as_list(routine, changes)


def _transposed(
    cotangents: Sequence[Array], *operands: object, routine: Primitive, options: Options
) -> list[Array | None]:
    """Only a triangular solve is linear, and it has one result."""
    return _call_swapped(functools.partial(ad.primitive_transposes[routine], **dict(options)), *cotangents, *operands)


_in_turn = Primitive("factorize_in_turn")
_in_turn.multiple_results = True
_in_turn.def_impl(lambda *operands, **params: jax.jit(functools.partial(_factorize_each, **params))(*operands))
_in_turn.def_abstract_eval(_shapes)
batching.primitive_batchers[_in_turn] = _batched
ad.primitive_jvps[_in_turn] = _jvp
ad.primitive_transposes[_in_turn] = _transposed
mlir.register_lowering(_in_turn, mlir.lower_fun(_factorize_each))
