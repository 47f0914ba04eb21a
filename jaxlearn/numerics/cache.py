"""Keeping programs on disk for later processes.

JAX's persistent cache keeps compiled code, but finds it only by tracing the program again, which takes about as long as
compiling did. So the traces of the library's own programs are kept beside it.
"""

import functools
import hashlib
import io
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import equinox
import jax
import jaxlib
import numpy as np
from jax.dtypes import canonicalize_dtype
from jax.experimental.compilation_cache import compilation_cache
from jax.extend.core import jaxpr_as_fun

from jaxlearn.numerics import hardware, streams
from jaxlearn.numerics.trees import Static

PACKAGES = "jaxlearn", "jax", "jaxlib", "equinox", "numpy"  # a trace's digest covers their code, and no other
ArrayType = tuple[tuple[int, ...], np.dtype, bool]  # a shape, a dtype, and whether that is weak
CompilerOptions = dict[str, bool | int | str]
_folders: list[Path] = []


def enable_cache(folder: str | os.PathLike[str] = "~/.cache/jaxlearn") -> None:
    """Keep compiled programs in this folder, so that a later process need not compile them again.

    Call it before the first fit, in every process. It turns on JAX's persistent cache too, for all programs. The files
    are code: use a folder that only you can write to. It may be deleted whenever no process is using it.

    >>> import jaxlearn as jl
    >>> jl.enable_cache()  # doctest: +SKIP
    """
    folder = Path(folder).expanduser().absolute()
    (folder / "traces").mkdir(parents=True, exist_ok=True)
    compilation_cache.reset_cache()
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _folders[:] = [folder / "traces"]


def is_enabled() -> bool:
    return bool(_folders)


class _SavedTrace(NamedTuple):
    result: object  # the program's output, with empty arrays
    exported: bytearray
    may_wait: bool


class _ForeignCodeError(Exception):
    """A user's function or class may change from one process to the next, under the same name."""


class _LibraryPickler(pickle.Pickler):
    def reducer_override(self, thing: object) -> Any:
        package = str(getattr(thing, "__module__", "builtins")).partition(".")[0]
        if package not in (*PACKAGES, "builtins", "copyreg") or "<" in getattr(thing, "__qualname__", ""):
            raise _ForeignCodeError
        return NotImplemented


def _pickled(thing: object) -> bytes:
    pickler = _LibraryPickler(file := io.BytesIO())
    pickler.fast = True  # equal things then give equal bytes, whichever parts of them are shared
    pickler.dump(thing)
    return file.getvalue()


def kept(
    program: Callable[..., object], identity: object, shapes: tuple[ArrayType, ...], options: CompilerOptions | None
) -> streams.Program | None:
    """The program, rebuilt from its trace on disk, which is written if missing. None if it holds a user's code."""
    try:
        settings = {name: value for name, value in jax.config.values.items() if "cache" not in name}
        device = hardware.platform(), hardware.memory_factor(), jax.enable_x64.value
        digest = hashlib.sha256(_source_digest() + _pickled(identity) + repr((shapes, device, settings)).encode())
    except (_ForeignCodeError, pickle.PicklingError, TypeError):  # the last two for such things as devices
        return None
    file = _folders[0] / digest.hexdigest()
    try:
        trace = pickle.loads(file.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):  # a truncated or unreadable file is a miss too
        trace = _traced(program, shapes)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:  # others may be reading
            pickle.dump(trace, draft)
        os.replace(draft.name, file)
    _load_lapack()
    static, exported = Static.split(trace.result)[0], jax.export.deserialize(trace.exported)
    call = functools.wraps(program)(lambda arrays: (static, exported.call(arrays)))
    return streams.Program(jax.jit(call, compiler_options=options), trace.may_wait)


def _traced(program: Callable[..., object], types: tuple[ArrayType, ...]) -> _SavedTrace:
    shapes = [
        jax.ShapeDtypeStruct(shape, canonicalize_dtype(dtype, allow_extended_dtype=True), weak_type=weak)
        for shape, dtype, weak in types
    ]
    whole = jax.jit(program).trace(shapes)
    flat = jax.jit(lambda arrays: jaxpr_as_fun(whole.jaxpr)(*arrays))
    static, arrays = whole.out_info
    result, exported = static.join([np.zeros(0)] * len(arrays)), jax.export.export(flat)(shapes).serialize()
    return _SavedTrace(result, exported, streams.may_wait(whole.jaxpr))


@functools.cache
def _source_digest() -> bytes:
    versions = sys.version, *(package.__version__ for package in (jax, jaxlib, equinox, np))
    sources = (file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(sources) + repr(versions).encode()).digest()


@functools.cache
def _load_lapack() -> None:
    """JAX loads LAPACK when it first lowers a factorization. A trace from disk skips that step."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
