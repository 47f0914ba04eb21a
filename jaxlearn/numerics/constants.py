"""The arrays that a traced function closes over. Compiled into a program, a user's data would reach the disk."""

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jaxtyping import Array

from jaxlearn.numerics.passes import all_steps


def lifted(trace: ClosedJaxpr) -> ClosedJaxpr:
    """The same trace, which also holds the constants of its inner `jit`s and passes them in as arguments.

    So `jit(lambda x: x * data)(x)` becomes `jit(lambda data, x: x * data)(data, x)`.
    """
    steps, variables, constants = [], list(trace.jaxpr.constvars), list(trace.consts)
    for step in trace.eqns:
        if step.primitive.name == "jit" and (inner := lifted(step.params["jaxpr"])).consts:
            outer = _as_one_call(inner)
            (call,) = outer.eqns
            step = call.replace(invars=[*call.invars[: len(inner.consts)], *step.invars], outvars=step.outvars)
            variables += outer.jaxpr.constvars
            constants += outer.consts
        steps.append(step)
    if len(constants) == len(trace.consts):
        return trace
    return ClosedJaxpr(trace.jaxpr.replace(eqns=steps, constvars=variables), constants)


def evaluate(trace: ClosedJaxpr, constants: list[Array], arguments: list[Array]) -> list[Array]:
    return jax.core.eval_jaxpr(trace.jaxpr, constants, *arguments)


def _as_one_call(trace: ClosedJaxpr) -> ClosedJaxpr:
    call = jax.jit(lambda constants, arguments: evaluate(trace, constants, arguments))
    return jax.make_jaxpr(lambda *arguments: call(trace.consts, arguments))(*trace.in_avals)


def hides_arrays(trace: ClosedJaxpr) -> bool:
    """Whether an array is still a constant somewhere inside, as in a `jit` within a loop."""
    for step in all_steps(trace):
        parameters = jax.tree.leaves(list(step.params.values()))
        constants = [value for part in parameters if isinstance(part, Jaxpr | ClosedJaxpr) for value in _consts(part)]
        if any(map(np.ndim, constants + [atom.val for atom in step.invars if isinstance(atom, Literal)])):
            return True
    return False


def _consts(trace: Jaxpr | ClosedJaxpr) -> list[Array]:
    return list(trace.consts) if isinstance(trace, ClosedJaxpr) else []
