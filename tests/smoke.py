"""A few fits that touch every dependency, for an environment that has nothing else. `make test-lowest` runs it."""

import os
import tempfile

import jax
import numpy as np
from scipy import sparse
from sklearn import linear_model

import jaxlearn as jl


def main():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 4))
    y = X[:, 0] + rng.standard_normal(50)
    lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())

    cv = jl.cross_validate(lasso, sparse.csr_array(X), y, n_lams=5)
    assert np.allclose(cv.best.coef, linear_model.Lasso(cv.lam_min, tol=1e-10).fit(X, y).coef_, atol=1e-3)
    with tempfile.TemporaryDirectory() as folder:
        cv.path.save(f"{folder}/path")
        assert np.array_equal(jl.load(f"{folder}/path").coef, cv.path.coef)

    ours, theirs = (module.LogisticRegression().fit(X, y > 0) for module in (jl.estimators, linear_model))
    assert np.allclose(ours.coef_, theirs.coef_, atol=1e-2)
    assert jl.estimators.LassoCV(alphas=5).fit(X, y).score(X, y) > 0.2
    assert np.isclose(jax.grad(lambda a: jl.minimize(lambda x: (x - a) ** 2, 0.0).x)(2.0), 1)


if __name__ == "__main__":
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    main()
