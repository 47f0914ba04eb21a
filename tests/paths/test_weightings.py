"""Many weightings of the rows in one call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests.oracles import classes, table

LASSO = jl.Objective(losses.Squared(), penalties.L1())


def bootstrap(count, n):
    return np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), count)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "n", "p"), [(1, 40, 6), (71, 40, 6), (6, 20_000, 6), (6, 40, 900), (33, 24, 900)])
def test_each_path_is_the_fit_to_its_resample(count, n, p):
    (X, y), weights = table(n=n, p=p), bootstrap(count, n)
    paths = jl.path(LASSO, X, y, [0.1, 0.5], sample_weight=weights, tol=1e-12)
    assert paths.coef.shape == (count, 2, p) and paths.predict(X).shape == (count, 2, n)
    for weighting, path in zip(weights, paths, strict=True):
        rows = np.arange(n).repeat(weighting)
        assert_allclose(path[0].coef, Lasso(0.1, tol=1e-13, max_iter=10**6).fit(X[rows], y[rows]).coef_, atol=1e-5)


def test_the_default_grid_starts_where_every_path_is_zero():
    paths = jl.path(LASSO, *table(), sample_weight=bootstrap(71, 40), n_lams=2, lam_min_ratio=0.99, tol=1e-12)
    assert not paths.coef[:, 0].any() and paths.coef[:, 1].any()
    assert_array_equal(paths.lams, paths[70].lams)


def test_reading_the_result():
    X, y = classes()
    paths = jl.path(
        jl.Objective(losses.Multinomial(), penalties.L1()), X, y, n_lams=4, sample_weight=bootstrap(6, len(y))
    )
    assert paths.coef.shape == (6, 4, 6, 3) and "6 weightings" in repr(paths)
    assert_array_equal(paths[2, 3].coef, paths[2][3].coef)
    frame = paths.to_frame()
    assert_array_equal(frame["x1[2]"][frame.weighting == 2], paths.coef[2, :, 1, 2])
    with pytest.raises(ValueError, match=r"path\[0\].plot"):
        paths.plot()


def test_a_weighting_that_misses_a_class_is_named():
    X, y = table(labels=True)
    with pytest.raises(ValueError, match=r"sample_weight\[1\] has no row of class -1.0"):
        jl.path(jl.Objective(losses.Logistic(), penalties.L1()), X, y, sample_weight=[np.ones(40), y > 0])
