import gc
import os
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import HealthCheck, settings
from jax.extend.backend import get_backend
from threadpoolctl import threadpool_limits

from jaxlearn.numerics import storage
from tests.marks import UNCONVERGED

# The tests' problems are tiny, so compiling is nearly all of their time, and these flags cut it to a fifth. The quick
# start runs with XLA's defaults, and so do all tests under `XLA_FLAGS= make test`.
FAST_COMPILING = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
FAST_COMPILING += " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
os.environ.setdefault("XLA_FLAGS", FAST_COMPILING)

jax.config.update("jax_num_cpu_devices", 4)  # for meshes
jax.config.update("jax_traceback_in_locations_limit", 0)  # they take a tenth of the time to lower a program

os.environ["JAXLEARN_CACHE"] = "off"  # until `programs_on_disk` names a folder

gc.set_threshold(50_000)  # tracing makes many objects that last
matplotlib.use("Agg")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:  # an example that sets max_iter cuts its run short on purpose
        if isinstance(item, pytest.DoctestItem) and any("max_iter=" in line.source for line in item.dtest.examples):
            item.add_marker(UNCONVERGED)
    # The modules that make JAX forget its programs come last, so that the others can share theirs.
    forgetful = {item.path for item in items if is_apart(item) or "programs" in getattr(item, "fixturenames", ())}
    items.sort(key=lambda item: item.path in forgetful)


def is_apart(node):
    return getattr(getattr(node, "module", None), "OWN_PROGRAMS", False)


def lacks_maps():
    """The tests' own `jit`s keep their programs, and XLA crashes once those use up the maps that Linux allows."""
    limit = Path("/proc/sys/vm/max_map_count")
    return limit.exists() and Path("/proc/self/maps").read_bytes().count(b"\n") > 0.61 * int(limit.read_text())


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def stays_sparse(monkeypatch):
    """Tables as small as the tests' would be made dense."""
    monkeypatch.setattr(storage, "stays_sparse", lambda shape, entries: True)


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def programs():
    """A function that gives the text of every program that has been run since, as XLA compiled it."""
    jax.clear_caches()
    gc.collect()
    return lambda: [program.hlo_modules()[0].to_string() for program in get_backend().live_executables()]


@pytest.fixture(autouse=True, scope="module")
def forget_programs(request):
    """Modules share their programs, except those that change the choices that a program holds."""
    if is_apart(request) or lacks_maps():
        jax.clear_caches()
    yield
    if is_apart(request):
        jax.clear_caches()


@pytest.fixture(autouse=True)
def room_for_programs(request):
    """The slow tests' own `jit`s can use up the maps. A test that counts compilations must lose no program midway."""
    if (request.node.get_closest_marker("slow") or "compilations" in request.fixturenames) and lacks_maps():
        jax.clear_caches()


@pytest.fixture(autouse=True, scope="session")
def programs_on_disk(tmp_path_factory, worker_id):
    """What one worker has compiled, the others can load. JAX's own cache is for the tests' `jit`s."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder if worker_id == "master" else folder.parent
    os.environ["JAXLEARN_CACHE"] = str(folder / "programs")
    jax.config.update("jax_compilation_cache_dir", str(folder / "jit"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(autouse=True)
def no_stale_programs(request):
    """A program's key cannot see a patch of the library. And a test that counts compilations must see them all."""
    with pytest.MonkeyPatch.context() as patch:
        if is_apart(request) or {"monkeypatch", "compilations", "programs"} & set(request.fixturenames):
            patch.setenv("JAXLEARN_CACHE", "off")
        yield


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """The tests run side by side, and idle BLAS threads spin."""
    with threadpool_limits(1):
        yield
