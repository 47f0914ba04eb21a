"""The parameters and attributes that scikit-learn's classes have besides their models' own."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import kernel_ridge, linear_model, svm
from sklearn.metrics import log_loss, make_scorer, mean_absolute_error
from sklearn.model_selection import GroupKFold, cross_validate

import jaxlearn as jl
from jaxlearn import estimators
from tests.oracles import classes, table

X, Y = table(0, 60, 5)
LABELS, THREE = np.median(Y) < Y, classes(0, 60, 5)[1]
THEIRS = {
    name: getattr(module, name)
    for module in (linear_model, svm, kernel_ridge)
    for name in estimators.__all__
    if hasattr(module, name)
}


def both(name, **parameters):
    return getattr(estimators, name)(**parameters), THEIRS[name](**parameters)


def assert_same_line(ours, theirs, atol):
    assert_allclose(np.c_[ours.coef_, ours.intercept_], np.c_[theirs.coef_, theirs.intercept_], atol=atol)


@pytest.mark.parametrize("name", THEIRS)
def test_every_parameter_and_method_exists(name):
    ours, theirs = getattr(estimators, name), THEIRS[name]
    assert ours(**theirs().get_params()).get_params().items() >= theirs().get_params().items()
    assert set(inspect.signature(theirs.fit).parameters) <= set(inspect.signature(ours.fit).parameters)
    methods = {method for method, _ in inspect.getmembers(theirs, inspect.isfunction) if not method.startswith("_")}
    assert methods <= set(dir(ours))


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_scikit_learns_own_defaults_fit_as_ours_do(name):
    kind = getattr(estimators, name)
    assert_array_equal(kind(**THEIRS[name]().get_params()).fit(X, LABELS).coef_, kind().fit(X, LABELS).coef_)


def test_a_pickle_without_the_newer_parameters_gets_their_defaults():
    model = estimators.LogisticRegression().fit(X, LABELS)
    del model.solver, model.warm_start, model.alpha
    assert pickle.loads(pickle.dumps(model)).get_params() == estimators.LogisticRegression().get_params()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "y", "parameters"),
    [
        ("LogisticRegression", LABELS, {"solver": "liblinear", "intercept_scaling": 0.5}),
        ("LinearSVC", THREE, {"intercept_scaling": 0.5}),
        ("LinearSVC", THREE, {"multi_class": "crammer_singer", "max_iter": 10**6}),
    ],
    ids=["logistic", "svm", "crammer_singer"],
)
def test_liblinears_models(name, y, parameters):
    ours, theirs = both(name, C=0.5, **parameters)
    assert_same_line(ours.fit(X, y), theirs.set_params(tol=1e-8).fit(X, y), 1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("y", [LABELS, THREE], ids=["two", "three"])
def test_probabilities_are_near_libsvms(y):
    ours, theirs = (model.fit(X, y) for model in both("SVC", probability=True, random_state=0))
    found, expected = ours.predict_proba(X), theirs.predict_proba(X)
    assert_allclose(found.sum(axis=1), 1)
    assert abs(found - expected).mean() < 0.06 and log_loss(y, found) < 1.2 * log_loss(y, expected)
    assert not hasattr(estimators.SVC(), "predict_proba")
    # With LIBSVM's sigmoids, which depend on its folds, the rest is exact.
    ours.probA_, ours.probB_ = theirs.probA_, theirs.probB_
    assert_allclose(ours.predict_proba(X), expected, atol=5e-3)


@pytest.mark.parametrize(
    "parameters",
    [{"penalty": penalty, "alpha": 0.01} for penalty in ("l1", "l2", "elasticnet")] + [{"early_stopping": True}],
    ids=str,
)
def test_the_perceptrons_options(parameters):
    y = np.random.default_rng(0).random(60) < 0.5 + np.tanh(Y / 3) / 2
    ours, theirs = (model.fit(X, y) for model in both("Perceptron", shuffle=False, **parameters))
    assert_same_line(ours, theirs, 1e-9)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


def test_the_perceptron_goes_on_from_where_it_was():
    models = both("Perceptron", shuffle=False, warm_start=True, max_iter=2, tol=None)
    for model in models:
        model.partial_fit(X[:1], THREE[:1], classes=[0, 1, 2]).partial_fit(X[1:], THREE[1:]).fit(X, THREE)
    assert_same_line(*models, 1e-9)
    assert_array_equal(models[0].sparsify().predict(sparse.csr_array(X)), models[1].predict(X))
    assert_array_equal(models[0].coef_.toarray(), models[0].densify().coef_)


@pytest.mark.parametrize("wanted", [True, False, "cost"])
def test_a_scorer_gets_what_it_requests(wanted):
    weights = 1.0 + np.arange(60) % 5
    given = {"sample_weight": weights, "groups": np.arange(60) % 4} | (
        {"cost": 1 / weights} if wanted == "cost" else {}
    )
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False).set_score_request(sample_weight=wanted)
        ours = estimators.RidgeCV([1.0], scoring=scorer, cv=GroupKFold(4)).fit(X, Y, **given)
    scored, errors = {True: weights, False: np.ones(60), "cost": 1 / weights}[wanted], []
    for train, test in GroupKFold(4).split(X, Y, given["groups"]):
        z = linear_model.Ridge().fit(X[train], Y[train], weights[train]).predict(X[test])
        errors.append(mean_absolute_error(Y[test], z, sample_weight=scored[test]))
    assert ours.best_score_ == pytest.approx(-np.mean(errors))


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_routing_changes_no_weighted_fit(name):
    weights, model = 1.0 + np.arange(60) % 5, getattr(estimators, name)()
    with sklearn.config_context(enable_metadata_routing=True):
        routed = sklearn.clone(model).fit(X, LABELS, sample_weight=weights)
        with pytest.raises(TypeError, match="typo"):
            model.fit(X, LABELS, typo=weights)
    assert_array_equal(routed.coef_, model.fit(X, LABELS, sample_weight=weights).coef_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("model", "takes_groups"),
    [
        (estimators.RidgeCV(), False),
        (estimators.RidgeCV(cv=3), False),
        (estimators.RidgeCV(cv=GroupKFold(3)), True),
        (estimators.LassoCV(alphas=[0.1, 1.0], cv=GroupKFold(3)), True),
        (estimators.PenalizedRegressor(lam=0.1), False),
        (estimators.PenalizedRegressor(lams=[0.1, 1.0], cv=3), True),
    ],
    ids=str,
)
def test_an_outer_splitters_groups_reach_only_folds_that_use_them(model, takes_groups):
    groups = np.arange(60) % 6
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(model, X, Y, cv=GroupKFold(2), params={"groups": groups}, error_score="raise")
    for score, (train, test) in zip(found["test_score"], GroupKFold(2).split(X, Y, groups), strict=True):
        alone = sklearn.clone(model).fit(X[train], Y[train], groups=groups[train] if takes_groups else None)
        assert score == pytest.approx(alone.score(X[test], Y[test]))


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [1e-6, 1e-12])
def test_sparse_wide_ridge_at_a_tiny_alpha(alpha):
    wide = sparse.random_array((30, 3000), density=0.02, rng=0) @ sparse.diags_array(np.geomspace(0.1, 10, 3000))
    found, expected = estimators.Ridge(alpha).fit(wide, Y[:30]), linear_model.Ridge(alpha, solver="svd")
    expected.fit(wide.toarray(), Y[:30])
    assert np.linalg.norm(found.coef_ - expected.coef_) < 1e-3 * np.linalg.norm(expected.coef_)
    single = jl.solve(jl.Objective(jl.losses.Squared(), jl.penalties.L2()), wide, Y[:30], alpha / 30)
    assert np.linalg.norm(single.coef - expected.coef_) < 1e-2 * np.linalg.norm(expected.coef_)


def test_the_path_of_the_elastic_net():
    ours, theirs = (kind.path(X, Y, alphas=5, tol=1e-8) for kind in both("ElasticNet"))
    assert_allclose(ours[0], theirs[0])
    assert_allclose(ours[1], theirs[1], atol=1e-5)


def test_a_kernel_of_texts_and_an_infinite_c():
    def shared_letters(texts, others):
        return np.array([[len(set(text) & set(other)) for other in others] for text in texts], float)

    model = estimators.SVC(kernel=shared_letters, C=10).fit(["ab", "abc", "xy", "xyz"], [0, 0, 1, 1])
    assert model.predict(["bc", "yz"]).tolist() == [0, 1]
    assert abs(estimators.SVR(C=np.inf).fit(X, Y).predict(X) - Y).max() < 0.101


@pytest.mark.slow
@pytest.mark.parametrize(("name", "y"), [("LogisticRegression", THREE), ("ElasticNet", Y), ("PoissonRegressor", THREE)])
def test_a_warm_start_goes_on_from_the_last_fit(name, y):
    model = getattr(estimators, name)(warm_start=True).fit(X, y)
    first = model.coef_
    assert_allclose(model.set_params(max_iter=0).fit(X, y).coef_, first, atol=1e-6)
    changed = 300 * X * [0, 1, 1, 1, 1]
    cold = sklearn.clone(model.set_params(max_iter=100)).fit(changed, y).coef_
    assert_allclose(model.fit(changed, y).coef_, cold, atol=1e-5)
    assert model.fit(X[:, 1:], y).coef_.shape[-1] == 4


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
def test_folds_too_small_to_score_choose_nothing():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="every cross-validated score is NaN"):
        estimators.RidgeCV(alphas=(0.1, 1.0), cv=5).fit(rng.normal(size=(5, 3)), rng.normal(size=5))


def test_the_perceptron_takes_its_arguments_in_scikit_learns_order():
    ours, theirs = (list(inspect.signature(model.fit).parameters) for model in both("Perceptron"))
    assert ours == theirs
