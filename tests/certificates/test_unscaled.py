"""Fits that are right must be certified too: splines, and mapped terms on columns of unequal scales."""

import cvxpy as cp
import jax
import numpy as np
import pytest
from scipy import linalg, sparse
from sklearn.datasets import load_breast_cancer

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests import oracles

rng = np.random.default_rng(0)
CELLS, IS_BENIGN = load_breast_cancer(return_X_y=True)
WINDOWS = [list(range(first, first + 6)) for first in range(0, 25, 3)]


def differences(size, order):
    return np.diff(np.eye(size), order, axis=0)


@pytest.mark.parametrize(
    ("loss", "smooths", "order"),
    [
        ("squared", 1, 2),
        ("logistic", 2, 2),
        pytest.param("absolute", 2, 2, marks=pytest.mark.slow),
        pytest.param("squared", 2, 3, marks=pytest.mark.slow),
    ],
)
def test_p_splines_converge_beside_the_intercept(loss, smooths, order):
    case, points = (oracles.LOSSES | oracles.KINKS)[loss], np.random.default_rng(1).random((smooths, 200))
    X, y = np.hstack([oracles.b_splines(x, 20) for x in points]), np.sin(6 * points).sum(axis=0)
    y = y + 0.5 * np.random.default_rng(2).standard_normal(200)
    y, D = np.sign(y) if case.labels else y, linalg.block_diag(*[differences(20, order) / 0.7] * smooths)
    path = jl.path(jl.Objective(case.ours, penalties.Quadratic(D.T @ D)), X, y)
    assert path.converged.all() and (path.gap <= 1e-6 * path.value).all()
    assert (np.diff(path.value) < 1e-6).all() and path.value[-1] > 0 and abs(path.coef).max() < 1000
    for fit in path[10], path[-1]:
        w, b = cp.Variable(X.shape[1]), cp.Variable()
        least = oracles.solved(cp.mean(case.cvx(y, X @ w + b)) + fit.lam * cp.sum_squares(D @ w) / 2, [])
        assert fit.value - least <= fit.gap + 1e-9


@pytest.mark.parametrize(
    ("penalty", "in_cvxpy"),
    [
        (penalties.L1() + penalties.LinearConstraint(np.ones(30), 0, 0), lambda w: (cp.norm1(w), [cp.sum(w) == 0])),
        pytest.param(
            penalties.L1() + penalties.LinearConstraint(np.ones(30), 1, 1),
            lambda w: (cp.norm1(w), [cp.sum(w) == 1]),
            marks=pytest.mark.slow,
        ),
        (penalties.GroupLasso(WINDOWS, 1.0, overlap="sum"), lambda w: (sum(cp.norm(w[g]) for g in WINDOWS), [])),
        pytest.param(
            penalties.Generalized(differences(30, 3)), lambda w: (cp.norm1(cp.diff(w, 3)), []), marks=pytest.mark.slow
        ),
    ],
    ids=["zero sum", "unit sum", "overlap", "trend"],
)
def test_mapped_terms_converge_on_the_raw_breast_cancer_table(penalty, in_cvxpy):
    path = jl.path(jl.Objective(losses.Logistic(), penalty), CELLS, IS_BENIGN, n_lams=50)
    assert path.converged.all()
    u, b, fit = cp.Variable(30), cp.Variable(), path[35]
    z, (cost, constraints) = (CELLS - CELLS.mean(0)) / CELLS.std(0) @ u + b, in_cvxpy(u / CELLS.std(axis=0))
    least = oracles.solved(cp.mean(cp.logistic(cp.multiply(1 - 2 * IS_BENIGN, z))) + fit.lam * cost, constraints)
    assert fit.value - least <= fit.gap + 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("intercept", [False, True])
def test_a_cubic_trend_filter_converges(intercept):
    y, D = np.sin(np.linspace(0, 8, 300)) + 0.2 * np.random.default_rng(3).standard_normal(300), differences(300, 4)
    objective = jl.Objective(losses.Squared(), penalties.Generalized(D), intercept=intercept)
    path = jl.path(objective, sparse.eye_array(300), y, n_lams=12)
    assert path.converged.all()
    w, fit = cp.Variable(300), path[-1]
    assert fit.value - oracles.solved(cp.sum_squares(y - w) / 600 + fit.lam * cp.norm1(D @ w), []) <= fit.gap + 1e-9


@pytest.mark.slow
def test_a_low_rank_path_in_float32_converges_at_the_rounding_of_its_prox():
    X, Y = rng.standard_normal((3000, 60)), rng.standard_normal((3000, 12))
    path = jax.jit(lambda X, Y: jl.path(jl.Objective(losses.Squared(), penalties.Nuclear()), X, Y, n_lams=16))(X, Y)
    assert path.converged.all()
