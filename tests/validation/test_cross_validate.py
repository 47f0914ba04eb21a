import tracemalloc
import warnings

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, metrics, model_selection
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers
from tests.oracles import LOSSES, PENALTIES, Reference, classes, table, weights_and_offset

LASSO = jl.Objective(losses.Squared(), penalties.L1())
RIDGE = jl.Objective(losses.Squared(), penalties.L2())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())
MULTINOMIAL = jl.Objective(losses.Multinomial(), penalties.L1())
X, y = table()


def assert_like_refits(objective, X, y, lams, atol=1e-5, sample_weight=None, cv=5, **options):
    """Each fold against a path on a copy of its training rows alone."""
    weights, options = np.ones(len(y)) if sample_weight is None else sample_weight, {"tol": 1e-11} | options
    result = jl.cross_validate(objective, X, y, lams, cv=cv, sample_weight=weights, **options)
    for train, test in result.folds:
        refit = jl.path(objective, X[train], y[train], result.lams, sample_weight=weights[train], **options)
        assert_allclose(result.predictions[:, test], refit.predict(X[test]), atol=atol, rtol=atol)
    assert_allclose(
        result.path.predict(X),
        jl.path(objective, X, y, lams, sample_weight=weights, **options).predict(X),
        atol=atol,
        rtol=atol,
    )


@pytest.mark.parametrize(
    ("loss", "penalty", "intercept"),
    [
        ("squared", "weighted_net", True),
        ("squared", "weighted_l2", True),
        ("logistic", "capped_sum", False),
        ("squared", "groups", True),
        ("custom", "l1_and_smooth", True),
    ],
)
def test_every_fold_against_cvxpy(loss, penalty, intercept):
    (X, y), (weights, offset) = table(labels=LOSSES[loss].labels), weights_and_offset()
    objective = jl.Objective(LOSSES[loss].ours, PENALTIES[penalty].ours, intercept=intercept)
    cv = jl.cross_validate(objective, X, y, [0.02, 0.2], sample_weight=weights, offset=offset, tol=1e-10)
    for fold, (train, test) in enumerate(cv.folds):
        exact = Reference(loss, penalty, X[train], y[train], 0.02, weights[train], offset[train], intercept)
        z = X[test] @ exact.coef + exact.intercept + offset[test]
        assert_allclose(cv.predictions[0, test], z, atol=1e-3)
        assert_allclose(cv.scores[fold, 0], np.average(LOSSES[loss].ours(y[test], z), weights=weights[test]), rtol=1e-3)


@given(st.integers(0, 1000), st.integers(12, 60), st.integers(1, 12), st.booleans(), st.booleans())
def test_random_tables_against_scikit_learn(seed, n, p, standardize, as_sparse):
    X, y = table(seed, n, p)
    X *= np.random.default_rng(seed).random(X.shape) < 0.7
    given = sparse.csr_array(X) if as_sparse else X
    cv = jl.cross_validate(LASSO, given, y, [0.3, 0.05], standardize=standardize, random_state=seed, tol=1e-12)
    for train, test in cv.folds:
        units = np.where(standardize & (X[train].std(axis=0) > 0), X[train].std(axis=0), 1)
        model = linear_model.Lasso(0.05, tol=1e-13, max_iter=10**6).fit(X[train] / units, y[train])
        assert_allclose(cv.predictions[1, test], model.predict(X[test] / units), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("objective", "n", "p"),
    [(LASSO, 20_000, 6), (RIDGE, 20_000, 6), (LASSO, 40, 900), (RIDGE, 40, 900)],
    ids=["compressed", "compressed ridge", "a working set for each fold", "wide ridge"],
)
def test_the_shortcuts_standardize_each_fold(objective, n, p):
    X, y = table(n=n, p=p)
    weights = 1.0 + np.arange(n) % 3
    assert_like_refits(objective, X * np.linspace(1, 9, p) + 50, y, [1.0, 0.1], sample_weight=weights, standardize=True)


@pytest.mark.slow
def test_wide_multinomial_ridge():
    X, y = classes(n=40, p=450)
    assert_like_refits(jl.Objective(losses.Multinomial(), penalties.L2()), X, y, [0.5], cv=2, standardize=True)


def test_a_box_stays_in_the_original_units_in_every_fold():
    objective = jl.Objective(
        losses.Squared(), penalties.L1([0, 1, 1, 1, 1, 0]) + penalties.Box(-0.2, [9, 1, 1, 1, 1, 0.1])
    )
    assert_like_refits(objective, 3 * X, y, [0.1, 0.01], standardize=True)


def test_another_solver_runs_the_folds_too():
    cv = jl.cross_validate(LASSO, X, y, [0.1], solver=solvers.Nesterov(), standardize=True, tol=1e-12)
    assert_allclose(cv.scores, jl.cross_validate(LASSO, X, y, [0.1], standardize=True, tol=1e-12).scores, rtol=1e-5)


@pytest.mark.parametrize("n", [40, 20_000])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("value", [1e3, 1e9, 1e120])
def test_a_held_out_outlier_does_not_touch_its_fold(n, standardize, value):
    X, y = table(n=n)
    options = {
        "lams": [0.1, 0.01],
        "cv": [(np.arange(10, n), np.arange(1, 10))],
        "standardize": standardize,
        "tol": 1e-9,
    }
    clean = jl.cross_validate(LASSO, X, y, **options)
    X[0, 0] = value
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # about the fit that has the outlier
        cv = jl.cross_validate(LASSO, X, y, **options)
    assert np.all(cv.status == jl.Status.CONVERGED)
    assert_allclose(cv.scores, clean.scores, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize("n", [40, 20_000])
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize("intercept", [True, False])
def test_columns_that_are_constant_or_far_off_in_one_fold(n, convert, intercept):
    X, y = table(n=n)
    first = np.arange(n) < n // 2
    X[:, 2], X[:, 3], X[:, 4] = np.arange(n) == 3, np.where(first, 0.1, X[:, 3]), X[:, 4] + 1e3 * first
    objective = jl.Objective(losses.Squared(), penalties.ElasticNet(), intercept=intercept)
    assert_like_refits(objective, convert(X), y, [0.1], 1e-3, cv=model_selection.KFold(2), standardize=True, tol=1e-9)


def test_many_folds_go_in_batches():
    X, y = table(n=70)
    lanes = jl.cross_validate(RIDGE, X, y, [1.0, 0.0], cv=model_selection.LeaveOneOut())
    assert_allclose(lanes.scores, jl.cross_validate(RIDGE, X, y, [1.0, 0.0], cv="loo").scores, rtol=1e-7)


@pytest.mark.slow
def test_folds_share_one_copy_of_X():
    X, y = table(n=4000, p=300, labels=True)
    run = lambda: jl.cross_validate(LOGISTIC, X, y, [0.1], cv=model_selection.KFold(8), standardize=True)  # noqa: E731
    run()
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.nbytes  # the copy, and nine Hessians twice


def test_nearby_shapes_and_new_values_compile_nothing(compilations):
    jl.cross_validate(LOGISTIC, *table(labels=True), n_lams=12)
    compilations.clear()
    jl.cross_validate(LOGISTIC, *table(1, n=83, p=9, labels=True), n_lams=12, standardize=True, tol=1e-7)
    assert not compilations


def test_a_count_is_shuffled_stratified_and_seeded():
    labels = np.arange(40) < 10
    first, again, other = (jl.cross_validate(LOGISTIC, X, labels, [0.1], random_state=s).folds for s in (0, 0, 1))
    assert [labels[test].sum() for _, test in first] == [2] * 5
    assert_array_equal(np.sort(np.concatenate([test for _, test in first])), np.arange(40))
    assert_array_equal(first[0][1], again[0][1])
    assert not np.array_equal(first[0][1], other[0][1])


@pytest.mark.parametrize("cv", [5, model_selection.GroupKFold(5)])
@pytest.mark.parametrize("objective", [LASSO, LOGISTIC], ids=str)
def test_groups_stay_together(cv, objective):
    groups = np.array(list("abcdefghij")).repeat(4)
    for train, test in jl.cross_validate(objective, X, np.sign(y), [0.1], cv=cv, groups=groups).folds:
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.slow
@pytest.mark.parametrize("n", [40, 20_000])
def test_a_time_series_splitter_leaves_the_first_rows_unpredicted(n):
    X, y = table(n=n)
    assert_like_refits(LASSO, X, y, [0.1], cv=model_selection.TimeSeriesSplit(), standardize=True)
    cv = jl.cross_validate(LASSO, X, y, [0.1], cv=model_selection.TimeSeriesSplit())
    assert_array_equal(np.isnan(cv.predictions[0]), np.arange(n) < cv.folds[0][1][0])


@pytest.mark.parametrize("n", [40, 20_000])
def test_pairs_may_repeat_rows(n):
    draws = np.random.default_rng(0).integers(n, size=(5, n))
    pairs = [(train, np.setdiff1d(np.arange(n), train)) for train in draws]
    X, y = table(n=n)
    cv = jl.cross_validate(LASSO, X, y, [0.1], cv=iter(pairs), tol=1e-11)
    z = np.full((5, n), np.nan)
    for held_out, (train, test) in zip(z, pairs, strict=True):
        held_out[test] = linear_model.Lasso(0.1, tol=1e-12).fit(X[train], y[train]).predict(X[test])
    assert_allclose(cv.scores[:, 0], np.nanmean((z - y) ** 2 / 2, axis=1), rtol=1e-5)
    assert_allclose(cv.predictions[0], np.ma.masked_invalid(z).mean(axis=0).filled(np.nan), atol=1e-5)


def test_weights_are_repeated_rows():
    counts, folds = np.arange(40) % 4, np.arange(40) % 5
    options = {"n_lams": 8, "standardize": True, "tol": 1e-12}
    weighted = jl.cross_validate(
        LASSO, X, y, cv=model_selection.PredefinedSplit(folds), sample_weight=counts, **options
    )
    rows = np.arange(40).repeat(counts)
    repeated = jl.cross_validate(LASSO, X[rows], y[rows], cv=model_selection.PredefinedSplit(folds[rows]), **options)
    for name in "lams", "mean", "se", "lam_min", "lam_1se":
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-5)


def test_a_users_metric_gets_encoded_labels_and_the_weights_as_given():
    weights = 1.0 + np.arange(40) % 3

    def misordered(y, z, sample_weight):
        assert set(y) == {-1, 1} and set(sample_weight) <= {1, 2, 3}
        return 1 - metrics.roc_auc_score(y, z, sample_weight=sample_weight)

    custom, named = (
        jl.cross_validate(LOGISTIC, X, np.where(y > 0, "up", "down"), [9, 0.1], metric=metric, sample_weight=weights)
        for metric in (misordered, "auc")
    )
    assert_allclose(custom.scores, named.scores, atol=1e-12)
    assert custom.metric == "misordered"


def test_a_scikit_learn_metric_works_as_it_is():
    custom, named = (
        jl.cross_validate(LASSO, X, y, [0.1], metric=m) for m in (metrics.mean_squared_error, "squared_error")
    )
    assert_allclose(custom.scores, named.scores)


def test_a_model_that_predicts_zero_is_right_on_the_first_class():
    objective = jl.Objective(losses.Logistic(), penalties.L1(), intercept=False)
    assert_allclose(jl.cross_validate(objective, X, np.arange(40) < 10, [99], metric="zero_one").mean, 0.25)


def test_the_auc_of_three_classes():
    X, y = classes()
    cv = jl.cross_validate(MULTINOMIAL, X, y, [0.05], metric="auc")
    test = cv.folds[0][1]
    shares = np.exp(cv.predictions[0, test])
    assert_allclose(
        1 - cv.scores[0], metrics.roc_auc_score(y[test], shares / shares.sum(1)[:, None], multi_class="ovr")
    )


def test_a_nan_score_never_wins_and_ties_go_to_the_largest_lam():
    with pytest.warns(UserWarning, match="1 of 3 lambdas have a NaN score"):
        cv = jl.cross_validate(LASSO, X, y, [0.1, 99, 0.3], metric=lambda y, z, w: np.nan if np.ptp(z) == 0 else 1.0)
    assert cv.lam_min == cv.lam_1se == cv.best.lam == 0.3
    with pytest.raises(ValueError, match="no lambda has a finite"):
        jl.cross_validate(LASSO, X, y, [0.1], metric=lambda y, z, w: np.nan)


def test_a_rare_class_is_named():
    X = table(n=41)[0]
    labels = np.array(["a"] * 20 + ["b"] * 20 + ["rare"])
    for cv in 5, model_selection.KFold(5), "loo":
        with pytest.raises(ValueError, match="class 'rare'"):
            jl.cross_validate(MULTINOMIAL, X, labels, cv=cv)
    labels[0] = "rare"
    with pytest.warns(UserWarning, match="class 'rare' has only 2 rows"):
        assert jl.cross_validate(MULTINOMIAL, X, labels, [0.05]).best.classes.tolist() == ["a", "b", "rare"]


def test_a_fold_with_no_auc_is_left_out_with_a_warning():
    labels = np.arange(40) % 2 * (np.arange(40) >= 8)
    with pytest.warns(UserWarning, match="leaves out 1 of 5 folds"):
        cv = jl.cross_validate(LOGISTIC, X, labels, [0.01], cv=model_selection.KFold(5), metric="auc")
    assert_allclose(cv.mean, cv.scores[1:].mean(axis=0))


def test_unconverged_folds_are_flagged_in_the_order_asked_with_one_warning():
    with pytest.warns(ConvergenceWarning, match="12 of 18 fits in 6 paths") as seen:
        cv = jl.cross_validate(LOGISTIC, X, y > 0, [1e-3, 10, 1e-2], max_iter=1)
    assert [warning.filename for warning in seen] == [__file__]
    assert cv.converged.tolist() == [False, True, False]
    assert cv.status.shape == cv.scores.shape == (5, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cv": 1}, "between 2 and the number of rows"),
        ({"cv": 41}, "which is 40"),
        ({"groups": np.arange(40) % 3}, "number of groups, which is 3"),
        ({"groups": [1, 2]}, "groups must have one value"),
        ({"groups": [None, *range(39)]}, "missing value in row 0"),
        ({"cv": "kfold"}, "cv must be a count"),
        ({"cv": 2.5}, "cv must be a count"),
        ({"cv": []}, "no folds"),
        ({"cv": np.arange(40) % 5}, "PredefinedSplit"),
        ({"cv": [([0, 40], [1])]}, "from 0 to 39"),
        ({"cv": [([], [1])]}, "no training row"),
        ({"cv": [([0, 1], [])]}, "holds out no row"),
        ({"cv": [([0, 1], [2])], "groups": np.arange(40)}, "groups cannot be respected"),
        ({"cv": "loo", "groups": np.arange(40)}, "LeaveOneGroupOut"),
        ({"objective": LOGISTIC, "y": y > 0, "cv": "loo", "metric": "auc"}, "no AUC"),
        ({"metric": "r2"}, "metric must be one of"),
        ({"metric": "auc"}, "needs a loss for classes"),
        ({"metric": lambda y, z, w: y - z}, "one number"),
        ({"sample_weight": np.ones((3, 40))}, "sample_weight must have one value"),
        ({"X": np.where(np.arange(40)[:, None] == 7, np.nan, X)}, "NaN in row 7"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        jl.cross_validate(**{"objective": LASSO, "X": X, "y": y, "lams": [0.1]} | change)


def test_the_result_as_text_a_frame_a_plot_and_a_pytree():
    cv = jl.cross_validate(LASSO, X, y, n_lams=20)
    assert "120 of 120 converged" in repr(cv) and f"{cv.lam_1se:.4g}" in repr(cv)
    frame = cv.to_frame()
    assert frame.lam[frame.is_min].item() == cv.lam_min == frame.lam[frame["mean"].idxmin()]
    assert frame.lam[frame.is_1se].item() == cv.lams[cv.mean <= cv.mean.min() + cv.se[cv.mean.argmin()]].max()
    curve, at_min, at_1se = cv.plot().lines
    assert_array_equal(curve.get_ydata(), cv.mean)
    assert (at_min.get_xdata()[0], at_1se.get_xdata()[0]) == (cv.lam_min, cv.lam_1se)
    assert_allclose(jax.jit(lambda cv, X: cv.best.predict(X))(cv, X), cv.best.predict(X), atol=1e-5)
    assert_array_equal(jl.cross_validate(LASSO, X, y, n_lams=20, cv=cv.folds).scores, cv.scores)
