"""Compiling programs, and moving arrays to and from them."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array
from threadpoolctl import ThreadpoolController

from jaxlearn.numerics import cache, hardware, retention, storage, streams
from jaxlearn.numerics.factorizations import without_deadlock
from jaxlearn.numerics.trees import PyTree, Static, is_traced

Result = TypeVar("Result")
_limiting_blas = threading.Lock()  # the limit belongs to the process, so overlapping changes would not be undone


def is_transformed() -> bool:
    """Whether the caller runs under `jit`, `vmap`, `grad` or the like."""
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state != get_opaque_trace_state()


class _Kind(NamedTuple):
    """What decides how an outermost program is compiled."""

    x64: bool
    in_float32: bool
    is_small: bool
    is_shared: bool  # among processes
    on_accelerator: bool
    shapes: tuple[Any, ...] | None  # of its arrays, if it is to be kept on disk


def _compiler_options(kind: _Kind) -> dict[str, Any]:
    """Options that the user has set in XLA_FLAGS take precedence."""
    options = _accelerator_options(kind) if kind.on_accelerator else _cpu_options(kind)
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def _accelerator_options(kind: _Kind) -> dict[str, Any]:
    # Every process must take the same branches, so their sums must agree exactly. A GPU's scatter-adds do not.
    return {"xla_gpu_exclude_nondeterministic_ops": True} if kind.is_shared else {}


def _cpu_options(kind: _Kind) -> dict[str, Any]:
    """With these a CPU compiles in half the time, and runs as fast."""
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    in_float64 = kind.x64 and not kind.in_float32
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    if jax.__version_info__ < (0, 11) and in_float64:  # YNNPACK's sums take three times as long as XLA's own
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    # This pass splits every sum into three kernels, for accuracy. float64 needs only `linalg.total`'s blocks.
    passes = ["tree_reduction_rewriter"] * in_float64
    if kind.is_small:  # threads take longer to wake than its loops and products take to run
        passes.append("cpu-parallel-task-assigner")
        options["xla_cpu_multi_thread_eigen"] = False
    if passes:
        options["xla_disable_hlo_passes"] = ",".join(passes)
    return options


@contextlib.contextmanager
def tracing_settings() -> Iterator[None]:
    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield


def compiled(fn: Callable[..., Result], is_heavy: Callable[..., bool] = lambda *args: False) -> Callable[..., Result]:
    """`jit` over any positional arguments: arrays are traced, and other leaves are static. Unlike
    `equinox.filter_jit`, it does not wait for the result.

    Products, those in users' functions too, get the highest precision: TF32 is too coarse for a certificate. On
    small arrays the program keeps to one thread, unless `is_heavy` of its arguments.
    """

    def jitted_for(static: Static, kind: _Kind | None) -> streams.Program:
        def program(arrays: list[Array]) -> tuple[Static, list[Array]]:
            with tracing_settings():
                return without_deadlock(lambda arrays: Static.split(fn(*static.join(arrays))), arrays)

        program.__name__ = fn.__name__  # for profiles and compilation logs
        options = kind and _compiler_options(kind)
        identity = fn.__module__, fn.__qualname__, static
        kept = cache.kept(program, identity, kind.shapes, options) if kind and kind.shapes else None
        return kept or streams.Program(jax.jit(program, compiler_options=options))

    @functools.wraps(fn)
    def call(*args: Any) -> Any:
        (static, arrays), kind = Static.split(args), None
        if not is_transformed():  # only the outermost program may have options
            largest = max(arrays, key=lambda array: array.size, default=np.zeros(0))
            is_small = storage.fits_in_cache(largest.size) and not is_heavy(*args)
            is_kept = cache.is_enabled() and hardware.mesh_of(arrays) is None
            shapes = (
                tuple((array.shape, array.dtype, getattr(array, "weak_type", False)) for array in arrays)
                if is_kept
                else None
            )
            place = jax.process_count() > 1, hardware.on_accelerator()
            kind = _Kind(jax.enable_x64.value, largest.dtype == np.float32, is_small, *place, shapes)
        program = retention.retained(jitted_for, static, kind, tuple(array.shape for array in arrays))
        static, arrays = streams.start(program, arrays)
        return static.join(arrays)

    return call


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """JAX's and NumPy's settings for host code.

    Overflow and 0 / 0 are part of the method: masks and statuses deal with them.
    """
    hardware.require_float64()
    with (
        jax.enable_x64(True),
        jax.set_mesh(None),
        np.errstate(all="ignore"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """XLA's factorizations on a CPU call BLAS, whose own threads would spin beside XLA's."""
    with contextlib.ExitStack() as stack:
        if _limiting_blas.acquire(blocking=False):
            stack.callback(_limiting_blas.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def fetch(tree: PyTree) -> PyTree:
    """On the host, bring results into NumPy. What is not fetched stays on the device for the next compiled piece."""
    if is_traced(tree):
        return tree
    for leaf in jax.tree.leaves(tree):  # so that there is one wait for them all
        if isinstance(leaf, jax.Array) and leaf.is_fully_addressable:
            leaf.copy_to_host_async()
    return jax.tree.map(_fetch_leaf, jax.block_until_ready(tree))  # this wait takes Ctrl-C, and NumPy's does not


def _fetch_leaf(leaf: Any) -> Any:
    if not isinstance(leaf, jax.Array):
        return leaf
    return np.asarray(leaf) if leaf.is_fully_addressable or leaf.is_fully_replicated else process_allgather(leaf, True)
