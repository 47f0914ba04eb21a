"""Code that runs either traced, for `solve`, or on the host, for `path`.

XLA spends about 15 ms compiling each small operation, and an iteration's bookkeeping has hundreds. So the loop,
proximal Newton and the certificates are written once for both NumPy and JAX. Under `jit` they become one program. On
the host they run in NumPy, and call the few functions that are marked `compiled` for the heavy work.

The same code takes one problem, where x has shape (k,), or a block of lanes, where x has shape (groups, lams, k) and
every number has shape (groups, lams). So it reduces over the last axis, and spreads a number over coordinates with
`wide`. A group is one weighting of the rows, such as a fold. An array that differs between groups starts with the axes
(groups, 1), and so broadcasts over the lanes; one that they share has neither. The dual solvers' lanes have one axis,
so that finished ones can be dropped.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from scipy import sparse

from jaxlearn.trees import Array, PyTree, is_traced, namespace

MAX_THREADS = 4  # each may hold a weighted copy of a working set

Carry = TypeVar("Carry")
Function = TypeVar("Function", bound=Callable[..., Any])


def wide(number: Array) -> Array:
    """Each lane's number, ready to broadcast over its coordinates."""
    return number[..., None] if np.ndim(number) else number


def of_group(array: Array, group: Array, ndim: int = 1) -> Array:
    """One group's version of an array that has `ndim` axes of its own."""
    return array[group, 0] if np.ndim(array) > ndim else array


def stack_groups(trees: Sequence[PyTree]) -> PyTree:
    """One pytree per group, as one pytree of NumPy arrays."""
    if len(trees) == 1:
        return jax.tree.map(lambda array: np.asarray(array)[None, None], trees[0])
    return jax.tree.map(lambda *arrays: np.stack(arrays)[:, None], *trees)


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


def tabulate(fn: Callable[[Array], PyTree], count: int, like: PyTree) -> PyTree:
    """fn(0), fn(1), ... stacked, and computed one at a time. It is traced if `like` is."""
    if is_traced(like):
        return jax.lax.map(fn, np.arange(count, dtype=np.int32))
    return jax.tree.map(lambda *arrays: np.stack(arrays), *map(fn, np.arange(count, dtype=np.int32)))


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """The host's settings. Overflow and 0 / 0 are part of the method: masks and statuses deal with them."""
    with jax.enable_x64(True), jax.set_mesh(None), np.errstate(all="ignore"):
        yield


def side_by_side(fn: Callable[[int], PyTree], count: int) -> list[PyTree]:
    """fn(0), fn(1), ... on the host, in threads. One small program does not keep several cores busy."""
    if count <= 1:
        return [fetch(fn(index)) for index in range(count)]

    def in_thread(index: int) -> PyTree:
        with in_float64():  # each thread has its own of these settings
            return fetch(fn(index))

    with ThreadPoolExecutor(min(count, os.cpu_count() or 1, MAX_THREADS)) as pool:
        return list(pool.map(in_thread, range(count)))


def fetch(tree: PyTree) -> PyTree:
    """On the host, bring results into NumPy. What is not fetched stays on the device for the next compiled piece."""
    return tree if is_traced(tree) else jax.tree.map(_fetch_leaf, tree)


def _fetch_leaf(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return leaf
    return np.asarray(leaf) if leaf.is_fully_addressable or leaf.is_fully_replicated else process_allgather(leaf, True)


def to_device(tree: PyTree) -> PyTree:
    """The reverse of `fetch`. What lies on devices already stays there."""
    return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf), tree)


def holds_sparse(tree: PyTree) -> bool:
    """Then `compiled` functions of it run in NumPy."""
    return any(isinstance(leaf, sparse.sparray) for leaf in jax.tree.leaves(tree))


def compiled(fn: Function) -> Function:
    """`jit` over any positional arguments: arrays are traced, and other leaves are static.

    Unlike `equinox.filter_jit`, it calls fn directly under a trace, and does not wait for the result. It also
    does so if an argument holds a SciPy sparse matrix, which no program can take; fn must then run in NumPy.
    """

    def program(static: tuple[Any, tuple[Any, ...]], arrays: list[Array]) -> Any:
        structure, others = static
        return fn(*structure.unflatten([other if a is None else a for a, other in zip(arrays, others, strict=True)]))

    program.__name__ = fn.__name__  # for profiles and compilation logs
    jitted = jax.jit(program, static_argnums=0)

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        if any(isinstance(leaf, jax.core.Tracer | sparse.sparray) for leaf in leaves):
            return fn(*args)
        arrays = [leaf if isinstance(leaf, jax.Array | np.ndarray | np.generic) else None for leaf in leaves]
        return jitted(
            (structure, tuple(leaf if a is None else None for leaf, a in zip(leaves, arrays, strict=True))), arrays
        )

    return cast(Function, call)


@compiled
def stack_on_device(trees: Sequence[PyTree]) -> PyTree:
    """`stack_groups`, for arrays that are too large to pass through the host."""
    return jax.tree.map(lambda *arrays: jax.numpy.stack(arrays)[:, None], *trees)


def per_lane(fn: Function) -> Function:
    """Compile `fn(shared, vector, *more)`, which is written for one lane, and map it over any lanes of `vector`."""

    @compiled
    @functools.wraps(fn)
    def mapped(shared: Any, vector: Array, *more: Array) -> Any:
        lane: Callable[..., Any] = functools.partial(fn, shared)
        for _ in range(vector.ndim - 1):
            lane = jax.vmap(lane, tuple(0 if np.ndim(argument) else None for argument in (vector, *more)))
        return lane(vector, *more)

    return cast(Function, mapped)


def fetched(fn: Function) -> Function:
    """`fetch` whatever fn returns."""
    return cast(Function, functools.wraps(fn)(lambda *args: fetch(fn(*args))))
