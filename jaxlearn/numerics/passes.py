"""Counting the passes over the data that any function makes.

Products with X leave a mark in the trace. Adding up the marks, through loops and branches, counts a solver's work with
no help from the solver. A mark compiles to nothing.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import jet
from jax.extend.core import ClosedJaxpr, Literal, Primitive, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, ScalarLike
from jaxlearn.numerics.trees import PyTree

PRODUCT = 0.5  # of a pass: a gradient takes one product with X, and one with its transpose

_sharers = contextvars.ContextVar("sharers", default=1.0)

# It is the identity. Being linear, it also marks the products that autodiff adds; and `vmap` multiplies its entries.
_mark = Primitive("passes")
_mark.def_impl(lambda array, **_: array)
_mark.def_abstract_eval(lambda array, **_: array)
ad.deflinear2(_mark, lambda cotangent, _, **params: [_mark.bind(cotangent, **params)])
batching.defvectorized(_mark)
jet.deflinear(_mark)
mlir.register_lowering(_mark, lambda _, array, **params: [array])


def counted(array: Array, passes: float = PRODUCT) -> Array:
    """The array unchanged, with a mark in the trace that it has cost this many passes."""
    if _sharers.get() == np.inf or not isinstance(array, jax.core.Tracer):
        return array
    return _mark.bind(array, per_entry=passes / _sharers.get() / max(array.size, 1), is_partial=passes < PRODUCT)


@contextlib.contextmanager
def shared_by(count: float) -> Iterator[None]:
    """In this context, `count` products are counted as one, as when a model's outputs read X together."""
    token = _sharers.set(_sharers.get() * count)
    try:
        yield
    finally:
        _sharers.reset(token)


def uncounted() -> contextlib.AbstractContextManager[None]:
    """A context that counts no passes. It is for a problem's constants, which the theory takes as given."""
    return shared_by(np.inf)


class Metered:
    """A function, traced once for arguments like these. A call costs `fixed` passes, plus those that it returns."""

    def __init__(self, fn: Callable[..., PyTree], *args: PyTree) -> None:
        self._trace, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        self._structure: Any = jax.tree.structure(shapes)
        self.fixed = sum(_fixed_cost(step) or 0.0 for step in self._trace.eqns)

    @property
    def is_partial(self) -> bool:
        """Whether it reads a few rows or columns at a time."""
        return any(step.primitive is _mark and step.params["is_partial"] for step in _all_steps(self._trace))

    @property
    def is_random(self) -> bool:
        return any(step.primitive.name == "random_bits" for step in _all_steps(self._trace))

    def __call__(self, *args: PyTree) -> tuple[PyTree, Scalar]:
        results, varying = _evaluate(self._trace, jax.tree.leaves(args))
        return self._structure.unflatten(results), varying

    def without_count(self, *args: PyTree) -> PyTree:
        return self._structure.unflatten(jaxpr_as_fun(self._trace)(*jax.tree.leaves(args)))


def with_passes(fn: Callable[[], PyTree]) -> tuple[PyTree, Scalar]:
    """fn(), and its passes."""
    metered = Metered(fn)
    result, varying = metered()
    return result, metered.fixed + varying


def _all_steps(trace: Any) -> Iterator[Any]:
    for step in trace.eqns:
        yield step
        for inner in jaxprs_in_params(step.params):
            yield from _all_steps(inner)


def _fixed_cost(step: Any) -> float | None:
    """The passes of one equation of a jaxpr, or None if they depend on the values."""
    if step.primitive is _mark:
        return float(step.params["per_entry"] * step.outvars[0].aval.size)
    costs: list[Any] = [
        [_fixed_cost(inner_step) for inner_step in inner.eqns] for inner in jaxprs_in_params(step.params)
    ]
    if any(None in body_costs for body_costs in costs):
        return None
    if len(costs) == 1:
        return float(sum(costs[0]) * step.params.get("length", 1))
    return None if any(map(sum, costs)) else 0.0


def _evaluate(trace: Any, args: Sequence[Any]) -> tuple[list[Any], Scalar]:
    """The results, and the passes of the steps that have no fixed cost."""
    jaxpr, passes = getattr(trace, "jaxpr", trace), jnp.zeros((), float)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(trace, "consts", ()), *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    def as_it_is(step: Any) -> list[Any]:
        inputs = [atom for atom in step.invars if not isinstance(atom, Literal)]
        alone = jaxpr.replace(constvars=[], invars=inputs, outvars=step.outvars, eqns=[step], effects=step.effects)
        return list(jaxpr_as_fun(ClosedJaxpr(alone, []))(*read(inputs)))

    for step in jaxpr.eqns:
        found = None if _fixed_cost(step) is not None else _with_counter(step, read(step.invars))
        results, step_passes = found or (as_it_is(step), np.nan if _fixed_cost(step) is None else 0.0)
        known.update(zip(step.outvars, results, strict=True))
        passes += step_passes
    return read(jaxpr.outvars), passes


def _whole_cost(trace: Any, *args: Any) -> tuple[list[Any], Scalar]:
    results, varying = _evaluate(trace, args)
    return results, varying + sum(_fixed_cost(step) or 0.0 for step in trace.eqns)


def _with_counter(step: Any, args: list[Any]) -> tuple[list[Any], ScalarLike] | None:
    """A loop, branch or call, written again so that it returns its passes too. None for one of an unknown kind."""
    name, params = step.primitive.name, step.params
    if name == "cond":
        branches = [lambda branch=branch: _whole_cost(branch, *args[1:]) for branch in params["branches"]]
        return jax.lax.switch(args[0], branches)
    if name == "while":
        return _counted_while(params, args)
    if name == "scan":
        return _counted_scan(step, args)
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        first = lengths.matvec + lengths.vecmat
        return _whole_cost(params["jaxprs"].solve, *args[first : first + lengths.solve], *args[sum(lengths) :])
    inner = [param for param in params.values() if hasattr(param, "eqns")]
    return _whole_cost(inner[0], *args) if len(inner) == 1 and name != "shard_map" else None


def _counted_while(params: dict[str, Any], args: list[Any]) -> tuple[list[Any], Scalar]:
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def tested(carry: list[Any], passes: ScalarLike) -> tuple[list[Any], Array, Scalar]:
        (goes_on,), test_passes = _whole_cost(params["cond_jaxpr"], *args[:first], *carry)
        return carry, goes_on, passes + test_passes

    def iterate(last: tuple[list[Any], Array, Scalar]) -> tuple[list[Any], Array, Scalar]:
        carry, body_passes = _whole_cost(params["body_jaxpr"], *args[first:second], *last[0])
        # After `vmap` there is a test for each lane, and a lane that has failed it keeps its carry.
        kept = [jnp.where(last[1].T, new.T, old.T).T for new, old in zip(carry, last[0], strict=True) if last[1].ndim]
        return tested(kept or carry, last[2] + body_passes)

    return jax.lax.while_loop(lambda last: last[1].any(), iterate, tested(list(map(jnp.asarray, args[second:])), 0.0))[
        ::2
    ]


def _counted_scan(step: Any, args: list[Any]) -> tuple[list[Any], Scalar]:
    body = step.params["jaxpr"]
    # What is scanned over, or stacked, has one more axis outside the body than within.
    whole, carried = (
        sum(aval.ndim == outer.aval.ndim for aval, outer in zip(within, outside, strict=True))
        for within, outside in ((body.in_avals, step.invars), (body.out_avals, step.outvars))
    )

    def iterate(carry: list[Any], items: list[Any]) -> tuple[list[Any], Any]:
        results, passes = _whole_cost(body, *args[: whole - carried], *carry, *items)
        return results[:carried], (results[carried:], passes)

    order = {name: step.params[name] for name in ("length", "reverse")}
    found: Any = jax.lax.scan(iterate, args[whole - carried : whole], args[whole:], **order)
    carry, (stacked, passes) = found
    return [*carry, *stacked], passes.sum()
