"""Ordinary inputs that are easily read wrongly without a word."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from jaxlearn.inputs import read_features
from tests.oracles import table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = table(0, 60, 5)
FRAME, LABELS = pd.DataFrame(X, columns=list("abcde")), 1 * (np.median(Y) < Y)
COUNTS = np.random.default_rng(0).poisson(np.exp(Y / 4))
LASSO, LOGISTIC, POISSON, COX = (
    jl.Objective(loss, penalties.L1()) for loss in (losses.Squared(), losses.Logistic(), losses.Poisson(), losses.Cox())
)
ENTRIES = {
    "path": lambda objective, X, y, **options: jl.path(objective, X, y, [0.05], **options)[0],
    "cross_validate": lambda objective, X, y, **options: jl.cross_validate(objective, X, y, [0.05], **options).best,
    "solve": lambda objective, X, y, **options: jl.solve(objective, X, y, 0.05, **options),
}
each_entry = pytest.mark.parametrize("fit", ENTRIES.values(), ids=list(ENTRIES))


def backwards(values):
    return pd.Series(values).iloc[::-1]


@each_entry
@pytest.mark.parametrize("name", ["y", "sample_weight", "offset"])
def test_an_index_in_another_order_is_refused(fit, name):
    with pytest.raises(
        ValueError, match=rf"{name} is not that of X, but another .*{name}.loc\[X.index\].*{name}.to_numpy"
    ):
        fit(LASSO, FRAME, **{"y": Y} | {name: backwards(1 + Y**2)})


def test_every_other_index_is_compared_too():
    model, path = estimators.Lasso().fit(FRAME, Y), jl.path(LASSO, FRAME, Y, [0.05])
    for call in (
        lambda: estimators.Lasso().fit(FRAME, backwards(Y)),
        lambda: model.score(FRAME, backwards(Y)),
        lambda: path.predict(FRAME, backwards(Y)),
        lambda: jl.stability(LASSO, FRAME, backwards(Y)),
        lambda: estimators.Lasso().fit(X, Y, pd.Series(Y**2), offset=backwards(Y)),
        lambda: jl.cross_validate(LASSO, FRAME, Y, [0.05], groups=backwards(np.arange(60) % 7)),
        lambda: jl.path(COX, X, (pd.Series(np.exp(Y)), backwards(LABELS)), [0.05]),
        lambda: jl.path(LASSO, FRAME.set_axis(range(1, 61)), pd.Series(Y, range(2, 62)), [0.05]),
    ):
        with pytest.raises(ValueError, match="the index of"):
            call()
    assert_array_equal(jl.path(LASSO, FRAME, pd.Series(Y, range(100, 160)), [0.05]).coef, path.coef)  # one was reset


FACTORS = np.array([0.0, 1.0, 2.0, 3.0, 4.0])
BY_FEATURE = {
    "weights": lambda named: penalties.L1(named(FACTORS)),
    "bounds": lambda named: penalties.L1() + penalties.Box(named(-FACTORS / 9), named(FACTORS / 9)),
    "concave": lambda named: penalties.MCP(weights=named(FACTORS)),
    "groups": lambda named: penalties.GroupLasso(named(list("xxyyz"))),
}


@pytest.mark.parametrize("make", BY_FEATURE.values(), ids=list(BY_FEATURE))
def test_a_series_is_matched_to_the_columns_by_name(make):
    by_name = make(lambda values: pd.Series(values, FRAME.columns)[list("cebad")])
    found, expected = (
        jl.path(jl.Objective(losses.Squared(), penalty), FRAME, Y, [0.05]) for penalty in (by_name, make(list))
    )
    assert_array_equal(found.coef, expected.coef)


def test_names_serve_solve_too_and_wrong_ones_are_refused():
    named = pd.Series(FACTORS, FRAME.columns).iloc[::-1]
    found, expected = (
        jl.solve(jl.Objective(losses.Squared(), penalties.L1(weights)), FRAME, Y, 0.05) for weights in (named, FACTORS)
    )
    assert_array_equal(found.coef, expected.coef)
    with pytest.warns(UserWarning, match="did not converge"):
        assert_allclose(jl.solve(LASSO, FRAME, Y, 0.05, init=named, max_iter=0).coef, FACTORS)
    with pytest.raises(ValueError, match=r"lacks \['a'\] and has \['A'\]"):
        jl.path(jl.Objective(losses.Squared(), penalties.L1(named.rename({"a": "A"}))), FRAME, Y, [0.05])


def test_a_series_goes_by_position_where_the_columns_have_no_names():
    found, expected = (
        jl.path(jl.Objective(losses.Squared(), penalties.L1(weights)), pd.DataFrame(X), Y, [0.05])
        for weights in (pd.Series(FACTORS, FRAME.columns), FACTORS)
    )
    assert_array_equal(found.coef, expected.coef)


def test_a_quadratic_and_the_weights_of_groups_are_matched_by_name():
    matrix = pd.DataFrame(np.diag(FACTORS + 1) + 0.5, FRAME.columns, FRAME.columns)
    shuffled = penalties.Quadratic(matrix.loc[list("cebad"), list("dbace")])._matched(tuple("abcde"))
    assert_allclose(shuffled.matrix, matrix)
    assert_array_equal(penalties.GroupLasso(list("xxy"), pd.Series({"y": 2.0, "x": 1.0})).weights, [1, 2])


@each_entry
def test_a_forgotten_offset_is_refused_also_after_loading(fit, tmp_path):
    found = fit(LASSO, X, Y, offset=X[:, 2] ** 2)
    found.save(tmp_path / "fit")
    for result in found, jl.load(tmp_path / "fit"):
        with pytest.raises(ValueError, match=r"fitted with an offset.*offset=0"):
            result.predict(X)
        assert_allclose(result.predict(X, offset=0), X @ found.coef + found.intercept, atol=1e-5)


@pytest.mark.parametrize("y", [0.1 + 0.8 * LABELS, np.round(expit(Y), 1)], ids=["two", "eleven"])
def test_proportions_get_the_binomial_fit(y):
    trials = 1 + np.arange(60) % 4
    expected = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=trials).fit()
    path = jl.path(LOGISTIC, X, y, [0.01, 0.0], sample_weight=trials)
    assert_allclose(np.r_[path.intercept[1], path.coef[1]], expected.params, atol=1e-5)
    assert path.value[1] == pytest.approx(expected.deviance / 2 / trials.sum()) and path.gap[0] < 1e-6
    assert_allclose(jl.solve(LOGISTIC, X, y, 0.01, sample_weight=trials).coef, path.coef[0], atol=1e-2)


def test_proportions_are_scored_as_their_trials_would_be():
    y, folds = np.round(expit(Y), 1), [(np.arange(40), np.arange(40, 60))]
    doubled = {"sample_weight": np.r_[y, 1 - y], "cv": [[np.r_[rows, rows + 60] for rows in folds[0]]]}
    for metric in "auc", "zero_one", losses.Hinge():
        expected = jl.cross_validate(LOGISTIC, np.r_[X, X], np.repeat([1, 0], 60), [0.05], metric=metric, **doubled)
        assert_allclose(jl.cross_validate(LOGISTIC, X, y, [0.05], metric=metric, cv=folds).mean, expected.mean)
    assert jl.path(LOGISTIC, X, np.full(60, 0.3), [0.05, 0.01]).converged.all()
    assert jl.path(LOGISTIC, X, np.r_[0.5, LABELS[1:]], [0.05], sample_weight=np.arange(60)).labels == (0, 1)
    with pytest.raises(ValueError, match=r"proportions between 0 and 1, but y is 1\.5 in row 0"):
        jl.path(LOGISTIC, X, np.r_[1.5, y[1:]])


def test_what_a_mask_hides_is_missing():
    def hide(values):
        return np.ma.masked_array(values, np.arange(np.size(values)).reshape(np.shape(values)) == 7)

    for call in (
        lambda: estimators.Lasso().fit(hide(X), Y),
        lambda: estimators.Lasso().fit(X, hide(Y)),
        lambda: estimators.Lasso().fit(X, Y).predict(hide(X)),
        lambda: estimators.LogisticRegression().fit(X, hide(LABELS)),
        lambda: jl.path(LASSO, list(hide(X)), Y),
        lambda: jl.path(LOGISTIC, X, hide(LABELS)),
        lambda: jl.path(LOGISTIC, X, hide(LABELS.astype(str))),
        lambda: jl.cross_validate(LASSO, X, Y, groups=hide(np.arange(60))),
    ):
        with pytest.raises(ValueError, match=r"NaN|missing"):
            call()
    assert_array_equal(jl.path(LASSO, np.ma.masked_array(X), Y, [0.05]).coef, jl.path(LASSO, X, Y, [0.05]).coef)


def test_numbers_held_as_objects():
    frame = FRAME.assign(a=[Decimal(value) for value in X[:, 0]], e=X[:, 4] > 0)
    model = estimators.Lasso(0.05).fit(frame, Y)
    assert_allclose(model.coef_, estimators.Lasso(0.05).fit(frame.astype(float), Y).coef_)
    assert_allclose(model.predict(frame.iloc[0].to_frame().T), model.predict(frame)[:1])
    assert_allclose(jl.path(LASSO, frame, Y, [0.05]).coef[0], model.coef_, atol=1e-3)
    with pytest.raises(ValueError, match="column 'a' of X"):
        model.predict(frame.assign(a=pd.Series(["1.5"] * 60, dtype=object)))


def test_cox_takes_records_and_frames_in_either_order():
    time, event = np.exp(-Y), np.arange(60) % 3 > 0
    records, expected = np.rec.fromarrays([event, time], names="status,days"), jl.path(COX, X, (time, event), [0.05])
    for y in records, records[["days", "status"]], pd.DataFrame({"dead": 1 * event, "t": time}):
        assert_array_equal(jl.path(COX, X, y, [0.05]).coef, expected.coef)
    assert_array_equal(jl.cross_validate(COX, X, records, [0.05]).best.coef, expected.coef[0])


@pytest.mark.parametrize("weights", [{"0": 1, "1": 5}, {0: 1, 1: 5}, {"1": 5}])
@pytest.mark.parametrize("kind", [estimators.LogisticRegression, estimators.Perceptron])
def test_class_weights_of_labels_that_look_like_numbers(kind, weights):
    expected = kind(class_weight={0: 1, 1: 5}).fit(X, LABELS)
    assert_array_equal(kind(class_weight=weights).fit(X, LABELS.astype(str)).coef_, expected.coef_)


@each_entry
def test_the_positive_class_can_be_chosen(fit):
    y = pd.Categorical.from_codes(LABELS, ["survived", "died"], ordered=True)
    found = fit(jl.Objective(losses.Logistic(positive="died"), penalties.L1()), X, y)
    assert found.classes.tolist() == ["survived", "died"]
    assert_allclose(found.coef, ENTRIES["path"](LOGISTIC, X, LABELS).coef, atol=1e-2)
    with pytest.raises(ValueError, match="positive is 'dead'"):
        fit(jl.Objective(losses.Logistic(positive="dead")), X, y)


ARMS = np.array(["control", "case"])[LABELS]
DECLARED = {
    "pandas": pd.Series(pd.Categorical(ARMS, ["control", "unused", "case"])),
    "bare": pd.Categorical(ARMS, ["control", "case"], ordered=True),
    "frame": pd.DataFrame({"arm": pd.Categorical(ARMS, ["control", "case"])}),
    "polars": pl.Series(ARMS, dtype=pl.Enum(["control", "case"])),
}


@each_entry
@pytest.mark.parametrize("y", DECLARED.values(), ids=list(DECLARED))
def test_the_declared_order_of_labels_decides(fit, y):
    found = fit(LOGISTIC, X, y)
    assert found.classes.tolist() == ["control", "case"]
    assert_allclose(found.coef, ENTRIES["path"](LOGISTIC, X, LABELS).coef, atol=1e-2)


def test_labels_are_sorted_without_a_declared_order_and_in_an_estimator():
    assert jl.path(LOGISTIC, X, pl.Series(ARMS, dtype=pl.Categorical), [0.05]).labels == ("case", "control")
    for model in estimators.LogisticRegression(), estimators.PenalizedClassifier(LOGISTIC, 0.05):
        assert model.fit(X, DECLARED["pandas"]).classes_.tolist() == ["case", "control"]
        assert (model.predict(X) == ARMS).mean() > 0.7


def test_an_arrow_dictionary_declares_an_order_if_it_is_ordered():
    pa, expected = pytest.importorskip("pyarrow"), jl.path(LOGISTIC, X, LABELS, [0.05])
    arms = pa.DictionaryArray.from_arrays(LABELS, ["control", "case"], ordered=True)
    for y in arms, pa.chunked_array([arms]), pa.table({"arm": arms}), pd.Series(pd.arrays.ArrowExtensionArray(arms)):
        found = jl.path(LOGISTIC, X, y, [0.05])
        assert found.labels == ("control", "case")
        assert_array_equal(found.coef, expected.coef)
    as_they_appear = pa.chunked_array([np.sort(ARMS)[::-1]]).dictionary_encode()
    assert jl.path(LOGISTIC, X, as_they_appear, [0.05]).labels == ("case", "control")
    assert read_features(pa.table({"arm": arms})).names == ("arm[control]", "arm[case]")


def test_folds_that_ignore_the_groups_are_refused():
    groups = np.arange(60) // 6
    with pytest.raises(ValueError, match=r"KFold ignores groups.*group 2"):
        jl.cross_validate(LASSO, X, Y, [0.05], cv=KFold(4), groups=groups)
    assert jl.cross_validate(LASSO, X, Y, [0.05], cv=KFold(5), groups=groups).converged.all()
    by_count, by_splitter = (estimators.RidgeCV(cv=cv).fit(X, Y, groups=groups % 5) for cv in (4, GroupKFold(4)))
    assert by_count.best_score_ == by_splitter.best_score_


@pytest.mark.parametrize("cv", [None, 3])
def test_the_scorer_of_ridge_sees_y_and_the_offset(cv):
    offset, predictions, folds = 3 * X[:, 2] ** 2, np.zeros(60), list(KFold(cv or 60).split(X))
    for train, test in folds:
        predictions[test] = Ridge().fit(X[train], Y[train]).predict(X[test]) + offset[test]
    scored = [test for _, test in folds] if cv else [np.arange(60)]
    model = estimators.RidgeCV([1.0], scoring="r2", cv=cv).fit(X, Y + offset, offset=offset)
    assert model.best_score_ == pytest.approx(
        np.mean([r2_score((Y + offset)[rows], predictions[rows]) for rows in scored])
    )


NOISY = np.random.default_rng(1).random(60) < expit(Y / 2)


@pytest.mark.parametrize(("objective", "y"), [(LOGISTIC, NOISY), (POISSON, COUNTS)], ids=["logistic", "poisson"])
def test_separation_and_dependence_name_their_columns(objective, y):
    dummy = (y == 0) & (np.arange(60) < 20)
    with pytest.warns(ConvergenceWarning, match="separation along column 'f' of X"):
        jl.path(objective, FRAME.assign(f=dummy), y, [0.05, 0.0])
    with pytest.warns(UserWarning, match="not of full rank: columns 'f', 'g', 'h' are"):
        jl.path(objective, FRAME.assign(**dict.fromkeys("fgh", np.arange(60) % 2)), y, [0.05, 0.0])
    assert jl.path(objective, FRAME.assign(f=0.0), y, [0.05, 0.0]).converged.all()


def test_separation_in_a_free_column_and_in_an_estimator():
    frame = FRAME.assign(f=NOISY & (np.arange(60) < 20))
    with pytest.warns(ConvergenceWarning, match="separation along column 'f'"):
        jl.path(jl.Objective(losses.Logistic(), penalties.L1([1, 1, 1, 1, 1, 0])), frame, NOISY, [0.05])
    with pytest.warns(ConvergenceWarning, match="separation along column 'f'"):
        jl.path(LOGISTIC, frame, NOISY, [0.001], relax=0)
    with pytest.warns(ConvergenceWarning, match="separation along column 'f'"):
        estimators.LogisticRegression(C=np.inf, max_iter=None).fit(frame, NOISY)


def wide_classes():
    wide = np.random.default_rng(0).standard_normal((38, 200))
    y = np.arange(38) % 3 == 0
    return wide + 3 * np.outer(y, np.arange(200) < 10), y


def test_the_loss_breaks_the_ties_of_auc_on_small_folds():
    wide, y = wide_classes()
    with pytest.warns(UserWarning, match="too small for AUC"):
        cv = jl.cross_validate(LOGISTIC, wide, y, metric="auc", n_lams=20)
    assert (cv.mean == cv.mean.min()).sum() > 10
    assert cv.lam_min == jl.cross_validate(LOGISTIC, wide, y, n_lams=20).lam_min
    assert np.ptp(expit(cv.best_1se.predict(wide))) > 0.9


def test_leaving_one_out_refits_where_the_step_is_poor():
    wide, y = wide_classes()
    quick, exact = (jl.cross_validate(LOGISTIC, wide, y, n_lams=20, cv=cv) for cv in ("loo", LeaveOneOut()))
    assert_allclose(quick.mean, exact.mean, rtol=0.03)
