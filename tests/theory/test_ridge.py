import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.theory import RidgeRisk
from tests.oracles import table


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("p", [6, 60])
def test_the_formulas_match_dense_algebra(p, intercept):
    X, coef, lams = table(p=p)[0], np.linspace(-1, 2, p), [0.3, 0.0, 1e9]
    risk, X = RidgeRisk(X, coef, 0.5, lams, intercept=intercept), X - intercept * X.mean(axis=0)
    for i, lam in enumerate(lams):
        A = X.T @ X + 40 * lam * np.eye(p)
        estimator = np.linalg.pinv(A, 1e-11) @ X.T
        assert_allclose(risk.bias[i], estimator @ X @ coef - coef, atol=1e-8)
        assert_allclose(risk.covariance[i], 0.25 * estimator @ estimator.T, atol=1e-8)
        assert_allclose(risk.degrees_of_freedom[i], np.trace(X @ estimator))
        assert_allclose(risk.condition_number[i], np.inf if p > 40 and lam == 0 else np.linalg.cond(A))
    assert_allclose(risk.to_frame().expected_error[2], coef @ coef, rtol=1e-6)


@pytest.mark.usefixtures("x64")
def test_a_vmapped_simulation_agrees():
    rng, X, coef, lams = np.random.default_rng(0), table(n=12, p=15)[0], np.linspace(-1, 1, 15), np.array([0.01, 1.0])
    ridge, risk = jl.Objective(jl.losses.Squared(), jl.penalties.L2()), RidgeRisk(X, coef, 2.0, lams)
    ys, fresh = X @ coef + 5 + 2 * rng.standard_normal((2, 3000, 12))
    fits = jax.vmap(lambda lam: jax.vmap(lambda y: jl.solve(ridge, X, y, lam))(ys))(lams)
    errors = np.asarray(fits.coef) - coef
    assert (np.abs(errors.mean(axis=1) - risk.bias) < 4 * errors.std(axis=1) / 3000**0.5).all()
    assert_allclose(errors.var(axis=1).sum(axis=1), risk.variance, rtol=0.05)
    assert_allclose((errors**2).sum(axis=2).mean(axis=1), risk.expected_error, rtol=0.05)
    assert_allclose(((fits.predict(X) - fresh) ** 2).mean(axis=(1, 2)), risk.prediction_error, rtol=0.03)
