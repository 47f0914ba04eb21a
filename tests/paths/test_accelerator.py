"""The configuration for an accelerator, on whatever device is present."""

import contextlib

import jax
import numpy as np
import pytest
from scipy import sparse

import jaxlearn as jl
from jaxlearn.numerics import hardware, programs
from tests.placements import CASES, LABELS, LOGISTIC, SVM, Case, X, assert_same

OWN_PROGRAMS = True
rng = np.random.default_rng(0)
TALL = rng.normal(size=(8192, 130))  # large enough for Hessians in float32
CLASSES = TALL[:, :5].sum(axis=1) + rng.normal(size=len(TALL)) > 0
MORE = {
    "kernel in tiles": Case(SVM, TALL[:1100, :6], CLASSES[:1100], {"lams": [0.1]}),
}


def accelerate(monkeypatch):
    monkeypatch.setattr(hardware, "platform", lambda: "gpu")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES | MORE)
def test_it_matches_the_cpus_configuration(name, monkeypatch):
    case = (CASES | MORE)[name]
    monkeypatch.setattr(hardware, "platform", lambda: "cpu")
    expected = case.run()
    accelerate(monkeypatch)
    assert_same(case.run(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("form", [jax.numpy.asarray, lambda X: sparse.csr_array(X * (X > 2))], ids=["dense", "sparse"])
def test_a_default_path_stays_on_the_device_and_seldom_waits_for_it(form, monkeypatch):
    accelerate(monkeypatch)
    events, sizes, fetch_leaf, is_transformed = [], [], programs._fetch_leaf, programs.is_transformed

    def counted(leaf):
        if isinstance(leaf, jax.Array):
            events.append("wait ")
            sizes.extend(leaf.shape)
        return fetch_leaf(leaf)

    monkeypatch.setattr(programs, "_fetch_leaf", counted)
    monkeypatch.setattr(programs, "is_transformed", lambda: events.append("program ") or is_transformed())
    assert jl.path(LOGISTIC, form(TALL), CLASSES).converged.all()
    assert 2 <= "".join(events).count("program wait") <= 10
    assert sizes.count(len(TALL)) <= 1  # which rows have a NaN


@pytest.mark.parametrize("placed", [False, True], ids=["the default device", "an array's own"])
def test_the_chosen_device_does_the_work(placed, monkeypatch):
    device, seen, fetch_leaf = jax.devices("cpu")[2], set(), programs._fetch_leaf
    monkeypatch.setattr(
        programs, "_fetch_leaf", lambda leaf: seen.add(getattr(leaf, "device", "cpu")) or fetch_leaf(leaf)
    )
    with contextlib.nullcontext() if placed else jax.default_device(device):
        given = jax.device_put(X, device) if placed else X
        jl.cross_validate(LOGISTIC, given, LABELS, cv=2, n_lams=3)
        assert jl.solve(jl.Objective(jl.losses.Squared()), jax.numpy.asarray(given), X[:, 0]).coef.device == device
    assert seen - {"cpu"} == {device}


@pytest.mark.slow
def test_no_product_may_use_tf32(monkeypatch):
    accelerate(monkeypatch)
    jax.clear_caches()
    dot, precisions = jax.lax.dot_general_p, []
    bind = dot.bind

    def noted(*arrays, **parameters):
        precisions.append(parameters["precision"] == (jax.lax.Precision.HIGHEST,) * 2 or arrays[0].dtype == np.float64)
        return bind(*arrays, **parameters)

    monkeypatch.setattr(dot, "bind", noted)
    jl.cross_validate(LOGISTIC, TALL, CLASSES, cv=2, n_lams=3)
    CASES["kernel svm folds"].run()
    jl.solve(LOGISTIC, jax.numpy.asarray(X), 2.0 * (LABELS == "yes") - 1, 0.01)
    jl.minimize(lambda x, A: x @ A @ x, np.ones(3, np.float32), args=np.eye(3, dtype=np.float32))
    assert len(precisions) > 10
    assert all(precisions)


def test_what_needs_the_host_brings_a_jax_array_there(monkeypatch):
    ridge, y, given = jl.Objective(jl.losses.Squared(), jl.penalties.L2()), X[:, 0] ** 2, jax.numpy.asarray(X)
    accelerate(monkeypatch)
    found, wanted = (jl.cross_validate(ridge, table, y, [0.1], cv="loo") for table in (given, np.asarray(given)))
    assert found.mean == wanted.mean
    assert jl.path(ridge, given, y, [0.1]).df == pytest.approx(wanted.best.df)
    assert jl.theory.ConvexProblem(ridge, given, y, 0.1).minimum == pytest.approx(wanted.best.value)
