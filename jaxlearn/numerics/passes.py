"""Counting the passes over the data that any function makes.

Products with X leave a mark in the trace. Adding up the marks, through loops and branches, counts a solver's work with
no help from the solver. A mark compiles to nothing.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Generic

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import jet
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, Var, jaxpr_as_fun, jaxprs_in_params
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, ScalarLike
from jaxlearn.numerics.trees import Result

PRODUCT = 0.5  # of a pass: a gradient takes one product with X, and one with its transpose

_sharers = contextvars.ContextVar("sharers", default=1.0)

# The mark is the identity. It is linear, so the products that autodiff adds are marked too. Its cost is per entry, so
# `vmap` multiplies it by the number of lanes.
_mark = Primitive("passes")
_mark.def_impl(lambda array, **_: array)
_mark.def_abstract_eval(lambda array, **_: array)
ad.deflinear2(_mark, lambda cotangent, _, **params: [_mark.bind(cotangent, **params)])
batching.defvectorized(_mark)
jet.deflinear(_mark)
mlir.register_lowering(_mark, lambda _, array, **params: [array])


def counted(array: Array, passes: float = PRODUCT) -> Array:
    """The array unchanged, with a mark in the trace that it has cost this many passes."""
    if _sharers.get() == np.inf or not isinstance(array, jax.Array):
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


class Metered(Generic[Result]):
    """A function, traced once for arguments like these. A call costs `fixed` passes, plus those that it returns."""

    def __init__(self, fn: Callable[..., Result], *args: object) -> None:
        self._trace, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
        self._structure: jax.tree_util.PyTreeDef = jax.tree.structure(shapes)
        self.fixed = sum(_fixed_cost(step) or 0.0 for step in self._trace.eqns)

    @property
    def is_partial(self) -> bool:
        """Whether it reads a few rows or columns at a time."""
        return any(step.primitive is _mark and step.params["is_partial"] for step in all_steps(self._trace))

    @property
    def is_random(self) -> bool:
        return any(step.primitive.name == "random_bits" for step in all_steps(self._trace))

    def __call__(self, *args: object) -> tuple[Result, Scalar]:
        results, varying = _evaluate(self._trace, jax.tree.leaves(args))
        return self._structure.unflatten(results), varying

    def without_count(self, *args: object) -> Result:
        return self._structure.unflatten(jaxpr_as_fun(self._trace)(*jax.tree.leaves(args)))


def with_passes(fn: Callable[[], Result]) -> tuple[Result, Scalar]:
    """fn(), and its passes."""
    metered = Metered(fn)
    result, varying = metered()
    return result, metered.fixed + varying


def all_steps(trace: Jaxpr | ClosedJaxpr) -> Iterator[JaxprEqn]:
    for step in trace.eqns:
        yield step
        for inner in jaxprs_in_params(step.params):
            yield from all_steps(inner)


def _fixed_cost(step: JaxprEqn) -> float | None:
    """The passes of one equation of a jaxpr, or None if they depend on the values."""
    if step.primitive is _mark:
        return float(step.params["per_entry"] * _shape_of(step.outvars[0]).size)
    totals = []
    for body in jaxprs_in_params(step.params):
        costs = list(map(_fixed_cost, body.eqns))
        if None in costs:
            return None
        totals.append(sum(filter(None, costs)))
    if len(totals) == 1:
        return float(totals[0] * step.params.get("length", 1))
    return None if any(totals) else 0.0  # a `cond` or a `while`, which has two or more bodies


def _shape_of(atom: Var | Literal) -> jax.core.ShapedArray:
    assert isinstance(atom.aval, jax.core.ShapedArray)
    return atom.aval


def _evaluate(trace: Jaxpr | ClosedJaxpr, args: Sequence[Array]) -> tuple[list[Array], Scalar]:
    """Run a trace. Return its results, and the passes of the steps that have no fixed cost."""
    jaxpr, passes = trace.jaxpr if isinstance(trace, ClosedJaxpr) else trace, jnp.zeros((), float)
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(trace, "consts", ()), *args], strict=True))

    def read(atoms: Sequence[Var | Literal]) -> list[Array]:
        return [atom.val if isinstance(atom, Literal) else known[atom] for atom in atoms]

    def uncounted_step(step: JaxprEqn) -> list[Array]:
        inputs = [atom for atom in step.invars if not isinstance(atom, Literal)]
        alone = jaxpr.replace(constvars=[], invars=inputs, outvars=step.outvars, eqns=[step], effects=step.effects)
        return list(jaxpr_as_fun(ClosedJaxpr(alone, []))(*read(inputs)))

    for step in jaxpr.eqns:
        found = None if _fixed_cost(step) is not None else _with_counter(step, read(step.invars))
        results, step_passes = found or (uncounted_step(step), np.nan if _fixed_cost(step) is None else 0.0)
        known.update(zip(step.outvars, results, strict=True))
        passes += step_passes
    return read(jaxpr.outvars), passes


def _whole_cost(trace: Jaxpr | ClosedJaxpr, *args: Array) -> tuple[list[Array], Scalar]:
    results, varying = _evaluate(trace, args)
    return results, varying + sum(_fixed_cost(step) or 0.0 for step in trace.eqns)


def _with_counter(step: JaxprEqn, args: list[Array]) -> tuple[list[Array], ScalarLike] | None:
    """A loop, branch or call, written again so that it returns its passes too. None for one of an unknown kind."""
    name, params = step.primitive.name, step.params
    if name == "cond":
        branches = [lambda branch=branch: _whole_cost(branch, *args[1:]) for branch in params["branches"]]
        return jax.lax.switch(args[0], branches)
    if name == "while":
        return _counted_while(step, args)
    if name == "scan":
        return _counted_scan(step, args)
    if name == "custom_linear_solve":
        lengths = params["const_lengths"]
        first = lengths.matvec + lengths.vecmat
        return _whole_cost(params["jaxprs"].solve, *args[first : first + lengths.solve], *args[sum(lengths) :])
    inner = [param for param in params.values() if hasattr(param, "eqns")]
    return _whole_cost(inner[0], *args) if len(inner) == 1 and name != "shard_map" else None


def _counted_while(step: JaxprEqn, args: list[Array]) -> tuple[list[Array], Scalar]:
    params = step.params
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def tested(carry: list[Array], passes: ScalarLike) -> tuple[list[Array], Array, Scalar]:
        (goes_on,), test_passes = _whole_cost(params["cond_jaxpr"], *args[:first], *carry)
        return carry, goes_on, passes + test_passes

    def iterate(last: tuple[list[Array], Array, Scalar]) -> tuple[list[Array], Array, Scalar]:
        before, goes_on, passes = last
        carry, body_passes = _whole_cost(params["body_jaxpr"], *args[first:second], *before)
        if goes_on.ndim:  # after `vmap` each lane has a test, and a lane that has failed it keeps its carry
            carry = [jnp.where(goes_on.T, new.T, old.T).T for new, old in zip(carry, before, strict=True)]
        return tested(carry, passes + body_passes)

    start = tested(list(map(jnp.asarray, args[second:])), 0.0)
    carry, _, passes = jax.lax.while_loop(lambda last: last[1].any(), iterate, start)
    return carry, passes


def _counted_scan(step: JaxprEqn, args: list[Array]) -> tuple[list[Array], Scalar]:
    body = step.params["jaxpr"]
    # Count the inputs that are not scanned over, and the outputs that are not stacked: their rank stays the same.
    whole, carried = (
        sum(aval.ndim == _shape_of(outer).ndim for aval, outer in zip(within, outside, strict=True))
        for within, outside in ((body.in_avals, step.invars), (body.out_avals, step.outvars))
    )

    def iterate(carry: list[Array], items: list[Array]) -> tuple[list[Array], tuple[list[Array], Scalar]]:
        results, passes = _whole_cost(body, *args[: whole - carried], *carry, *items)
        return results[:carried], (results[carried:], passes)

    order = {name: step.params[name] for name in ("length", "reverse")}
    outputs: tuple[list[Array], Scalar]
    carry, outputs = jax.lax.scan(iterate, args[whole - carried : whole], args[whole:], **order)
    stacked, passes = outputs
    return [*carry, *stacked], passes.sum()
