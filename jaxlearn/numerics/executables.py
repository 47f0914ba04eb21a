"""From a function of arrays to its machine code, which is loaded from the disk if an earlier process compiled it.

A program of the library's own code is found by its name and its static arguments, with no tracing. One that holds a
user's code is traced, and found by the text of that trace.
"""

import contextlib
import itertools
import pickle
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.extend import linear_util
from jaxtyping import Array

from jaxlearn.numerics import cache, constants, hardware, keys, streams
from jaxlearn.numerics.factorizations import load_lapack
from jaxlearn.numerics.trees import Static

CompilerOptions = dict[str, Any]
Output = tuple[Static, list[Array]]
ArrayType = tuple[tuple[int, ...], np.dtype, bool, jax.sharding.Sharding | None]
_NOTHING, _ = Static.split(None)


def type_of(array: Array) -> ArrayType:
    """Its shape, its dtype, whether that is weak, and the devices that it is bound to, if any."""
    if not isinstance(array, jax.Array):
        return array.shape, array.dtype, False, None
    is_weak = getattr(array, "weak_type", False)  # a random key has no such attribute
    return array.shape, array.dtype, is_weak, array.sharding if array.committed else None


class _Executable(NamedTuple):
    code: jax.stages.Compiled  # takes the constants and the arrays, and returns a list of arrays
    result: Static  # what holds those arrays
    may_wait: bool
    constants: list[Array]


class Program:
    """A function of arrays of fixed types. It is compiled or loaded when it is first called under JAX's settings.

    Args:
        identity: tells the function from all others, unless it is None or holds a user's code.
    """

    def __init__(self, function: Callable[[list[Array]], Output], identity: object, options: CompilerOptions) -> None:
        self._function, self._identity, self._options = function, identity, options
        debug_info = jax.api_util.debug_info("compiled", lambda: None, (), {})
        self._handle = linear_util.wrap_init(lambda: None, debug_info=debug_info)

    def __call__(self, arrays: list[Array]) -> Output:
        slot = _slot_under_these_settings(self._handle)
        if not slot:
            slot.append(self._executable(arrays))
        code, result, may_wait, closed_over = slot[0]
        with streams.chosen(may_wait):
            return result, code(closed_over, arrays)

    def _executable(self, arrays: list[Array]) -> _Executable:
        name = None if self._identity is None else keys.library_pickle(self._identity)
        return self._found_by_trace(arrays) if name is None else self._found_by_name(name, arrays)

    def _found_by_name(self, name: bytes, arrays: list[Array]) -> _Executable:
        key = self._key(name, arrays)
        if (loaded := _load(key, arrays)) is not None:
            return loaded
        results: list[Static] = []

        def flat(closed_over: list[Array], arrays: list[Array]) -> list[Array]:
            result, arrays = self._function(arrays)
            results.append(result)
            return arrays

        traced = jax.jit(_renamed(flat, self._unique_name())).trace([], arrays)
        executable = _Executable(traced.lower().compile(self._options), results[0], streams.may_wait(traced.jaxpr), [])
        _store(key, executable, arrays)
        return executable

    def _found_by_trace(self, arrays: list[Array]) -> _Executable:
        """The arrays that the function closes over become arguments, so that the machine code holds none of them."""
        traced = jax.jit(self._function).trace(arrays)
        trace, (result, _), unique_name = constants.lifted(traced.jaxpr), traced.out_info, self._unique_name()
        flat = _renamed(lambda closed_over, arrays: constants.evaluate(trace, closed_over, arrays), unique_name)
        closed_over = jax.device_put([_unbound(constant) for constant in trace.consts])
        lowered = jax.jit(flat).lower(closed_over, arrays)
        key = self._key(lowered.as_text().replace(unique_name, "").encode(), [*closed_over, *arrays])
        if (executable := _load(key, arrays)) is None:
            executable = _Executable(lowered.compile(self._options), _NOTHING, streams.may_wait(trace), [])
            if not (constants.hides_arrays(trace) or streams.calls_back(trace)):
                _store(key, executable, arrays)
        return executable._replace(result=result, constants=closed_over)

    def _key(self, program: bytes, arrays: list[Array]) -> str:
        return keys.key_of(program, list(map(type_of, arrays)), _devices(arrays), self._options)

    def _unique_name(self) -> str:
        """A name that JAX's own persistent cache cannot know. What comes from there is stored without its code."""
        return f"{self._function.__name__}_{secrets.token_hex(4) if cache.is_writable() else ''}"


@linear_util.cache
def _slot_under_these_settings(handle: linear_util.WrappedFun) -> list[_Executable]:
    """Like `jit`'s own cache, this one tells JAX's settings apart, and `jax.clear_caches` empties it."""
    return []


def _renamed(function: Callable[..., list[Array]], name: str) -> Callable[..., list[Array]]:
    function.__name__ = name
    return function


def _unbound(array: Array) -> Array:
    """As an argument, an array that is bound to a device would pull the program there."""
    return jax.device_get(array) if isinstance(array, jax.Array) and array.committed else array


def _devices(arrays: list[Array]) -> list[jax.Device]:
    """Where a program of these arrays runs."""
    if (mesh := hardware.mesh_of(arrays)) is not None:
        return list(mesh.devices.flat)
    bound = (array.device for array in arrays if isinstance(array, jax.Array) and array.committed)
    return [next(bound, hardware.device())]


def _load(key: str, arrays: list[Array]) -> _Executable | None:
    # Several processes must all compile or all load, which no folder can promise.
    if jax.process_count() > 1 or (contents := cache.read(key)) is None:
        return None
    with contextlib.suppress(Exception):  # as when the runtime refuses the code
        (serialized, in_tree, out_tree), example, may_wait = pickle.loads(contents)
        load_lapack()
        devices = _devices(arrays)
        code = serialize_executable.deserialize_and_load(serialized, in_tree, out_tree, devices[0].client, devices)
        return _Executable(code, Static.split(example)[0], may_wait, [])
    return None


def _store(key: str, executable: _Executable, arrays: list[Array]) -> None:
    if jax.process_count() > 1 or not cache.is_writable() or not keys.is_source_unchanged():
        return
    with contextlib.suppress(Exception):  # as on a platform that cannot serialize its code
        # equinox's structures do not survive pickling, so the result is kept as an example with empty arrays.
        example = executable.result.join(itertools.repeat(np.zeros(0)))
        is_faithful = Static.split(pickle.loads(pickle.dumps(example)))[0] == executable.result
        runtime: Any = executable.code.runtime_executable()
        if is_faithful and runtime.local_devices() == _devices(arrays):
            serialized = serialize_executable.serialize(executable.code)
            cache.write(key, pickle.dumps((serialized, example, executable.may_wait)))
