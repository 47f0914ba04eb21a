"""The key of a program on disk. It covers all that the program's machine code depends on, so no entry is stale."""

import functools
import hashlib
import importlib.resources
import io
import os
import pickle
import platform
import sys
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from typing import Any

import equinox
import jax
import jaxlib
import numpy as np
import scipy

from jaxlearn.numerics import hardware

PACKAGES = "jaxlearn", "jax", "jaxlib", "equinox", "numpy"  # a key covers their code by a digest or a version
IDLE_SETTINGS = "cache", "log_compiles", "logging"  # parts of the names of JAX's settings that change no program


def key_of(program: bytes, *details: object) -> str:
    """`program` tells it from all others. The `details` are such things as the types of its arguments."""
    settings = {name: value for name, value in jax.config.values.items() if not any(i in name for i in IDLE_SETTINGS)}
    versions = sys.version, *(package.__version__ for package in (jax, jaxlib, equinox, np, scipy))
    device = hardware.device()
    machine = device.device_kind, device.client.platform_version, hardware.platform(), hardware.memory_factor()
    context = details, sorted(settings.items()), os.environ.get("XLA_FLAGS"), versions, machine, _processor()
    return hashlib.sha256(_IMPORTED_SOURCE + hashlib.sha256(program).digest() + repr(context).encode()).hexdigest()


def is_source_unchanged() -> bool:
    """After an upgrade or an edit, a running process holds code that the files no longer do."""
    return bool(_IMPORTED_SOURCE) and _source_digest() == _IMPORTED_SOURCE


def _source_digest() -> bytes:
    """Empty for a package without its source, as in a frozen application."""
    source = b"".join(_sources(importlib.resources.files("jaxlearn")))
    return source and hashlib.sha256(source).digest()


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.name.encode() + entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


_IMPORTED_SOURCE = _source_digest()


@functools.cache
def _processor() -> tuple[object, ...]:
    """A home folder may be shared by machines whose processors have different instructions."""
    described = []
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as file:
            of_first_core = iter(lambda: file.readline().strip(), "")
            described = [line for line in of_first_core if line.startswith(("model", "flags", "Features", "CPU part"))]
    return platform.machine(), described or platform.processor(), np.show_config("dicts").get("SIMD Extensions")


class _LibraryPickler(pickle.Pickler):
    def reducer_override(self, thing: object) -> Any:
        package = str(getattr(thing, "__module__", "builtins")).partition(".")[0]
        if package not in (*PACKAGES, "builtins", "copyreg") or "<" in getattr(thing, "__qualname__", ""):
            raise pickle.PicklingError("a user's function or class may change from one process to the next")
        return NotImplemented


def library_pickle(thing: object) -> bytes | None:
    """Bytes that stand for a thing in every process. None if it holds a user's code, or such a thing as a device."""
    pickler = _LibraryPickler(file := io.BytesIO())
    pickler.fast = True  # equal things then give equal bytes, whichever parts of them are shared
    try:
        pickler.dump(thing)
    except (pickle.PicklingError, TypeError):
        return None
    return file.getvalue()
