import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.api.validation.concordance import discordance
from tests import oracles
from tests.pairs import survival

LASSO = jl.Objective(losses.Cox(), penalties.L1())


@pytest.mark.slow
@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_the_unpenalized_fit_is_statsmodels(ties):
    (X, (time, event)), offset = survival(), oracles.weights_and_offset()[1]
    fit = jl.path(jl.Objective(losses.Cox(ties), penalties.L1()), X, np.c_[time, event], [0.0], offset=offset)[0]
    assert_allclose(fit.coef, PHReg(time, X, event, ties=ties, offset=offset).fit().params, atol=1e-6)
    assert fit.intercept == 0


def test_breslow_weights_are_repeated_rows(x64):
    (X, y), counts = survival(), np.arange(oracles.N) % 3
    total, rows = jax.jit(losses.Cox("breslow").total), np.arange(oracles.N).repeat(counts)
    repeated = total((y[0][rows], y[1][rows]), X[rows, 0], np.ones(len(rows)))
    assert total(y, X[:, 0], 1.0 * counts) == pytest.approx(repeated)


def test_any_spread_of_hazards_is_finite(x64):
    y, z = (np.arange(5.0), np.ones(5)), np.array([3e4, 2e4, -1e4, 0.0, -2e4])
    value, slopes = jax.jit(jax.value_and_grad(losses.Cox().total, 1))(y, z, np.ones(5))
    assert value == pytest.approx(1e4)
    assert_allclose(slopes, [0, 0, -1, 1, 0], atol=1e-12)


@settings(max_examples=20)
@given(seed=st.integers(0, 999))
def test_concordance_counts_every_pair(seed):
    rng = np.random.default_rng(seed)
    (time, z, weights), event = rng.integers(1, 6, (3, 15)) * 1.0, np.r_[True, rng.random(14) < 0.6]
    time[0] = 0
    wrong = every = 0
    for i, j in itertools.product(range(15), repeat=2):
        if event[i] and (time[j] > time[i] or (time[j] == time[i] and not event[j])):
            wrong += weights[i] * weights[j] * ((z[i] < z[j]) + (z[i] == z[j]) / 2)
            every += weights[i] * weights[j]
    assert discordance((time, event), z[None], weights)[0] == pytest.approx(wrong / every)


def test_a_wide_table_far_down_its_path():
    path = jl.path(LASSO, *survival(n=40, p=60), n_lams=20, lam_min_ratio=1e-4)
    assert path.converged.all() and np.isfinite(path.coef).all()


def test_three_events_in_ten_folds():
    X, (time, _) = survival()
    cv = jl.cross_validate(LASSO, X, (time, np.arange(len(X)) < 3), cv=10, n_lams=3, lam_min_ratio=0.1)
    assert cv.converged.all() and np.isfinite(cv.scores).all()


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ((np.ones(oracles.N), np.zeros(oracles.N)), "there is no event"),
        ((np.ones(oracles.N), np.arange(oracles.N)), "an event of 0 or 1"),
        (np.ones(oracles.N), r"\(time, event\)"),
    ],
)
def test_bad_targets(y, message):
    with pytest.raises(ValueError, match=message):
        jl.path(LASSO, survival()[0], y)


def test_float32_does_not_tie_late_times():
    time, event = survival()[1]
    narrowed = losses.Cox()._narrowed((time + 1.7e9, event))[0].astype(np.float32)
    assert np.array_equal(narrowed[:, None] < narrowed, time[:, None] < time)
