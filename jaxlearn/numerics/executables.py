"""From a function of arrays to its machine code, which is loaded from the disk if an earlier process compiled it.

A program of the library's own code is found by its name and its static arguments, with no tracing. One that holds a
user's code is traced, and found by the text of that trace.
"""

import contextlib
import copyreg
import itertools
import pickle
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.layout import Layout
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend import linear_util
from jaxtyping import Array

from jaxlearn.numerics import cache, constants, hardware, keys, streams
from jaxlearn.numerics.factorizations import load_lapack
from jaxlearn.numerics.identities import Identity, identity_of
from jaxlearn.numerics.trees import Static

CompilerOptions = dict[str, Any]
Output = tuple[Static, list[Array]]
ArrayType = tuple[tuple[int, ...], np.dtype, bool, jax.sharding.Sharding | None]

# JAX compares this marker by identity. A copy of it in the types of a loaded program's arrays would break autodiff.
copyreg.pickle(type(Layout.AUTO), lambda marker: (getattr, (Layout, "AUTO")))


def type_of(array: Array) -> ArrayType:
    """Its shape, its dtype, whether that is weak, and the devices that it is bound to, if any."""
    if not isinstance(array, jax.Array):
        return array.shape, array.dtype, False, None
    is_weak = getattr(array, "weak_type", False)  # a random key has no such attribute
    return array.shape, array.dtype, is_weak, array.sharding if array.committed else None


class _Executable(NamedTuple):
    code: jax.stages.Compiled  # from a list of constants and a list of arrays, to a list of arrays
    result: Static  # the structure of the function's result, which those arrays fill
    may_wait: bool  # for other threads of XLA's pool: see `streams.py`
    constants: list[Array]


class Program:
    """A function of arrays of fixed types. It is compiled or loaded when it is first called under JAX's settings.

    Args:
        known_by: tells the function from all others, unless it is None or holds a user's code. Then its trace does.
    """

    def __init__(self, function: Callable[[list[Array]], Output], known_by: object, options: CompilerOptions) -> None:
        self._function, self._known_by, self._options = function, known_by, options
        # The key of this program's slots. `linear_util.cache` wants a function, which is never called.
        debug_info = jax.api_util.debug_info("compiled", lambda: None, (), {})
        self._handle = linear_util.wrap_init(lambda: None, debug_info=debug_info)

    def __call__(self, arrays: list[Array]) -> Output:
        slot = _slot_under_these_settings(self._handle)
        if not slot:
            identity = None if self._known_by is None else identity_of(self._known_by)
            slot.append(self._found_by_trace(arrays) if identity is None else self._found_by_name(identity, arrays))
        code, result, may_wait, closed_over = slot[0]
        with streams.chosen(may_wait):
            return result, code(closed_over, arrays)

    def _found_by_name(self, identity: Identity, arrays: list[Array]) -> _Executable:
        key = self._key(identity.name, arrays)
        if loaded := _load(key, arrays):
            code, about = loaded
            example, may_wait = identity.loads(about)
            return _Executable(code, Static.split(example)[0], may_wait, [])
        results: list[Static] = []  # tracing puts the result's structure here, so that the code returns only arrays

        def flat(no_constants: list[Array], arrays: list[Array]) -> list[Array]:
            result, arrays = self._function(arrays)
            results.append(result)
            return arrays

        traced = jax.jit(_renamed(flat, self._unique_name())).trace([], arrays)
        (result,), may_wait = results, streams.may_wait(traced.jaxpr)
        code = traced.lower().compile(self._options)
        with contextlib.suppress(Exception):  # for a result that cannot be pickled
            # equinox's structures do not survive pickling, so the result is kept as an example with empty arrays.
            about = identity.dumps((result.join(itertools.repeat(np.zeros(0))), may_wait))
            if Static.split(identity.loads(about)[0])[0] == result:  # or a later process would get another result
                _store(key, code, about, arrays)
        return _Executable(code, result, may_wait, [])

    def _found_by_trace(self, arrays: list[Array]) -> _Executable:
        """The arrays that the function closes over become arguments, so that the machine code holds none of them."""
        traced = jax.jit(self._function).trace(arrays)
        trace, (result, _), unique_name = constants.lifted(traced.jaxpr), traced.out_info, self._unique_name()
        flat = _renamed(lambda closed_over, arrays: constants.evaluate(trace, closed_over, arrays), unique_name)
        closed_over = jax.device_put([_unbound(constant) for constant in trace.consts])
        # If unused arguments were dropped, the text would not say which of two arrays of one type the function reads.
        lowered = jax.jit(flat, keep_unused=True).lower(closed_over, arrays)
        text = lowered.as_text().replace(unique_name, "")  # the name is another in every process
        key = self._key(text.encode(), [*closed_over, *arrays])
        loaded = _load(key, arrays)
        code = loaded[0] if loaded else lowered.compile(self._options)
        # A user's data must not reach the disk, and a callback means nothing to another process.
        if not (loaded or constants.hides_arrays(trace) or streams.calls_back(trace)):
            _store(key, code, b"", arrays)
        return _Executable(code, result, streams.may_wait(trace), closed_over)

    def _key(self, program: bytes, arrays: list[Array]) -> str:
        return keys.key_of(program, list(map(type_of, arrays)), _devices(arrays), self._options)

    def _unique_name(self) -> str:
        """A new name makes XLA really compile, even if the user has turned on JAX's own persistent cache.

        A program that came from there would lose its machine code when it is serialized again, and fail when it runs.
        """
        return f"{self._function.__name__}_{secrets.token_hex(4) if cache.is_writable() else 'program'}"


@linear_util.cache
def _slot_under_these_settings(handle: linear_util.WrappedFun) -> list[_Executable]:
    """A list for one executable. As in `jit`, each of JAX's settings has its own, and `jax.clear_caches` drops them."""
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


def _load(key: str, arrays: list[Array]) -> tuple[jax.stages.Compiled, bytes] | None:
    """The code, and what was stored about it."""
    # The processes of `jax.distributed` must all compile or all load, which no folder can promise.
    if jax.process_count() > 1 or (contents := cache.read(key)) is None:
        return None
    with contextlib.suppress(Exception):  # as when the runtime refuses the code
        (serialized, in_tree, out_tree), about = pickle.loads(contents)
        load_lapack()
        devices = _devices(arrays)
        return deserialize_and_load(serialized, in_tree, out_tree, devices[0].client, devices), about
    return None


def _store(key: str, code: jax.stages.Compiled, about: bytes, arrays: list[Array]) -> None:
    if jax.process_count() > 1 or not cache.is_writable() or not keys.is_source_unchanged():
        return
    with contextlib.suppress(Exception):  # as on a platform that cannot serialize its code
        runtime: Any = code.runtime_executable()
        if runtime.local_devices() == _devices(arrays):  # which `_load` will ask for
            cache.write(key, pickle.dumps((serialize(code), about)))
