"""Tables large enough for float32 and padding. None of those may change an answer or weaken a certificate."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import Lasso
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR, LinearSVC
from threadpoolctl import threadpool_info, threadpool_limits

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.api.reading import read_request
from jaxlearn.engine.jobs import make_job
from jaxlearn.engine.planning import make_plan
from jaxlearn.engine.request import Arguments
from jaxlearn.numerics import costs
from jaxlearn.numerics.linalg import definite_inverse
from jaxlearn.numerics.programs import in_float64
from jaxlearn.solvers import ProximalNewton
from tests.placements import LASSO, LOGISTIC, Case, assert_same

OWN_PROGRAMS = True
rng = np.random.default_rng(0)
X = rng.normal(size=(8192, 130)) + rng.normal(size=(8192, 1))
SIGNAL = X[:, :6] @ rng.normal(size=6)
LABELS = np.sign(SIGNAL + 1 + rng.logistic(size=len(X)))
Y = SIGNAL + rng.normal(size=len(X))


def logistic_gaps(path, X, y):
    """From the textbook dual, in NumPy."""
    z = path.intercept[:, None] + path.coef @ X.T
    wrong = special.expit(-y * z)
    assert_allclose((wrong * y).mean(axis=1), 0, atol=1e-13)
    wrong *= np.minimum(1, path.lams / abs((wrong * y) @ X / len(y)).max(axis=1))[:, None]
    values = np.logaddexp(0, -y * z).mean(axis=1) + path.lams * abs(path.coef).sum(axis=1)
    return values - (special.entr(wrong) + special.entr(1 - wrong)).mean(axis=1)


@pytest.mark.parametrize("tol", [1e-3, 1e-10])
@pytest.mark.parametrize("unit", [1.0, 1e-60, 1e60])
def test_the_gap_is_the_one_of_float64(tol, unit):
    path = jl.path(LOGISTIC, unit * X, LABELS, n_lams=20, tol=tol)
    assert path.converged.all()
    assert_allclose(path.gap, logistic_gaps(path, unit * X, LABELS), rtol=1e-4, atol=1e-13)
    assert (path.gap <= tol * path.value).all()


def test_folds_on_small_working_sets_of_their_own():
    cv = jl.cross_validate(LOGISTIC, X, LABELS, cv=2, n_lams=20, tol=1e-9)
    used, (train, test) = (cv.path.coef != 0).sum(axis=1), cv.folds[0]
    assert used[9] < 64 < used[-1]
    alone = jl.path(LOGISTIC, X[train], LABELS[train], cv.lams, tol=1e-9)  # too few rows for a working set
    z = alone.intercept[:, None] + alone.coef @ X[test].T
    assert_allclose(cv.scores[0], np.logaddexp(0, -LABELS[test] * z).mean(axis=1), rtol=1e-6)


def test_targets_and_offsets_with_more_digits_than_float32():
    huber = jl.Objective(losses.Huber(100.0), penalties.L1())  # no residual is that large, so it is the lasso
    path = jl.path(huber, X, Y + 1e8, [0.1, 0.01], offset=1e8, tol=1e-7)
    assert path.converged.all()
    for fit in path:
        assert_allclose(fit.coef, Lasso(fit.lam, tol=1e-12, precompute=True, max_iter=10**5).fit(X, Y).coef_, atol=1e-5)


def test_a_large_mean_costs_no_steps():
    huber = jl.Objective(losses.Huber(), penalties.L1())
    near, far = (jl.path(huber, X, Y + mean, n_lams=10) for mean in (0, 1e4))
    assert far.n_iter.sum() <= 1.5 * near.n_iter.sum()


def test_the_top_of_the_grid_keeps_its_exact_zeros():
    balanced = np.sign(SIGNAL - np.median(SIGNAL))
    path = jl.path(
        jl.Objective(lambda y, z: jnp.logaddexp(0, -y * z), penalties.L1()), X, balanced, n_lams=10, lam_min_ratio=0.1
    )
    assert not path.coef[0].any()
    assert path.n_iter[0] == 0


@pytest.mark.slow
def test_targets_whose_differences_matter_keep_their_digits():
    def loss(y, z):
        return (z - y[0]) ** 2 / eqx.error_if(y[2] - y[1], y[2] <= y[1], "an empty interval")

    start = np.full(len(Y), 1.7e9)
    path = jl.path(jl.Objective(loss, penalties.L1()), X, (Y, start, start + 2), [0.1])
    assert_allclose(path.coef, jl.path(LASSO, X, Y, [0.1], tol=1e-10).coef, atol=1e-4)


def test_a_plain_function_that_works_in_float64_alone():
    def loss(y, z):
        return jnp.logaddexp(0, jax.lax.mul(-y * z, np.ones((), float)))

    fit = jl.path(jl.Objective(loss, penalties.L1()), X, LABELS, [0.0])[0]
    assert fit.converged
    assert_allclose(np.r_[fit.intercept, fit.coef], sm.Logit(LABELS > 0, sm.add_constant(X)).fit().params, atol=1e-6)


def test_a_hessian_that_is_kept_in_float32_alone(monkeypatch):
    for choice in ("factorizes", "factorizes_at_once"):
        monkeypatch.setattr(costs, choice, lambda size: False)
    cv = jl.cross_validate(LOGISTIC, X[:1000, :111], LABELS[:1000], cv=2, n_lams=10, lam_min_ratio=0.01, tol=1e-9)
    assert (cv.status == 0).all()
    assert (logistic_gaps(cv.path, X[:1000, :111], LABELS[:1000]) <= 1e-9 * cv.path.value).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (losses.Multinomial(), np.digitize(Y[:120], [-1, 1])),
        (losses.Cox(), (np.exp(-Y[:120] / 4), LABELS[:120] > 0)),
        (losses.Squared(), np.c_[Y, SIGNAL][:120]),
    ],
    ids=["multinomial", "cox", "several outputs"],
)
def test_float32_products_with_a_hessian_that_is_not_formed(loss, y, monkeypatch):
    case = Case(
        jl.Objective(loss, penalties.L2()), X[:120], y, {"lams": [1.0, 0.1], "solver": ProximalNewton(), "tol": 1e-11}
    )
    expected = case.run()
    monkeypatch.setattr(costs, "forms_hessian", lambda shape: False)
    jax.clear_caches()  # programs hold the choice
    assert_same(case.run(), expected)
    jax.clear_caches()


@pytest.mark.parametrize("objective", [LASSO, LOGISTIC])
def test_nearby_shapes_compile_nothing(objective, compilations):
    jl.cross_validate(objective, X, LABELS, cv=2, n_lams=20)
    compilations.clear()
    assert jl.cross_validate(objective, X[:-100, :-1], LABELS[:-100], cv=2, n_lams=20).path.converged.all()
    assert not compilations


SVM = jl.Objective(losses.Hinge(), penalties.L2(), kernel=jl.kernels.RBF(0.01))


@pytest.mark.slow
@pytest.mark.parametrize(("tol", "unit"), [(1e-3, 1.0), (1e-10, 1.0), (1e-8, 1e-60), (1e-8, 1e60)])
def test_ascent_in_float32_has_the_gap_of_float64(tol, unit):
    K, y = rbf_kernel(X[:1100], gamma=0.01), LABELS[:1100]
    assert costs.keeps_float32_copy(len(K), costs.max_kernel_rows())
    given = jl.Objective(losses.Hinge(), penalties.L2(), kernel=jl.kernels.Precomputed())
    lams = 1 / (len(y) * np.array([0.1, 1, 2]))
    path = jl.path(given, unit * K, y, unit * lams, tol=tol)
    beta = unit * path.dual_coef
    norms = np.vecdot(beta @ K, beta)
    primal = np.maximum(1 - y * (beta @ K + path.intercept[:, None]), 0).mean(axis=1) + lams * norms / 2
    assert path.converged.all()
    assert path.bounded_support.any(axis=1).all()  # or beta may be stretched, and no longer the dual point
    assert_allclose(path.value, primal, rtol=1e-12)
    assert (primal - lams * (beta @ y - norms / 2) <= np.minimum(path.gap, tol * primal) + 1e-14).all()
    assert_allclose(
        beta[1] @ K + path.intercept[1],
        SVC(kernel="precomputed", tol=1e-6).fit(K, y).decision_function(K),
        atol=10 * tol**0.5,
    )


def test_a_matrix_beyond_the_digits_of_float32_converges_too():
    K, given = (
        rbf_kernel(X[:1100], gamma=0.01),
        jl.Objective(losses.Hinge(), penalties.L2(), kernel=jl.kernels.Precomputed()),
    )
    plain, shifted = (jl.path(given, matrix, LABELS[:1100], [1e-2, 1e-3, 5e-4]) for matrix in (K, K + 1e5))
    assert_allclose(shifted.value, plain.value, rtol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "is_inverted"), [(20, True), (2, False)])
@pytest.mark.parametrize("loss", [losses.Hinge(), losses.EpsilonInsensitive(0.1)], ids=["svc", "svr"])
def test_a_path_that_may_invert_its_kernel_matches_libsvm(loss, columns, is_inverted):
    rows, y, Cs = np.random.default_rng(1).normal(size=(900, columns)), Y[:900] + 1e3, np.geomspace(0.1, 10, 12)
    y, peer = (LABELS[:900], SVC) if loss.margin else (y, SVR)
    objective = jl.Objective(loss, penalties.L2(), kernel=jl.kernels.RBF(1 / columns))
    with in_float64():
        plan, reduced = make_plan(read_request(Arguments(objective, rows, y, 1 / (900 * Cs))))
        job, _ = make_job(plan, reduced.request, [0])
    assert job.table.X.space.is_inverted == is_inverted
    path = jl.path(objective, rows, y, 1 / (900 * Cs), tol=1e-9)
    assert path.converged.all()
    for index in 0, 11:
        model = peer(C=Cs[index], gamma=1 / columns, tol=1e-7).fit(rows, y)
        expected = model.decision_function(rows) if loss.margin else model.predict(rows)
        assert_allclose(path[index].predict(rows), expected, atol=2e-3)


@pytest.mark.parametrize("size", [5, 600])
def test_an_inverse_by_sweeps(size, x64):
    matrix = rbf_kernel(X[:size]) + np.eye(size)
    assert_allclose(definite_inverse(jnp.asarray(matrix)), np.linalg.inv(matrix), atol=1e-12)


WORDS = sparse.random_array((600, 3000), density=0.01, rng=0).tocsr()
TOPICS = (WORDS @ rng.normal(size=(3000, 3)) + rng.gumbel(size=(600, 3))).argmax(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"class_weight": {0: 3.0}}, {"penalty": "l1"}], ids=str)
def test_the_classes_of_a_sparse_svm_share_their_products(options):
    weights, options = np.arange(600) % 3 * 1.0, options | {"intercept_scaling": 1, "tol": 1e-7, "max_iter": 10**5}
    model = jl.estimators.LinearSVC(**options).fit(WORDS, TOPICS, weights)
    expected = LinearSVC(dual=False, random_state=0, **options).fit(WORDS, TOPICS, weights)
    assert_allclose(
        model.decision_function(WORDS)[weights > 0], expected.decision_function(WORDS)[weights > 0], atol=2e-3
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_conjugate_gradients_on_sparse_columns_of_unequal_scales(classes):
    scaled, y = WORDS * np.geomspace(0.1, 30, 3000), TOPICS % classes
    model = jl.estimators.LogisticRegression(C=10, tol=1e-6).fit(scaled, y)
    slopes = (model.predict_proba(scaled) - np.eye(classes)[y])[:, -len(model.coef_) :]
    assert_allclose(slopes.sum(axis=0), 0, atol=1e-8)
    assert_allclose(model.coef_, -10 * slopes.T @ scaled, atol=1e-4)


def test_blas_is_left_as_it_was_even_while_an_error_is_held():
    with threadpool_limits(3):
        before = threadpool_info()
        with pytest.raises(ZeroDivisionError) as held:
            jl.cross_validate(LASSO, X[:100, :6], LABELS[:100], n_lams=3, metric=lambda y, z, weights: 1 / 0)
        assert held.traceback and threadpool_info() == before


def test_conjugate_gradients_leave_a_fixed_coefficient_alone():
    lower, upper, y = np.r_[2.0, np.full(2999, -np.inf)], np.r_[2.0, np.full(2999, np.inf)], TOPICS > 0
    fixed = jl.path(
        jl.Objective(losses.Logistic(), penalties.L2() + penalties.Box(lower, upper)), WORDS, y, [1e-3], tol=1e-10
    )
    offset = 2 * WORDS[:, [0]].toarray().ravel()
    rest = jl.path(jl.Objective(losses.Logistic(), penalties.L2()), WORDS[:, 1:], y, [1e-3], offset=offset, tol=1e-10)
    assert_allclose(fixed.coef[0], np.r_[2, rest.coef[0]], atol=1e-4)
