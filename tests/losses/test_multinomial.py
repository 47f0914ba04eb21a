import functools

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import Status, losses, penalties, solvers
from jaxlearn.losses.outputs import SoftmaxRisk, VectorRisk
from tests.oracles import WEIGHTS, classes

X, y = classes()
LASSO = jl.Objective(losses.Multinomial(), penalties.L1())


def minimum(term, lam, weights=None, offset=0, intercept=True):
    w, b = cp.Variable((6, 3)), cp.Variable((1, 3))
    z = X @ w + intercept * np.ones((40, 1)) @ b + offset
    rows = cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(z, np.eye(3)[y]), axis=1)
    weights = np.ones(40) if weights is None else weights
    return cp.Problem(cp.Minimize(weights / weights.sum() @ rows + lam * term(w))).solve(solver="CLARABEL")


def test_the_loss_keeps_its_digits_and_never_overflows(x64):
    loss, z = losses.Multinomial(), jnp.array([[60.0, 0, 1], [-800, 900, 0], [0.3, 0.1, 0.2]])
    assert_allclose(loss(jnp.array([0, 0, 2]), z), [np.exp(-60) + np.exp(-59), 1700, -log_softmax(z[2])[2]], rtol=1e-12)
    assert_allclose(jax.grad(loss, 1)(0, z[0])[0], -np.exp(-60) - np.exp(-59), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("penalty", "term", "intercept"),
    [
        (penalties.L1(), lambda w: cp.sum(cp.abs(w)), True),
        (penalties.L2(), lambda w: cp.sum_squares(w) / 2, False),
        (penalties.L1(WEIGHTS), lambda w: cp.sum(WEIGHTS @ cp.abs(w)), True),
        (
            penalties.Custom(
                lambda w: jnp.linalg.norm(w, axis=1).sum(),
                prox=lambda w, step, lam: (
                    w * jnp.maximum(0, 1 - step * lam / jnp.linalg.norm(w, axis=1, keepdims=True))
                ),
                dual_norm=lambda v: jnp.linalg.norm(v, axis=1).max(),
            ),
            lambda w: cp.sum(cp.norm(w, axis=1)),
            True,
        ),
    ],
    ids=["l1", "l2", "free features", "groups across the classes"],
)
def test_against_cvxpy_with_a_true_gap_at_any_iterate(penalty, term, intercept):
    objective = jl.Objective(losses.Multinomial(), penalty, intercept=intercept)
    data = {"sample_weight": 1.0 + np.arange(40) % 3, "offset": np.random.default_rng(0).random((40, 3))}
    best = minimum(term, 0.03, *data.values(), intercept)
    fit = jl.path(objective, X, y, [0.03], tol=1e-9, **data)[0]
    assert_allclose(fit.value, best, rtol=1e-6)
    risk = np.average(-log_softmax(fit.predict(X, data["offset"]), axis=1)[range(40), y], weights=data["sample_weight"])
    assert_allclose(risk + 0.03 * penalty(fit.coef), fit.value, rtol=1e-6)
    for steps in 0, 1, 2:
        with pytest.warns(ConvergenceWarning):
            early = jl.path(objective, X, y, [0.03], max_iter=steps, **data)[0]
        assert early.gap >= early.value - best - 1e-8


def test_a_feature_that_is_free_in_one_class_only_gets_no_gap():
    weights = np.ones((6, 3))
    weights[0, 1] = 0
    fit = jl.path(jl.Objective(losses.Multinomial(), penalties.L1(weights)), X, y, [0.05])[0]
    assert np.isnan(fit.gap)
    assert_allclose(fit.value, minimum(lambda w: cp.sum(cp.multiply(weights, cp.abs(w))), 0.05), rtol=1e-6)


def test_without_a_penalty_it_is_statsmodels_with_a_zero_sum():
    X, y = classes(n=200)
    fit = jl.path(LASSO, X, y, [0.0])[0]
    assert_allclose(softmax(fit.predict(X), axis=1), sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).predict(), atol=1e-6)
    assert_allclose([fit.intercept.sum(), *fit.coef.sum(axis=1)], 0, atol=1e-10)


@given(st.integers(0, 1000), st.floats(0.005, 0.3))
def test_the_optimality_conditions_on_random_tables(seed, lam):
    X, y = classes(seed)
    fit = jl.path(LASSO, X, y, [lam], tol=1e-11)[0]
    pull = X.T @ (np.eye(3)[y] - softmax(fit.predict(X), axis=1)) / len(y)
    assert np.all(np.abs(pull) <= lam + 1e-6)
    assert_allclose(pull[fit.coef != 0], lam * np.sign(fit.coef[fit.coef != 0]), atol=1e-5)


def test_a_working_set_on_many_features():
    X, y = classes(p=400)
    for fit in jl.path(LASSO, X, y, n_lams=5, tol=1e-10):
        pull = X.T @ (np.eye(3)[y] - softmax(fit.predict(X), axis=1)) / len(y)
        assert_allclose(np.abs(pull).max(), fit.lam, rtol=1e-4)


@pytest.mark.parametrize("labels", [(-4, 7, 300), ("a", "b", "c")])
def test_any_labels(labels):
    path = jl.path(LASSO, X, np.array(labels)[y], n_lams=3)
    assert tuple(path.classes) == labels and f"x0[{labels[0]}]" in repr(path[2])
    assert_array_equal(path.coef, jl.path(LASSO, X, y, n_lams=3).coef)
    assert len(path.plot().texts) == 10


def test_raw_separable_classes():
    with pytest.warns(ConvergenceWarning, match="perfectly separated"):
        path = jl.path(LASSO, *load_wine(return_X_y=True), [0.1, 1e-8, 0])
    assert path.converged.all() and np.isfinite(path.coef).all()


@pytest.mark.slow
def test_solve_under_vmap_in_float32():
    objective, lams = jl.Objective(losses.Multinomial(3), penalties.L1()), np.array([0.1, 0.02])
    run = jax.jit(jax.vmap(lambda lam, y: jl.solve(objective, X, y, lam, solver=solvers.Nesterov()), (0, None)))
    fits = run(lams, y)
    assert_allclose(fits.predict(X), jl.path(objective, X, y, lams).predict(X), atol=0.02)
    assert np.all(run(lams, y + 1).status == Status.INVALID_INPUT)


@pytest.mark.slow
def test_solve_on_large_columns_in_float32_calls_no_stall_converged():
    lams = np.array([1.0, 1e-2, 0.0])
    fits = jax.jit(jax.vmap(lambda lam: jl.solve(LASSO, 300 * X, y, lam)))(lams)
    assert np.isfinite(fits.coef).all() and fits.converged[0]
    assert_allclose(fits.value[fits.converged], jl.path(LASSO, 300 * X, y, lams).value[fits.converged], rtol=1e-4)


def test_a_users_loss_with_several_outputs():
    loss = losses.Custom(lambda y, z: -jax.nn.log_softmax(z)[y], convex=True, lower_bound=0, outputs=3, margin=True)
    fit = jl.path(jl.Objective(loss, penalties.L1()), X, np.array(list("abc"))[y], [0.03])[0]
    assert fit.gap <= 1e-6 * fit.value
    assert_allclose(fit.value, jl.path(LASSO, X, y, [0.03]).value, rtol=2e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.zeros(40)}, "at least two classes, but y has 1"),
        ({"y": X[:, 0]}, "must hold class labels"),
        ({"objective": jl.Objective(losses.Multinomial(4))}, "exactly 4 classes, but y has 3"),
        ({"offset": np.ones(40)}, r"offset must have shape \(40, 3\)"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        jl.path(**{"objective": LASSO, "X": X, "y": y} | change)


@pytest.mark.parametrize("spread", [1.0, 30.0])
def test_the_closed_form_of_its_curvature_is_autodiffs(spread, x64):
    rng = np.random.default_rng(0)
    z, shift, columns = spread * rng.normal(size=(4, 9)), rng.normal(size=(4, 9)), rng.normal(size=(2, 9))

    @functools.partial(jax.jit, static_argnums=0)
    def answers(kind):
        risk = kind(jl.losses.Multinomial(4), z.argmax(axis=0), jnp.arange(9) / 36, jnp.ones((4, 9)))
        point = risk.linearized(jnp.asarray(z))
        exact = risk.curvatures(point), risk.coupling(point, 1, 1), risk.coupling(point, 0, 2)
        return exact, (risk.hessian_along(point, columns), risk.change_of_slopes(point, shift))

    (exact, sums), (expected, expected_sums) = answers(SoftmaxRisk), answers(VectorRisk)
    jax.tree.map(functools.partial(np.testing.assert_allclose, rtol=1e-9), exact, expected)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-15), sums, expected_sums)
