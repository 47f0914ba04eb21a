"""Calling a user's function within a trace, and noticing later that it has changed.

A compiled program holds the globals and the arrays that the function read when it was traced. So each such trace leaves
a fingerprint here, and every entry point traces the functions that it is given once more, which takes a millisecond.
"""

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jaxtyping import Array

from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.constants import lifted
from jaxlearn.numerics.maxima import with_safe_maxima
from jaxlearn.numerics.passes import all_steps
from jaxlearn.numerics.programs import tracing_settings
from jaxlearn.numerics.retention import forget_users_programs
from jaxlearn.numerics.trees import PyTree, Static, digest

Call = tuple[Static[PyTree], tuple[jax.ShapeDtypeStruct, ...], bool]  # the arguments, and whether x64 is on
Fingerprint = tuple[str, list[Hashable]]  # the text of a trace, and the digests of its constants
MAX_CALLS = 128
JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep

_fingerprints: dict[Call, tuple[frozenset[int], Fingerprint]] = {}  # the key keeps the code of these ids alive
_occasion, _occasions = jax.make_user_context(), itertools.count()
_copies: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


def watched(owner: object, method: str, *args: object) -> Any:
    """owner.method(*args). If that is a user's code, its fingerprint is recorded."""
    if not (code := _code_in(owner)):
        return getattr(owner, method)(*args)
    static, arrays = Static.split((owner, method, args))
    with tracing_settings():
        trace, result = _trace(static, arrays)
    shapes = tuple(jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in trace.in_avals)
    with contextlib.suppress(TypeError):  # for what cannot be hashed, and so is in no cache
        if (call := (static, shapes, jax.enable_x64.value)) not in _fingerprints:
            _fingerprints[call] = code, _fingerprint(trace)
    trace = with_safe_maxima(ClosedJaxpr(trace.jaxpr, list(map(_private, trace.consts))))
    return result.join(jaxpr_as_fun(trace)(*arrays))


def refresh(*trees: object) -> None:
    """Forget the compiled programs if any function in these would now be traced to something else."""
    if len(_fingerprints) > MAX_CALLS or have_changed(fingerprints_of(trees)):
        _fingerprints.clear()
        forget_users_programs()


def fingerprints_of(tree: object) -> list[tuple[Call, Fingerprint]]:
    """The fingerprints that this tree's functions had when they were traced into compiled programs."""
    code = _code_in(tree)
    return [(call, known) for call, (ids, known) in list(_fingerprints.items()) if ids <= code] if code else []


def have_changed(fingerprints: Sequence[tuple[Call, Fingerprint]]) -> bool:
    return any(_fingerprint_now(*call) != known for call, known in fingerprints)


def holds_users_code(tree: object) -> bool:
    return bool(_code_in(tree))


def _code_in(tree: object) -> frozenset[int]:
    """The ids of the functions and the classes that are not this library's."""
    found = set()

    def visit(node: object) -> bool:
        code = node
        if isinstance(node, functools.partial):
            code = node.func
        elif isinstance(node, eqx.Module) or (callable(node) and not jax.tree_util.all_leaves([node])):
            code = type(node)  # a program gets a copy of a pytree, so only its class stays the same
        if callable(code) and not str(getattr(code, "__module__", "")).startswith("jaxlearn."):
            found.add(id(code))
        return False

    jax.tree.leaves(tree, is_leaf=visit)
    return frozenset(found)


def _trace(static: Static[PyTree], arrays: Sequence[object]) -> tuple[ClosedJaxpr, Static[PyTree]]:
    def run(arrays: list[Array]) -> object:
        owner, method, args = static.join(arrays)
        return Static.split(getattr(owner, method)(*args))

    trace, (result, _) = jax.make_jaxpr(run, return_shape=True)(arrays)
    # JAX caches the traces of branches and loop bodies, so trace those again in a new context.
    if any(step.primitive.name in ("cond", "scan", "while") for step in trace.eqns):
        with _occasion(next(_occasions)):
            trace = jax.make_jaxpr(run)(arrays)
    return lifted(trace), result


def _private(constant: Array) -> Numbers:
    """A copy of a user's NumPy array. JAX caches an array's conversion, so the original could keep a stale dtype."""
    if isinstance(constant, jax.Array):
        return constant
    key = digest(constant), jax.enable_x64.value
    return _copies[key] if key in _copies else _copies.setdefault(key, np.array(constant))


def _fingerprint(trace: ClosedJaxpr) -> Fingerprint:
    if any(map(_has_users_rule, all_steps(trace))):  # a trace shows such a rule only once it is differentiated
        with contextlib.suppress(Exception), tracing_settings():  # for a function with no reverse mode
            trace = jax.make_jaxpr(functools.partial(_with_gradient, jaxpr_as_fun(trace)))(*trace.in_avals)
    return str(trace), list(map(digest, trace.consts))


def _has_users_rule(step: JaxprEqn) -> bool:
    """Whether it is a `custom_jvp` or a `custom_vjp` that is not JAX's own."""
    rule = step.params.get("jvp_jaxpr_fun") or step.params.get("bwd")
    return rule is not None and not str(rule.debug_info.func_filename).startswith(JAX_FOLDER)


def _with_gradient(fn: Callable[..., list[Array]], *arrays: Array) -> PyTree:
    def total(arrays: tuple[Array, ...]) -> tuple[Array, list[Array]]:
        results = fn(*arrays)
        return sum((result.sum() for result in results), jnp.zeros(())), results

    return eqx.filter_grad(total, has_aux=True)(arrays)


def _fingerprint_now(static: Static[PyTree], shapes: tuple[jax.ShapeDtypeStruct, ...], x64: bool) -> Fingerprint | None:
    """None if the function can no longer be traced. The real call will say why."""
    with contextlib.suppress(Exception), jax.enable_x64(x64), tracing_settings():
        return _fingerprint(_trace(static, list(shapes))[0])
    return None
