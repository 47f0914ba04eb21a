"""Losses with a kink, and smooth ones with a kernel."""

import re

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties, solvers
from tests.oracles import KINKS, LOSSES, classes, features_of, ridge_minimum, ridge_value, table, weights_and_offset

CASES = KINKS | {name: LOSSES[name] for name in ("squared", "logistic", "custom")}
RBF, L2 = kernels.RBF(0.2), penalties.L2()
LINEAR_SVM, RBF_SVM = jl.Objective(losses.Hinge(), L2), jl.Objective(losses.Hinge(), L2, kernel=RBF)


def problem(name, shape, seed):
    """The objective's kernel, X, y, the matrix that multiplies a fit's coefficients, and explicit features."""
    X, y = table(seed, p=300 if shape == "wide" else 6, labels=CASES[name].labels)
    if shape in ("tall", "wide"):
        return None, X, y, X, X
    return RBF, X, y, rbf_kernel(X, gamma=0.2), features_of(rbf_kernel(X, gamma=0.2))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "shape"),
    [(name, shape) for name in CASES for shape in ("kernel", "blocks") + ("tall", "wide") * (name in KINKS)],
)
def test_fits_agree_with_cvxpy(name, shape, intercept):
    (kernel, X, y, gram, features), (weights, offset) = problem(name, shape, 0), weights_and_offset()
    objective = jl.Objective(CASES[name].ours, L2, kernel=kernel, intercept=intercept)
    with config_context(working_memory=0.01 if shape == "blocks" else 1024):
        path = jl.path(objective, X, y, [1e-3, 1.0, 0.03], sample_weight=weights, offset=offset)
    for fit in path:
        minimum, _ = ridge_minimum(CASES[name], features, y, fit.lam, weights, offset, intercept)
        assert_allclose(fit.value, ridge_value(CASES[name], gram, y, fit, weights, offset), rtol=1e-8)
        assert fit.converged and -1e-8 <= fit.value - minimum <= fit.gap + 1e-9
        assert not fit.dual_coef[weights == 0].any()
        assert_allclose(fit.predict(X, offset), gram @ (fit.dual_coef if kernel else fit.coef) + fit.intercept + offset)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    st.sampled_from(list(KINKS)),
    st.sampled_from(["tall", "wide", "kernel"]),
    st.sampled_from([None, solvers.ProjectedDualAscent(), solvers.ProjectedDualAscent(accelerated=False)]),
    st.integers(0, 1000),
    st.floats(-4, 1),
    st.integers(0, 12),
)
def test_the_gap_is_a_bound_at_any_iterate(name, shape, solver, seed, log_lam, max_iter):
    (kernel, X, y, gram, features), case = problem(name, shape, seed), KINKS[name]
    fit = jl.path(jl.Objective(case.ours, L2, kernel=kernel), X, y, [10**log_lam], solver=solver, max_iter=max_iter)[0]
    assert ridge_value(case, gram, y, fit) - ridge_minimum(case, features, y, fit.lam)[0] <= fit.gap + 1e-8
    assert abs(fit.dual_coef.sum()) <= 1e-10 * (1 + np.abs(fit.dual_coef).sum())


@pytest.mark.parametrize("solver", [None, solvers.ProjectedDualAscent()])
@pytest.mark.parametrize("C", [0.01, 1.0, 100.0])
def test_the_support_vectors_are_libsvms(C, solver):
    (X, y), weights = table(n=150, labels=True), 1.0 + np.arange(150) % 3
    theirs = SVC(C=C, gamma=0.2, tol=1e-10).fit(X, y, sample_weight=weights)
    fit = jl.path(RBF_SVM, X, y, [1 / (C * weights.sum())], sample_weight=weights, solver=solver, tol=1e-10)[0]
    alpha = np.zeros(150)
    alpha[theirs.support_] = np.abs(theirs.dual_coef_[0])
    assert_allclose(fit.dual_coef, alpha * y, atol=1e-4 * C)
    assert_allclose(fit.predict(X), theirs.decision_function(X), atol=1e-4)
    assert_array_equal(fit.support, alpha > 0)
    assert_array_equal(fit.bounded_support, np.isclose(alpha, C * weights, rtol=1e-12))
    assert_allclose((y * fit.predict(X))[fit.free_support], 1, atol=1e-5)
    assert_allclose(fit.margin, 2 / np.sqrt((alpha * y) @ rbf_kernel(X, gamma=0.2) @ (alpha * y)), rtol=1e-4)


@pytest.mark.parametrize("kernel", [None, kernels.Polynomial(1, 1.0, 0.0)])
def test_with_no_free_support_vector_the_intercept_is_the_middle_of_its_interval(kernel):
    X, y = np.array([[0.0], [1.0], [4.0], [9.0]]), np.array([-1, -1, 1, 1])
    fit = jl.path(jl.Objective(losses.Hinge(), L2, kernel=kernel), X, y, [100.0])[0]
    assert fit.bounded_support.all() and not fit.free_support.any()
    # w = 12 / 400, and every b from -1 - 0 w to 1 - 9 w is optimal.
    assert_allclose(fit.intercept, -9 * 0.03 / 2)
    assert_allclose(fit.intercept, SVC(C=1 / 400, kernel="linear").fit(X, y).intercept_[0])


@pytest.mark.parametrize("shape", ["tall", "wide", "kernel"])
def test_the_hard_margin_agrees_with_cvxpy(shape):
    kernel, X, _, _, features = problem("hinge", shape, 3)
    y = np.sign(X[:, 0] - X[:, 1] - np.median(X[:, 0] - X[:, 1]))
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    cp.Problem(cp.Minimize(cp.sum_squares(w)), [cp.multiply(y, features @ w + b) >= 1]).solve(solver="CLARABEL")
    (fit,) = jl.path(jl.Objective(losses.HardMargin(), L2, kernel=kernel), X, y)
    assert_allclose(fit.margin, 2 / np.linalg.norm(w.value), rtol=1e-5)
    assert (y * fit.predict(X)).min() >= 1 - 1e-12 and not fit.bounded_support.any()
    assert jl.cross_validate(jl.Objective(losses.HardMargin(), L2, kernel=kernel), X, y).metric == "0/1 error"


@pytest.mark.parametrize("shape", ["tall", "wide", "kernel", "blocks"])
def test_classes_that_overlap_have_no_hard_margin(shape):
    kernel, X, y, *_ = problem("hinge", shape, 0)
    X, y = np.vstack([X, X[:1]]), np.r_[y, -y[0]]
    with config_context(working_memory=0.01 if shape == "blocks" else 1024), pytest.warns(match="infeasible"):
        (fit,) = jl.path(jl.Objective(losses.HardMargin(), L2, kernel=kernel), X, y)
    assert fit.status == jl.Status.INFEASIBLE and fit.value == np.inf and np.isnan(fit.dual_coef).all()


def test_kernel_ridge_has_its_closed_form_down_to_lam_zero():
    (X, y), new = table(), table(1)[0]
    for lams in [1.0, 1e-6], [1e-6, 0.0]:
        path = jl.path(jl.Objective(losses.Squared(), L2, kernel=RBF, intercept=False), X, y, lams, tol=1e-12)
        wanted = np.array([np.linalg.solve(rbf_kernel(X, gamma=0.2) + 40 * lam * np.eye(40), y) for lam in lams])
        assert_allclose(path.dual_coef, wanted, atol=1e-4)
        assert_allclose(path.predict(new), wanted @ rbf_kernel(X, new, 0.2), atol=1e-5)


def test_multinomial_regression_takes_a_kernel():
    X, y = classes()
    features, objective = features_of(rbf_kernel(X, gamma=0.2)), jl.Objective(losses.Multinomial(), L2, kernel=RBF)
    fit, theirs = jl.path(objective, X, y, [1 / 400], tol=1e-10)[0], LogisticRegression(C=10, tol=1e-10)
    assert fit.dual_coef.shape == (40, 3)
    assert_allclose(fit.predict(X), theirs.fit(features, y).decision_function(features), atol=1e-3)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("objective", [LINEAR_SVM, RBF_SVM, jl.Objective(losses.Logistic(), L2, kernel=RBF)], ids=str)
def test_folds_are_separate_fits_dense_or_sparse(objective, standardize):
    (X, y), lams = table(labels=True), [1e-3, 0.1]
    X = np.maximum(X, 0) * [1, 2, 3, 1, 1, 1]
    for form in np.asarray, sparse.coo_array:
        cv = jl.cross_validate(objective, form(X), y, lams, cv=3, standardize=standardize, tol=1e-12)
        for train, test in cv.folds:
            scaled = X / X[train].std(axis=0) if standardize else X
            alone = jl.path(objective, scaled[train], y[train], lams, tol=1e-12)
            assert_allclose(cv.predictions[:, test], alone.predict(scaled[test]), atol=1e-4)


@pytest.mark.parametrize("name", ["squared", "hinge"])
def test_leave_one_out_with_a_kernel_equals_refits(name):
    (X, y), objective = table(n=16, labels=True), jl.Objective(CASES[name].ours, L2, kernel=RBF)
    cv = jl.cross_validate(objective, X, y, [0.1, 1e-3], cv="loo", tol=1e-12)
    refits = jl.path(objective, X, y, [0.1, 1e-3], sample_weight=1 - np.eye(16), tol=1e-12)
    assert not cv.approximate
    assert_allclose(cv.predictions, np.diagonal(refits.predict(X), axis1=0, axis2=2), atol=1e-5)


@pytest.mark.slow
def test_folds_share_one_matrix_and_each_product_with_it(programs):
    assert jl.cross_validate(RBF_SVM, *table(n=1280, labels=True), n_lams=3).converged.all()
    assert any(re.search(r"\[1280,6\]\S* dot\(", text) for text in programs())
    assert not any("[6,1280,1280]" in text for text in programs())


def test_linear_models_build_no_square_matrix(programs):
    for loss in losses.Hinge(), losses.Logistic():
        for kernel in None, kernels.Linear(), kernels.Nystrom(RBF, 10):
            assert jl.path(jl.Objective(loss, L2, kernel=kernel), *table(n=8192, labels=True), [1e-2]).converged.all()
    texts = programs()
    assert any("8192" in text for text in texts) and not any("8192,8192" in text for text in texts)


def test_a_wide_sparse_svm_agrees_with_libsvm():
    common, rare = sparse.random_array((900, 9), density=0.5, rng=0), sparse.random_array((900, 5000), rng=0)
    X = sparse.hstack([30 * common, rare], "csr")
    y = X @ np.random.default_rng(0).standard_normal(5009) + 50 * np.sin(np.arange(900)) > 0
    fit, theirs = jl.path(LINEAR_SVM, X, y, [1 / 270], tol=1e-10)[0], SVC(C=0.3, kernel="linear", tol=1e-7).fit(X, y)
    assert_allclose(fit.predict(X), theirs.decision_function(X), atol=1e-2)


def test_penalty_weights_rescale_the_columns():
    (X, y), weights = table(labels=True), np.arange(1.0, 7.0)
    weighted = jl.path(jl.Objective(losses.Hinge(), 2 * penalties.L2(weights)), X, y, [0.01], tol=1e-12)
    rescaled = jl.path(LINEAR_SVM, X / np.sqrt(weights), y, [0.02], tol=1e-12)
    assert_allclose(weighted.coef * np.sqrt(weights), rescaled.coef, atol=1e-5)
    assert_allclose(weighted.value, rescaled.value)


@pytest.mark.parametrize("name", CASES)
def test_the_default_grid_starts_near_a_constant(name):
    _, X, y, *_ = problem(name, "kernel", 0)
    path = jl.path(jl.Objective(CASES[name].ours, L2, kernel=RBF), X, y, n_lams=7)
    z = path.predict(X)
    assert z[0].std() < 0.15 * y.std() < z[-1].std()


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (jl.Objective(losses.Hinge(), L2, kernel=RBF), {"lams": [1.0, 0.0]}, "needs a positive lam.*HardMargin"),
        (LINEAR_SVM, {"solver": solvers.Nesterov()}, "Nesterov needs a smooth loss"),
        (jl.Objective(losses.HardMargin(), penalties.L2([0, 1, 1, 1, 1, 1])), {}, "positive weights"),
        (jl.Objective(losses.Logistic(), L2), {"solver": solvers.ProjectedDualAscent()}, "solves Hinge"),
        (jl.Objective(losses.Logistic(), L2, kernel=RBF), {"solver": solvers.ProjectedDualAscent()}, "solves Hinge"),
    ],
)
def test_what_the_dual_cannot_solve_is_refused(objective, options, message):
    with pytest.raises(ValueError, match=message):
        jl.path(objective, *table(labels=True), **options)
