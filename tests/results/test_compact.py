"""A wide path keeps only the features that it uses, and must act as the dense one does."""

import copy
import json
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.numerics import storage
from jaxlearn.results.compact import CompactCoef, aligned
from tests.oracles import table

X, Y = table()
LASSO, LAMS = jl.Objective(losses.Squared(), penalties.L1()), [0.5, 9.0, 0.3, 0.8]
WIDE = np.c_[X, np.random.default_rng(0).standard_normal((40, 45))]
CASES = {
    "lasso": (LASSO, Y, {}),
    "relaxed": (LASSO, Y, {"relax": 0.5}),
    "weightings": (LASSO, Y, {"sample_weight": np.random.default_rng(0).poisson(1.0, (3, 40))}),
    "classes": (jl.Objective(losses.Multinomial(), 0.2 * penalties.L1()), np.digitize(Y, [-1, 1]), {}),
    "latent": (
        jl.Objective(losses.Squared(), penalties.GroupLasso([[j, j + 1] for j in range(50)], overlap="latent")),
        Y,
        {},
    ),
}


@pytest.fixture
def both(monkeypatch):
    """A function that makes a call twice: as it is, and as if its path were wide."""

    def call(fn):
        dense = fn()
        with monkeypatch.context() as patch:
            patch.setattr(storage, "WIDE_PATH_CELLS", 0)
            return dense, fn()

    return call


@pytest.mark.parametrize("shape", [(4, 9), (2, 4, 9, 3)], ids=str)
@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_it_stands_for_its_array(shape, density):
    rng, has_outputs = np.random.default_rng(0), len(shape) > 2
    a, b = rng.standard_normal((2, *shape)) * (rng.random((2, *shape)) < density)
    compact = [CompactCoef.of(coef, has_outputs) for coef in (a, b)]
    assert_array_equal(compact[0].expanded(), a)
    assert_array_equal(jax.tree.map(np.subtract, *aligned(compact)).expanded(), a - b)
    assert_array_equal(aligned([compact[0], b]), [a, b])
    places = rng.integers(7, size=9)
    summed = np.moveaxis(np.moveaxis(a, -1 - has_outputs, -1) @ (places[:, None] == np.arange(5)), -1, -1 - has_outputs)
    assert_allclose(compact[0].moved(places, 5).expanded(), summed, atol=1e-15)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_compact_path_acts_as_the_dense_one(case, both, tmp_path):
    objective, y, options = CASES[case]
    dense, path = both(lambda: jl.path(objective, WIDE, y, LAMS, tol=1e-12, **options))
    path.save(tmp_path / "path")
    for found in path, jl.load(tmp_path / "path"), pickle.loads(pickle.dumps(path)), copy.deepcopy(path):
        for new in WIDE, sparse.csr_array(WIDE):
            assert_allclose(found.predict(new), dense.predict(new), atol=1e-5)
        assert_allclose(jax.jit(lambda path, X: path.predict(X))(found, WIDE), dense.predict(WIDE), atol=1e-4)
        assert_allclose(jax.jit(lambda path: path.coef)(found), dense.coef, atol=1e-4)
        assert_allclose(found[-1].coef, dense[-1].coef, atol=1e-5)
        assert_allclose(found[[2, 0]].coef, dense[[2, 0]].coef, atol=1e-5)
        assert_allclose(found.summary().astype(float), dense.summary().astype(float), atol=1e-3)
        assert "51 features" in repr(found) and len(found._compact.features) < 30

    assert path.coef is path.coef and path._compact is None and path.coef.flags.writeable
    assert_allclose(path.coef, dense.coef, atol=1e-5)


@pytest.mark.slow
def test_cross_validation_and_the_estimators_agree_with_the_dense_ones(both, tmp_path):
    dense, found = both(lambda: jl.cross_validate(LASSO, WIDE, Y, LAMS, tol=1e-12))
    found.save(tmp_path / "cv")
    for cv in found, jl.load(tmp_path / "cv"):
        assert_allclose(cv.scores, dense.scores, atol=1e-5)
        assert_allclose(cv.best.coef, dense.best.coef, atol=1e-5)
        assert "lam_min" in repr(cv) and cv.path._compact is not None
    dense, found = both(lambda: jl.estimators.LassoCV(alphas=LAMS, tol=1e-12).fit(WIDE, Y))
    assert_allclose(found.coef_, dense.coef_, atol=1e-5)
    dense, found = both(lambda: jl.stability(LASSO, WIDE, Y, LAMS, n_subsamples=4))
    assert_array_equal(found.frequencies, dense.frequencies)


@pytest.mark.slow
@pytest.mark.parametrize("features", [[-1], [51], [2, 1], [0.5]], ids=str)
def test_a_file_with_impossible_features_is_refused(features, both, tmp_path):
    both(lambda: jl.path(LASSO, WIDE, Y, LAMS))[1].save(tmp_path / "path")
    arrays = dict(np.load(tmp_path / "path"))
    assert json.loads(arrays["header"].item())["version"] == 3 and arrays["coef"].shape[1] < 30
    np.savez(tmp_path / "bad", **arrays | {"coef_features": features, "coef": np.ones((4, len(features)))})
    with pytest.raises(ValueError, match="features of its coefficients"):
        jl.load(tmp_path / "bad.npz")
