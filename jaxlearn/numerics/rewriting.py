"""Swapping some equations of a trace for others, at any depth. That reaches users' functions and derivatives too."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from jaxlearn.numerics.trees import Result

Trace = TypeVar("Trace", bound=Jaxpr | ClosedJaxpr)


class Rewrite:
    """`swap` gives the equation that takes an equation's place, or None to go on to the traces inside it."""

    def __init__(self, swap: Callable[[JaxprEqn], JaxprEqn | None]) -> None:
        self._swap = swap
        self._done: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()  # None if nothing is swapped

    def call(self, fn: Callable[..., Result], *args: object) -> Result:
        """fn(*args), rewritten. If fn is jitted, its trace is one equation, which is quick to bind again."""
        trace, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        return jax.tree.unflatten(jax.tree.structure(shapes), jaxpr_as_fun(self._trace(trace))(*jax.tree.leaves(args)))

    def _trace(self, trace: Trace) -> Trace:
        """The same trace gives the same result, so that JAX's caches still know a function that is called twice."""
        if trace not in self._done:
            old = trace.jaxpr if isinstance(trace, ClosedJaxpr) else trace
            equations = [self._swap(equation) or self._inside(equation) for equation in old.eqns]
            new = None if _are_same(equations, old.eqns) else old.replace(eqns=equations)
            self._done[trace] = ClosedJaxpr(new, trace.consts) if new and isinstance(trace, ClosedJaxpr) else new
        return self._done[trace] or trace

    def _inside(self, equation: JaxprEqn) -> JaxprEqn:
        params = {name: self._parameter(name, value) for name, value in equation.params.items()}
        is_same = _are_same([*params.values()], [*equation.params.values()])
        return equation if is_same else equation.replace(params=params)

    def _parameter(self, name: str, value: Any) -> object:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return self._trace(value)
        if name in ("branches", "jaxprs"):  # of `cond` and of `custom_linear_solve`
            is_same = all(self._trace(one) is one for one in value if one)
            return value if is_same else jax.tree.map(self._trace, value)
        if name == "jvp_jaxpr_fun":  # a custom derivative, which is traced only when it is needed

            def traced_rule(*zeros: bool) -> tuple[object, ...]:
                trace, *rest = value.call_wrapped(*zeros)
                return self._trace(trace), *rest

            return linear_util.wrap_init(traced_rule, debug_info=value.debug_info)
        return value


def _are_same(new: Sequence[object], old: Sequence[object]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
