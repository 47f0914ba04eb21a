"""Passes over a table on the host, with a share of the rows for each thread that BLAS may use.

That is faster than BLAS's own threads, which also spin for a while after their work, and slow XLA's.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

LEAST_CELLS = 1 << 18  # that are worth a thread

Part = TypeVar("Part")

_busy = threading.Lock()  # BLAS's limit belongs to the process, so overlapping changes would not be undone


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """XLA's factorizations on a CPU call BLAS, whose own threads would spin beside XLA's."""
    with contextlib.ExitStack() as stack:
        if _busy.acquire(blocking=False):
            stack.callback(_busy.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


def over_rows(fn: Callable[[slice], Part], rows: int, cells_per_row: int, least_rows: int = 1) -> list[Part]:
    """fn of each share of the rows, in order. Overflow is left for the caller to find."""

    def run(share: slice) -> Part:
        with np.errstate(all="ignore"):
            return fn(share)

    most = min(rows * cells_per_row // LEAST_CELLS, rows // least_rows)
    if most <= 1 or not _busy.acquire(blocking=False):
        return [run(slice(0, rows))]
    try:
        threads = max((library.num_threads for library in _blas().lib_controllers), default=1)
        count = min(most, threads)
        with _blas().limit(limits=threads // count), ThreadPoolExecutor(count) as pool:
            return list(pool.map(run, (slice(rows * i // count, rows * (i + 1) // count) for i in range(count))))
    finally:
        _busy.release()
