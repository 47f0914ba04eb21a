"""Compiling one program while the next is traced. Tracing holds Python's lock, and compiling does not."""

import contextlib
import contextvars
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

_compiler: contextvars.ContextVar[ThreadPoolExecutor | None] = contextvars.ContextVar("compiler", default=None)
_rehearsed: weakref.WeakSet[Any] = weakref.WeakSet()


class _KnownError(Exception):
    """This program has been rehearsed before, and so have those after it."""


def rehearse(calls: Callable[[], object]) -> None:
    """Compile the programs that `calls` starts, and run none. `calls` gets only the shapes of their results."""
    with ThreadPoolExecutor(1) as compiler, contextlib.suppress(_KnownError):
        token = _compiler.set(compiler)
        try:
            calls()
        finally:
            _compiler.reset(token)


def is_under_way() -> bool:
    return _compiler.get() is not None


def compile_later(jitted: Any, arrays: list[Any]) -> Any:
    compiler = _compiler.get()
    assert compiler is not None
    if jitted in _rehearsed:
        raise _KnownError
    _rehearsed.add(jitted)
    lowered = jitted.lower(arrays)
    compiler.submit(_compile, lowered, jax.enable_x64.value)  # a failure shows again when the program is run
    return lowered.out_info


def _compile(lowered: Any, x64: bool) -> None:
    with jax.enable_x64(x64):
        lowered.compile()
