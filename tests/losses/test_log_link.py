import cvxpy as cp
import jax
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize_scalar
from sklearn.metrics import mean_tweedie_deviance

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from tests.oracles import table, weights_and_offset

X, (WEIGHTS, OFFSET) = table()[0], weights_and_offset()
COUNTS = np.random.default_rng(0).poisson(np.exp(0.7 * X[:, 0] - 0.4 * X[:, 1])).astype(float)
POISSON = jl.Objective(losses.Poisson(), penalties.L1())
FAMILIES = {1: losses.Poisson(), 1.5: losses.Tweedie(1.5), 2: losses.Gamma(), 3: losses.Tweedie(3)}


def targets(power):
    return COUNTS + 0.5 * (power >= 2)


@pytest.mark.usefixtures("x64")
@given(st.sampled_from([1, 1.2, 2, 3]), st.sampled_from([0.0, 0.01, 1.0, 700.0]), st.floats(-8, 8))
def test_they_are_half_deviances(power, y, z):
    y += 0.5 * (power >= 2)
    for loss in losses.Tweedie(power), FAMILIES.get(power, losses.Tweedie(power)):
        assert_allclose(loss(y, z), mean_tweedie_deviance([y], [np.exp(z)], power=power) / 2, atol=1e-11)
        assert loss(y, z) >= 0


@pytest.mark.usefixtures("x64")
@given(
    st.sampled_from([1, 2]), st.sampled_from([0.0, 0.3, 9.0]), st.floats(-4, 4), st.floats(-4, 4), st.floats(0.05, 1)
)
def test_fenchel_gaps_match_a_numerical_conjugate(power, y, z, other, shrink):
    def formula(t):
        return np.exp(t) - y * t if power == 1 else t + y * np.exp(-t)

    y += 0.5 * (power == 2)
    u = shrink * (np.exp(other) - y if power == 1 else 1 - y * np.exp(-other))
    least = minimize_scalar(lambda t: formula(t) - u * t, bounds=(-12, 12), options={"xatol": 1e-10}).fun
    assert_allclose(FAMILIES[power].fenchel_gap(y, np.float64(z), u), formula(z) - u * z - least, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("power", FAMILIES)
def test_unpenalized_fits_are_statsmodels_on_raw_columns_and_large_targets(power):
    y, scales, used = 1e6 * targets(power), np.array([1e-3, 1, 1e2, 1e5, 1, 1]), WEIGHTS > 0
    family = sm.families.Poisson() if power == 1 else sm.families.Tweedie(sm.families.links.Log(), var_power=power)
    model = sm.GLM(y[used], sm.add_constant(X[used]), family, OFFSET[used], var_weights=WEIGHTS[used])
    fit = jl.path(jl.Objective(FAMILIES[power]), X * scales, y, [0.0], sample_weight=WEIGHTS, offset=OFFSET)[0]
    assert_allclose([fit.intercept, *fit.coef * scales], model.fit(tol=1e-13, maxiter=1000).params, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_sparse_paths_agree_with_cvxpy_within_their_gaps(power):
    y, w, b = targets(power), cp.Variable(6), cp.Variable()
    z = X @ w + b
    terms = [z if rate == 0 else cp.exp(rate * z) / rate for rate in (2 - power, 1 - power)]
    path = jl.path(jl.Objective(FAMILIES[power], penalties.L1()), sparse.csr_array(X), y, n_lams=4, lam_min_ratio=0.01)
    assert not path.coef[0].any() and path.coef[1].any()
    for fit in path:
        objective = cp.mean(terms[0] - cp.multiply(y, terms[1])) + fit.lam * cp.norm1(w)
        minimum = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
        w.value, b.value = fit.coef, fit.intercept
        assert -1e-6 <= objective.value - minimum <= fit.gap + 1e-8


@pytest.mark.slow
def test_float32_under_vmap_survives_raw_columns_and_flags_bad_counts():
    ys = np.array([1000 * COUNTS, COUNTS - 1, 0 * COUNTS])
    fits = jax.vmap(lambda y: jl.solve(POISSON, 300 * X, y, 1000.0))(ys)
    assert fits.status.tolist() == [0, jl.Status.INVALID_INPUT, jl.Status.INVALID_INPUT]
    assert_allclose(fits.value[0], jl.path(POISSON, 300 * X, ys[0], [1000.0]).value[0], rtol=1e-4)


def test_errors_and_predictions_are_those_of_the_mean():
    model = estimators.PenalizedRegressor(POISSON, n_lams=4, metric="squared_error").fit(X, COUNTS)
    assert_allclose(model.cv_.mean, ((np.exp(model.cv_.predictions) - COUNTS) ** 2).mean(axis=1))
    assert_allclose(model.predict(X).mean(), COUNTS.mean())


@pytest.mark.parametrize(
    ("loss", "y", "cv", "message"),
    [
        (losses.Poisson(), np.where(np.arange(40) == 7, -1, COUNTS), 5, "needs y >= 0, but y is -1 in row 7"),
        (losses.Gamma(), COUNTS, 5, "needs y > 0, but y is 0 in row"),
        (losses.Tweedie(2), COUNTS, 5, "needs y > 0"),
        (losses.Poisson(), np.zeros(40), 5, "zero in every row of the data"),
        (losses.Tweedie(), np.eye(40)[3], 5, "zero in every row of the training part of fold"),
        (losses.Poisson(), np.eye(40)[3], "loo", "without row 3, which cv=.loo. leaves out"),
    ],
)
def test_targets_without_a_fit_are_named(loss, y, cv, message):
    with pytest.raises(ValueError, match=message):
        jl.cross_validate(jl.Objective(loss, penalties.L1()), X, y, cv=cv)
