"""What cannot fit is refused at once, and what is small in truth stays small."""

import functools
import gc
import tracemalloc
import weakref

import jax
import numpy as np
import psutil
import pytest
from jax.extend.backend import get_backend
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.model_selection import LeaveOneOut

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.numerics import hardware, programs, retention
from tests.oracles import table

LASSO, CLASSES = (jl.Objective(loss, penalties.L1()) for loss in (losses.Squared(), losses.Multinomial()))
X, Y = table(0, 50_000, 5)
REFUSED = {
    "an ID": (lambda: jl.path(CLASSES, X[:2000], np.arange(2000)), "2,000 classes for 2,000 rows: is it an ID"),
    "a count of folds": (lambda: jl.cross_validate(LASSO, X, Y, cv=50_000), "50,000 folds: use fewer, or cv='loo'"),
    "a splitter": (lambda: jl.cross_validate(LASSO, X, Y, cv=LeaveOneOut()), "50,000 folds"),
    "lambdas": (lambda: jl.path(LASSO, X[:60], Y[:60], n_lams=10**7), "10,000,000 lambdas"),
    "an estimator": (lambda: jl.estimators.LassoCV(alphas=10**7).fit(X[:60], Y[:60]), "10,000,000 lambdas"),
}


@pytest.mark.parametrize(("call", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_a_slip_is_refused_before_anything_is_made(call, cause, compilations):
    with pytest.raises(ValueError, match=f"needs at least [\\d,.]+ GB.* the limit is 1.07 GB.*{cause}"):
        call()
    assert not compilations


@pytest.mark.parametrize("count", [10_000, 2000])
def test_thousands_of_classes_are_refused_before_their_arrays_are_made(count):
    objective, table, labels = jl.Objective(losses.Multinomial()), np.ones((20_000, 2)), np.arange(20_000) % count
    tracemalloc.start()
    for fit in jl.path, jl.solve, jl.cross_validate, lambda _, X, y: jl.estimators.LogisticRegression().fit(X, y):
        with pytest.raises(ValueError, match=f"{count:,} classes for 20,000 rows"):
            fit(objective, table, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 20_000 * count / 5
    with pytest.raises(ValueError, match=f"{count:,} classes for 20,000 rows"):
        jl.path(jl.Objective(losses.Ordinal()), table, labels)


def test_the_limits_are_the_working_memory_and_the_machines(monkeypatch):
    with config_context(working_memory=1), pytest.raises(ValueError, match="working_memory"):
        jl.path(LASSO, X[:60], Y[:60], n_lams=20_000)
    monkeypatch.setattr(hardware, "host_bytes", lambda: 10**6)
    with pytest.raises(ValueError, match="in 100 paths"):
        jl.path(LASSO, X[:60], Y[:60], sample_weight=np.ones((100, 60)))


WIDTH, COLUMNS = 10**6, 1000 * np.arange(1, 7) ** 3
SMALL, TARGETS = table()
HASHED = sparse.csr_array((SMALL.ravel(), np.tile(COLUMNS, 40), 6 * np.arange(41)), (40, WIDTH))


@pytest.mark.slow
def test_empty_columns_cost_nothing(monkeypatch):
    monkeypatch.setattr(hardware, "host_bytes", lambda: 10**8)
    options = {"n_lams": 50, "lam_min_ratio": 0.01}
    expected = jl.cross_validate(LASSO, SMALL, TARGETS, **options)
    tracemalloc.start()
    found = jl.cross_validate(LASSO, HASHED, TARGETS, **options)
    z, counts, peak = found.path.predict(HASHED), found.to_frame().n_nonzero, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.path.coef.shape == (50, WIDTH) and peak < found.path.coef.nbytes / 4
    assert_allclose(found.mean, expected.mean, rtol=1e-3)
    assert_allclose(z, expected.path.predict(SMALL), atol=1e-2)
    assert_allclose(counts, (found.path.coef[:, COLUMNS] != 0).sum(axis=1))
    assert_allclose(jl.solve(LASSO, HASHED, TARGETS, found.lam_min).coef[COLUMNS], expected.best.coef, atol=1e-2)


@pytest.mark.parametrize(
    "penalty",
    [
        penalties.ElasticNet(0.5, np.arange(100) % 3) + penalties.Box(-np.arange(100.0), 1.0),
        penalties.GroupLasso(7),
        penalties.SLOPE(),
        penalties.MCP(weights=np.arange(100) % 3),
    ],
    ids=["net", "groups", "sorted", "concave"],
)
def test_a_penalty_on_fewer_columns_keeps_its_values(penalty):
    features, w = np.array([3, 4, 50, 99]), np.zeros(100)
    w[features] = 0.5, -2.0, 0.1, 0.9
    assert_allclose(penalty._among(features, (100,))(w[features]), penalty(w), rtol=1e-5)


def test_columns_are_kept_where_the_penalty_can_move_them():
    for penalty in penalties.FusedLasso(), penalties.L1() + penalties.Box(lower=0.1):
        assert penalty._among(np.arange(2), (5,)) is None


@pytest.mark.slow
def test_the_programs_of_old_functions_are_let_go():
    apply, seen = programs.compiled(lambda fn, x: fn(x)), []
    for _ in range(3 * retention.MAX_USERS_PROGRAMS):
        fn = jax.tree_util.Partial(lambda x: x + 1)
        seen.append(weakref.ref(fn.func))
        assert apply(fn, np.float32(1)) == 2
    gc.collect()
    assert sum(reference() is not None for reference in seen) <= retention.MAX_USERS_PROGRAMS + 1


@pytest.mark.parametrize("route", ["concrete", "vmap", "disk"])
def test_the_programs_of_old_shapes_are_let_go(route, monkeypatch, tmp_path):
    monkeypatch.setattr(retention, "_usual_programs", functools.lru_cache(4)(retention._made))
    monkeypatch.setenv("JAXLEARN_CACHE", str(tmp_path) if route == "disk" else "off")
    total = programs.compiled(jax.numpy.cumsum)
    call = jax.vmap(total) if route == "vmap" else total
    others = get_backend().live_executables()
    for size in range(1, 13):
        assert np.asarray(call(np.ones((1, size), np.float32))).max() == size
    gc.collect()
    assert len(get_backend().live_executables()) - len(others) == 4


@pytest.mark.slow
def test_forgetting_programs_within_a_fit_changes_nothing(monkeypatch):
    expected = jl.cross_validate(LASSO, X[:40], Y[:40], n_lams=5, cv=2)
    monkeypatch.setattr(retention, "_usual_programs", functools.lru_cache(1)(retention._made))
    assert_allclose(jl.cross_validate(LASSO, X[:40], Y[:40], n_lams=5, cv=2).scores, expected.scores, rtol=1e-12)


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"memory.max": "2000"}, [2000]),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": "3000"}, [3000]),
        ("5:cpu:/docker/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "4000"}, [4000]),
        (None, {}, []),
    ],
    ids=["a container", "a scheduler's job", "version 1", "not Linux"],
)
def test_the_limits_of_a_cgroup_are_found(membership, files, limits, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(hardware.cgroup_limits(tmp_path)) == limits


def test_a_cgroups_limit_refuses_a_fit_and_the_swap_is_never_read(monkeypatch):
    monkeypatch.delattr(psutil, "swap_memory")
    monkeypatch.setattr(hardware, "cgroup_limits", lambda root: [10**7])
    monkeypatch.setattr(hardware, "host_bytes", hardware.host_bytes.__wrapped__)
    with pytest.raises(ValueError, match=r"the limit is 0\.01 GB"):
        jl.path(LASSO, np.ones((3, 50_000)), np.arange(3.0))


def test_a_device_without_float64_is_refused(monkeypatch):
    monkeypatch.setattr(hardware, "platform", lambda: "METAL")
    with pytest.raises(ValueError, match="float64, which a METAL device lacks"):
        jl.path(LASSO, SMALL, TARGETS)
