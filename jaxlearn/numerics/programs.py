"""Compiling programs, and moving arrays to and from them."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array

from jaxlearn.numerics import hardware, matvecs, retention, storage
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.executables import CompilerOptions, Program, type_of
from jaxlearn.numerics.factorizations import load_lapack, without_deadlock
from jaxlearn.numerics.identities import is_named_in_library
from jaxlearn.numerics.trees import Result, Static, Tree, constant, is_traced

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_limiting_blas = threading.Lock()  # the limit belongs to the process, so overlapping changes would not be undone


def is_transformed() -> bool:
    """Whether the caller runs under `jit`, `vmap`, `grad` or the like."""
    state = get_opaque_trace_state()
    with jax.core.eval_context():
        return state != get_opaque_trace_state()


def without_derivatives(compute: Callable[[], Result]) -> Result:
    """compute(), with no derivatives in the arrays that it closes over. So it may hold loops that have none."""
    return constant(eqx.filter_closure_convert(compute))() if is_transformed() else compute()


def may_hide_tracers(tree: object) -> bool:
    """A user's function may close over tracers, which are then no leaves of the tree."""
    return retention.holds_code(Static.split(tree)[0])


def apart_from_transformation(program: Callable[..., Result], *args: object) -> Result:
    """program(*args), with no derivatives. Under a `grad` with no `jit` around it, that leaves concrete arrays. The
    program is then an outermost one, which gets its compiler options and is kept on disk."""
    args = constant(args)
    is_concrete = not is_traced(args) and not may_hide_tracers(args)
    with jax.core.eval_context() if is_concrete else contextlib.nullcontext():
        return program(*args)


class _Kind(NamedTuple):
    """What decides how an outermost program is compiled."""

    x64: bool
    in_float32: bool
    is_small: bool
    is_shared: bool  # among processes
    on_accelerator: bool


def _kind_of(arrays: list[Array], is_heavy: Callable[[], bool]) -> _Kind:
    largest = max(arrays, key=lambda array: array.size, default=np.zeros(0))
    return _Kind(
        x64=jax.enable_x64.value,
        in_float32=largest.dtype == np.float32,
        is_small=storage.fits_in_cache(largest.size) and not is_heavy(),
        is_shared=jax.process_count() > 1,
        on_accelerator=hardware.on_accelerator(),
    )


def _compiler_options(kind: _Kind) -> CompilerOptions:
    """Options that the user has set in XLA_FLAGS take precedence."""
    options = {} if kind.on_accelerator else _cpu_options(kind)
    if kind.on_accelerator and kind.is_shared:
        # Every process must take the same branches, so their sums must agree exactly. A GPU's scatter-adds do not.
        options["xla_gpu_exclude_nondeterministic_ops"] = True
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def _cpu_options(kind: _Kind) -> CompilerOptions:
    """With these a CPU compiles in half the time, and runs as fast."""
    options: CompilerOptions = {"xla_backend_optimization_level": 1}
    in_float64 = kind.x64 and not kind.in_float32
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    if in_float64:  # YNNPACK's sums take three times as long as XLA's own, or more
        options["xla_cpu_experimental_ynn_fusion_type"] = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    # This pass splits every sum into three kernels, for accuracy. float64 needs only `linalg.total`'s blocks.
    passes = ["tree_reduction_rewriter"] * in_float64
    if kind.is_small:  # waking threads would take longer than the work that they share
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


def _is_debugging() -> bool:
    return bool(jax.config.jax_disable_jit or jax.debug_nans.value or jax.debug_infs.value)  # type: ignore[attr-defined]


def compiled(fn: Callable[..., Result], is_heavy: Callable[..., bool] = lambda *args: False) -> Callable[..., Result]:
    """`jit` over any positional arguments: arrays are traced, and other leaves are static. Unlike
    `equinox.filter_jit`, it does not wait for the result.

    Products, those in users' functions too, get the highest precision: TF32 is too coarse for a certificate. On
    small arrays the program keeps to one thread, unless `is_heavy` of its arguments.
    """

    def of_arrays(static: Static[tuple[object, ...]]) -> Callable[[list[Array]], tuple[Static[Result], list[Array]]]:
        def program(arrays: list[Array]) -> tuple[Static[Result], list[Array]]:
            with tracing_settings():
                return without_deadlock(lambda arrays: Static.split(fn(*static.join(arrays))), arrays)

        program.__name__ = fn.__name__  # for profiles and compilation logs
        return program

    def made(static: Static[tuple[object, ...]], kind: _Kind | None) -> Callable[..., tuple[Static, list[Array]]]:
        if kind is None:
            return jax.jit(of_arrays(static))
        known_by = (fn.__module__, fn.__qualname__, static) if is_named_in_library(fn) else None
        return Program(matvecs.with_fast_matvecs(of_arrays(static)), known_by, _compiler_options(kind))

    @functools.wraps(fn)
    def call(*args: object) -> Result:
        static, arrays = Static.split(args)
        # Only the outermost program is compiled by itself. JAX's debugging modes need `jit`.
        if is_transformed() or _is_debugging():
            program = retention.retained(made, static, None, tuple(array.shape for array in arrays))
        else:
            kind = _kind_of(arrays, lambda: is_heavy(*args))
            program = retention.retained(made, static, kind, tuple(map(type_of, arrays)))
        result, arrays = program(arrays)
        return result.join(arrays)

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
def _blas() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    load_lapack()  # the controller knows only the libraries that are loaded
    return ThreadpoolController().select(user_api="blas")


def fetch(tree: Tree) -> Tree:
    """On the host, bring results into NumPy. What is not fetched stays on the device for the next compiled piece."""
    if is_traced(tree):
        return tree
    for leaf in jax.tree.leaves(tree):  # so that there is one wait for them all
        if isinstance(leaf, jax.Array) and leaf.is_fully_addressable:
            leaf.copy_to_host_async()
    return jax.tree.map(_fetch_leaf, jax.block_until_ready(tree))  # Ctrl-C can interrupt this wait, but not NumPy's


def in_callers_precision(fn: Callable[[Numbers], Array], array: Numbers) -> Numbers:
    """fn(array). On the host a NumPy array gives NumPy in float64. Otherwise JAX's own precision is kept."""
    if is_transformed() or isinstance(array, jax.Array):
        return fn(array)
    with in_float64():
        return fetch(fn(array.astype(float)))


def _fetch_leaf(leaf: object) -> object:
    if not isinstance(leaf, jax.Array):
        return leaf
    return np.asarray(leaf) if leaf.is_fully_addressable or leaf.is_fully_replicated else process_allgather(leaf, True)
