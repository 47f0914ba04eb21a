"""Tweedie's likelihood, and degrees of freedom with dependent columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, stats

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.api.inference import freedom, tweedie
from tests import oracles
from tests.reporting.test_glm import LASSO, WEIGHTS, unpenalized

X, y = oracles.table()
COSTS = np.exp(y / 3)


@pytest.mark.parametrize(("power", "wanted"), [(1.05, -423.858254), (1.5, -121.750917), (1.9, -113.496738)])
def test_tweedies_likelihood_is_mgcvs(power, wanted):
    # optimize(function(l) sum(w * ldTweedie(y, weighted.mean(y, w), power, exp(l))[, 1]), c(-1, 5), maximum = TRUE)
    claims, weights = np.array([0, 0, 0.02, 0.4, 1, 2.5, 7, 30]), np.arange(1.0, 9)
    fit = unpenalized(losses.Tweedie(power), np.zeros((8, 1)), claims, sample_weight=weights)
    assert fit.log_likelihood == pytest.approx(wanted, rel=1e-7)


@settings(max_examples=5)
@given(log_phi=st.floats(-12, 4))
def test_the_power_three_is_the_inverse_gaussian(log_phi):
    def total(log_phi):
        return stats.invgauss.logpdf(costs, 2 * np.exp(log_phi), scale=np.exp(-log_phi)).sum()

    costs = np.random.default_rng(0).wald(2, np.exp(-log_phi), 50)
    loss = np.sum((costs - 2) ** 2 / (8 * costs))
    wanted = -optimize.minimize_scalar(lambda log_phi: -total(log_phi), (log_phi - 1, log_phi)).fun
    assert tweedie.log_likelihoods(3, costs, np.ones(50), np.array([loss]))[0] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("power", [2 - 1e-5, 2 + 1e-5])
def test_the_density_nears_the_gammas(power):
    shape, _, mean = stats.gamma.fit(COSTS, floc=0)
    loss = np.sum(np.log(shape * mean / COSTS) + COSTS / (shape * mean) - 1)
    found = tweedie.log_likelihoods(power, COSTS, np.ones(len(y)), np.array([loss]))
    assert found[0] == pytest.approx(stats.gamma.logpdf(COSTS, shape, scale=mean).sum(), abs=1e-2)


def test_aic_finds_the_power_in_any_unit():
    rng, powers = np.random.default_rng(0), [1.1, 1.3, 1.5, 1.7, 1.9]
    table = rng.standard_normal((120, 2))
    roots = np.exp(3 + 0.25 * table[:, 0])  # of the means
    claims = rng.gamma(rng.poisson(roots / 20), 20 * roots)
    whole, thousands = (
        np.array([unpenalized(losses.Tweedie(power), table, claims / unit).aic for power in powers])
        for unit in (1, 1000)
    )
    assert powers[whole.argmin()] == 1.5
    assert_allclose(whole - thousands, 2 * np.count_nonzero(claims) * np.log(1000), rtol=1e-7)


@pytest.mark.parametrize(("power", "loss"), [(1, losses.Poisson()), (2, losses.Gamma())])
def test_the_powers_one_and_two_are_poisson_and_gamma(power, loss):
    ours, theirs = (unpenalized(one, X, np.ceil(COSTS), sample_weight=WEIGHTS) for one in (losses.Tweedie(power), loss))
    assert_allclose([ours.log_likelihood, ours.aic], [theirs.log_likelihood, theirs.aic])


def test_a_column_and_its_complement_are_one_degree_of_freedom(tmp_path):
    is_male = X[:, 1] > 0
    frame = pd.DataFrame({"age": X[:, 0], "male": is_male, "female": ~is_male, "months": 12 * X[:, 0] + 5})
    alone = jl.path(LASSO, frame[["age", "male"]], y, [50.0, 0.05], standardize=True)
    for table in frame, sparse.csr_array(frame.to_numpy(float)):
        jl.path(LASSO, table, y, [50.0, 0.05], standardize=True).save(tmp_path / "path")
        path = jl.load(tmp_path / "path")
        assert np.count_nonzero(path.coef[1]) > 2 and path.df.tolist() == [0, 2]
        assert_allclose(path.aic, alone.aic, rtol=1e-4)


@given(seed=st.integers(0, 9999), kind=st.sampled_from(["squared", "origin", "softmax", "strata"]))
def test_the_lassos_freedom_is_the_rank_of_its_predictions(seed, kind):
    rng, outputs = np.random.default_rng(seed), 3 if kind == "softmax" else 1
    table = rng.integers(0, 2, (9, 4)) @ rng.integers(-1, 2, (4, 7)) + rng.integers(0, 2, 7)
    coef, strata = 1.0 * (rng.random((1, 7, outputs)) < 0.6), np.arange(9) % (2 if kind == "strata" else 1)
    loss = {"softmax": losses.Multinomial(3), "strata": losses.Cox()}.get(kind, losses.Squared())
    levels = np.eye(2)[strata] * (kind != "origin")
    contrasts = np.eye(outputs) - (kind == "softmax") / 3
    fixed, moving = np.kron(levels, contrasts), np.kron(table, contrasts)[:, coef.ravel() != 0]
    wanted = np.linalg.matrix_rank(np.c_[fixed, moving]) - np.linalg.matrix_rank(fixed)
    scaled, objective = table * 2.0 ** rng.integers(-30, 30, 7), jl.Objective(loss, intercept=kind != "origin")
    for columns in scaled, sparse.csc_array(scaled):
        assert freedom.rank_in_use(objective, columns, coef, strata) == wanted


def test_copies_of_rows_and_columns_add_no_freedom_to_a_fit_with_a_kink():
    median = jl.Objective(losses.Absolute(), penalties.L2())
    once = jl.path(median, X[:30, :3], y[:30], [0.1, 0.001])
    copied = jl.path(median, np.tile(X[:30, :3], (2, 2)), np.tile(y[:30], 2), [0.2, 0.002])
    assert_array_equal(copied.df, once.df)
