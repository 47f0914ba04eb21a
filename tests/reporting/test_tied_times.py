"""Times that differ only by rounding, and the concordance of a survival loss of one's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from jaxlearn.losses.times import tied
from tests import oracles
from tests.pairs import survival

X = np.array([[0.0], [1], [0], [1], [1], [0]])
TIME, EVENT = np.array([50.3 - 50, 60.4 - 60.1, 0.3, 70.5 - 70.2, 0.5, 0.6]), np.array([1, 1, 1, 1, 1, 0])
COX = jl.Objective(losses.Cox(), penalties.L1())
COEF, CONCORDANCE, SURVIVAL = 0.405465108, 0.555555556, 0.467666427  # of coxph(Surv(time, event) ~ x), at x = 0


@pytest.mark.parametrize("unit", [1e-12, 1, 1e6])
def test_the_fit_its_curves_and_its_concordance_are_coxphs(unit):
    model = estimators.CoxRegression(lam=0, tol=1e-10).fit(X, (unit * TIME, EVENT))
    assert_allclose([model.coef_[0], model.score(X, (unit * TIME, EVENT))], [COEF, CONCORDANCE], rtol=1e-6)
    assert len(model.fit_.baseline_hazard()) == 2
    times = unit * np.array([*TIME[:4], 100.3 - 100, 0.3 - 1e-12, 0.2999])
    assert_allclose(model.predict_survival([[0]], times)[0], [*[SURVIVAL] * 6, 1], rtol=1e-6)


def test_traced_times_are_tied_too(x64):
    def coef(time):
        return jl.solve(COX, X, {"time": time, "event": EVENT}, tol=1e-10).coef[0]

    assert_allclose([coef(jnp.asarray(TIME)), jax.jit(coef)(TIME)], COEF, rtol=1e-6)
    total = jax.jit(losses.Cox().total)
    assert total((TIME, EVENT), X[:, 0], np.ones(6)) == total((TIME.round(1), EVENT), X[:, 0], np.ones(6))


def test_a_start_that_ties_with_an_event_is_not_at_risk_for_it():
    y = {"start": np.array([0, 0, 0, 0, 0.7 - 0.4, 0]), "time": TIME.round(1), "event": EVENT}
    rounded, exact = (jl.path(COX, X, y | {"start": start}, [0.0]).coef for start in (y["start"], y["start"].round(1)))
    assert_array_equal(rounded, exact)
    with pytest.raises(ValueError, match=r"after any start.* in row 2"):
        jl.path(COX, X, y | {"start": np.roll(y["start"], -2)}, [0.0])


@given(seed=st.integers(0, 9999), unit=st.sampled_from([1e-15, 1, 3600]), origin=st.sampled_from([0, -5, 2020]))
def test_only_rounding_is_tied(seed, unit, origin):
    rng = np.random.default_rng(seed)
    tenths, entry = rng.integers(0, 30, 40), rng.integers(0, 900, 40)
    times = ((entry + tenths) / 10 - entry / 10 + origin) * unit
    with jax.enable_x64(True):
        for found in np.concatenate(tied(times[:25], times[25:])), np.asarray(TIED(times)[0]):
            assert_array_equal(found[:, None] < found, tenths[:, None] < tenths)


TIED = jax.jit(tied)


@pytest.mark.parametrize(
    "times",
    [1.7e9 + np.array([0, 1, 2, 3e8]), 1.7e9 + np.arange(9) / 100, 10.0 ** np.arange(-9, 9), [np.nan, np.inf, 1.5, 0]],
    ids=["seconds", "hundredths", "decades", "not finite"],
)
def test_times_that_truly_differ_stay(times):
    assert_array_equal(tied(np.array(times))[0], times)


def test_dense_times_do_not_chain_into_one():
    times = np.append(1 + 1e-8 * np.arange(1000), 0)
    assert_allclose(tied(times)[0], times, atol=1e-7, rtol=0)


def exponential_hazard(y, z):
    return y["time"] * jnp.exp(z) - y["event"] * z


def exponential_time(y, z):
    dead, days = (y["dead"], y["days"]) if isinstance(y, dict) else y
    return days * jnp.exp(-z) + dead * z


@pytest.mark.parametrize("loss", [exponential_hazard, exponential_time])
def test_a_loss_of_ones_own_has_a_concordance_whichever_way_its_z_points(loss):
    X, (time, event) = survival()
    y = {"time": time, "event": 1.0 * event, "site": np.ones(len(X))}
    y, sign = (y, 1) if loss is exponential_hazard else (pd.DataFrame({"dead": y["event"], "days": time}), -1)
    halves = np.arange(oracles.N) % 2
    folds = [(halves != fold, halves == fold) for fold in (0, 1)]
    found = jl.cross_validate(jl.Objective(loss, penalties.L1()), X, y, [0.02], cv=folds, metric="concordance")
    z, later = sign * found.predictions[0], time[:, None] < time
    pairs = (event[:, None] > 0) & (later | ((time[:, None] == time) & (event == 0)))
    for fold, (_, test) in enumerate(folds):
        wanted = (z[:, None] < z)[pairs & np.outer(test, test)].mean()
        assert found.scores[fold, 0] == pytest.approx(wanted) and wanted < 0.45


@pytest.mark.parametrize(
    ("y", "message"), [(TIME, "survival loss of your own"), ((EVENT, TIME), "an event of 0 or 1"), ({"t": TIME}, "'t'")]
)
def test_the_concordance_needs_times_and_events(y, message):
    with pytest.raises(ValueError, match=message):
        jl.cross_validate(jl.Objective(exponential_time, penalties.L1()), X, y, metric="concordance")
