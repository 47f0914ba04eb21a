"""Swapping some equations of a jaxpr for others, at any depth. That reaches users' functions and derivatives too."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxpr_as_fun

from jaxlearn.numerics.trees import Result

AnyJaxpr = TypeVar("AnyJaxpr", bound=Jaxpr | ClosedJaxpr)


class Rewrite:
    """`swap` gives the equation that takes an equation's place, or None to go on to the jaxprs inside it."""

    def __init__(self, swap: Callable[[JaxprEqn], JaxprEqn | None]) -> None:
        self._swap = swap
        # None stands for a jaxpr with nothing to swap. As its own value, it would keep itself alive.
        self._done: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()

    def call(self, fn: Callable[..., Result], *args: object) -> Result:
        """fn(*args), rewritten. A jitted fn is quickest: its jaxpr is one equation to evaluate."""
        jaxpr, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        return jax.tree.unflatten(
            jax.tree.structure(shapes), jaxpr_as_fun(self._rewritten(jaxpr))(*jax.tree.leaves(args))
        )

    def _rewritten(self, jaxpr: AnyJaxpr) -> AnyJaxpr:
        """The same jaxpr gives the same result, so that JAX's caches still know a function that is called twice."""
        if jaxpr not in self._done:
            old = jaxpr.jaxpr if isinstance(jaxpr, ClosedJaxpr) else jaxpr
            equations = [self._swap(equation) or self._inside(equation) for equation in old.eqns]
            new = None if _are_same(equations, old.eqns) else old.replace(eqns=equations)
            self._done[jaxpr] = ClosedJaxpr(new, jaxpr.consts) if new and isinstance(jaxpr, ClosedJaxpr) else new
        return self._done[jaxpr] or jaxpr

    def _inside(self, equation: JaxprEqn) -> JaxprEqn:
        params = {name: self._parameter(name, value) for name, value in equation.params.items()}
        is_same = _are_same([*params.values()], [*equation.params.values()])
        return equation if is_same else equation.replace(params=params)

    def _parameter(self, name: str, value: Any) -> object:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            return self._rewritten(value)
        if name in ("branches", "jaxprs"):  # of `cond`, and of `custom_linear_solve`, where some are None
            is_same = all(self._rewritten(one) is one for one in value if one)
            return value if is_same else jax.tree.map(self._rewritten, value)
        if name == "jvp_jaxpr_fun":  # a custom derivative, which is traced only when it is needed

            def traced_rule(*is_zero_tangent: bool) -> tuple[object, ...]:
                jaxpr, *rest = value.call_wrapped(*is_zero_tangent)
                return self._rewritten(jaxpr), *rest

            return linear_util.wrap_init(traced_rule, debug_info=value.debug_info)
        return value


def _are_same(new: Sequence[object], old: Sequence[object]) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))
