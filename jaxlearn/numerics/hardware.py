"""The device that JAX computes on, and the sizes that suit it."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
from jax.extend.backend import get_default_device
from jax.sharding import Mesh

from jaxlearn.numerics.trees import device_arrays

CPU_BYTES = 1 << 32  # the memory that the library's budgets are written for
MAX_MEMORY_FACTOR = 16
WITHOUT_FLOAT64 = "metal", "mps", "tpu"
CGROUP_LIMITS = {"": ("sys/fs/cgroup", "memory.max"), "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes")}


def device() -> jax.Device:
    return get_default_device()


def beside(X: object) -> contextlib.AbstractContextManager[object]:
    """Compute on the device of X, if it is a JAX array that was put on one."""
    if isinstance(X, jax.Array) and device_arrays(X) and X.committed and not mesh_of(X):
        return jax.default_device(X.device)
    return contextlib.nullcontext()


def platform() -> str:
    return str(device().platform)


def on_accelerator() -> bool:
    """Whether the device is not a CPU. A product then costs little beside a round trip to the host."""
    return platform() != "cpu"


def has_float64() -> bool:
    return platform().lower() not in WITHOUT_FLOAT64


def require_float64() -> None:
    if not has_float64():
        raise ValueError(
            f"this call certifies in float64, which a {platform()} device lacks. Run it on the CPU, within "
            "jax.default_device(jax.devices('cpu')[0]); or in float32, by calling path or cross_validate under jax.jit."
        )


@functools.cache
def cores() -> int:
    """The number of cores that this process may use."""
    import joblib

    return joblib.cpu_count()


@functools.cache
def host_bytes() -> int:
    """The memory that this process may use."""
    import psutil

    return min([int(psutil.virtual_memory().total), *cgroup_limits(Path("/"))])


def working_bytes() -> float:
    """scikit-learn's `working_memory`. Until that library is imported, only its environment variable can set it."""
    if "sklearn" not in sys.modules:
        return int(os.environ.get("SKLEARN_WORKING_MEMORY", 1024)) * 2**20
    import sklearn

    return sklearn.get_config()["working_memory"] * 2**20


def cgroup_limits(root: Path) -> Iterator[int]:
    """The limits on memory of this process's cgroup and of those above it, as a container or a scheduler sets them."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers in CGROUP_LIMITS:
            (mount, file), group = CGROUP_LIMITS[controllers], Path(name.lstrip("/"))
            for folder in group, *group.parents:  # in a container, the mount itself is the process's group
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((root / mount / folder / file).read_text())


def memory_factor() -> int:
    """The factor on every budget of memory."""
    if not on_accelerator():
        return 1
    return int(min(max((device().memory_stats() or {}).get("bytes_limit", 0) // CPU_BYTES, 1), MAX_MEMORY_FACTOR))


def mesh_of(tree: object) -> Mesh | None:
    """The mesh of any array that lies on several devices, or None."""
    for leaf in device_arrays(tree):
        if leaf.sharding.num_devices > 1:
            return leaf.sharding.mesh  # type: ignore[attr-defined]
    return None
