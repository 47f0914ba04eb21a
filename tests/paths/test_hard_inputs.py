"""Data that is ordinary, and hard on a solver."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import Status, losses, penalties
from tests.oracles import expectile, lasso_kkt_error, table

LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())


def polynomial():
    t = np.linspace(0, 1, 200)
    return np.vander(t, 12)[:, :-1], np.sin(6 * t)


def spectra():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 450)).cumsum(axis=1).cumsum(axis=1)
    return X, X[:, 100] - X[:, 300] / 5 + rng.standard_normal(50)


def badly_scaled(n):
    X, y = table(n=n)
    return X * [1e-3, 1, 1e2, 1e5, 1, 1] + 1e3, y


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [polynomial(), spectra(), table(n=200, p=50, correlation=0.9999), badly_scaled(40), badly_scaled(20_000)],
    ids=["polynomial", "spectra", "correlated", "scaled", "scaled and tall"],
)
def test_the_lasso_on_unscaled_and_correlated_columns(data):
    X, y = data
    for fit in jl.path(LASSO, X, y, n_lams=20, tol=1e-9):
        assert lasso_kkt_error(X - X.mean(axis=0), y - fit.predict(X) + fit.predict(X - X.mean(axis=0)), fit) < 1e-3


SOFT = penalties.Custom(lambda w: jnp.abs(w).sum(), prox=lambda w, step, lam: w - jnp.clip(w, -step * lam, step * lam))


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [penalties.L1(), SOFT], ids=["built in", "opaque prox"])
def test_logistic_on_raw_nearly_separable_data(penalty):
    X, y = load_breast_cancer(return_X_y=True)
    for fit in jl.path(jl.Objective(losses.Logistic(), penalty), X, y, np.geomspace(100, 1e-3, 20)):
        pull = (X - X.mean(axis=0)).T @ (y - expit(fit.predict(X))) / len(y)
        violation = np.where(fit.coef == 0, np.abs(pull) - fit.lam, np.abs(pull - fit.lam * np.sign(fit.coef)))
        assert np.max(violation / X.std(axis=0)) < 1e-5


@pytest.mark.parametrize("loss", [losses.Huber(), losses.Custom(expectile, convex=True, lower_bound=0)])
def test_piecewise_quadratic_losses_on_raw_data(loss):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    path = jl.path(jl.Objective(loss, penalties.L1()), X, y, n_lams=30)
    assert np.all(path.gap <= 1.1e-6 * path.value)


def test_a_working_set_with_free_and_bounded_features():
    X, y = table(n=60, p=900, labels=True)
    weights = np.r_[0, 0, np.ones(898)]
    for fit in jl.path(
        jl.Objective(losses.Logistic(), penalties.L1(weights) + penalties.Box(-50, 50)), X, y, n_lams=12, tol=1e-10
    ):
        pull = X.T @ (y * expit(-y * fit.predict(X))) / len(y)
        assert np.all(np.abs(pull) <= fit.lam * weights + 1e-7)
        assert_allclose(pull[fit.coef != 0], (fit.lam * weights * np.sign(fit.coef))[fit.coef != 0], atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty", [penalties.L2(), penalties.L2(np.linspace(0, 2, 1500)), lambda w: jnp.sum(w**2) / 2]
)
def test_a_dense_penalty_on_many_columns(penalty):
    X, y = table(n=30, p=1500, labels=True)
    weights = getattr(penalty, "weights", 1)
    for fit in jl.path(jl.Objective(losses.Logistic(), penalty), X, y, [10, 0.1], tol=1e-12):
        assert_allclose(X.T @ (y * expit(-y * fit.predict(X))) / len(y), fit.lam * weights * fit.coef, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("n", [40, 20_000])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("objective", [LASSO, jl.Objective(losses.Squared(), penalties.L2())], ids=str)
def test_constant_columns_get_exactly_zero(n, standardize, objective):
    X, y = table(n=n)
    options = {"lams": [0.1, 0.0], "standardize": standardize, "tol": 1e-10}
    path = jl.path(objective, np.c_[X, np.zeros(n), np.full(n, 0.1)], y, **options)
    assert not path.coef[:, -2:].any()
    assert_allclose(path.coef[:, :-2], jl.path(objective, X, y, **options).coef, atol=1e-6)


@pytest.mark.parametrize("n", [40, 20_000])
def test_a_constant_y(n):
    path = jl.path(LASSO, table(n=n)[0], np.full(n, 3.7), n_lams=5)
    assert np.all(np.isfinite(path.lams) & (path.lams > 0))
    assert not path.coef.any()
    assert_allclose(path.intercept, 3.7)


@pytest.mark.parametrize("factor", [1e-60, 1e60])
def test_the_scale_of_y_does_not_matter(factor):
    X, y = table()
    assert_allclose(
        jl.path(LASSO, X, factor * y, n_lams=5).coef / factor, jl.path(LASSO, X, y, n_lams=5).coef, atol=1e-5
    )


@pytest.mark.parametrize("order", ["C", "F"])
def test_what_the_gram_matrix_cannot_resolve_is_solved_on_the_rows(order):
    rng = np.random.default_rng(0)
    X = np.asarray(rng.standard_normal((20_000, 6)), order=order)
    y = X[:, 0] + 1e-7 * rng.standard_normal(len(X))
    for fit in jl.path(LASSO, X, y, [0.1, 1e-12]):
        assert fit.value == pytest.approx(
            np.mean((y - fit.predict(X)) ** 2) / 2 + fit.lam * np.abs(fit.coef).sum(), rel=1e-7, abs=0
        )


def test_one_feature_is_the_soft_threshold():
    X, y = table(p=1)
    slope = np.cov(X[:, 0], y, ddof=0)[0, 1]
    assert_allclose(jl.path(LASSO, X, y[:, None], [0.2], tol=1e-12).coef, (slope - 0.2) / X.var())


def test_separable_classes():
    X, _ = table()
    with pytest.warns(ConvergenceWarning, match="perfectly separated"):
        path = jl.path(LOGISTIC, X, X[:, 0] > X[:, 0].mean(), [1e-8, 0])
    assert path.converged.all()
    assert np.isfinite(path.coef).all()


def test_separable_classes_with_no_penalty_at_all():
    X, _ = table()
    with pytest.warns(ConvergenceWarning, match="perfectly separated"):
        jl.path(jl.Objective(losses.Logistic()), X, X[:, 0] > X[:, 0].mean(), [1.0])


def test_one_huge_cell():
    X, y = table()
    X[3, 2] = 1e120
    assert np.isfinite(jl.path(LASSO, X, y, n_lams=5).coef).all()
    X[3, 2] = 1e200
    with pytest.raises(ValueError, match="scale of column 2"):
        jl.path(LASSO, X, y)


def test_unsolved_lambdas_are_flagged_with_one_warning():
    X, y = table(labels=True)
    with pytest.warns(ConvergenceWarning, match="2 of 3 lambdas did not converge.*gap") as warnings:
        path = jl.path(LOGISTIC, X, y, [1e-3, 10, 1e-2], max_iter=1)
    assert len(warnings) == 1
    assert path.status.tolist() == [Status.MAX_ITER, Status.CONVERGED, Status.MAX_ITER]
    assert path.n_iter.tolist() == [1, 0, 1]


def test_an_undeclared_kink_is_not_called_converged():
    with pytest.warns(ConvergenceWarning):
        path = jl.path(jl.Objective(lambda y, z: jnp.abs(y - z), penalties.L1()), *table(), [0.01], max_iter=100)
    assert not path.converged.any()
