"""Knowing a program in a later process without tracing it: by its function's name and its static arguments."""

import functools
import inspect
import io
import pickle
import sys
from typing import Any, NamedTuple

import numpy as np

PACKAGES = "jaxlearn", "jax", "jaxlib", "equinox", "numpy"  # a key covers their code by a digest or a version
Value = str | bytes | int | float | np.generic


class Identity(NamedTuple):
    """The bytes that stand for a program in every process, and the plain values in them.

    Those values may be a user's, such as the labels that a loss declares. So `dumps` writes only their places.
    """

    name: bytes
    values: list[object]

    def dumps(self, thing: object) -> bytes:
        places = {(type(value), repr(value)): place for place, value in enumerate(self.values)}

        class WithoutValues(pickle.Pickler):
            def persistent_id(self, part: object) -> str | None:
                place = places.get((type(part), repr(part))) if isinstance(part, Value) else None
                return None if place is None else str(place)

        WithoutValues(file := io.BytesIO()).dump(thing)
        return file.getvalue()

    def loads(self, pickled: bytes) -> Any:
        values = self.values

        class WithValues(pickle.Unpickler):
            def persistent_load(self, place: str) -> object:
                return values[int(place)]

        return WithValues(io.BytesIO(pickled)).load()


def identity_of(thing: object) -> Identity | None:
    """None if the thing holds a user's code, which may change under the same name, or such a thing as a device."""
    pickler = _LibraryPickler(file := io.BytesIO())
    try:
        pickler.dump(thing)
    except (pickle.PicklingError, TypeError):
        return None
    return Identity(file.getvalue(), pickler.values)


def is_named_in_library(code: object) -> bool:
    """A lambda or a local function has "<" in its name, and may close over anything."""
    package = str(getattr(code, "__module__", "builtins")).partition(".")[0]
    return package in (*PACKAGES, "builtins", "copyreg") and "<" not in getattr(code, "__qualname__", "")


class _LibraryPickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # equal things then give equal bytes, whichever parts of them are shared
        self.values: list[object] = []
        self._is_patched = functools.cache(_is_patched)

    def persistent_id(self, thing: object) -> None:
        if isinstance(thing, Value):
            self.values.append(thing)

    def reducer_override(self, thing: object) -> Any:
        if not is_named_in_library(thing) or (isinstance(thing, type) and any(map(self._is_patched, thing.__mro__))):
            raise pickle.PicklingError
        return NotImplemented


def _is_patched(kind: type) -> bool:
    """Whether a user has put a method of their own into one of the library's classes."""
    if not kind.__module__.startswith("jaxlearn."):
        return False
    methods = (getattr(member, "fget", member) for member in vars(kind).values())
    homes = {method.__globals__.get("__name__", "jaxlearn") for method in methods if inspect.isfunction(method)}
    known = {*PACKAGES, *sys.stdlib_module_names, f"namedtuple_{kind.__name__}"}
    return any(home.partition(".")[0] not in known for home in homes)
