import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import kernel_ridge, svm
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import cross_val_score

import jaxlearn as jl
from jaxlearn import estimators, kernels, losses, penalties
from tests.oracles import classes, table

X, y = table(n=60)
NEW = table(n=80)[0][60:] + 0.1
TWO, FOUR = np.where(y > 0, "yes", "no"), np.where(X[:, 3] > 1, 300, np.array([-4, 7, 9])[classes(n=60)[1]])
WEIGHTS = 1.0 + np.arange(60) % 4


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["even", "weighted"])
@pytest.mark.parametrize(
    ("name", "options", "target"),
    [
        ("SVC", {}, TWO),
        ("SVC", {"C": 30.0, "kernel": "linear", "class_weight": "balanced"}, TWO),
        ("SVC", {"kernel": "poly", "degree": 2, "coef0": 1.0, "gamma": "auto"}, FOUR),
        ("SVC", {"kernel": "linear", "decision_function_shape": "ovo", "class_weight": {7: 3.0}}, FOUR),
        ("SVC", {"kernel": laplacian_kernel, "break_ties": True, "C": 3.0}, FOUR),
        ("SVR", {}, y),
        ("SVR", {"kernel": "linear", "epsilon": 0.5, "C": 10.0}, y),
        ("SVR", {"kernel": "poly", "epsilon": 0.0, "coef0": 0.5}, y),
    ],
)
def test_the_machines_are_libsvms(name, options, target, weights):
    theirs = getattr(svm, name)(tol=1e-9, **options).fit(X, target, sample_weight=weights)
    for form in np.asarray, sparse.csr_array:
        ours = getattr(estimators, name)(**options).fit(form(X), target, sample_weight=weights)
        for attribute in "support_", "n_support_", "dual_coef_", "intercept_", "coef_", "class_weight_", "shape_fit_":
            assert hasattr(ours, attribute) == hasattr(theirs, attribute), attribute
            found, wanted = getattr(ours, attribute, 0), getattr(theirs, attribute, 0)
            assert np.shape(found) == np.shape(wanted), attribute
            assert_allclose(found, wanted, atol=2e-3, rtol=1e-3, err_msg=attribute)
        method = "predict" if name == "SVR" else "decision_function"
        assert_allclose(getattr(ours, method)(form(NEW)), getattr(theirs, method)(NEW), atol=1e-3)
        assert name == "SVR" or (ours.predict(form(NEW)) == theirs.predict(NEW)).all()


def test_a_precomputed_kernel_is_split_for_pairs_and_folds():
    gram = laplacian_kernel(X)
    scores = [cross_val_score(kind(kernel="precomputed"), gram, FOUR, cv=3) for kind in (estimators.SVC, svm.SVC)]
    assert_array_equal(*scores)
    assert_array_equal(cross_val_score(estimators.SVC(kernel=kernels.Laplacian(1 / 6)), X, FOUR, cv=3), scores[0])


def test_an_infinite_c_is_the_hard_margin():
    hard = estimators.SVC(C=np.inf).fit(X, FOUR)
    assert_allclose(hard.dual_coef_, svm.SVC(C=1e9, tol=1e-9).fit(X, FOUR).dual_coef_, rtol=1e-3, atol=1e-3)
    assert pickle.loads(pickle.dumps(hard)).score(X, FOUR) == 1
    with pytest.raises(ValueError, match=r"infeasible.*'no', 'yes'"):
        estimators.SVC(C=np.inf, kernel="linear").fit(X[:, 2:], TWO)


def test_the_sigmoid_kernel_warns_of_its_curvature():
    with pytest.warns(ConvergenceWarning, match="negative curvature"):
        ours = estimators.SVC(kernel="sigmoid").fit(X, TWO)
    assert_allclose(ours.decision_function(X), svm.SVC(kernel="sigmoid").fit(X, TWO).decision_function(X), atol=0.02)


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({}, TWO),
        ({"loss": "hinge", "class_weight": {7: 3.0}}, FOUR),
        ({"penalty": "l1", "class_weight": "balanced"}, TWO),
    ],
)
def test_without_an_intercept_the_linear_machine_is_liblinears(options, target):
    options |= {"fit_intercept": False, "C": 0.3}
    theirs = svm.LinearSVC(tol=1e-9, max_iter=10**6, random_state=0, **options).fit(X, target, sample_weight=WEIGHTS)
    ours = estimators.LinearSVC(**options).fit(sparse.csr_array(X), target, sample_weight=WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)


def test_by_default_it_is_liblinears_on_raw_columns():
    table, labels = load_breast_cancer(return_X_y=True)
    ours, theirs = estimators.LinearSVC().fit(table, labels), svm.LinearSVC(tol=1e-12).fit(table, labels)
    assert_allclose(np.c_[ours.coef_, ours.intercept_], np.c_[theirs.coef_, theirs.intercept_], atol=1e-3)


def test_its_intercept_can_be_unpenalized_as_libsvms_is():
    ours = estimators.LinearSVC(loss="hinge", intercept_scaling=None).fit(X + 100, TWO)
    theirs = svm.SVC(kernel="linear", tol=1e-9).fit(X, TWO)
    assert_allclose(ours.decision_function(NEW + 100), theirs.decision_function(NEW), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({}, y),
        ({"kernel": "rbf", "alpha": [1e-4, 3.0]}, np.c_[y, X[:, 0] ** 2]),
        ({"kernel": "laplacian", "alpha": 0.0}, y[:, None]),
        ({"kernel": "polynomial", "degree": 2, "gamma": 0.3}, y),
        ({"kernel": "cosine"}, y),
        ({"kernel": lambda x, z, width: np.exp(-np.abs(x - z).sum() / width), "kernel_params": {"width": 4}}, y),
    ],
)
def test_kernel_ridge_is_scikit_learns(options, target):
    ours, theirs = (module.KernelRidge(**options).fit(X, target, WEIGHTS) for module in (estimators, kernel_ridge))
    assert ours.dual_coef_.shape == theirs.dual_coef_.shape and ours.predict(NEW).shape == theirs.predict(NEW).shape
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, rtol=1e-4, atol=1e-4)
    assert_allclose(ours.predict(NEW), theirs.predict(NEW), atol=1e-4)


def test_the_penalized_estimators_take_a_kernel():
    objective = jl.Objective(losses.Hinge(), penalties.L2(), kernel=kernels.RBF(0.2))
    ours = estimators.PenalizedClassifier(objective, 1 / 60, tol=1e-10).fit(X, TWO)
    assert ours.coef_ is None
    assert_allclose(ours.decision_function(NEW), svm.SVC(gamma=0.2, tol=1e-9).fit(X, TWO).decision_function(NEW), 1e-3)
    assert estimators.PenalizedClassifier(objective, n_lams=5, cv=3).fit(X, FOUR).score(X, FOUR) > 0.6


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("SVC", {"C": 0}, "C must be positive"),
        ("SVC", {"kernel": "gaussian"}, "kernel must be one of"),
        ("SVC", {"kernel": "precomputed"}, "square matrix"),
        ("SVC", {"gamma": "big"}, "gamma must be"),
        ("SVR", {"C": np.inf, "kernel": "linear"}, "no function keeps every row within epsilon"),
        ("LinearSVC", {"loss": "hinge", "penalty": "l1"}, "must be one of"),
        ("LinearSVC", {"intercept_scaling": 0}, "intercept_scaling"),
        ("KernelRidge", {"alpha": -1}, "alpha must be"),
    ],
)
def test_what_cannot_be_honoured_is_refused(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(estimators, name)(**options).fit(X, y > 0)
