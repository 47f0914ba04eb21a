"""Derivative rules for max and min that are safe from rounding.

JAX differentiates a maximum by finding the argument that equals the result. XLA may compute an argument twice, once
with a fused multiply-add. Then no argument equals the result, and the derivative is wrongly zero. These rules compare
the arguments with each other instead.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn
from jaxtyping import Array


def with_safe_maxima(trace: ClosedJaxpr) -> ClosedJaxpr:
    return ClosedJaxpr(trace.jaxpr.replace(eqns=list(map(_safe_step, trace.eqns))), trace.consts)


def _safe_step(step: JaxprEqn) -> JaxprEqn:
    name, is_largest = step.primitive.name, step.primitive.name.endswith("max")
    if name in ("jit", "scan"):
        return step.replace(params=step.params | {"jaxpr": with_safe_maxima(step.params["jaxpr"])})
    if name == "cond":
        return step.replace(params=step.params | {"branches": tuple(map(with_safe_maxima, step.params["branches"]))})
    if name not in ("max", "min", "reduce_max", "reduce_min"):
        return step
    if not jnp.issubdtype(getattr(step.outvars[0].aval, "dtype", bool), jnp.floating):
        return step
    if name.startswith("reduce"):
        safe: Callable[..., Array] = functools.partial(_along, is_largest, tuple(step.params["axes"]))
    else:
        safe = functools.partial(_of_two, is_largest)
    (call,) = jax.make_jaxpr(safe)(*(variable.aval for variable in step.invars)).eqns
    return call.replace(invars=step.invars, outvars=step.outvars)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _of_two(is_largest: bool, a: Array, b: Array) -> Array:
    return (jax.lax.max if is_largest else jax.lax.min)(a, b)


@_of_two.defjvp
def _(is_largest: bool, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return _of_two(is_largest, a, b), jnp.where(a == b, (da + db) / 2, jnp.where((a > b) == is_largest, da, db))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _along(is_largest: bool, axes: tuple[int, ...], a: Array) -> Array:
    return (jax.lax.reduce_max if is_largest else jax.lax.reduce_min)(a, axes)


@_along.defjvp
def _(is_largest: bool, axes: tuple[int, ...], primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    found = _along(is_largest, axes, *primals)
    last_axes = range(-len(axes), 0)
    a, da = (jnp.moveaxis(array, axes, last_axes).reshape(*found.shape, -1) for array in (*primals, *tangents))
    place = (jnp.argmax if is_largest else jnp.argmin)(a, axis=-1, keepdims=True)
    return found, jnp.where(jnp.arange(a.shape[-1]) == place, da, 0).sum(axis=-1)
