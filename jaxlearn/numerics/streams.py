"""Running independent programs side by side on a CPU.

XLA runs the programs of one stream in turn, and those of different streams at once, each on a thread of its pool. An
FFT or a callback may wait for other threads of that pool. If all threads waited, they would deadlock. So every program
that has such an operation stays on the default stream. Factorizations never wait: see `factorizations.py`.
"""

import contextlib
import contextvars
from collections.abc import Iterator

from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn
from jaxlib import xla_client

from jaxlearn.numerics.passes import all_steps

_wanted = contextvars.ContextVar("stream", default=0)


@contextlib.contextmanager
def on_stream(index: int) -> Iterator[None]:
    """Run the programs that `programs.compiled` starts on this stream. Stream 0 is the default."""
    token = _wanted.set(index)
    try:
        yield
    finally:
        _wanted.reset(token)


def chosen(may_wait: bool) -> contextlib.AbstractContextManager[object]:
    """A program that starts in this context runs on the stream that was asked for, unless it may wait."""
    if may_wait or not (index := _wanted.get()):
        return contextlib.nullcontext()
    # This function is not in JAX's public interface. Without it the programs run in turn.
    return getattr(xla_client, "execution_stream_id", contextlib.nullcontext)(index)


def may_wait(jaxpr: Jaxpr | ClosedJaxpr) -> bool:
    return any(step.primitive.name in ("fft", "ffi_call") or _calls_back(step) for step in all_steps(jaxpr))


def calls_back(jaxpr: Jaxpr | ClosedJaxpr) -> bool:
    """Whether the program calls Python."""
    return any(map(_calls_back, all_steps(jaxpr)))


def _calls_back(step: JaxprEqn) -> bool:
    return "callback" in step.primitive.name or step.primitive.name == "debug_print"
