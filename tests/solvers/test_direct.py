import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from statsmodels.datasets import longley

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.solvers import Direct, direct
from tests.oracles import ridge, table

RIDGE = jl.Objective(losses.Squared(), penalties.L2())


@pytest.mark.parametrize(("n", "p"), [(40, 6), (8, 20)])
def test_a_path_is_the_closed_form_from_one_factorization(n, p, monkeypatch):
    calls, svd = [], direct.thin_svd
    monkeypatch.setattr(direct, "thin_svd", lambda matrix: calls.append(1) or svd(matrix))
    X, y = table(n=n, p=p)
    path = jl.path(RIDGE, X, y, np.r_[np.geomspace(1e6, 1e-6, 24), 0])
    assert len(calls) == 1
    assert np.all(path.n_iter == 1)
    for fit in path:
        coef, intercept = ridge(X, y, fit.lam)
        assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[coef, intercept], rtol=1e-7)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("n", "p"), [(40, 6), (8, 20)])
def test_solve_under_vmap_matches_scikit_learn(n, p):
    X, y = table(n=n, p=p)
    weights, lams = np.arange(n) % 3, jnp.array([1e-3, 1.0])
    fits = jax.vmap(lambda lam: jl.solve(RIDGE, X, y, lam, sample_weight=weights, solver=Direct()))(lams)
    assert fits.converged.all()
    for coef, lam in zip(fits.coef, lams, strict=True):
        assert_allclose(coef, Ridge(float(lam) * weights.sum()).fit(X, y, weights).coef_, rtol=1e-8)


def test_longley_to_nine_digits():
    data = longley.load_pandas()
    fit = jl.path(jl.Objective(losses.Squared()), data.exog, data.endog, [0.0])[0]
    certified = [-3482258.63459582, 15.0618722713733, -0.0358191792925910, -2.02022980381683]  # by NIST
    assert_allclose(np.r_[fit.intercept, fit.coef[:3]], certified, rtol=1e-9)


@pytest.mark.parametrize("scales", [np.ones(6), np.array([1e-3, 1, 1e2, 1e5, 1, 1])])
@pytest.mark.parametrize("shift", [0, 7])
def test_copies_share_their_weight_on_unscaled_columns(scales, shift):
    X, y = table()
    coef = ridge(X, y, 0)[0] / scales
    fit = jl.path(RIDGE, np.c_[X * scales, X[:, 1] + shift], y, [0.0])[0]
    assert_allclose(fit.coef, np.r_[coef * [1, 0.5, 1, 1, 1, 1], coef[1] / 2], rtol=1e-6)


def test_a_tiny_column_beside_a_huge_one_is_not_taken_for_noise():
    X, y = table()
    scales = np.array([1e-10, 1, 1e2, 1e10, 1, 1e-3])
    fit = jl.path(RIDGE, X * scales, y, [0.0], solver=Direct())[0]
    assert_allclose(fit.coef * scales, ridge(X, y, 0)[0], rtol=1e-9)


def test_other_objectives_are_refused():
    with pytest.raises(ValueError, match=r"least squares and ridge only.*Squared loss, L1"):
        jl.path(jl.Objective(losses.Squared(), penalties.L1()), *table(), solver=Direct())


@pytest.mark.parametrize("parts", [[0], [1, 2]])
def test_dependent_unscaled_columns_get_the_coefficients_of_least_norm(parts):
    # Beyond 25 columns, LAPACK returns no singular value below the rounding of the largest.
    for seed in range(10):
        X, y = table(seed, n=100, p=40)
        scales = 10 ** np.random.default_rng(seed).uniform(-2, 2, 41)
        coef = np.r_[np.linalg.lstsq(np.c_[X, np.ones(100)], y, rcond=None)[0][:40], 0] / scales
        null = np.r_[np.isin(np.arange(40), parts), -1] / scales
        fit = jl.solve(RIDGE, np.c_[X, X[:, parts].sum(axis=1)] * scales, y, 0.0)
        assert_allclose(fit.coef * scales, (coef - null * (null @ coef) / (null @ null)) * scales, atol=1e-8)
