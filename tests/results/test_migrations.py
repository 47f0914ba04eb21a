"""Each test takes a present object back to the state in which an earlier release stored it."""

import copy
import json
import pickle

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from jaxlearn.results import Fit, Trace
from jaxlearn.results.statistics import Statistics
from tests.data.version_2.make import FOLDER as VERSION_2

ROWS = np.array([[-1.0], [2.0]])


def reopened(thing, *lacking, **older):
    """The thing, from a pickle that lacks some attributes and has others."""
    stored = copy.copy(thing)
    for name in lacking:
        del vars(stored)[name]
    vars(stored).update(older)
    return pickle.loads(pickle.dumps(stored))


def fit_of(coef, **fields):
    zero, coef = np.float64(0), np.array(coef)
    certificate = {"value": zero, "gap": zero, "residual": zero, "status": jl.Status.CONVERGED, "n_iter": np.int32(1)}
    return Fit(coef=coef, intercept=np.zeros(coef.shape[1:])[()], lam=zero, link="margin", **certificate, **fields)


def from_older_file(result, file, **older):
    result.save(file)
    entries = dict(np.load(file))
    np.savez(file, **entries | {"header": json.dumps(json.loads(entries["header"].item()) | older)})
    return jl.load(file)


@pytest.mark.parametrize(
    ("fit", "is_margin", "labels", "predicted"),
    [
        (fit_of([1.0]), True, (-1, 1), [-1, 1]),
        (fit_of([1.0]), False, None, [0, 1]),
        (fit_of([1.0], labels=("a", "b")), True, ("a", "b"), ["a", "b"]),
        (fit_of([[-1.0, 0.0, 1.0]]), True, None, [0, 2]),
    ],
)
def test_a_margin_fit_without_labels_gets_its_signs(fit, is_margin, labels, predicted, tmp_path):
    for found in reopened(fit, _is_margin=is_margin), from_older_file(fit, tmp_path / "fit.npz", is_margin=is_margin):
        assert found.labels == labels and found.predict(ROWS, kind="label").tolist() == predicted
        assert vars(found).keys() == vars(fit).keys()


def test_a_pickled_fit_gets_the_fields_that_it_lacks():
    fit = fit_of([1.0])
    state = {name: value for name, value in vars(fit).items() if name not in ("_statistics", "has_offset")}
    found = Fit.__new__(Fit)
    found.__setstate__(state)
    assert eqx.tree_equal(found, fit)


def test_a_pickled_trace_gets_its_counts():
    values = np.array([2.0, 1.0, np.nan])
    trace = reopened(Trace(values, values, values, None, values, values), "iterations", "passes")
    assert_array_equal(trace.iterations, [0, 1, np.nan])
    assert np.isnan(trace.passes).all()


def test_older_standard_errors_had_no_clusters():
    pickled = reopened(Statistics({"se": np.ones((2, 3)), "residual_df": np.array(5.0)}))
    for statistics in pickled, jl.load(VERSION_2 / "poisson_fit.npz")._statistics:
        assert statistics.known["n_clusters"] == 0


def test_a_pickled_loss_or_penalty_equals_a_new_one():
    loss = losses.Custom(np.subtract)
    older = reopened(loss, "parameters", "link", "fitted_positive")
    assert older.fitted == () and older(3.0, 1.0) == 2.0
    lasso = penalties.GroupLasso(2)
    assert jax.tree.structure(reopened(lasso, "members", "overlap")) == jax.tree.structure(lasso)


@pytest.mark.parametrize(("lower", "fixes_signs"), [(0.0, True), (-1.0, False)])
def test_a_pickled_box_learns_whether_it_only_fixes_signs(lower, fixes_signs):
    assert reopened(penalties.Box(lower), "names", "fixes_signs", "admits_zero").fixes_signs is fixes_signs


@pytest.mark.parametrize("kind", [estimators.LogisticRegression, estimators.LogisticRegressionCV])
def test_the_penalty_auto_becomes_deprecated(kind):
    assert reopened(kind(), penalty="auto").penalty == "deprecated"
    assert reopened(kind(), penalty="l1").penalty == "l1"


def test_pickled_estimators_get_newer_parameters_and_attributes():
    assert vars(reopened(estimators.PoissonRegressor(), "l1_ratio"))["l1_ratio"] == 0.0
    assert reopened(estimators.Perceptron(), coef_=np.ones((1, 1))).t_ == 1.0
    assert reopened(estimators.SVC(), fits_=[]).probA_.size == 0
    for unfitted in estimators.Perceptron(), estimators.SVC():
        with pytest.raises(NotFittedError):
            reopened(unfitted).predict(ROWS)
