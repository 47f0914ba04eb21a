import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg
from sklearn.linear_model import Lasso
from sklearn.model_selection import KFold

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests import oracles

N = 300
KERNEL = np.exp(-np.minimum(np.arange(N), N - np.arange(N)) / 2)
MATRIX = linalg.circulant(KERNEL)
Y = MATRIX[:, ::40] @ np.arange(8.0) + 0.1 * np.random.default_rng(0).standard_normal(N) + 5
LASSO = jl.Objective(losses.Squared(), penalties.L1())


def blur(w):
    return jnp.fft.irfft(jnp.fft.rfft(w) * jnp.fft.rfft(KERNEL), N)


def times(X, w):
    return X @ w


@pytest.mark.parametrize("standardize", [False, True])
def test_deconvolution_is_scikit_learns_lasso_in_every_fold(standardize):
    X = jl.Operator(blur, (N, N))
    cv = jl.cross_validate(
        LASSO,
        X,
        Y,
        n_lams=4,
        lam_min_ratio=0.01,
        cv=KFold(2, shuffle=True, random_state=0),
        standardize=standardize,
        tol=1e-9,
    )
    (train, test), lam = cv.folds[0], cv.lams[-1]
    scales = MATRIX[train].std(axis=0) if standardize else 1
    theirs = Lasso(lam, tol=1e-12, max_iter=100_000).fit(MATRIX[train] / scales, Y[train])
    assert_allclose(cv.predictions[-1, test], theirs.predict(MATRIX[test] / scales), atol=1e-3)
    assert not cv.path.coef[0].any()
    assert_allclose(cv.path.predict(X), cv.path.predict(MATRIX))


def test_derivatives_reach_the_operators_parameters(x64):
    X, y = oracles.table()

    def ours(t):
        return jl.solve(LASSO, jl.Operator(lambda w: (X + t * X**2) @ w, X.shape), y, 0.1, tol=1e-12).coef.sum()

    ends = [Lasso(0.1, tol=1e-14).fit(X + t * X**2, y).coef_.sum() for t in (1e-5, -1e-5)]
    assert jax.grad(ours)(0.0) == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-4)


@pytest.mark.parametrize("loss", ["hinge", "absolute"])
def test_losses_with_kinks(loss):
    case, w, b = oracles.KINKS[loss], cp.Variable(oracles.P), cp.Variable()
    (X, y), (ours, theirs) = oracles.table(labels=case.labels), oracles.PENALTIES["l2" if case.labels else "l1"][:2]
    fit = jl.path(jl.Objective(case.ours, ours), jl.Operator(jax.tree_util.Partial(times, X), X.shape), y, [0.05])[0]
    assert fit.value == pytest.approx(oracles.solved(cp.mean(case.cvx(y, X @ w + b)) + 0.05 * theirs(w)[0]), rel=2e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.Operator(lambda w: w + 1, (3, 3)), "must be linear"),
        (lambda: jl.Operator(jnp.cumsum, (4, 3)), "must give 4 real numbers"),
        (lambda: jl.Operator(jnp.cumsum, 3), "two positive whole numbers"),
        (lambda: jl.cross_validate(LASSO, jl.Operator(blur, (N, N)), Y, cv="loo"), "needs the rows"),
        (
            lambda: jl.path(
                jl.Objective(losses.Squared(), penalties.L2(), kernel=jl.kernels.RBF()), jl.Operator(blur, (N, N)), Y
            ),
            "needs the rows",
        ),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
