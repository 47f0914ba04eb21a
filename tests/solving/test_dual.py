"""`solve` on losses with a kink, and with kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.metrics.pairwise import rbf_kernel

import jaxlearn as jl
from jaxlearn import Status, kernels, losses, penalties, solvers
from tests.marks import UNCONVERGED
from tests.oracles import KINKS, LOSSES, features_of, ridge_minimum, ridge_value, table, weights_and_offset

X, y = table(labels=True)
GRAM, L2 = rbf_kernel(X, gamma=0.2), penalties.L2()
SVM = jl.Objective(losses.Hinge(), L2, kernel=kernels.RBF(0.2))


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("case", "kernel", "budget"),
    [
        (KINKS["hinge"], None, 1024),
        (KINKS["tube"], kernels.RBF(0.2), 1024),
        (KINKS["hinge"], kernels.RBF(0.2), 0.01),
        (LOSSES["logistic"], kernels.RBF(0.2), 1024),
    ],
)
def test_vmapped_fits_agree_with_cvxpy(case, kernel, budget):
    (weights, offset), lams = weights_and_offset(), np.array([1.0, 1e-2, 1e-4])
    objective, gram = jl.Objective(case.ours, L2, kernel=kernel), GRAM if kernel else X
    with config_context(working_memory=budget):
        fits = jax.vmap(lambda lam: jl.solve(objective, X, y, lam, sample_weight=weights, offset=offset))(lams)
    for i, lam in enumerate(lams):
        fit = jax.tree.map(lambda array, i=i: np.asarray(array)[i], fits)
        minimum, _ = ridge_minimum(case, features_of(GRAM) if kernel else X, y, lam, weights, offset)
        assert fit.converged and ridge_value(case, gram, y, fit, weights, offset) - minimum <= fit.gap + 1e-9
        assert_allclose(
            fits.predict(X, 0)[i], gram @ (fit.dual_coef if kernel else fit.coef) + fit.intercept, atol=1e-9
        )


def test_float32_sweeps_a_kernel_parameter_and_flags_bad_lanes():
    def fit(gamma, lam, labels):
        return jl.solve(jl.Objective(losses.Hinge(), L2, kernel=kernels.RBF(gamma)), X, labels, lam)

    labels = np.array([y, y, y, y > 0, np.ones(40)])
    fits = jax.jit(jax.vmap(fit))(np.array([0.2, 0.02, 0.2, 0.2, 0.2]), np.array([0.01, 0.01, 0, 1, 1]), labels)
    assert fits.dual_coef.dtype == jnp.float32 and fits.status.tolist() == [0, 0] + [Status.INVALID_INPUT] * 3
    assert_allclose(fits.value[0], ridge_minimum(KINKS["hinge"], features_of(GRAM), y, 0.01)[0], rtol=1e-4)
    assert fits.value[1] > fits.value[0] and np.isnan(fits.dual_coef[2:]).all()


@pytest.mark.usefixtures("x64")
@UNCONVERGED
def test_plain_ascent_is_the_textbook_iteration_and_momentum_is_faster():
    step, options = 1 / np.linalg.eigvalsh(GRAM)[-1], {"tol": 0, "max_iter": 100, "trace": jnp.asarray}
    plain, fast = (
        jl.solve(SVM, X, y, 1 / 400, solver=solvers.ProjectedDualAscent(step, accelerated=flag), **options)
        for flag in (False, True)
    )
    alphas = np.asarray(plain.trace.recorded) * y
    duals = alphas.sum(axis=1) - np.einsum("ki,ij,kj->k", alphas * y, GRAM, alphas * y) / 2
    assert (np.diff(duals) > 0).all() and alphas.min() >= 0 and alphas.max() <= 10
    assert_allclose(alphas @ y, 0, atol=1e-12)
    assert_allclose(alphas[1], step * (1 - y * y.mean()))  # the first projection meets no bound
    assert_allclose(plain.trace.value - plain.trace.gap, duals / 400, atol=1e-12)
    assert fast.gap < plain.gap / 10


@pytest.mark.usefixtures("x64")
@UNCONVERGED
def test_warm_starts_hard_margins_and_curvature():
    objective = jl.Objective(losses.HardMargin(), L2, kernel=kernels.Precomputed())
    fit = jl.solve(objective, GRAM, y, init=np.ones(40))
    assert fit.converged and jl.solve(objective, GRAM, y, init=fit.dual_coef).n_iter == 0
    assert_allclose(fit.margin, jl.path(objective, GRAM, y).margin[0], rtol=1e-5)
    spoiled = {Status.INFEASIBLE: X[:, :1] @ X[:, :1].T, Status.INDEFINITE: GRAM - 0.5 * np.eye(40)}
    for status, matrix in spoiled.items():
        fit = jl.solve(objective, matrix, y, init=np.ones(40))
        assert fit.status == status and np.isnan(fit.gap)
    with pytest.raises(ValueError, match="not symmetric"):
        jl.solve(objective, np.triu(GRAM), y)
    fit = jax.jit(lambda matrix: jl.solve(objective, matrix, y, init=np.ones(40)))(np.triu(GRAM))
    assert fit.status == Status.INVALID_INPUT and np.isnan(fit.gap)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("kernel", "solver"), [(kernels.Nystrom(kernels.RBF(0.2), 10), None), (kernels.RBF(0.2), solvers.Nesterov())]
)
def test_explicit_features_match_the_path(kernel, solver):
    objective = jl.Objective(losses.Logistic(), L2, kernel=kernel)
    fit, wanted = jl.solve(objective, X, y, 0.01, solver=solver, tol=1e-10), jl.path(objective, X, y, [0.01], tol=1e-10)
    assert_allclose(fit.predict(X + 0.1), wanted[0].predict(X + 0.1), atol=1e-4)
    assert_allclose(fit.dual_coef, wanted.dual_coef[0], atol=1e-3)
