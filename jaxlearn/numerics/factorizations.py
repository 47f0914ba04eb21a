"""Factorizing a batch of matrices on a CPU without a deadlock.

Before JAX 0.12.2, a batched LAPACK call blocks its thread of XLA's pool until other threads of that pool have done the
work. With as many such calls as threads, none is left to do it. A call on one matrix waits for nobody.

So in every program, each factorization is swapped for `_in_turn`, a primitive that lowers to a loop over its batch. Its
rules for `vmap` and for derivatives are those of the factorization, with the same swap. That covers users' own
functions, and the batches that a user's `vmap` makes later.
"""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jaxlib import lapack
from jaxtyping import Array

from jaxlearn.numerics import hardware
from jaxlearn.numerics.trees import Result

Trace = TypeVar("Trace", bound=Jaxpr | ClosedJaxpr)
Options = tuple[tuple[str, Hashable], ...]  # the parameters of a LAPACK primitive, by name
ONE_PER_DEVICE = "one_per_device"  # a `jax.named_scope` for a batch that a mesh shares out, which a loop would gather
LAPACK = {"cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "ormqr", "qr"}
LAPACK |= {"schur", "svd", "triangular_solve", "tridiagonal"}

_swapped_traces: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()  # None if nothing is swapped


def without_deadlock(fn: Callable[..., Result], *args: object) -> Result:
    """fn(*args), with its factorizations swapped if they could deadlock. Call it within a trace."""
    if jax.__version_info__ >= (0, 12, 2) or hardware.on_accelerator():
        return fn(*args)
    return _call_swapped(jax.jit(fn), *args)  # `jit` makes it one equation, which is quick to bind again


def load_lapack() -> None:
    """JAX loads LAPACK when it first lowers a factorization. A program from disk skips that step."""
    lapack.prepare_lapack_call("potrf_ffi", np.float32)


def _call_swapped(fn: Callable[..., Result], *args: object) -> Result:
    trace, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(_swapped(trace))(*jax.tree.leaves(args)))


def _swapped(trace: Trace) -> Trace:
    """The same trace gives the same result, so that JAX's caches still know a function that is called twice."""
    if trace not in _swapped_traces:
        old = trace.jaxpr if isinstance(trace, ClosedJaxpr) else trace
        equations = list(map(_swapped_equation, old.eqns))
        new = None if _are_same(equations, old.eqns) else old.replace(eqns=equations)
        _swapped_traces[trace] = ClosedJaxpr(new, trace.consts) if new and isinstance(trace, ClosedJaxpr) else new
    return _swapped_traces[trace] or trace


def _are_same(new: Sequence[object], old: Sequence[object]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _swapped_equation(equation: JaxprEqn) -> JaxprEqn:
    if ONE_PER_DEVICE in str(equation.source_info.name_stack):
        return equation
    if equation.primitive.name in LAPACK:
        params = {"routine": equation.primitive, "options": tuple(equation.params.items())}
        return equation.replace(primitive=_in_turn, params=params)
    params = {name: _swapped_parameter(name, value) for name, value in equation.params.items()}
    return equation if _are_same([*params.values()], [*equation.params.values()]) else equation.replace(params=params)


def _swapped_parameter(name: str, value: Any) -> object:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        return _swapped(value)
    if name in ("branches", "jaxprs"):  # of `cond` and of `custom_linear_solve`
        return jax.tree.map(_swapped, value) if any(_swapped(one) is not one for one in value if one) else value
    if name == "jvp_jaxpr_fun":  # a custom derivative, which is traced only when it is needed

        def traced_rule(*zeros: bool) -> tuple[object, ...]:
            trace, *rest = value.call_wrapped(*zeros)
            return _swapped(trace), *rest

        return linear_util.wrap_init(traced_rule, debug_info=value.debug_info)
    return value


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
