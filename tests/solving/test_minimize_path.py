import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.covariance import graphical_lasso
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import Status, losses, solvers
from jaxlearn.penalties import L1, L2, Custom, FusedLasso, Nuclear

RNG = np.random.default_rng(0)
X = RNG.standard_normal((40, 8)) + RNG.standard_normal((40, 1))
Y = X[:, 0] - 2 * X[:, 1] + RNG.standard_normal(40)
pytestmark = pytest.mark.usefixtures("x64")


def least_squares(w, X, y):
    return jnp.mean((X @ w - y) ** 2) / 2


def neg_log_likelihood(precision, covariance):
    return jnp.sum(precision * covariance) - 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(precision))).sum()


def linear_path(penalty, lams=None):
    return jl.path(jl.Objective(losses.Squared(), penalty, intercept=False), X, Y, lams, tol=1e-12)


@pytest.mark.parametrize("start", [0.0, 3.0])
def test_the_default_grid_begins_where_the_lasso_does(start):
    found = jl.minimize_path(least_squares, np.full(8, start), penalty=L1(), args=(X, Y), n_lams=10)
    assert found.converged.all() and not found.x[0].any() and found.x[1].any()
    assert_allclose(found.lams[np.array([0, -1])], linear_path(L1()).lams[0] * np.array([1, 1e-2]), rtol=0.02)
    assert_allclose(found.x, linear_path(L1(), np.asarray(found.lams)).coef, atol=1e-5)


SIGNAL = np.repeat([0, 2, -1], 5) + 0.3 * np.random.default_rng(1).standard_normal(15)


@pytest.mark.parametrize(
    ("penalty", "top"),
    [
        (FusedLasso(), abs(np.cumsum(SIGNAL - SIGNAL.mean())).max()),
        (Custom(lambda x: abs(x - 1).sum(), convex=True, separable=True), abs(SIGNAL - 1).max()),
    ],
)
def test_the_default_grid_suits_kinks_away_from_zero(penalty, top):
    found = jl.minimize_path(lambda x: jnp.sum((x - SIGNAL) ** 2) / 2, 0 * SIGNAL, penalty=penalty, n_lams=5)
    assert top <= found.lams[0] <= 2 * top and np.ptp(found.x[0]) < 1e-9 and np.ptp(found.x[-1]) > 2


def test_the_default_grid_ends_where_the_domain_keeps_the_rest_from_zero():
    covariance = np.cov(X.T)
    found = jl.minimize_path(neg_log_likelihood, np.eye(8), penalty=L1(), args=covariance, n_lams=5)
    assert 1 <= found.lams[0] / abs(np.triu(covariance, 1)).max() <= 2
    assert np.count_nonzero(found.x[0]) == 8 < np.count_nonzero(found.x[1])


def test_a_ridge_path_spans_its_range():
    found = jl.minimize_path(least_squares, np.zeros(8), penalty=L2(), args=(X, Y), n_lams=5)
    sizes = np.linalg.norm(found.x, axis=1) / np.linalg.norm(np.linalg.lstsq(X, Y)[0])
    assert sizes[0] < 0.05 and sizes[-1] > 0.95


def test_lambdas_keep_their_order_and_each_gives_a_solution():
    lams = [0.1, 0.5, 0.0, 0.2]
    found = jl.minimize_path(least_squares, np.zeros(8), lams, penalty=L1(), args=(X, Y))
    assert_allclose([solution.x for solution in found], linear_path(L1(), lams).coef, atol=1e-5)
    assert_array_equal(found.lams, lams)
    assert isinstance(found[-1], jl.Solution) and "4 of 4 converged" in repr(found)
    with pytest.warns(ConvergenceWarning, match="ran out of iterations"):
        jl.minimize_path(least_squares, np.zeros(8), lams, penalty=L1(), args=(X, Y), max_iter=1)
    with pytest.raises(ValueError, match="not negative"):
        jl.minimize_path(least_squares, np.zeros(8), [-1.0], penalty=L1(), args=(X, Y))


@pytest.mark.parametrize("size", [5, 8])  # for each of the default solvers
def test_the_graphical_lasso_stays_in_its_domain(size):
    covariance, off_diagonal = np.cov(X[:, :size].T), 1 - np.eye(size)
    found = jl.minimize_path(neg_log_likelihood, 5 * np.eye(size), penalty=L1(off_diagonal), args=covariance, n_lams=4)
    assert_allclose(found.lams[0], abs(covariance * off_diagonal).max(), rtol=0.02)
    for lam, precision in zip(found.lams, found.x, strict=True):
        wanted = graphical_lasso(covariance, float(lam), tol=1e-9, enet_tol=1e-12, max_iter=1000)[1]
        assert_allclose(precision, wanted, atol=1e-4)
        assert_array_equal(precision != 0, wanted != 0)


@pytest.mark.slow
def test_robust_pca_is_cvxpys():
    rng = np.random.default_rng(1)
    M = rng.standard_normal((8, 1)) @ rng.standard_normal((1, 7)) + 8 * (rng.random((8, 7)) < 0.08)
    penalty = Nuclear().on(lambda x: x["low"]) + 0.35 * L1().on(lambda x: x["sparse"])
    start = {"low": 0 * M, "sparse": 0 * M}
    found = jl.minimize_path(lambda x: jnp.sum((M - x["low"] - x["sparse"]) ** 2) / 2, start, penalty=penalty, n_lams=4)
    assert not (found.x["low"][0].any() or found.x["sparse"][0].any())
    for lam, value in zip(np.asarray(found.lams), found.value, strict=True):
        low, sparse = cp.Variable(M.shape), cp.Variable(M.shape)
        term = cp.normNuc(low) + 0.35 * cp.sum(cp.abs(sparse))
        least = cp.Problem(cp.Minimize(cp.sum_squares(M - low - sparse) / 2 + lam * term)).solve(cp.CLARABEL)
        assert_allclose(value, least, rtol=1e-6)


@pytest.mark.slow
def test_it_works_under_jit_vmap_and_grad():
    def ours(y, lams):
        return jl.minimize_path(least_squares, np.zeros(8), lams, penalty=L1(), args=(X, y)).x

    def linear(y, lams):
        return jl.path(jl.Objective(losses.Squared(), L1(), intercept=False), X, y, lams, tol=1e-12).coef

    lams = np.array([0.1, 0.4])
    for found, wanted in zip(*(jax.jit(jax.jacrev(fn, (0, 1)))(Y, lams) for fn in (ours, linear)), strict=True):
        assert_allclose(found, wanted, atol=1e-6)
    paths = jax.vmap(lambda y: jl.minimize_path(least_squares, np.zeros(8), penalty=L1(), args=(X, y), n_lams=3))
    both = paths(np.array([Y, 2 * Y, np.nan * Y]))
    assert_allclose(both.x[1], 2 * both.x[0], atol=1e-4)
    assert both.converged[:2].all() and (both.status[2] == Status.NOT_FINITE).all()


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-9), (np.float32, 1e-4)])
def test_minimize_solves_least_squares_on_raw_columns(dtype, error):
    table, labels = load_breast_cancer(return_X_y=True)
    found = jl.minimize(least_squares, np.zeros(30, dtype), args=(table.astype(dtype), labels.astype(dtype)))
    assert found.converged and found.n_iter < 30
    assert_allclose(found.value, least_squares(np.linalg.lstsq(table, labels)[0], table, labels), rtol=error)


@pytest.mark.parametrize("seed", range(4))
def test_lbfgs_learns_the_units_of_x(seed):
    rng = np.random.default_rng(seed)
    table = rng.standard_normal((150, 50)) * rng.permutation(np.geomspace(1e-2, 1e2, 50))
    y = table @ (rng.standard_normal(50) / table.std(axis=0)) + rng.standard_normal(150)
    found = jl.minimize(
        least_squares, np.zeros(50), args=(table, y), penalty=0.05 * L1(), solver=solvers.ProximalLBFGS()
    )
    lasso = jl.solve(jl.Objective(losses.Squared(), L1(), intercept=False), table, y, 0.05, tol=1e-12)
    assert found.converged
    assert_allclose(found.value, lasso.value, rtol=1e-9)
