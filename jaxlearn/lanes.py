"""The lanes of a `vmap`.

The dual solvers also run on the host, in NumPy, with their lanes on the first axis. `wide`, `while_loop`, `if_any` and
the functions that take and join lanes serve both forms.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from jaxlearn.programs import Static, fetch, in_float64
from jaxlearn.trees import Array, PyTree, is_traced, namespace

MAX_THREADS = 4

Carry = TypeVar("Carry")


@jax.custom_batching.custom_vmap
def any_lane(flag: Array) -> Array:
    """Whether the flag is set in any lane of any enclosing `vmap`.

    A `cond` on this runs one branch, and a loop on this leaves what the lanes share unbatched.
    """
    return flag.any()


@any_lane.def_vmap
def _(size: int, batched: list[bool], flag: Array) -> tuple[Array, bool]:
    return any_lane(flag), False


def over_lanes(fn: Callable[..., PyTree], *lanes: PyTree, axis_name: str | None = None) -> tuple[PyTree, PyTree]:
    """`vmap` of a function that returns each lane's result, and one that the lanes share.

    A single lane skips `vmap`, which would trace every loop several times more.
    """
    static, arrays = Static.split(lanes)

    def lane(arrays: list[Array]) -> tuple[PyTree, PyTree]:
        own, shared = fn(*static.join(arrays))
        return Static.split(own), shared

    if len(arrays[0]) > 1:
        (result, arrays), shared = jax.vmap(lane, out_axes=(0, None), axis_name=axis_name)(arrays)
        return result.join(arrays), shared
    (result, arrays), shared = lane([array[0] for array in arrays])
    return result.join([array[None] for array in arrays]), shared


def batched_like(inputs: PyTree, outputs: PyTree) -> PyTree:
    """The outputs, with every axis of `vmap` that an input has. It costs nothing, as XLA sees through it."""
    arrays = [leaf for leaf in jax.tree.leaves(inputs) if isinstance(leaf, jax.core.Tracer)]
    flag = sum((leaf != leaf).ravel()[:1].sum() for leaf in arrays) > 0
    return jax.tree.map(lambda own: jax.numpy.where(flag, own, own), outputs)


def gather_lanes(tree: PyTree, axis_name: str | None) -> PyTree:
    """Every lane's values, stacked. Without an axis there is one lane."""
    return jax.tree.map(lambda leaf: leaf[None], tree) if axis_name is None else jax.lax.all_gather(tree, axis_name)


def wide(number: Array) -> Array:
    """Each lane's number, ready to broadcast over its coordinates."""
    return number[..., None] if np.ndim(number) else number


def select(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """Choose between two pytrees, lane by lane."""
    xp = namespace(condition, if_true)

    def choose(a: Array, b: Array) -> Array:
        return xp.where(xp.reshape(condition, np.shape(condition) + (1,) * (np.ndim(a) - np.ndim(condition))), a, b)

    return jax.tree.map(choose, if_true, if_false)


def while_loop(unfinished: Callable[[Carry], Array], iterate: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """Iterate while any lane is unfinished."""
    if is_traced(carry):
        return jax.lax.while_loop(lambda carry: unfinished(carry).any(), iterate, carry)
    while np.any(unfinished(carry)):
        carry = iterate(carry)
    return carry


def if_any(flags: Array, then: Callable[[], Carry], otherwise: Carry) -> Carry:
    """`then()` if the flag is set in any lane."""
    if is_traced(flags):
        return jax.lax.cond(flags.any(), then, lambda: otherwise)
    return then() if np.any(flags) else otherwise


def take_lanes(tree: PyTree, lanes: Any) -> PyTree:
    """On the host, these entries of the first axis of every leaf."""
    return jax.tree.map(lambda array: array[lanes], tree)


def join_lanes(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)


def with_lanes(tree: PyTree, lanes: Any, part: PyTree) -> PyTree:
    """A copy with those entries replaced."""

    def replaced(array: np.ndarray, new: np.ndarray) -> np.ndarray:
        array = array.copy()
        array[lanes] = new
        return array

    return jax.tree.map(replaced, tree, part)


def each_lane(fn: Callable[..., Array], *vectors: Array) -> Array:
    """fn of one lane's vectors, for a traced problem or for each row of a host's arrays."""
    return fn(*vectors) if vectors[0].ndim == 1 else np.stack([fn(*own) for own in zip(*vectors, strict=True)])


def side_by_side(fn: Callable[[int], PyTree], count: int) -> list[PyTree]:
    """fn(0), fn(1), ... on the host, in threads. One small program does not keep several cores busy."""
    if count <= 1:
        return [fetch(fn(index)) for index in range(count)]

    def in_thread(index: int) -> PyTree:
        with in_float64():  # each thread has its own of these settings
            return fetch(fn(index))

    with ThreadPoolExecutor(min(count, os.cpu_count() or 1, MAX_THREADS)) as pool:
        return list(pool.map(in_thread, range(count)))
