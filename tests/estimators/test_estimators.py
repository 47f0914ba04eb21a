import inspect
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators, estimator_checks

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from tests.oracles import classes, table
from tests.public_data import R, insurance

X, y = table(n=60)
Y = np.c_[y, X[:, 2] - y / 3]
THREE = np.array(["a", "b", "c"])[classes(n=60)[1]]
TWO = y > 0
WEIGHTS = 1.0 + np.arange(60) % 4
SMALL = {"alphas": [1.0, 0.1], "n_lams": 2, "lam_min_ratio": 0.05}
SMALL["gamma"] = 0.5  # as in scikit-learn, "scale" ignores the sample weights, which one check minds
THEIRS = dict(all_estimators())


def fold_scores(model):
    return list(model.scores_.values()) if isinstance(model.scores_, dict) else model.scores_


def small(name):
    if name == "LogisticRegressionCV":
        return estimators.LogisticRegressionCV(Cs=[0.1, 10.0], cv=3)  # a check has 3 rows a class
    model = getattr(estimators, name)()
    return model.set_params(**{key: value for key, value in SMALL.items() if key in model.get_params()})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:the loss was still falling")  # a check cuts the perceptron's passes short
@pytest.mark.parametrize("name", [name for name in estimators.__all__ if name != "CoxRegression"])  # its y is no number
def test_scikit_learns_checks_pass(name):
    by_order = {f"check_sample_weight_equivalence_on_{form}_data": "rows have an order" for form in ("dense", "sparse")}
    estimator_checks.check_estimator(small(name), expected_failed_checks=by_order if name == "Perceptron" else None)
    estimator_checks.check_dataframe_column_names_consistency(name, small(name))


@pytest.mark.parametrize("name", sorted(set(estimators.__all__) & THEIRS.keys()))
def test_shared_parameters_have_scikit_learns_defaults(name):
    ours, theirs = (inspect.signature(kind).parameters for kind in (getattr(estimators, name), THEIRS[name]))
    renamed = {("penalty", "auto", "l2"), ("solver", "auto", "lbfgs"), ("l1_ratio", 0.0, None)}  # by later releases
    for key in ours.keys() & theirs.keys():
        found, wanted = ours[key].default, theirs[key].default
        assert found == wanted or wanted in ("warn", "deprecated") or (key, found, wanted) in renamed, key


NET = {"solver": "saga", "random_state": 0}
CASES = [
    ("Ridge", {"alpha": 7.0}, y, {}),
    ("Ridge", {"alpha": np.array([7.0, 0.1]), "fit_intercept": False}, Y, {}),
    ("Ridge", {"positive": True}, y[:, None], {}),
    ("RidgeCV", {"alphas": [30.0, 1.0, 300.0], "store_cv_results": True}, y, {}),
    ("RidgeCV", {"alphas": [30.0, 1.0, 300.0], "alpha_per_target": True, "store_cv_results": True}, Y, {}),
    ("RidgeCV", {"scoring": "neg_mean_absolute_error", "store_cv_results": True}, Y, {}),
    ("RidgeCV", {"cv": 5}, Y, {}),
    ("Lasso", {"alpha": 0.1}, y, {}),
    ("Lasso", {"alpha": 0.1, "positive": True}, Y, {}),
    ("ElasticNet", {"alpha": 0.1, "l1_ratio": 0.3, "fit_intercept": False}, y[:, None], {}),
    ("PoissonRegressor", {"alpha": 0.3}, np.abs(y).round(), {}),
    ("GammaRegressor", {"alpha": 0.3}, np.abs(y), {}),
    ("TweedieRegressor", {"alpha": 0.3}, y, {}),
    ("TweedieRegressor", {"power": 1.5}, np.abs(y).round(), {}),
    ("TweedieRegressor", {"power": 1, "link": "identity"}, 9 + y, {}),
    ("TweedieRegressor", {"link": "log"}, 2 + y, {}),
    ("TweedieRegressor", {"power": -1}, 12 + y, {}),
    ("MultiTaskLasso", {"alpha": 0.3}, Y, {}),
    ("MultiTaskElasticNet", {"alpha": 0.3, "l1_ratio": 0.7}, y[:, None], {}),
    ("MultiTaskElasticNetCV", {"alphas": 5, "l1_ratio": [0.3, 1.0]}, Y, {}),
    ("QuantileRegressor", {"alpha": 0.05, "quantile": 0.31}, y, {}),
    ("QuantileRegressor", {"alpha": 0.0, "fit_intercept": False}, y, {}),
    ("LassoCV", {"alphas": 15}, y, {}),
    ("ElasticNetCV", {"alphas": 8, "l1_ratio": [0.2, 0.9], "positive": True, "eps": 0.01}, y, {}),
    ("ElasticNetCV", {"alphas": [0.01, 1.0, 0.1], "l1_ratio": [0.2, 0.9]}, y, {}),
    ("LogisticRegression", {"C": 0.3, "class_weight": "balanced"}, TWO, {}),
    ("LogisticRegression", {"class_weight": {0: 1, 1: 2, 2: 3}}, 1 * TWO, {}),
    ("LogisticRegression", {"C": np.inf}, TWO, {}),
    ("LogisticRegression", {"class_weight": {"a": 3.0}}, THREE, {}),
    ("LogisticRegression", {"C": 0.3, "l1_ratio": 0.5}, THREE, NET),
    ("LogisticRegression", {"C": 0.3, "l1_ratio": 1.0, "fit_intercept": False}, TWO, NET),
    ("LogisticRegressionCV", {"Cs": 4, "class_weight": "balanced"}, TWO, {}),
    ("LogisticRegressionCV", {"Cs": [0.1, 1.0], "scoring": "neg_log_loss", "refit": False}, THREE, {}),
    ("LogisticRegressionCV", {"Cs": [0.1, 1.0], "l1_ratios": [0.2, 0.8], "scoring": "roc_auc"}, TWO, NET),
    ("LogisticRegressionCV", {"Cs": [0.1, 1.0], "l1_ratios": [0.0], "use_legacy_attributes": False}, THREE, {}),
]
ATTRIBUTES = "coef_ intercept_ alpha_ alphas_ mse_path_ best_score_ cv_results_ C_ Cs_ scores_ coefs_paths_"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["even", "weighted"])
@pytest.mark.parametrize(("name", "options", "target", "theirs_only"), CASES)
def test_changing_the_import_changes_no_model(name, options, target, theirs_only, weights):
    theirs = getattr(linear_model, name)(**options, **theirs_only)
    if weights is not None and "sample_weight" not in inspect.signature(theirs.fit).parameters:
        pytest.skip("this release of scikit-learn takes no weights here")
    if "tol" in theirs.get_params():
        theirs.set_params(tol=1e-9, max_iter=100_000)
    theirs.fit(X, target, sample_weight=weights)
    for given in X, sparse.csr_array(X):
        ours = getattr(estimators, name)(**options).fit(given, target, sample_weight=weights)
        for attribute in filter(lambda attribute: hasattr(theirs, attribute), ATTRIBUTES.split()):
            found, wanted = getattr(ours, attribute), getattr(theirs, attribute)
            if isinstance(wanted, dict):
                found, wanted = [found[label] for label in wanted], list(wanted.values())
            assert np.shape(found) == np.shape(wanted), attribute
            assert_allclose(found, wanted, atol=1e-3, rtol=1e-3, err_msg=attribute)
        method = "predict_proba" if "Logistic" in name else "predict"
        assert_allclose(getattr(ours, method)(given), getattr(theirs, method)(X), atol=1e-3)
        assert_allclose(ours.score(given, target), theirs.score(X, target), atol=1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:The least populated class")
def test_the_log_loss_of_folds_that_hold_out_no_row_of_a_class():
    labels, options = np.repeat([0, 1, 2], [30, 27, 3]), {"Cs": [0.1, 1.0], "scoring": "neg_log_loss", "tol": 1e-7}
    ours, theirs = (module.LogisticRegressionCV(**options).fit(X, labels) for module in (estimators, linear_model))
    assert_allclose(fold_scores(ours), fold_scores(theirs), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, y) for name in ("Lasso", "LassoCV", "RidgeCV", "PenalizedRegressorCV")),
        *((name, Y) for name in ("Ridge", "MultiTaskLasso")),
        *((name, TWO) for name in ("LogisticRegression", "LogisticRegressionCV", "PenalizedClassifierCV")),
        ("LogisticRegression", THREE),
        ("PoissonRegressor", np.abs(y).round()),
    ],
)
def test_a_constant_offset_moves_the_intercept_alone(name, target):
    plain = small(name).fit(X, target)
    shift = 1 + np.arange(np.size(plain.intercept_)) * 2.0
    offset = np.tile(shift, (len(y), 1))
    moved, method = (
        small(name).fit(X, target, offset=offset),
        "predict_proba" if hasattr(plain, "classes_") else "predict",
    )
    assert_allclose(moved.coef_, plain.coef_, atol=1e-3)
    assert_allclose(getattr(moved, method)(X, offset), getattr(plain, method)(X), atol=1e-3)
    assert moved.score(X, target, offset=offset) == pytest.approx(plain.score(X, target), abs=1e-3)
    if name == "LogisticRegressionCV":
        assert_allclose(fold_scores(moved), fold_scores(plain))
    for forgetful in lambda: moved.predict(X), lambda: moved.score(X, target):
        with pytest.raises(ValueError, match="fitted with an offset"):
            forgetful()


@pytest.mark.filterwarnings("error")
def test_claims_with_an_exposure_are_rs():
    factors, claims, holders = insurance()
    model = estimators.PoissonRegressor(alpha=0).fit(factors, claims, offset=np.log(holders))
    assert_allclose([model.intercept_, *model.coef_[model.coef_ != 0]], R["poisson"]["coef"], rtol=1e-4)


def test_a_grid_chooses_as_cross_validate_does():
    net, options = (
        jl.Objective(losses.Squared(), penalties.ElasticNet()),
        {"grid": {"l1_ratio": [0.1, 1.0]}, "n_lams": 5},
    )
    model, sweep = (
        estimators.PenalizedRegressorCV(net, "1se", **options).fit(X, y),
        jl.cross_validate(net, X, y, **options),
    )
    assert model.best_params_ == sweep.best_params and model.lam_ == sweep.best_cv.lam_1se
    assert_allclose(model.mean_scores_, sweep.mean)


def test_the_group_lasso_without_groups_is_the_multi_task_lasso():
    ours, theirs = estimators.GroupLasso(alpha=0.3).fit(X, Y), linear_model.MultiTaskLasso(0.3, tol=1e-10).fit(X, Y)
    assert_allclose(np.c_[ours.coef_, ours.intercept_], np.c_[theirs.coef_, theirs.intercept_], atol=1e-4)
    assert_array_equal(estimators.GroupLasso(2, alpha=0.3).fit(X, y).coef_ != 0, [1, 1, 0, 0, 0, 0])


def test_alpha_is_the_inverse_of_c():
    theirs = linear_model.LogisticRegression(tol=1e-9).fit(X, TWO, sample_weight=np.full(60, 1 / 4))
    assert_allclose(
        estimators.LogisticRegression(alpha=4, solver="newton-cd").fit(X, TWO).coef_, theirs.coef_, atol=1e-3
    )
    by_alpha, by_c = (
        estimators.LogisticRegressionCV(**grid).fit(X, TWO) for grid in ({"alphas": [10, 0.5]}, {"Cs": [0.1, 2]})
    )
    for attribute in "coef_", "alpha_", "C_", "alphas_", "Cs_":
        assert_allclose(getattr(by_alpha, attribute), getattr(by_c, attribute))


@pytest.mark.parametrize(("name", "power"), [("PoissonRegressor", 1), ("GammaRegressor", 2)])
def test_the_elastic_net_of_a_glm_is_stationary(name, power):
    model = getattr(estimators, name)(alpha=0.2, l1_ratio=0.7, tol=1e-6).fit(X, abs(y))
    mean, used = model.predict(X), model.coef_ != 0
    slopes = X.T @ ((abs(y) - mean) * mean ** (1 - power)) / 60 - 0.2 * 0.3 * model.coef_
    assert_allclose(slopes[used], 0.2 * 0.7 * np.sign(model.coef_[used]), atol=1e-4)
    assert not used.all() and abs(slopes[~used]).max() < 0.2 * 0.7


def test_the_older_penalty_parameter():
    for penalty, modern in ("l1", {"l1_ratio": 1}), ("l2", {}), (None, {"C": np.inf}):
        old, new = estimators.LogisticRegression(penalty), estimators.LogisticRegression(**modern)
        assert_array_equal(old.fit(X, TWO).coef_, new.fit(X, TWO).coef_)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("LogisticRegression", {"solver": "Liblinear"}, "solver must be one of"),
        ("Lasso", {"alpha": -1}, "alpha must be finite and not negative"),
        ("Lasso", {"alpha": [1, 2]}, "alpha must be one number"),
        ("Lasso", {"fit_intercept": "no"}, "fit_intercept must be True or False"),
        ("Ridge", {"alpha": [1, 2]}, "y has 1 targets"),
        ("RidgeCV", {"cv": 3, "alpha_per_target": True}, "need cv=None"),
        ("ElasticNetCV", {"l1_ratio": [0.5, 2]}, "l1_ratio must be between"),
        ("ElasticNetCV", {"alphas": 0}, "alphas must be at least 1"),
        ("LogisticRegression", {"alpha": 2, "C": 3}, "not both"),
        ("LogisticRegressionCV", {"alphas": 2, "Cs": [3]}, "not both"),
        ("PoissonRegressor", {"l1_ratio": 2}, "l1_ratio must be between"),
        ("LogisticRegression", {"C": 0}, "C must be positive"),
        ("LogisticRegression", {"penalty": "l2", "l1_ratio": 0.5}, "contradicts"),
        ("LogisticRegression", {"penalty": None, "C": 3}, "no effect"),
        ("LogisticRegression", {"class_weight": {"typo": 2}}, "not in class_weight"),
        ("PenalizedRegressor", {"lam": "best"}, "lam must be a number"),
        ("PenalizedRegressor", {"objective": jl.Objective(losses.Logistic())}, "use PenalizedClassifier"),
    ],
)
def test_what_cannot_be_honoured_is_refused(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(estimators, name)(**options).fit(X, TWO)


def test_a_pipeline_a_search_and_pickle_keep_the_feature_names():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    objectives = [jl.Objective(losses.Squared(), penalties.L1()), jl.Objective(losses.Squared(), penalties.L2())]
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), estimators.PenalizedRegressor())
    grid = {"penalizedregressor__objective": objectives, "penalizedregressor__lam": [0.01, 10.0]}
    search = pickle.loads(pickle.dumps(GridSearchCV(clone(pipeline), grid).fit(frame, y)))
    assert search.best_estimator_[-1].lam_ == 0.01 and search.score(frame, y) > 0.6
    assert search.best_estimator_[-1].feature_names_in_.tolist() == list(search.best_estimator_[-1].fit_.feature_names)


@pytest.mark.parametrize("name", ["Lasso", "LogisticRegression"])
def test_errors_name_the_column(name):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(a=X[:, 0] > 0, b=pd.array(np.arange(60), "Int64"))
    model = getattr(estimators, name)().fit(frame, TWO)
    for spoiled in frame.assign(c=np.nan), frame.assign(c=np.inf), frame.assign(c="1"), frame.assign(c=pd.Timestamp(0)):
        for call in model.predict, lambda given: clone(model).fit(given, TWO):
            with pytest.raises(ValueError, match="column 'c'"):
                call(spoiled)
    with pytest.raises(ValueError, match="column 'c' where fit had 'b'"):
        model.predict(frame[list("acbdef")])


def test_the_penalized_estimators_are_the_functions():
    objective, groups = jl.Objective(losses.Squared(), penalties.L1()), np.arange(60) // 6
    options = {"n_lams": 10, "cv": GroupKFold(5), "metric": "absolute_error", "standardize": True}
    model = estimators.PenalizedRegressor(objective, "1se", **options).fit(X, y, groups=groups)
    cv = jl.cross_validate(objective, X, y, groups=groups, **options)
    assert model.lam_ == cv.lam_1se
    assert_allclose(model.predict(X), cv.best_1se.predict(X))


def test_a_plain_function_classifies_each_class_against_the_rest():
    custom = estimators.PenalizedClassifier(jl.Objective(lambda y, z: jnp.logaddexp(0, -y * z), penalties.L2()), 0.1)
    built_in = estimators.PenalizedClassifier(jl.Objective(losses.Logistic(), penalties.L2()), 0.1).fit(X, THREE)
    second = linear_model.LogisticRegression(C=1 / 6, tol=1e-9).fit(X, THREE == "b")
    assert_allclose(custom.fit(X, THREE).coef_[1], second.coef_[0], atol=1e-4)
    assert_array_equal(custom.predict(X), built_in.classes_[built_in.predict_proba(X).argmax(axis=1)])
    assert not hasattr(custom, "predict_proba")


def test_a_multinomial_loss_on_two_classes_gives_one_row():
    model = estimators.PenalizedClassifier(jl.Objective(losses.Multinomial(), penalties.L2()), 2 / 60, tol=1e-10)
    assert_allclose(model.fit(X, TWO).coef_, estimators.LogisticRegression().fit(X, TWO).coef_, atol=1e-3)


def test_running_out_of_iterations_warns_once():
    with pytest.warns(ConvergenceWarning) as warnings:
        estimators.LogisticRegressionCV(max_iter=1, l1_ratios=[0.0, 1.0]).fit(X, TWO)
    assert [warning.filename for warning in warnings] == [__file__]
