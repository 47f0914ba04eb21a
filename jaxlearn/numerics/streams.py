"""Running independent programs side by side on a CPU.

XLA runs the programs of one stream in turn, and those of different streams at once, each on a thread of its pool. An
FFT or a callback may wait for other threads of that pool. If all threads waited, they would deadlock. So every program
that has such an operation stays on the default stream. Factorizations never wait: see `factorizations.py`.
"""

import contextlib
import contextvars
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr
from jaxlib import xla_client
from jaxtyping import Array

from jaxlearn.numerics.passes import all_steps
from jaxlearn.numerics.trees import PyTree

_wanted = contextvars.ContextVar("stream", default=0)
_known_to_wait: weakref.WeakKeyDictionary[jax.stages.Wrapped, bool] = weakref.WeakKeyDictionary()


@contextlib.contextmanager
def on_stream(index: int) -> Iterator[None]:
    """Run the programs that `programs.compiled` starts on this stream. Stream 0 is the default."""
    token = _wanted.set(index)
    try:
        yield
    finally:
        _wanted.reset(token)


class Program(NamedTuple):
    jitted: jax.stages.Wrapped
    may_wait: bool | None = None  # None if it must be read from the trace


def start(program: Program, arrays: list[Array]) -> PyTree:
    jitted, waits = program
    if (index := _wanted.get()) and waits is None:
        if jitted not in _known_to_wait:
            _known_to_wait[jitted] = may_wait(jitted.trace(arrays).jaxpr)
        waits = _known_to_wait[jitted]
    if waits or not index:
        return jitted(arrays)
    # This function is not in JAX's public interface. Without it the programs run in turn.
    with getattr(xla_client, "execution_stream_id", contextlib.nullcontext)(index):
        return jitted(arrays)


def may_wait(jaxpr: Jaxpr | ClosedJaxpr) -> bool:
    names = {step.primitive.name for step in all_steps(jaxpr)}
    return any(name in ("fft", "ffi_call") or "callback" in name for name in names)
