"""Ordinary inputs on which dual solvers stall, overflow or run out of memory."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties
from tests.oracles import KINKS, classes, ridge_minimum, ridge_value, table

X, y = table(n=60, p=5, labels=True)


def svm(kernel=None, loss=None):
    return jl.Objective(loss or losses.Hinge(), penalties.L2(), kernel=kernel)


@pytest.mark.parametrize("name", KINKS)
def test_raw_columns_reach_the_optimum(name):
    raw = X * [1e-3, 1, 1e2, 1e5, 1]
    for fit in jl.path(svm(loss=KINKS[name].ours), raw, y, [1.0, 1e-2, 1e-5]):
        assert ridge_value(KINKS[name], raw, y, fit) <= ridge_minimum(KINKS[name], raw, y, fit.lam)[0] * (1 + 1e-6)


@pytest.mark.parametrize("kernel", [None, kernels.RBF(1e-4)], ids=str)
def test_barely_separable_classes_converge_at_a_large_c(kernel):
    features, labels = load_breast_cancer(return_X_y=True)
    assert jl.path(svm(kernel), features, labels, 1 / (len(labels) * np.array([1.0, 1e3, 1e6]))).converged.all()


@pytest.mark.parametrize(
    ("kernel", "rows", "labels", "C"),
    [
        (kernels.Polynomial(3), X + np.eye(5)[0] * 2e5, y, 1.0),
        (None, X, y, 1e8),
        (kernels.RBF(0.1), *make_moons(200, noise=0.4, random_state=0), 1e8),
    ],
)
def test_a_hopeless_conditioning_ends_with_a_gap(kernel, rows, labels, C):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = jl.path(svm(kernel), rows, labels, [1 / (C * len(rows))])[0]
    assert np.isfinite(fit.gap) and np.isfinite(fit.predict(rows)).all() and fit.n_iter < 1000
    assert len(caught) == (not fit.converged)
    assert fit.converged or re.search(f"gap is {re.escape(f'{fit.gap:.1e}')}", str(caught[0].message))


@pytest.mark.parametrize("kernel", [None, kernels.RBF(), kernels.Polynomial(3)], ids=str)
def test_one_huge_cell_gives_a_finite_fit_or_an_error_about_scale(kernel):
    spoiled = X.copy()
    spoiled[3, 2] = 1e120
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        try:
            assert np.isfinite(jl.path(svm(kernel), spoiled, y, [0.01]).predict(X)).all()
        except ValueError as error:
            assert "scale" in str(error)


@pytest.mark.parametrize("kernel", [None, kernels.RBF()], ids=str)
@pytest.mark.parametrize("loss", [losses.Absolute(), losses.EpsilonInsensitive(), losses.Squared()])
def test_a_constant_target_is_the_intercept(loss, kernel):
    path = jl.path(svm(kernel, loss), X, np.full(60, 3.0), n_lams=5)
    assert (path.lams < 1e3).all()
    assert_allclose(path.predict(X), 3.0)


def test_zero_columns_copied_rows_and_identical_rows():
    plain = jl.path(svm(), X, y, [0.01], tol=1e-12)[0]
    padded = jl.path(svm(), np.c_[X, np.zeros(60)].repeat(2, axis=0), y.repeat(2), [0.01], tol=1e-12)[0]
    assert padded.coef[5] == 0
    assert_allclose(padded.coef[:5], plain.coef, atol=1e-5)
    for kernel in None, kernels.RBF():
        assert_allclose(jl.path(svm(kernel), np.ones((60, 2)), y, n_lams=3).predict([[1, 1]]), np.sign(y.sum()))


def test_a_kernel_larger_than_the_budget_is_done_in_blocks_or_refused():
    rows, labels = classes(n=300)
    stored = jl.cross_validate(svm(kernels.RBF(0.2)), rows, labels > 0, [0.1, 1e-3], cv=2, tol=1e-9)
    with config_context(working_memory=0.25):
        blocks = jl.cross_validate(svm(kernels.RBF(0.2)), rows, labels > 0, [0.1, 1e-3], cv=2, tol=1e-9)
        with pytest.raises(ValueError, match=r"300 x 300 kernel matrix.*181 x 181"):
            jl.path(svm(kernels.RBF(0.2), losses.Multinomial()), rows, labels)
    assert_allclose(blocks.predictions, stored.predictions, atol=1e-3)


def test_each_lam_asked_gets_a_result_and_there_is_one_warning():
    with pytest.warns(ConvergenceWarning, match="gap is") as caught:
        path = jl.path(svm(kernels.RBF(0.2)), X, y, [1e-4, 1.0, 1e-4], max_iter=1)
    assert len(caught) == 1 and path.lams.tolist() == [1e-4, 1.0, 1e-4] and path.status[0] == jl.Status.MAX_ITER


@pytest.mark.parametrize("kernel", [None, kernels.RBF(0.2), kernels.Precomputed()], ids=str)
def test_inputs_are_neither_changed_nor_kept(kernel):
    rows = X @ X.T if isinstance(kernel, kernels.Precomputed) else X.copy()
    original = rows.copy()
    rows.flags.writeable = False
    first, second = (jl.path(svm(kernel), rows, np.where(y > 0, "yes", "no"), [0.01]) for _ in range(2))
    before, rows.flags.writeable = second.predict(original), True
    rows[:] = 0
    assert_array_equal(first.predict(original), before)
    assert first.classes.tolist() == ["no", "yes"]
