"""Losses with a kink under L1 are linear programs, which HiGHS solves exactly."""

import numpy as np
import pytest
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests import oracles


def linear_program(X, targets, lower, upper, lam):
    """The dual: multipliers of the rows within their slopes, which sum to 0 and pull on no column by more than lam."""
    n = len(X)
    constraints = {
        "A_ub": np.r_[X.T, -X.T] / n,
        "b_ub": np.full(2 * X.shape[1], lam),
        "A_eq": np.ones((1, n)),
        "b_eq": 0,
    }
    return -optimize.linprog(-targets, **constraints, bounds=np.c_[lower + np.zeros(n), upper + np.zeros(n)]).fun / n


@pytest.mark.slow
@pytest.mark.parametrize("name", ["absolute", "pinball", "hinge"])
def test_thousands_of_tied_rows(name):
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_normal((3000, 5)), rng.integers(0, 3, (3000, 5))]
    counts = np.round(X[:, 0] + X[:, -1] + rng.standard_normal(3000))
    labels = np.where(counts > 1, 1.0, -1.0)
    loss, y, lower, upper = {
        "absolute": (losses.Absolute(), counts, -1, 1),
        "pinball": (losses.Pinball(0.8), counts, -0.2, 0.8),
        "hinge": (losses.Hinge(), labels, np.minimum(labels, 0), np.maximum(labels, 0)),
    }[name]
    path = jl.path(jl.Objective(loss, penalties.L1()), X, y, n_lams=3, lam_min_ratio=1e-3)
    assert path.converged.all() and not path.coef[0].any()
    for fit in path:
        residuals = y - fit.predict(X)
        value = np.maximum(lower * residuals, upper * residuals).mean() + fit.lam * np.abs(fit.coef).sum()
        assert -1e-9 <= value - linear_program(X, y, lower, upper, fit.lam) <= fit.gap + 1e-9 <= 2e-6 * value


def test_nearly_dependent_columns_without_a_penalty():
    years = np.linspace(1990, 2020, 200)
    y, objective = np.sin(years / 3), jl.Objective(losses.Absolute(), penalties.L1())
    fit = jl.path(objective, np.vander(years, 4), y, [0.0])[0]
    assert fit.converged and fit.coef[-1] == 0
    least = linear_program(np.vander((years - 2005) / 15, 4), y, -1, 1, 0.0)
    assert np.abs(y - fit.predict(np.vander(years, 4))).mean() == pytest.approx(least, rel=1e-6)
    with pytest.warns(ConvergenceWarning):
        jl.path(objective, np.vander(years, 6), y, [0.0])


def test_the_size_of_an_outlier_does_not_matter():
    (X, y), objective = oracles.table(), jl.Objective(losses.Pinball(0.5), penalties.L1())
    near, far = (jl.path(objective, X, np.r_[size, y[1:]], [0.01]).coef for size in (30, 1e9))
    assert np.abs(near - far).max() < 1e-3
