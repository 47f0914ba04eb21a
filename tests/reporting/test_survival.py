import itertools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from sklearn.model_selection import KFold, cross_val_score

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from jaxlearn.api.validation.concordance import discordance
from jaxlearn.losses.risk_sets import Survival
from tests.public_data import R, survival_case

TIMES = [0.5, 10, 50, 200, 5000]
TOTALS = {ties: jax.jit(losses.Cox(ties).total) for ties in ("efron", "breslow")}
DISCORDANCE = jax.jit(discordance)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("name", ["veteran", "strata", "heart"])
def test_the_model_is_that_of_rs_coxph_also_after_loading(name, ties, tmp_path):
    (X, y, weights, rows), wanted = survival_case(name), R[f"{name} {ties}"]
    model = estimators.CoxRegression(lam=0, ties=ties, tol=1e-10).fit(X, y, weights)
    assert model.score(X, y, weights) == pytest.approx(wanted["concordance"], abs=1e-8)
    model.fit_.save(tmp_path / "fit")
    fit = jl.load(tmp_path / "fit")
    assert_allclose(fit.summary()[["coef", "se"]].T, [wanted["coef"], wanted["se"]], rtol=1e-5)
    robust = model.fit_.summary(cluster=range(len(X))) if name == "heart" else fit.summary(robust=True)
    assert_allclose(robust.se, wanted["robust"], rtol=1e-5)
    assert_allclose([fit.log_likelihood, fit.aic, fit.bic], [wanted["log_likelihood"][1], wanted["aic"], wanted["bic"]])
    assert fit.null_deviance - fit.deviance == pytest.approx(2 * np.diff(wanted["log_likelihood"])[0], rel=1e-6)
    assert_allclose(np.sort(fit.baseline_hazard().cumulative_hazard), np.sort(wanted["cumulative_hazard"]), rtol=1e-5)
    strata = None if name == "veteran" else y["strata"].iloc[rows]
    for curves in fit.survival(X.iloc[rows], TIMES, strata=strata), model.predict_survival(X.iloc[rows], TIMES, strata):
        assert_allclose(curves.ravel(), wanted["survival"], rtol=1e-4)


def draw(seed):
    rng = np.random.default_rng(seed)
    time, start = rng.integers(1, 6, 15) * 1.0, rng.integers(1, 6, 15)
    y = Survival(time, np.r_[True, rng.random(14) < 0.6], time - start, rng.integers(0, 2, 15))
    return y, rng.integers(0, 3, 15) * 1.0, rng


def is_at_risk(y, i):
    return (y.strata == y.strata[i]) & (y.start < y.time[i]) & (y.time >= y.time[i])


@settings(max_examples=40)
@given(seed=st.integers(0, 9999), spread=st.sampled_from([1, 50]), has_start=st.booleans())
def test_the_loss_is_its_definition_whatever_the_spread(seed, spread, has_start):
    y, weights, rng = draw(seed)
    z, given = spread * rng.standard_normal(15), y if has_start else y._replace(start=None)
    y, wanted = y if has_start else y._replace(start=-np.ones(15)), {"efron": 0, "breslow": 0}
    for i in np.flatnonzero(y.event * weights):
        tied = (y.time == y.time[i]) & (y.strata == y.strata[i]) & y.event & (weights > 0)
        gone, mass = tied[:i].sum() / tied.sum(), weights[tied].sum()
        wanted["breslow"] += weights[i] * (logsumexp(z, b=weights * is_at_risk(y, i) / mass) - z[i])
        shares = weights * is_at_risk(y, i) * (1 - gone * tied) / (mass * (1 - gone))
        wanted["efron"] += mass / tied.sum() * logsumexp(z, b=shares) - weights[i] * z[i]
    with jax.enable_x64(True):
        for ties, total in TOTALS.items():
            assert total(given, z, weights) == pytest.approx(wanted[ties], abs=1e-10)


@given(seed=st.integers(0, 9999))
def test_concordance_counts_the_pairs_within_a_risk_set(seed):
    y, weights, rng = draw(seed)
    z, weights, wrong, every = rng.integers(0, 5, 15) * 1.0, weights + 1, 0, 0
    for i, j in itertools.product(np.flatnonzero(y.event), range(15)):
        if is_at_risk(y, i)[j] and (y.time[j] > y.time[i] or not y.event[j]):
            wrong += weights[i] * weights[j] * ((z[i] < z[j]) + (z[i] == z[j]) / 2)
            every += weights[i] * weights[j]
    assert_allclose(DISCORDANCE(y, z[None], weights)[0], wrong / every if every else np.nan, atol=1e-6)


def test_split_rows_cross_validate_as_whole_ones():
    X, y, _, _ = survival_case("heart")
    X, y, lasso = X[:86], y[:86].assign(start=0.0), jl.Objective(losses.Cox(), penalties.L1())
    halves = pd.concat([y.assign(time=y.time / 2, event=0), y.assign(start=y.time / 2)], ignore_index=True)
    folds = [(np.arange(172) % 86 % 3 != fold, np.arange(172) % 86 % 3 == fold) for fold in range(3)]
    options = {"cv": folds, "metric": "deviance", "tol": 1e-10}
    split = jl.cross_validate(
        lasso, pd.concat([X, X], ignore_index=True), pl.DataFrame(halves.to_dict("list")), [0.05], **options
    )
    whole = jl.cross_validate(
        lasso,
        pd.concat([X, X], ignore_index=True),
        pd.concat([y, y], ignore_index=True),
        [0.1],
        sample_weight=np.arange(172) < 86,
        **options,
    )
    assert_allclose([split.mean, split.se], [whole.mean, whole.se], rtol=1e-5)
    new = X[:2].assign(strata=[1, 0])
    assert_allclose(split.path.survival(new, TIMES)[0], whole.best.survival(new, TIMES), rtol=1e-5)
    ax = split.best.plot_survival(new, labels=["a", "b"])
    assert [line.get_label() for line in ax.lines] == ["a", "b"] and ax.lines[0].get_ydata()[0] == 1
    for strata, message in (None, "pass strata="), ([0, 2], "strata is 2 in row 1"):
        with pytest.raises(ValueError, match=message):
            split.best.survival(X[:2], TIMES, strata=strata)


def test_solve_keeps_the_times_and_a_far_baseline_does_not_overflow():
    X, y, _, rows = survival_case("heart")
    far, late = X.assign(year=X.year + 1e4), y.assign(time=y.time + 1e9, start=y.start + 1e9)
    fit = jl.solve(jl.Objective(losses.Cox()), far, late, sample_weight=survival_case("heart")[2])
    curves = fit.survival(far.iloc[rows], np.add(TIMES, 1e9), strata=y.strata.iloc[rows])
    assert_allclose(curves.ravel(), R["heart efron"]["survival"], atol=2e-3)


def test_what_the_strata_absorb_has_no_coefficient():
    (X, y, weights, _), wanted, cox = survival_case("strata"), R["strata efron"], jl.Objective(losses.Cox())
    size = 0.1 + pd.factorize(y["strata"])[0]
    with pytest.warns(UserWarning, match="column 'size' of X: constant within each stratum"):
        fit = jl.path(cox, X.assign(size=size), y, [0], sample_weight=weights, tol=1e-10)[0]
    assert_allclose(fit.summary()[["coef", "se"]].T, [wanted["coef"], wanted["se"]], rtol=1e-5)
    assert fit.aic == pytest.approx(wanted["aic"])
    with pytest.warns(UserWarning, match="not of full rank: columns 'karno', 'shifted'") as caught:
        jl.path(cox, X.assign(shifted=X.karno + size), y, [0], sample_weight=weights, tol=1e-10)
    assert len(caught) == 1


def test_the_estimator_in_scikit_learns_cross_validation():
    X, y, _, _ = survival_case("veteran")
    assert (
        cross_val_score(estimators.CoxRegression(lam=0.01), X, y, cv=KFold(2, shuffle=True, random_state=0)).min()
        > 0.65
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": [0, 2, 0]}, "after any start, but y's time is 2, y's event is 1, y's start is 2 in row 1"),
        ({"time": [1, np.nan, 3]}, "y's time has NaN in row 1"),
        ({"strata": ["a", "b"]}, "y's strata must have one entry for each of the 3 rows"),
        ({"stratum": [0, 0, 1]}, "but y has .*'stratum'"),
        ({"strata": ["a", None, "b"]}, "strata has a missing label .* row 1"),
        ({"event": ["dead", "dead", "alive"]}, "y's event"),
    ],
)
def test_bad_targets(change, message):
    with pytest.raises(ValueError, match=message):
        jl.path(jl.Objective(losses.Cox()), np.eye(3), {"time": [1, 2, 3], "event": [1, 1, 0]} | change)
