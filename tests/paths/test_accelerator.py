"""The configuration for an accelerator, on whatever device is present."""

import re

import jax
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import hardware, lanes
from jaxlearn.paths import placement
from tests.placements import CASES, LABELS, LOGISTIC, Case, X, assert_same

rng = np.random.default_rng(0)
TALL = rng.normal(size=(8192, 130))  # large enough to iterate in float32
CLASSES = TALL[:, :5].sum(axis=1) + rng.normal(size=len(TALL)) > 0
SVM = jl.Objective(jl.losses.Hinge(), jl.penalties.L2(), kernel=jl.kernels.RBF(0.1))
MORE = {
    "kernel svm folds": Case(SVM, X, LABELS, {"cv": 3, "random_state": 0, "n_lams": 3}),
    "kernel in tiles": Case(SVM, TALL[:1100, :6], CLASSES[:1100], {"lams": [0.1]}),
}


def accelerate(monkeypatch):
    monkeypatch.setattr(hardware, "platform", lambda: "gpu")
    monkeypatch.setattr(placement, "FEWEST_CELLS", 0)


@pytest.mark.parametrize("name", CASES | MORE)
def test_it_matches_the_cpus_configuration(name, monkeypatch):
    case = (CASES | MORE)[name]
    monkeypatch.setattr(hardware, "platform", lambda: "cpu")
    expected = case.run()
    accelerate(monkeypatch)
    assert_same(case.run(), expected)


def test_x_stays_on_the_device_and_few_results_come_back(monkeypatch, programs):
    accelerate(monkeypatch)
    fetched, fetch_leaf = [], lanes._fetch_leaf

    def counted(leaf):
        if isinstance(leaf, jax.Array):
            fetched.append(leaf.shape)
        return fetch_leaf(leaf)

    monkeypatch.setattr(lanes, "_fetch_leaf", counted)
    assert jl.path(LOGISTIC, jax.numpy.asarray(TALL), CLASSES).converged.all()
    assert sum(np.prod(shape) for shape in fetched if len(TALL) in shape) <= 3 * len(TALL)
    assert (1, 50, 131) in fetched  # two blocks for the hundred lambdas
    assert sum(shape[-1:] == (131,) for shape in fetched) < 120
    assert any(re.search(r"f32\[\d+,8192\]|f32\[8192,\d+\]", text) for text in programs())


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
    MORE["kernel svm folds"].run()
    jl.solve(LOGISTIC, X.astype(np.float32), 2.0 * (LABELS == "yes") - 1, 0.01)
    assert len(precisions) > 10
    assert all(precisions)
