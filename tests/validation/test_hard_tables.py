"""Ordinary inputs that break other libraries, through every loss, dense and sparse, on all rows and in each fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from tests.oracles import classes

X, THREE = classes(n=60, p=5)
X -= X.mean(axis=0)
Y = 2 * X[:, 0] - X[:, 1] + 0.3 * np.random.default_rng(1).standard_normal(60)
TARGETS = {"squared": Y, "huber": Y, "logistic": THREE > 0, "squared hinge": THREE > 0, "multinomial": THREE}
LOSSES = dict(
    zip(
        TARGETS,
        (losses.Squared(), losses.Huber(), losses.Logistic(), losses.SquaredHinge(), losses.Multinomial()),
        strict=True,
    )
)
RIDGE = jl.Objective(losses.Squared(), penalties.L2())

forms = pytest.mark.parametrize("form", [np.asarray, sparse.csc_array], ids=["dense", "sparse"])
every_loss = pytest.mark.parametrize("loss", LOSSES)


def validate(loss, X, y=None, penalty=None, **options):
    objective = jl.Objective(LOSSES[loss], penalty or penalties.ElasticNet())
    return jl.cross_validate(objective, X, TARGETS[loss] if y is None else y, **{"n_lams": 4, "tol": 1e-11} | options)


def assert_same(first, second):
    assert_allclose(first.lams, second.lams, rtol=1e-9)
    assert_allclose(first.scores, second.scores, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("stays_sparse")
@forms
@every_loss
@pytest.mark.parametrize("l1_ratio", [0.5, 0.0])
def test_zero_and_constant_columns_change_nothing_not_even_the_grid(loss, form, l1_ratio):
    options = {"penalty": penalties.ElasticNet(l1_ratio), "standardize": True, "lam_min_ratio": 1e-3}
    longer = validate(loss, form(np.c_[X, np.zeros(60), np.full(60, 0.1)]), **options)
    assert not longer.path.coef[:, 5:].any()
    assert_same(longer, validate(loss, X, **options))


@pytest.mark.usefixtures("stays_sparse")
@forms
@pytest.mark.parametrize("cv", [5, "loo"])
@pytest.mark.parametrize("penalty", [penalties.L1(), penalties.L2()], ids=["l1", "l2"])
def test_a_constant_y(form, cv, penalty):
    result = validate("squared", form(X), np.full(60, 3.7), penalty, cv=cv)
    assert np.isfinite(result.lams).all() and np.isfinite(result.se).all()
    assert_allclose(result.path.coef, 0, atol=1e-14)
    assert_allclose(result.predictions, 3.7)


@forms
@pytest.mark.parametrize("shift", [0, 7])
def test_ridge_shares_a_copy_equally(form, shift):
    cv = jl.cross_validate(RIDGE, form(np.c_[X, X[:, 0] + shift]), Y, [0.1, 0.0], tol=1e-10)
    assert_allclose(cv.path.coef[:, 0], cv.path.coef[:, 5], rtol=1e-5)
    assert_allclose(cv.predictions[1], jl.cross_validate(RIDGE, X, Y, [0.0]).predictions[0], atol=1e-6)


@forms
@pytest.mark.parametrize("target", [THREE > 0, THREE], ids=["two", "three"])
def test_raw_columns_reach_the_optimum_by_default(form, target):
    raw = X * [1e-3, 1, 1e2, 1e5, 1]
    model = estimators.LogisticRegression().fit(form(raw), target)
    errors = model.predict_proba(raw) - (target[:, None] == model.classes_)
    grad = (raw.T @ errors)[:, -len(model.coef_) :] + model.coef_.T
    assert np.abs(grad.T / np.maximum(raw.std(axis=0), 1)).max() < 1e-3


@pytest.mark.usefixtures("stays_sparse")
@forms
@every_loss
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_one_huge_cell_ends_with_finite_fits(loss, form):
    huge = X.copy()
    huge[3, 2] = 1e120
    cv = validate(loss, form(huge), tol=None)
    assert np.isfinite(cv.path.coef).all() and np.isfinite(cv.mean).any()


@every_loss
def test_weights_are_repeated_rows_at_any_scale(loss):
    counts, rows = np.arange(60) % 3, np.arange(60).repeat(np.arange(60) % 3)
    first = np.arange(60) < 30
    options = {"standardize": True, "lam_min_ratio": 0.01}
    weighted = validate(loss, X, cv=[(first, ~first)], sample_weight=1e300 * counts, **options)
    assert_same(weighted, validate(loss, X[rows], TARGETS[loss][rows], cv=[(first[rows], ~first[rows])], **options))


@forms
@pytest.mark.parametrize("factor", [1e-100, 1e100])
def test_the_scale_of_y_does_not_change_the_choice(form, factor):
    scaled, plain = (validate("squared", form(X), y, penalties.L1(), n_lams=10) for y in (factor * Y, Y))
    assert_allclose([scaled.lam_min / factor, scaled.lam_1se / factor], [plain.lam_min, plain.lam_1se])
    assert_allclose(scaled.se / factor**2, plain.se, rtol=1e-4)


@pytest.mark.parametrize("n", [60, 24_000])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float32])
def test_narrow_types_are_their_values_in_float64(n, dtype):
    narrow, y = (np.resize(np.abs(18 * array), (n, *array.shape[1:])).astype(dtype) for array in (X, Y))
    options = {"standardize": True, "sample_weight": np.full(n, 100, dtype)}
    assert_same(
        validate("squared", narrow, y, **options), validate("squared", narrow.astype(float), y.astype(float), **options)
    )


@every_loss
def test_read_only_input_and_the_same_call_twice(loss):
    matrix, y, weights = sparse.csc_array(X), TARGETS[loss].copy(), np.arange(60.0)
    for array in matrix.data, matrix.indices, matrix.indptr, y, weights:
        array.flags.writeable = False
    first, second = (validate(loss, matrix, y, sample_weight=weights, standardize=True) for _ in "ab")
    assert_array_equal(first.scores, second.scores)


def test_one_feature_a_column_of_targets_and_nested_lists():
    cv = validate("squared", X[:, :1].tolist(), Y[:, None].tolist(), penalties.L1(), lams=[0.2])
    assert_allclose(cv.best.coef, (np.cov(X[:, 0], Y, ddof=0)[0, 1] - 0.2) / X[:, 0].var())


@forms
def test_separable_classes_warn_once(form):
    with pytest.warns(ConvergenceWarning, match="perfectly separated") as seen:
        cv = validate("logistic", form(X), X[:, 0] > np.median(X[:, 0]), lams=[1e-8, 0.0], tol=None)
    assert len(seen) == 1 and cv.converged.all() and np.isfinite(cv.predictions).all()


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV", "PenalizedClassifier"])
def test_one_class_or_one_row_is_refused(name):
    with pytest.raises(ValueError, match="needs two classes"):
        getattr(estimators, name)().fit(X, np.ones(60))
    with pytest.raises(ValueError, match="minimum of 2"):
        getattr(estimators, name)().fit(X[:1], THREE[:1])
