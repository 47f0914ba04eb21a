"""The device that JAX computes on, and the sizes that suit it."""

from typing import Any

import jax
from jax.extend.backend import get_default_device

CPU_BYTES = 1 << 32  # the memory that the library's budgets are written for
MOST_ROOM = 16  # the host keeps its books on the same lanes


def device() -> Any:
    return get_default_device()


def platform() -> str:
    return str(device().platform)


def on_accelerator() -> bool:
    """There a product costs little beside a round trip to the host."""
    return platform() != "cpu"


def room() -> int:
    """The factor on every budget of memory."""
    if not on_accelerator():
        return 1
    return int(min(max((device().memory_stats() or {}).get("bytes_limit", 0) // CPU_BYTES, 1), MOST_ROOM))


def mesh_of(tree: Any) -> Any:
    """The mesh of any array that lies on several devices, or None."""
    for leaf in jax.tree.leaves(tree):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.sharding.num_devices > 1:
            return leaf.sharding.mesh  # type: ignore[attr-defined]
    return None
