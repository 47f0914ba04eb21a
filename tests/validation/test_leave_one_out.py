import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.api.validation import one_step
from tests.oracles import GROUPS, classes, ridge, roughness, table

RIDGE = jl.Objective(losses.Squared(), penalties.L2())
LAMS = [3.0, 0.0, 0.01]


def ridge_refits(X, y, lams):
    def held_out(lam, row):
        coef, intercept = ridge(np.delete(X, row, 0), np.delete(y, row), lam)
        return X[row] @ coef + intercept

    return np.array([[held_out(lam, row) for row in range(len(y))] for lam in lams])


def with_lonely_row():
    X, y = table(n=20)
    return np.c_[X, np.arange(20) == 4], y


def with_a_copy():
    X, y = table(n=20)
    return np.c_[X, X[:, 0] + 7, np.zeros(20)], y


def with_a_repeated_row():
    X, y = table(n=8, p=20)
    return X[[0, *range(8)]], np.r_[1.0, y]


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [table(n=60, p=5), table(n=8, p=20), table(n=8, p=7), with_lonely_row(), with_a_copy(), with_a_repeated_row()],
    ids=["tall", "wide", "square", "leverage one", "copied column", "repeated row"],
)
def test_ridge_equals_explicit_refits_at_lam_zero_too(data):
    X, y = data
    cv = jl.cross_validate(RIDGE, X, y, LAMS, cv="loo")
    assert_allclose(cv.predictions, ridge_refits(X, y, LAMS), atol=1e-7)
    assert_allclose(cv.scores, (cv.predictions - y).T ** 2 / 2)
    assert not cv.approximate and len(cv.folds) == len(y)


@pytest.mark.parametrize("decades", [0, 3, 6, 8, 10])
@pytest.mark.parametrize("extra", ["none", "copy", "sum", "constant"])
def test_least_squares_on_many_unscaled_columns_equals_the_hat_matrix(decades, extra):
    # Beyond 25 columns, LAPACK returns no singular value below the rounding of the largest.
    for seed in range(10):
        X, y = table(seed, n=100, p=40)
        basis = np.linalg.qr(np.c_[X, np.ones(100)])[0]
        expected = y - (y - basis @ (basis.T @ y)) / (1 - (basis**2).sum(axis=1))
        X = np.c_[X, {"none": X[:, :0], "copy": X[:, 0], "sum": X[:, 1] + X[:, 2], "constant": np.ones(100)}[extra]]
        scales = 10 ** np.random.default_rng(seed).uniform(-decades, decades, X.shape[1])
        cv = jl.cross_validate(RIDGE, X * scales, y, [1.0, 0.0], cv="loo")
        assert_allclose(cv.predictions[1], expected, atol=1e-9)
        assert not cv.approximate


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize(("intercept", "as_sparse", "free"), list(itertools.product([True, False], repeat=3)))
@settings(max_examples=8)
@given(seed=st.integers(0, 1000), n=st.integers(6, 14), p=st.integers(2, 11))
def test_ridge_with_weights_offsets_and_a_free_feature(intercept, as_sparse, free, seed, n, p):
    rng, (X, y) = np.random.default_rng(seed), table(seed, n, p)
    weights, offset, l2 = rng.random(n) * (np.arange(n) > 0), rng.random(n), np.r_[not free, rng.random(p - 1) + 0.1]
    objective = jl.Objective(losses.Squared(), penalties.L2(l2), intercept=intercept)
    given = sparse.csr_array(X) if as_sparse else X
    cv = jl.cross_validate(objective, given, y, [0.3], cv="loo", sample_weight=weights, offset=offset)
    A, l2 = (np.c_[X, np.ones(n)], np.r_[l2, 0]) if intercept else (X, l2)
    assert np.isnan(cv.predictions[0, 0]) and not cv.approximate
    for train, (row,) in cv.folds:
        weighted = A[train].T * weights[train] / weights[train].sum()
        x = np.linalg.solve(weighted @ A[train] + 0.3 * np.diag(l2), weighted @ (y - offset)[train])
        assert_allclose(cv.predictions[0, row], A[row] @ x + offset[row], atol=1e-7)


@pytest.mark.usefixtures("stays_sparse")
def test_sparse_ridge_on_unscaled_columns():
    X, y = table(n=60)
    X = X * (X > 0) * [1e-3, 1, 1e2, 1e5, 1, 1]
    cv = jl.cross_validate(RIDGE, sparse.csr_array(X), y, [1.0, 1e-7], cv="loo")
    assert_allclose(cv.predictions, ridge_refits(X, y, [1.0, 1e-7]), atol=1e-6)


def test_no_penalty_ignores_lam():
    X, y = table()
    cv = jl.cross_validate(jl.Objective(losses.Squared()), X, y, [5.0], cv="loo")
    assert_allclose(cv.predictions, ridge_refits(X, y, [0.0]), atol=1e-8)


def test_a_users_metric_and_standardizing():
    X, y = table()
    custom = jl.cross_validate(
        RIDGE, X, y, LAMS, cv="loo", metric=lambda y, z, w: np.abs(y - z).mean(), standardize=True
    )
    assert_allclose(custom.scores, np.abs(custom.predictions - y).T)
    assert custom.approximate  # each row's own scales would need refits


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "penalty", "data", "lam"),
    [
        (losses.Logistic(), penalties.L2(), table(n=120, labels=True), 0.03),
        (losses.Logistic(), penalties.L1(), table(n=120, labels=True), 0.03),
        (losses.Logistic(), penalties.L2(), table(n=40, p=450, labels=True), 10.0),
        (losses.Multinomial(), penalties.L2(), classes(n=120), 0.03),
        (losses.Squared(), GROUPS, table(n=120), 0.1),
        (losses.Squared(), roughness, table(n=120), 0.1),
        (losses.Squared(), penalties.L1() + penalties.Box(upper=1.0), table(n=120), 0.1),
    ],
    ids=["ridge logistic", "lasso logistic", "wide logistic", "multinomial", "a prox", "a smooth penalty", "a box"],
)
def test_one_newton_step_is_near_real_refits(loss, penalty, data, lam):
    (X, y), objective = data, jl.Objective(loss, penalty)
    options = {"sample_weight": 1 + np.arange(len(y)) % 2, "tol": 1e-10}
    step = jl.cross_validate(objective, X, y, [lam], cv="loo", **options)
    real = jl.cross_validate(objective, X, y, [lam], cv=step.folds[:12], **options).predictions[0, :12]
    in_sample = step.best.predict(X[:12])
    assert np.median(np.abs(step.predictions[0, :12] - real)) < 0.03 * np.median(np.abs(in_sample - real))
    assert step.approximate and "approximate" in repr(step) and "approximate" in step.plot().get_ylabel()


def test_a_row_that_alone_holds_a_feature_is_refitted_or_reported(monkeypatch):
    (X, y), lasso = with_lonely_row(), jl.Objective(losses.Squared(), penalties.L1())
    step = jl.cross_validate(lasso, X, y, [0.001, 5.0], cv="loo", tol=1e-10)
    real = jl.cross_validate(lasso, X, y, [0.001, 5.0], cv=step.folds, tol=1e-10)
    assert_allclose(step.predictions[:, 4], real.predictions[:, 4], atol=1e-5)
    assert_allclose(step.mean, real.mean, rtol=0.02)
    monkeypatch.setattr(one_step, "FEW_REFITS", 0)  # the score still falls where those run out, so it goes on
    assert_allclose(jl.cross_validate(lasso, X, y, [0.001, 5.0], cv="loo", tol=1e-10).mean, step.mean)
    monkeypatch.setattr(one_step, "MAX_REFITS", 0)
    with pytest.warns(UserWarning, match="1 of 2 lambdas have a NaN score.*determine their own prediction"):
        jl.cross_validate(lasso, X, y, [0.001, 5.0], cv="loo")
    with pytest.raises(ValueError, match="rows of high leverage"):
        jl.cross_validate(lasso, X, y, [0.001], cv="loo")


@pytest.mark.slow
@pytest.mark.usefixtures("stays_sparse")
def test_sparse_ridge_is_approximate_where_it_must_refit():
    X, y = with_a_repeated_row()
    assert jl.cross_validate(RIDGE, sparse.csr_array(X), y, [0.0], cv="loo").approximate
    assert not jl.cross_validate(RIDGE, sparse.csr_array(X), y, [0.1], cv="loo").approximate


def test_a_matrix_too_large_is_refused_at_once():
    X = sparse.eye_array(7000, 8000, format="csr")
    for objective in RIDGE, jl.Objective(losses.Logistic(), penalties.L2()):
        with pytest.raises(ValueError, match=r"dense (7000 x 7000|8001 x 8001) .* limit is 6000"):
            jl.cross_validate(objective, X, np.arange(7000) % 2, cv="loo")
