"""Paths against independent answers."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import enet_path

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers
from tests.oracles import GROUPS, LOSSES, PENALTIES, WEIGHTS, WITHOUT_GAP, Reference, table, weights_and_offset

LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_with_every_penalty_against_cvxpy(loss, penalty):
    X, y = table(1, labels=LOSSES[loss].labels)
    weights, offset = weights_and_offset(1)
    objective = jl.Objective(LOSSES[loss].ours, PENALTIES[penalty].ours)
    for fit in jl.path(objective, X, y, [0.3, 0.01], sample_weight=weights, offset=offset):
        reference = Reference(loss, penalty, X, y, fit.lam, weights, offset)
        excess = reference.value(fit.coef, fit.intercept) - reference.minimum
        assert excess == pytest.approx(fit.value - reference.minimum, abs=1e-12)
        assert -1e-8 <= excess <= 1e-6 * abs(fit.value)
        assert np.isnan(fit.gap) if loss == "bare" or penalty in WITHOUT_GAP else excess <= fit.gap + 1e-8


@pytest.mark.parametrize("penalty", ["l1", "weighted_l2", "groups"])
def test_without_an_intercept(penalty):
    X, y = table()
    fit = jl.path(jl.Objective(losses.Squared(), PENALTIES[penalty].ours, intercept=False), X, y, [0.1], tol=1e-10)[0]
    assert fit.intercept == 0
    assert_allclose(fit.coef, Reference("squared", penalty, X, y, 0.1, intercept=False).coef, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p", "l1_ratio"), [(200, 30, 1.0), (1000, 400, 1.0), (80, 900, 1.0), (80, 900, 0.2)])
def test_the_default_path_matches_scikit_learn(n, p, l1_ratio):
    X, y = table(n=n, p=p, correlation=0.05)
    path = jl.path(jl.Objective(losses.Squared(), penalties.ElasticNet(l1_ratio)), X, y, n_lams=23, tol=1e-10)
    options = {"l1_ratio": l1_ratio, "eps": 1e-4 if n > p else 1e-2, "alphas": 23, "tol": 1e-12, "max_iter": 10**5}
    lams, coef, _ = enet_path(X - X.mean(axis=0), y - y.mean(), **options)
    assert_allclose(path.lams, lams, rtol=1e-10)
    assert_allclose(path.coef, coef.T, atol=1e-5)
    assert_array_equal(path.coef[1:] == 0, coef.T[1:] == 0)
    assert not path.coef[0].any()


def test_unpenalized_glms_match_statsmodels():
    X, y = table(1, labels=True)
    weights, offset = weights_and_offset(1)
    counts = np.random.default_rng(0).poisson(np.exp(X[:, 0] / 2))
    poisson = jl.Objective(lambda y, z: jnp.exp(z) - y * z)
    for objective, target, family in (
        (LOGISTIC, y > 0, sm.families.Binomial()),
        (poisson, counts, sm.families.Poisson()),
    ):
        fit = jl.path(objective, X, target, [0], sample_weight=weights, offset=offset, tol=1e-11)[0]
        expected = sm.GLM(target, sm.add_constant(X), family, offset, freq_weights=weights).fit(tol=1e-13)
        assert_allclose(np.r_[fit.intercept, fit.coef], expected.params, rtol=1e-7)


@pytest.mark.parametrize(
    "solver", [solvers.Nesterov(), solvers.MM(solvers.JaakkolaJordan()), solvers.Optax(optax.lbfgs())], ids=type
)
def test_any_solver_runs_a_path(solver):
    X, y = table(labels=True)
    objective, lams = jl.Objective(losses.Logistic(), penalties.L2()), np.geomspace(1, 0.01, 12)
    found, expected = (
        jl.path(objective, X, y, lams, solver=solver, tol=1e-12),
        jl.path(objective, X, y, lams, tol=1e-12),
    )
    assert_allclose(np.c_[found.coef, found.intercept], np.c_[expected.coef, expected.intercept], atol=1e-4)


@pytest.mark.parametrize("n", [40, 20_000], ids=["plain", "compressed"])
@pytest.mark.parametrize("intercept", [True, False])
@given(seed=st.integers(0, 999))
def test_standardize_is_a_fit_on_divided_columns(n, intercept, seed):
    X, y = table(seed, n=n)
    X, (weights, offset) = X * [1e-3, 1, 1e4, 5, 1, 1], weights_and_offset(seed, n)
    deviation = np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)))
    options = {"n_lams": 5, "sample_weight": weights, "offset": offset, "tol": 1e-10}
    objective = jl.Objective(losses.Squared(), penalties.ElasticNet(), intercept=intercept)
    found, expected = (
        jl.path(objective, X, y, standardize=True, **options),
        jl.path(objective, X / deviation, y, **options),
    )
    assert_allclose(found.lams, expected.lams, rtol=1e-9)
    assert_allclose(np.c_[found.coef * deviation, found.intercept], np.c_[expected.coef, expected.intercept], atol=1e-4)


def test_bounds_stay_in_the_original_units():
    X, y = table()
    objective = jl.Objective(losses.Squared(), penalties.L1() + penalties.Box(-0.07, 0.1))
    coef = jl.path(objective, 3.3 * X, y, [1e-3], standardize=True).coef
    assert (coef.min(), coef.max()) == (-0.07, 0.1)


@given(seed=st.integers(0, 999))
def test_weights_are_repeated_rows(seed):
    X, y = table(seed, labels=True)
    counts = np.random.default_rng(seed).multinomial(40, np.r_[np.full(39, 1 / 39), 0])
    X[-1] = 1e200  # a row of no weight is ignored, whatever it holds
    options = {"n_lams": 5, "lam_min_ratio": 0.05, "standardize": True, "tol": 1e-10}
    weighted = jl.path(LOGISTIC, X, y, sample_weight=counts, **options)
    repeated = jl.path(LOGISTIC, X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(weighted.coef, repeated.coef, atol=1e-5)


@pytest.mark.parametrize(
    "penalty",
    [
        penalties.L1(WEIGHTS),
        3 * penalties.ElasticNet(0.4),
        penalties.L1() + penalties.Box(upper=0),
        penalties.L1(WEIGHTS) + penalties.Box(upper=0.5),
        GROUPS,
    ],
)
def test_the_grid_starts_at_the_smallest_lam_that_zeroes(penalty):
    X, y = table(1, labels=True)
    weights, offset = weights_and_offset(1)
    options = {"sample_weight": weights, "offset": offset, "tol": 1e-12}
    objective = jl.Objective(losses.Logistic(), penalty)
    path = jl.path(objective, X, y, n_lams=2, lam_min_ratio=0.999, **options)
    penalized = [1, 2, 3, 5] if penalty(np.eye(6)[0] * 1e-9) == 0 else slice(None)
    assert np.abs(path.coef[0, penalized]).max() < 1e-9
    assert np.abs(path.coef[1, penalized]).max() > 1e-5


@pytest.mark.parametrize("penalty", [penalties.L2(), penalties.ElasticNet(0), lambda w: jnp.sum(w**2) / 2])
def test_the_grid_of_a_penalty_that_zeroes_nothing(penalty):
    X, y = table()
    path = jl.path(jl.Objective(losses.Squared(), penalty), X, y, n_lams=2)
    assert_allclose(path.lams, 10 * X.var(axis=0).sum() * np.array([1, 1e-6]))


def test_a_users_lams_keep_their_order():
    X, y = table()
    lams = [0.1, 5.0, 0.0, 0.1, 0.5]
    path = jl.path(LASSO, X, y, lams, tol=1e-10)
    assert path.lams.tolist() == lams
    for fit in path:
        assert_allclose(fit.coef, Reference("squared", "l1", X, y, fit.lam).coef, atol=1e-5)


def test_y_is_passed_to_a_users_loss_untouched():
    X, y = table()

    def pick(y, z):
        bounds, side = y
        return (bounds[side] - z) ** 2 / 2

    side = np.arange(len(y)) % 2
    bounds = np.where(side[:, None] == [0, 1], y[:, None], 99.0)
    found = jl.path(jl.Objective(pick, penalties.L1()), X, (bounds, side), [0.1])
    assert_allclose(found.coef, jl.path(LASSO, X, y, [0.1]).coef, atol=1e-5)


def test_a_loss_that_is_not_convex_reaches_a_stationary_point():
    X, y = table()
    fit = jl.path(jl.Objective(lambda y, z: jnp.log1p((y - z) ** 2), penalties.L2()), X, y, [0.01])[0]
    r = y - fit.predict(X)
    assert_allclose(X.T @ (2 * r / (1 + r**2)) / len(y), 0.01 * fit.coef, atol=1e-6)


def test_a_penalty_that_is_not_convex_reaches_a_stationary_point():
    X, y = table()
    for fit in jl.path(jl.Objective(losses.Squared(), lambda w: jnp.log1p(100 * w**2).sum()), X, y, n_lams=20):
        assert_allclose(
            X.T @ (y - fit.predict(X)) / len(y), fit.lam * 200 * fit.coef / (1 + 100 * fit.coef**2), atol=1e-5
        )


@pytest.mark.parametrize("setting", [False, True])
def test_results_are_float64_and_no_setting_changes(setting):
    X, y = table()
    with jax.enable_x64(setting):
        for dtype in np.float32, np.float64, np.int8:
            path = jl.path(LASSO, X.astype(dtype), y, [0.1])
            assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(path))
            assert path.coef.dtype == path.gap.dtype == np.float64
            assert jax.config.jax_enable_x64 == setting


def test_new_values_of_the_same_shape_compile_nothing(compilations):
    jl.path(jl.Objective(losses.Huber(1.0), penalties.L1()), *table(0, n=1442, p=10))  # no other test's shape
    assert compilations
    compilations.clear()
    X, y = table(1, n=1442, p=10, correlation=0.9999)
    objective = jl.Objective(losses.Huber(3.0), penalties.L1() + 0.3 * penalties.L2())
    jl.path(objective, 50 * X, y, tol=1e-8, sample_weight=np.arange(1442), offset=y / 2, standardize=True, n_lams=37)
    assert not compilations
