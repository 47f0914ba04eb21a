"""Several processes that run one path. All hold the same host state, so they take the same steps and fail alike."""

import pickle
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh

from jaxlearn.numerics.programs import fetch
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import PyTree, is_number
from jaxlearn.tables import as_labels, map_targets

Value = TypeVar("Value")


def spans_processes(mesh: Mesh | None) -> bool:
    return mesh is not None and mesh.is_multi_process


def from_each(compute: Callable[[], Value]) -> list[Value]:
    """Every process's result. If one fails they all raise, so that none is left waiting."""
    failure, value = None, None
    try:
        value = compute()
    except Exception as error:
        failure = error
    message = np.frombuffer(pickle.dumps((failure and str(failure), value)), np.uint8)
    longest = int(process_allgather(np.int32(len(message))).max())
    gathered = process_allgather(np.pad(message, (0, longest - len(message))))
    outcomes = [pickle.loads(sent.tobytes()) for sent in gathered]
    if failure is not None:
        raise failure
    for index, (reason, _) in enumerate(outcomes):
        if reason is not None:
            raise ValueError(f"in process {index}: {reason}")
    return [value for _, value in outcomes]


def in_each_process(mesh: Mesh | None, compute: Callable[[], Value]) -> Value:
    """This process's result, which is not sent. If any process of the mesh fails, they all raise."""
    if not spans_processes(mesh):
        return compute()
    results: list[Value] = []
    from_each(lambda: results.append(compute()))
    return results[0]


def from_first(compute: Callable[[], Value]) -> Value:
    """The value that process 0 computes, sent to all. Use it for anything random."""
    return cast(Value, from_each(lambda: None if jax.process_index() else compute())[0])


def require_same(settings: Mapping[str, object]) -> None:
    """Raise a ValueError if a setting's type, numbers or texts differ between the processes."""

    def digest(value: object) -> tuple[str, str]:
        leaves = [leaf for leaf in jax.tree.leaves(value) if is_number(leaf) or isinstance(leaf, str | bool)]
        return type(value).__name__, repr([np.asarray(leaf).tolist() for leaf in leaves])

    first, *others = from_each(lambda: {name: digest(value) for name, value in settings.items()})
    for index, other in enumerate(others, 1):
        for name in first:
            if other[name] != first[name]:
                raise ValueError(f"{name} must be the same in every process, but differs between 0 and {index}")


def is_global(array: object) -> bool:
    """Whether other processes hold part of this array."""
    return isinstance(array, jax.Array) and if_concrete(lambda known: not known.is_fully_addressable, array, False)


def joined(value: PyTree, name: str, count: int | None, axis: int = 0) -> PyTree:
    """Concatenate an argument from all processes along `axis`. This process has `count` rows, if that is known."""

    def local_rows(leaf: object) -> np.ndarray:
        array = as_labels(leaf)
        if array.ndim and count is not None and array.shape[axis] != count:
            raise ValueError(f"{name} has shape {array.shape}, but this process has {count} rows of X")
        return array

    def form(array: np.ndarray) -> str:
        return repr(np.delete(array.shape, axis) if array.ndim else array)

    if all(from_each(lambda: any(map(is_global, jax.tree.leaves(value))))):
        return fetch(value)
    parts = from_each(lambda: map_targets(local_rows, value))
    if any(jax.tree.map(form, part) != jax.tree.map(form, parts[0]) for part in parts):
        raise ValueError(f"{name} must be alike in every process, apart from its number of rows")
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis) if arrays[0].ndim else arrays[0], *parts)
