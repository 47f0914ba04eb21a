"""The programs on disk: what a later process finds there, and what never gets there."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.numerics import cache, executables, keys
from jaxlearn.numerics.identities import identity_of
from jaxlearn.numerics.linalg import largest
from jaxlearn.numerics.programs import compiled
from jaxlearn.penalties import flat, structured

X = np.array([1.0, -3.0, 2.0], np.float32)
SECRET = np.array([0.123456, 7.654321, 3.141592], np.float32)
SCRIPT = """
import json, sys
import jax, jax.numpy as jnp, numpy as np
import jaxlearn as jl

events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **details: events.append(event))
settings = dict(jax.config.values)
X, y = np.array([[-1.0], [1.0], [-1.0], [1.0]]), np.array([-2.0, 2.0, -2.0, 2.0])
lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
jl.cross_validate(lasso, X, y, cv=2, groups=[0, 0, 1, 1])
found = {"coef": jl.path(lasso, X, y, [0.5]).coef.item(), "events": len(events)}
found["imported"] = sorted({"sklearn", "pandas", "optax", "matplotlib"} & set(sys.modules))

events.clear()
factors = np.full(2, float(sys.argv[1]))
loss = jl.losses.Custom(lambda y, z: jnp.sum(factors * (y - z) ** 2) / 4, convex=True)
found["custom"] = jl.path(jl.Objective(loss, jl.penalties.L1()), X, y, [0.5]).coef.item()
found["compiled"] = sum("backend_compile" in event for event in events)
found["changed"] = [name for name, value in settings.items() if jax.config.values[name] != value]
print(json.dumps(found))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXLEARN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(folder, compilations):
    """Whether a program that no memory holds has to be compiled."""

    def run(*arguments, fn=largest, expected=3):
        compilations.clear()
        assert_allclose(compiled(fn)(*arguments or [X]), expected, rtol=1e-6)
        return bool(compilations)

    return run


def apply(fn, x):
    return fn(x)


def stored(folder):
    return b"".join(file.read_bytes() for file in folder.iterdir())


@pytest.mark.slow
def test_a_later_process_neither_traces_nor_compiles_by_default(tmp_path):
    settings = {name: value for name, value in os.environ.items() if "CACHE" not in name} | {"HOME": str(tmp_path)}
    first, later = (
        json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, factor], env=settings)) for factor in "12"
    )
    assert first["events"] > 0 < first["compiled"]
    assert later["events"] == later["compiled"] == 0
    assert first["imported"] == later["imported"] == first["changed"] == []
    assert_allclose([first["coef"], later["coef"], first["custom"], later["custom"]], [1.5, 1.5, 1.5, 1.75], rtol=1e-6)
    assert all(file.stat().st_mode & 0o077 == 0 for file in next(tmp_path.rglob("jaxlearn")).glob("**/*"))


def test_a_program_is_found_only_for_its_own_types_and_settings(compiles, monkeypatch):
    assert compiles()
    assert not compiles()
    assert compiles(X[:2])
    with jax.enable_x64(True):
        assert compiles(X.astype(float))
    with jax.default_device(jax.devices()[1]):
        assert compiles()
        assert not compiles()
        assert compiled(largest)(X).device == jax.devices()[1]
    monkeypatch.setattr(keys, "_processor", lambda: "another")
    assert compiles()
    monkeypatch.setenv("XLA_FLAGS", os.environ["XLA_FLAGS"] + " ")
    assert compiles()
    monkeypatch.setattr(jax, "__version__", "99")
    assert compiles()


def test_a_process_whose_source_has_changed_on_disk_stores_nothing(compiles, monkeypatch):
    assert compiles()
    monkeypatch.setattr(keys, "_IMPORTED_SOURCE", b"before the upgrade")
    assert compiles()
    assert compiles()
    monkeypatch.setattr(keys, "_sources", lambda folder: [(folder / "deleted.py").read_bytes()])
    assert compiles()


def test_a_program_on_a_mesh_is_kept(compiles):
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[::-1], "rows"), jax.P("rows"))
    spread = jax.device_put(np.arange(4, dtype=np.float32), sharding)
    assert compiles(spread)
    assert not compiles(spread)


def test_a_users_function_is_known_by_what_it_computes(compiles):
    assert compiles(lambda x: x.sum() + 3, X, fn=apply)
    assert not compiles(lambda x: x.sum() + 3, X, fn=apply)
    assert compiles(lambda x: x.sum() + 4, X, fn=apply, expected=4)
    assert compiles(lambda x: x.max() + 4, X, fn=apply, expected=6)


def test_a_function_that_reads_another_argument_is_another_program(compiles):
    assert compiles(lambda pair: 2 * pair[0], (X, SECRET), fn=apply, expected=2 * X)
    assert compiles(lambda pair: 2 * pair[1], (X, SECRET), fn=apply, expected=2 * SECRET)


def test_a_patched_class_is_a_users_code(compiles, monkeypatch):
    penalty = flat.Elastic(*np.ones((2, 3), np.float32), X - 9, X + 9)
    arguments = penalty, X, np.float32(1)
    assert compiles(*arguments, fn=structured._value.__wrapped__, expected=13)
    monkeypatch.setattr(flat.Elastic, "value", lambda self, x, lam: 42 * lam)
    assert compiles(*arguments, fn=structured._value.__wrapped__, expected=42)


def test_the_librarys_own_classes_are_known_by_name():
    classes = [
        kind for name in ("losses", "penalties", "kernels", "solvers") for kind in vars(getattr(jl, name)).values()
    ]
    assert all(identity_of(kind) for kind in [*classes, jl.Plan, jl.Objective, jl.Fit] if isinstance(kind, type))


def test_a_loaded_programs_arrays_are_like_any_others(compiles):
    assert compiles()
    loaded = compiled(largest)(X)
    assert jax.typeof(loaded) == jax.typeof(jnp.float32(3))
    assert jax.grad(jnp.square)(loaded) == 6


@pytest.mark.parametrize("wrap", [lambda fn: fn, jax.jit, lambda fn: jax.jit(lambda x: 1 * jax.jit(fn)(x))])
def test_an_array_that_a_function_closes_over_is_an_argument(wrap, compiles, folder):
    assert compiles(wrap(lambda x: x @ SECRET), X, fn=apply, expected=X @ SECRET)
    assert not compiles(wrap(lambda x: x @ (2 * SECRET)), X, fn=apply, expected=2 * X @ SECRET)
    assert SECRET[1].tobytes() not in stored(folder)


def test_that_array_may_lie_on_another_device(compiles):
    elsewhere, x = jax.device_put(SECRET, jax.devices()[2]), jax.device_put(X, jax.devices()[1])
    assert compiles(lambda x: x @ elsewhere, x, fn=apply, expected=X @ SECRET)


def test_a_program_that_hides_an_array_or_calls_python_is_not_stored(compiles, folder):
    def hidden(x):
        return jax.lax.fori_loop(0, 1, jax.jit(lambda _, x: x * SECRET), x)

    assert compiles(hidden, X, fn=apply, expected=X * SECRET)
    assert compiles(lambda x: jax.pure_callback(np.abs, x, x), X, fn=apply, expected=abs(X))
    assert not stored(folder)


@pytest.mark.slow
def test_fits_leave_none_of_their_data_on_disk(folder):
    rng, secret = np.random.default_rng(0), SECRET.astype(float) * np.pi
    frame = pd.DataFrame(rng.normal(size=(30, 3)), columns=["hush a", "hush b", "hush c"])
    labels = np.where(rng.random(30) < 0.5, "hush yes", "hush no")
    robust = jl.losses.Custom(jax.jit(lambda y, z: jnp.sum(secret * jnp.logaddexp(z - y, y - z))), convex=True)
    groups = jl.penalties.GroupLasso(["hush g", "hush g", "hush h"], weights=secret[:2])
    jax.clear_caches()
    jl.path(
        jl.Objective(robust, jl.penalties.L1(secret)), frame, frame["hush a"], [0.1], sample_weight=secret.repeat(10)
    )
    classifier = jl.Objective(jl.losses.Logistic(positive="hush no"), groups)
    assert jl.cross_validate(classifier, frame, labels, cv=2, n_lams=3).path.df.max() > 0
    assert sum(file.stat().st_size > 200_000 for file in folder.iterdir()) >= 2  # both main programs
    for telltale in b"hush", *(number.tobytes() for number in (*secret, *frame.iloc[0].to_numpy())):
        assert telltale not in stored(folder)


def test_a_program_from_jaxs_own_cache_does_not_spoil_an_entry(compiles, monkeypatch, folder):
    monkeypatch.setenv("JAXLEARN_CACHE", "off")
    compiles(X[1:])
    monkeypatch.setenv("JAXLEARN_CACHE", str(folder))
    assert compiles(X[1:])
    assert not compiles(X[1:])


@pytest.mark.parametrize("damage", [lambda old: old[:100], lambda old: b"", lambda old: old[:-9] + b"!" + old[-8:]])
def test_a_damaged_entry_is_replaced(damage, compiles, folder):
    compiles()
    (file,) = folder.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert compiles()
    assert not compiles()


def test_an_entry_under_another_key_or_that_cannot_load_is_a_miss(compiles, folder, monkeypatch):
    cache.write("one", b"contents")
    (folder / f"one{cache.SUFFIX}").rename(folder / f"two{cache.SUFFIX}")
    assert cache.read("two") is None
    compiles()
    monkeypatch.setattr(executables, "deserialize_and_load", None)
    assert compiles()


def test_a_folder_that_is_deleted_full_or_no_folder_costs_only_a_compilation(compiles, folder, monkeypatch):
    compiles()
    next(folder.iterdir()).unlink()
    folder.rmdir()
    assert compiles()
    assert not compiles()

    def fail(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    assert compiles(X[:2])
    (file,) = folder.iterdir()  # and no draft
    monkeypatch.setenv("JAXLEARN_CACHE", str(file / "beneath"))
    assert compiles()


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_what_others_can_write_to_is_ignored(mode, compiles, folder):
    compiles()
    next(folder.iterdir()).chmod(mode)
    assert compiles()
    folder.chmod(mode)
    assert compiles()
    assert compiles(X[:2])
    assert len(list(folder.iterdir())) == 1
    with pytest.warns(UserWarning, match="only you can write to"):
        jl.enable_cache(folder)


def test_the_entries_that_were_used_longest_ago_are_dropped(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for age, key in enumerate("cba"):
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}{cache.SUFFIX}", (1000 - age,) * 2)
    (folder / "notes.txt").write_bytes(bytes(9000))
    cache.read("a")
    cache.write("d", bytes(1000))
    assert sorted(file.stem for file in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_the_cache_can_be_turned_off_and_moved(compiles, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setenv("JAXLEARN_CACHE", "Off")
    assert compiles()
    assert not list(folder.parent.iterdir())
    jl.enable_cache("moved")
    assert os.environ["JAXLEARN_CACHE"] == str(folder.parent / "moved")  # which workers inherit
    assert compiles()
    assert not compiles()


def test_a_program_may_take_a_key(compiles):
    key = jax.random.key(1)
    expected = jax.random.uniform(key)
    assert compiles(jax.random.uniform, key, fn=apply, expected=expected)
    assert not compiles(jax.random.uniform, key, fn=apply, expected=expected)
