"""The folder that keeps compiled programs for later processes. Whatever goes wrong with it only costs a compilation.

An entry is a file that is named after its key. It starts with a digest of that key and of its contents.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

from jaxlearn.notices import warn

VARIABLE = "JAXLEARN_CACHE"
ON = "1", "on", "true", "yes"  # values of that variable which name no folder
OFF = "", "0", "false", "no", "none", "off"
MAX_BYTES = 10**9
SUFFIX = ".jaxlearn-program"  # the folder may hold the user's files too, which are never touched
DIGEST_BYTES = hashlib.sha256().digest_size


def enable_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled programs in this folder, or by default in the platform's cache folder.

    The cache is on without this call. It sets the environment variable JAXLEARN_CACHE, so processes that this one
    starts later use the folder too. The files are code, so a folder that others can write to is not used.

    >>> import jaxlearn as jl
    >>> jl.enable_cache("~/programs")  # doctest: +SKIP
    """
    if folder is None:
        folder = _named_folder() or _default_folder()  # so a cache that was turned off is turned on
    chosen = Path(folder).expanduser().absolute()
    os.environ[VARIABLE] = str(chosen)
    if _usable_folder() is None:
        warn(f"{chosen} will keep no programs: it must be a folder that you own, and that only you can write to")


def is_writable() -> bool:
    folder = _usable_folder()
    return folder is not None and os.access(folder, os.W_OK)


def read(key: str) -> bytes | None:
    """The contents of an entry, or None if it is missing, damaged or somebody else's."""
    if (folder := _usable_folder()) is None:
        return None
    path = folder / (key + SUFFIX)
    try:
        with path.open("rb") as file:
            # The open file is checked too, since whoever can write to a parent could swap the whole folder.
            is_private = _is_private(os.fstat(file.fileno()))
            digest = file.read(DIGEST_BYTES)
            contents = file.read()
    except OSError:
        return None
    if not is_private or digest != _digest(key, contents):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the time of its last use
    return contents


def write(key: str, contents: bytes) -> None:
    if (folder := _usable_folder()) is None:
        return
    with contextlib.suppress(OSError):
        # Readers see a whole entry or none. A draft that a killed process leaves behind is pruned like an entry.
        descriptor, draft = tempfile.mkstemp(SUFFIX, dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, contents) + contents)
            os.replace(draft, folder / (key + SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
        _prune(folder)


def _prune(folder: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = []
    for entry in os.scandir(folder):
        if entry.name.endswith(SUFFIX):
            with contextlib.suppress(FileNotFoundError):  # another process is pruning too
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MAX_BYTES:
            Path(path).unlink(missing_ok=True)


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _default_folder() -> Path:
    return platformdirs.user_cache_path("jaxlearn", appauthor=False)


def _named_folder() -> Path | None:
    """None if the cache is turned off."""
    if (name := os.environ.get(VARIABLE, "on")).strip().lower() in ON:
        return _default_folder()
    return None if name.strip().lower() in OFF else Path(os.path.expanduser(name))


def _usable_folder() -> Path | None:
    with contextlib.suppress(OSError, RuntimeError):  # the second if the user has no home
        if (folder := _named_folder()) is not None:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            return folder if _is_private(folder.stat()) else None
    return None


def _is_private(status: os.stat_result) -> bool:
    """Windows has no such modes, and keeps a user's cache folder private by its access lists."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
