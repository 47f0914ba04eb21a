"""The key of a program on disk. It covers all that the program's machine code depends on, so no entry is stale."""

import contextlib
import functools
import hashlib
import importlib.resources
import itertools
import os
import platform
import sys
from collections.abc import Iterator
from importlib.resources.abc import Traversable

import equinox
import jax
import jaxlib
import numpy as np
import scipy

from jaxlearn.numerics import hardware

UNKEYED = "cache", "log_compiles", "logging"  # a setting of JAX with one of these in its name changes no program


def key_of(program: bytes, *details: object) -> str:
    """`program` is a program's name or its text. The `details` are such things as the types of its arguments."""
    settings = {name: value for name, value in jax.config.values.items() if not any(word in name for word in UNKEYED)}
    versions = sys.version, *(package.__version__ for package in (jax, jaxlib, equinox, np, scipy))
    device = hardware.device()
    machine = device.device_kind, device.client.platform_version, hardware.platform(), hardware.memory_factor()
    context = details, sorted(settings.items()), os.environ.get("XLA_FLAGS"), versions, machine, _processor()
    return hashlib.sha256(_IMPORTED_SOURCE + hashlib.sha256(program).digest() + repr(context).encode()).hexdigest()


def is_source_unchanged() -> bool:
    """After an upgrade or an edit, a running process holds code that the files no longer do."""
    return bool(_IMPORTED_SOURCE) and _source_digest() == _IMPORTED_SOURCE


def _source_digest() -> bytes:
    """Empty if there is no source to read, as in a frozen application or during a reinstall."""
    with contextlib.suppress(OSError):
        if source := b"".join(_sources(importlib.resources.files("jaxlearn"))):
            return hashlib.sha256(source).digest()
    return b""


def _sources(folder: Traversable) -> Iterator[bytes]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py") and entry.is_file():
            yield entry.name.encode() + entry.read_bytes()
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry)


_IMPORTED_SOURCE = _source_digest()


@functools.cache
def _processor() -> tuple[object, ...]:
    """A home folder may be shared by machines whose processors have different instructions.

    Only Linux lists them. Elsewhere NumPy's shorter list has to do.
    """
    described = []
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo") as file:
            of_first_core = itertools.takewhile(str.strip, file)  # a blank line ends it
            described = [line for line in of_first_core if line.startswith(("model", "flags", "Features", "CPU part"))]
    return platform.machine(), described or platform.processor(), np.show_config("dicts").get("SIMD Extensions")
