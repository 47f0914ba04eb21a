"""How many compiled programs stay in memory.

A fit of a new shape or model takes about seven programs. Together they hold some 40 MB, and hundreds of the 65,530
memory maps that Linux usually allows a process. The programs that were used longest ago are dropped.
"""

import functools
import re
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax

from jaxlearn.numerics.trees import Result, Static, Tree

MAX_PROGRAMS = 192
MAX_USERS_PROGRAMS = 96
_CODE = re.compile(r"Partial\[| at 0x|<locals>")  # how a pytree shows a wrapped function, an object or a local class


def retained(make: Callable[..., Result], static: Static[Tree], kind: Hashable, shapes: Hashable) -> Result:
    """make(static, kind), cached for each set of shapes, since `jit` cannot drop the program of one shape alone.

    A user's function is static, and a loop may make a new one for every fit. Such programs get a separate cache.
    """
    return (_users_programs if holds_code(static) else _usual_programs)(make, static, kind, shapes)


def _made(make: Callable[..., Any], static: Hashable, kind: Hashable, shapes: Hashable) -> Any:
    return make(static, kind)


_usual_programs = functools.lru_cache(MAX_PROGRAMS)(_made)
_users_programs = functools.lru_cache(MAX_USERS_PROGRAMS)(_made)


@functools.lru_cache(MAX_USERS_PROGRAMS)
def holds_code(static: Static[object]) -> bool:
    has_function = any(map(callable, static.others)) or bool(_CODE.search(repr(static.structure)))
    return has_function or _is_foreign(static.structure)


def _is_foreign(structure: jax.tree_util.PyTreeDef) -> bool:
    """Whether a pytree has a module or a callable of a user's own class."""
    kind = (structure.node_data() or (object,))[0]
    is_users = issubclass(kind, eqx.Module | Callable) and not kind.__module__.startswith("jaxlearn.")
    return is_users or any(map(_is_foreign, structure.children()))


def forget_users_programs() -> None:
    _users_programs.cache_clear()
