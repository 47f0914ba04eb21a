"""Predictions, tables and criteria of generalized linear models, against R and statsmodels."""

import copy
import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from jaxlearn.numerics import storage
from tests import oracles
from tests.public_data import R, insurance

FACTORS, CLAIMS, HOLDERS = insurance()
X, y = oracles.table()
WEIGHTS, OFFSET = oracles.weights_and_offset()
LASSO = jl.Objective(losses.Squared(), penalties.L1())
SLOPE = 1.0
GLMS = {
    "poisson": (losses.Poisson(), CLAIMS, {"offset": np.log(HOLDERS)}),
    "binomial": (losses.Logistic(), (CLAIMS, HOLDERS - CLAIMS), {}),
    "gaussian": (losses.Squared(), CLAIMS / HOLDERS, {"sample_weight": HOLDERS}),
    "gamma": (losses.Gamma(), HOLDERS, {"sample_weight": 1 + np.arange(1, 65) % 3}),
}


def unpenalized(loss, X, y, **options):
    return jl.path(jl.Objective(loss, penalties.L1()), X, y, [0.0], tol=1e-10, **options)[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", GLMS)
def test_the_table_is_that_of_rs_glm_also_after_loading(family, tmp_path):
    (loss, target, options), wanted = GLMS[family], R[family]
    unpenalized(loss, FACTORS, target, **options).save(tmp_path / "fit")
    fit = jl.load(tmp_path / "fit")
    table = fit.summary()
    assert table.index[:2].tolist() == ["intercept", "District[2]"] and fit.df == pytest.approx(9)
    assert_allclose(table[["coef", "se"]].T, [wanted["coef"], wanted["se"]], rtol=1e-5)
    assert_allclose(np.log(table.p_value), np.log(wanted["p"]), rtol=1e-4)
    if family != "gamma":  # whose sandwich has the expected Hessian in R, and the observed one here
        assert_allclose(fit.summary(robust=True).se, wanted["robust"], rtol=1e-5)
    for name in "deviance", "null_deviance", "aic", "bic":
        assert getattr(fit, name) == pytest.approx(wanted[name], rel=1e-7), name
    assert_allclose(fit.predict(FACTORS, options.get("offset"), kind="response")[:6], wanted["fitted"], rtol=1e-6)


def test_the_elastic_net_explains_glmnets_deviance():
    net = jl.Objective(losses.Poisson(), penalties.ElasticNet(0.5))
    path = jl.path(net, FACTORS, CLAIMS, [2, 0.5, 0.1], offset=np.log(HOLDERS), tol=1e-12)
    assert_allclose(path.coef, R["glmnet"]["coef"], atol=1e-5)
    assert_allclose(path.deviance_explained, R["glmnet"]["dev_ratio"], atol=1e-6)
    table = path[1].summary()
    assert table.columns.tolist() == ["coef", "exp_coef"] and len(table) == 1 + np.count_nonzero(path.coef[1])
    assert "selected" in table.attrs["note"]
    with pytest.raises(ValueError, match="no valid standard errors"):
        path[1].summary(level=0.9)


def test_every_form_of_counts_gives_one_fit():
    successes, failures = CLAIMS.to_numpy(), (HOLDERS - CLAIMS).to_numpy()
    named = {"failures": failures, "successes": successes}
    for target in named, pd.DataFrame(named), pl.DataFrame(named), np.c_[successes, failures].tolist():
        assert_allclose(
            unpenalized(losses.Binomial(), FACTORS, target).summary().coef, R["binomial"]["coef"], rtol=1e-5
        )
    model = estimators.PenalizedRegressor(jl.Objective(losses.Binomial(), penalties.L1()), 0).fit(FACTORS, named)
    assert_allclose(model.predict(FACTORS)[:6], R["binomial"]["fitted"], rtol=1e-4)
    objective = jl.Objective(losses.Logistic(), penalties.L1())
    counted = jl.cross_validate(objective, FACTORS, named, [0.001], metric="deviance")
    shares = jl.cross_validate(objective, FACTORS, CLAIMS / HOLDERS, [0.001], sample_weight=HOLDERS)
    assert_allclose(counted.mean, 2 * shares.mean)
    for target, message in (
        ((successes, 5 - successes), "failures is negative in row 0"),
        ({"successes": successes}, "fields"),
    ):
        with pytest.raises(ValueError, match=message):
            jl.solve(objective, FACTORS, target, 0.1)


def test_weighted_counts_have_the_binomial_likelihood_a_score_and_labels(tmp_path):
    counts, weights = (CLAIMS, HOLDERS - CLAIMS), 1 + np.arange(64) % 3
    model = estimators.PenalizedRegressor(jl.Objective(losses.Binomial(), penalties.L1()), 0)
    means = model.fit(FACTORS, counts, weights).predict(FACTORS)
    assert model.fit_.log_likelihood == pytest.approx(weights @ stats.binom.logpmf(CLAIMS, HOLDERS, means))
    assert model.score(FACTORS, counts) == pytest.approx(model.score(FACTORS, CLAIMS / HOLDERS, HOLDERS))
    assert_array_equal(model.fit_.predict(FACTORS, kind="label"), 0)
    jl.solve(jl.Objective(losses.Logistic(), penalties.L1()), X, np.sign(y), 0.1).save(tmp_path / "fit")
    assert set(jl.load(tmp_path / "fit").predict(X, kind="label")) == {-1, 1}


def probit(y, z):
    return -jax.scipy.special.log_ndtr(SLOPE * y * z)


def test_a_loss_of_ones_own_has_errors_probabilities_and_labels():
    labels = np.where(y > np.median(y), "high", "low")
    fit = unpenalized(losses.Custom(probit, margin=True, link="probit"), X[:, 2:], labels)
    model = sm.Probit(labels == "low", sm.add_constant(X[:, 2:]))
    plain, robust = model.fit(disp=0), model.fit(disp=0, cov_type="HC0")
    assert_allclose(fit.summary(level=0.9)[["lower", "upper"]], robust.conf_int(0.1), rtol=1e-5)
    assert_allclose(fit.summary(robust=False).se, plain.bse, rtol=1e-5)
    assert_allclose([fit.aic, fit.bic, fit.deviance_explained], [plain.aic, plain.bic, plain.prsquared], rtol=1e-6)
    assert_allclose(fit.predict(X[:, 2:], kind="response"), plain.predict(), atol=1e-6)
    assert_array_equal(fit.predict(X[:, 2:], kind="label"), np.where(plain.predict() > 0.5, "low", "high"))


def test_a_loss_that_has_changed_gives_no_statistics(monkeypatch):
    fit = unpenalized(losses.Custom(probit, margin=True, link="probit"), X[:, 2:], y > np.median(y))
    monkeypatch.setitem(globals(), "SLOPE", 2.0)
    with pytest.raises(ValueError, match="variable that has changed"):
        fit.summary()


def test_a_robust_loss_has_the_sandwich_and_no_criterion():
    fit, design = unpenalized(losses.Huber(), X, y, sample_weight=WEIGHTS), sm.add_constant(X)
    residuals = y - fit.predict(X)
    bread = np.linalg.inv(design.T * WEIGHTS * (abs(residuals) < 1) @ design)
    assert_allclose(fit.summary().se, np.linalg.norm(bread @ design.T * WEIGHTS * residuals.clip(-1, 1), axis=1))
    assert np.isnan(fit.aic)
    with pytest.raises(ValueError, match="only its robust"):
        fit.summary(robust=False)


def test_multinomial_errors_are_those_of_coefficients_that_sum_to_zero():
    table, codes = oracles.classes()
    fit = unpenalized(losses.Multinomial(), table[:, 2:], np.array(["a", "b", "c"])[codes])
    theirs = sm.MNLogit(codes, sm.add_constant(table[:, 2:])).fit(disp=0)
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(5))
    assert_allclose(
        fit.summary().se, np.diag(centring @ theirs.cov_params() @ centring.T).reshape(3, 5).T.ravel() ** 0.5, rtol=1e-5
    )
    assert_allclose([fit.aic, fit.null_deviance], [theirs.aic, -2 * theirs.llnull], rtol=1e-6)
    assert_allclose(fit.predict(table[:, 2:], kind="response"), theirs.predict(), atol=1e-6)
    assert_array_equal(fit.predict(table[:, 2:], kind="label"), fit.classes[theirs.predict().argmax(axis=1)])


def test_a_fitted_dispersion_has_an_error_too():
    counts = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(1 + 0.4 * X[:, 0])))
    fit = unpenalized(losses.NegativeBinomial(), X, counts)
    theirs = sm.NegativeBinomial(counts, sm.add_constant(X)).fit(disp=0, maxiter=500, gtol=1e-9)
    assert_allclose(fit.summary().se, theirs.bse, rtol=1e-4)
    held = sm.GLM(counts, sm.add_constant(X), sm.families.NegativeBinomial(alpha=theirs.params[-1])).fit()
    assert_allclose(
        [fit.aic, fit.deviance, fit.null_deviance], [theirs.aic, held.deviance, held.null_deviance], rtol=1e-5
    )


def test_ordinal_probabilities_and_errors():
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    table, codes = oracles.classes()
    fit, theirs = (
        unpenalized(losses.Ordinal(), table, codes),
        OrderedModel(codes, table, distr="logit").fit(disp=0, method="newton"),
    )
    assert_allclose(fit.summary().se[:7], theirs.bse[:7], rtol=1e-3)
    assert_allclose(fit.predict(table, kind="response"), theirs.predict(), atol=1e-4)
    assert_array_equal(fit.predict(table, kind="label"), theirs.predict().argmax(axis=1))


def test_terms_that_the_data_do_not_determine_have_no_error():
    with pytest.warns(UserWarning, match="full rank"):
        fit = unpenalized(losses.Squared(), np.c_[X[:, :4] + 1e6, 2 * X[:, 0], np.full(len(y), 0.1)], y)
    assert_allclose(fit.summary().se[["x1", "x2", "x3"]], sm.OLS(y, sm.add_constant(X[:, :4])).fit().bse[2:], rtol=1e-5)
    assert fit.summary().se.dropna().index.tolist() == ["x1", "x2", "x3"]
    assert fit.df == pytest.approx(4)


def test_solve_has_the_same_statistics_and_one_structure_in_and_out_of_jit():
    fit, theirs = jl.solve(LASSO, X, y, 0.0), sm.OLS(y, sm.add_constant(X)).fit()
    assert_allclose(fit.summary()[["lower", "upper"]], theirs.conf_int(), atol=1e-3)
    assert fit.log_likelihood == pytest.approx(theirs.llf, rel=1e-5)
    passed = jax.jit(lambda fit: fit)(fit)
    assert jax.tree.structure(passed) == jax.tree.structure(fit)
    with pytest.raises(ValueError, match="passed through"):
        passed.aic  # noqa: B018


@pytest.mark.parametrize(
    "penalty", [penalties.L1(), penalties.L2(), penalties.GroupLasso(2)], ids=lambda penalty: type(penalty).__name__
)
def test_degrees_of_freedom_are_the_divergence_of_the_predictions(penalty):
    def path_of(y):
        return jl.path(jl.Objective(losses.Squared(), penalty), X, y, [0.3, 0.05], standardize=True, tol=1e-14)

    path = path_of(y)
    moved = [path_of(y + 1e-4 * unit).predict(X) @ unit - path.predict(X) @ unit for unit in np.eye(len(y))]
    assert_allclose(path.df, np.sum(moved, axis=0) / 1e-4 - 1, atol=5e-3)
    assert_allclose(path.summary().bic - path.aic, (np.log(len(y)) - 2) * (path.df + 2))


def test_each_weighting_has_its_own_statistics():
    paths = jl.path(LASSO, X, y, [0.3, 0.0], sample_weight=[WEIGHTS, np.ones(len(y))])
    alone = jl.path(LASSO, X, y, [0.3, 0.0], sample_weight=WEIGHTS)
    assert_allclose(paths[0, 1].summary().se, alone[1].summary().se)
    assert_allclose(paths.bic[0], alone.bic, rtol=1e-5)
    assert paths.summary().weighting.tolist() == [0, 0, 1, 1]
    assert_allclose(paths[0].at(0.1).coef, alone.at(0.1).coef)


def test_later_changes_to_the_data_never_give_other_statistics(monkeypatch):
    table, target, wanted = X.copy(), pd.Series(y), jl.path(LASSO, X, y, [0.3]).aic
    small = jl.path(LASSO, table, target, [0.3])
    monkeypatch.setattr(storage, "copies_training_data", lambda cells: False)
    large, kept = (jl.path(LASSO, table, target, [0.3]) for _ in range(2))
    kept = pickle.loads(pickle.dumps(kept))
    table[3, 0], target[:] = 7.0, 0.0
    assert small.aic == wanted == kept.aic
    with pytest.raises(ValueError, match="X has changed"):
        large.at(0.1)


def test_a_polars_series_is_not_shared_with_its_array():
    target = y.copy()
    path = jl.path(LASSO, X, pl.Series(target), [0.3])
    target[:] = 0
    assert path.aic == jl.path(LASSO, X, y, [0.3]).aic


def test_a_copy_keeps_the_data_and_other_coefficients_get_no_statistics():
    path = jl.path(LASSO, X, y, [0.3])
    assert copy.copy(path).at(0.1).converged and copy.deepcopy(path).at(0.1).converged and path.aic
    with pytest.raises(ValueError, match="neither its data"):
        dataclasses.replace(path, coef=0 * path.coef).aic  # noqa: B018


def test_tied_targets_add_no_degrees_of_freedom():
    assert 0 <= jl.path(jl.Objective(losses.Absolute(), penalties.L2()), X, 1.0 * (y > 3), [0.3]).df <= X.shape[1]


def test_a_path_is_solved_at_any_lambda_and_interpolates_only_if_asked():
    options = {"sample_weight": WEIGHTS, "offset": OFFSET, "standardize": True}
    path = jl.path(LASSO, X, y, n_lams=20, **options)
    for lam in 0.0, 0.1234, 100.0:
        fit = path.at(lam)
        assert fit.converged and fit.lam == lam
        assert_array_equal(fit.coef, jl.path(LASSO, X, y, [lam], **options).coef[0])
    bare = path.without_data()
    assert bare.at(path.lams[3]).converged and not bare.at(100.0).coef.any()
    with pytest.raises(ValueError, match="interpolate=True"):
        bare.at(0.25 * path.lams[3] + 0.75 * path.lams[4])
    between = bare.at(0.25 * path.lams[3] + 0.75 * path.lams[4], interpolate=True)
    assert_allclose(between.coef, 0.25 * path.coef[3] + 0.75 * path.coef[4])
    assert between.status is jl.Status.INTERPOLATED and np.isnan(between.gap) and "interpolated" in repr(between)
    with pytest.raises(ValueError, match="outside this path"):
        bare.at(0.0)


@pytest.mark.parametrize("cv", [5, "loo"])
def test_a_cross_validation_predicts_and_is_saved_whole(cv, tmp_path):
    labels = np.where(y > 0, "yes", "no")
    found = jl.cross_validate(
        jl.Objective(losses.Logistic(), penalties.L1()), X, labels, [0.2, 0.1, 0.05], cv=cv, metric="deviance"
    )
    found.save(tmp_path / "cv")
    loaded = jl.load(tmp_path / "cv")
    assert repr(loaded) == repr(found) and jax.tree.structure(loaded) == jax.tree.structure(found)
    jax.tree.map(assert_array_equal, loaded, found)
    pd.testing.assert_frame_equal(loaded.path.summary(), found.path.summary())
    assert_allclose(loaded.predict(X, kind="response", lam="1se"), special.expit(found.best_1se.predict(X)))
    assert_array_equal(loaded.path.predict(X, kind="label"), np.where(found.path.predict(X) > 0, "yes", "no"))
    assert_allclose(
        jax.jit(lambda X: loaded.predict(X, kind="response"))(X), special.expit(found.predict(X)), atol=1e-6
    )
    if cv == "loo":
        assert_allclose(found.mean, 2 * np.logaddexp(0, -np.sign(y) * found.predictions).mean(axis=1))


@pytest.mark.parametrize(
    ("kind", "message"), [("label", "loss for classes"), ("class", "kind must be"), ("response", "link='log'")]
)
def test_kinds_that_a_fit_cannot_give(kind, message):
    fit = jl.Fit(*[np.zeros(())] * 5, coef=jnp.zeros(6), intercept=np.zeros(()), lam=np.zeros(()))
    with pytest.raises(ValueError, match=message):
        fit.predict(X, kind=kind)
