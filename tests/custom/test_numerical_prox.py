"""A convex, separable penalty with no prox, against closed forms and cvxpy."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 12)) * np.geomspace(0.1, 10, 12)
Y = X[:, [3, 7]] @ [2.0, -0.5] + RNG.standard_normal(60)
CENTRES = np.linspace(-1, 1, 12)
FUNCTIONS = {
    "absolute": (jnp.abs, cp.abs),
    "root of a square": (lambda w: jnp.sqrt(w * w), cp.abs),
    "berhu": (
        lambda w: jnp.where(abs(w) < 1, abs(w), (w * w + 1) / 2),
        lambda w: cp.abs(w) + cp.pos(cp.abs(w) - 1) ** 2 / 2,
    ),
    "lopsided": (lambda w: jnp.maximum(3 * w, -0.2 * w), lambda w: cp.maximum(3 * w, -0.2 * w)),
    "two kinks": (lambda w: abs(w) + abs(w - 0.3), lambda w: cp.abs(w) + cp.abs(w - 0.3)),
    "power": (lambda w: abs(w) ** 1.5, lambda w: cp.abs(w) ** 1.5),
    "cosh": (lambda w: 2 * jnp.sinh(w / 2) ** 2, lambda w: (cp.exp(w) + cp.exp(-w)) / 2 - 1),
}


def found(term):
    return penalties.Custom(lambda w: term(w).sum(), convex=True, separable=True)


LASSO = found(jnp.abs)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_point_is_better_than_the_prox(name):
    term, rng = jax.jit(FUNCTIONS[name][0]), np.random.default_rng(1)
    w, steps = rng.standard_normal(15) * np.geomspace(1e-2, 1e2, 15), rng.permutation(np.geomspace(1e-3, 1e2, 15))
    for point, step, image in zip(w, steps, found(term).prox(w, steps, 0.7), strict=True):

        def value(v, point=point, step=step):
            return 0.7 * float(term(v)) + (v - point) ** 2 / (2 * step)

        best = minimize_scalar(value, bounds=(-110, 110), options={"xatol": 1e-12})
        assert value(float(image)) <= best.fun * (1 + 1e-12)


def test_the_prox_has_exact_zeros_and_keeps_to_a_domain():
    w = jnp.array([-3.0, -0.5, 0.0, 1e-30, 0.99, 4.0])
    assert_array_equal(LASSO.prox(w, 0.5, 2.0), [-2, 0, 0, 0, 0, 3])
    assert_array_equal(LASSO.prox(w, 0.5, 0.0), w)
    assert_allclose(found(lambda w: -jnp.log(w)).prox(w, 1.0, 1.0), (w + np.sqrt(w**2 + 4)) / 2, rtol=1e-5)


def test_the_absolute_value_gives_the_lassos_path():
    ours, lasso = (jl.path(jl.Objective(losses.Squared(), term), X, Y, n_lams=12) for term in (LASSO, penalties.L1()))
    assert (ours.gap <= 1e-6 * ours.value).all() and not ours.coef[0].any()
    assert_allclose(ours.lams, lasso.lams, rtol=0.02)
    lasso = jl.path(jl.Objective(losses.Squared(), penalties.L1()), X, Y, ours.lams)
    assert_allclose(ours.value, lasso.value, rtol=2e-6)
    assert_array_equal(ours.coef != 0, lasso.coef != 0)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", list(FUNCTIONS)[1:])
def test_the_gap_bounds_the_distance_to_cvxpys_minimum(name):
    term, of_cvxpy = FUNCTIONS[name]
    for fit in jl.path(jl.Objective(losses.Squared(), found(term)), X, Y, [1.0, 0.05]):
        w, b = cp.Variable(12), cp.Variable()
        least = cp.Problem(cp.Minimize(cp.sum_squares(X @ w + b - Y) / 120 + fit.lam * cp.sum(of_cvxpy(w)))).solve()
        assert fit.converged and fit.value - fit.gap <= least * (1 + 1e-7) and fit.value <= least * (1 + 2e-6)


@pytest.mark.slow
def test_a_wide_table_gets_working_sets():
    wide = np.random.default_rng(2).standard_normal((30, 600))
    y, objective = wide[:, 0] - wide[:, 1], jl.Objective(losses.Squared(), LASSO)
    assert jl.plan(objective, wide, y, [0.1]).capacities[0] < 600
    ours, lasso = (
        jl.solve(objective, wide, y, 0.1),
        jl.solve(jl.Objective(losses.Squared(), penalties.L1()), wide, y, 0.1),
    )
    assert_allclose(ours.value, lasso.value, rtol=2e-6)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_it_works_with_a_textbook_solver_in_minimize_and_on_a_model():
    Z = X / X.std(axis=0)
    lasso = jl.solve(jl.Objective(losses.Squared(), penalties.L1(), intercept=False), Z, Y, 0.2)
    line = jl.Model(jnp.dot, np.zeros(12))
    for coef in (
        jl.solve(jl.Objective(losses.Squared(), LASSO, intercept=False), Z, Y, 0.2, solver=solvers.Nesterov()).coef,
        jl.minimize(lambda w: jnp.mean((Z @ w - Y) ** 2) / 2, np.zeros(12), penalty=0.2 * LASSO).x,
        jl.solve(
            jl.Objective(losses.Squared(), LASSO.on(lambda m: m.params), model=line, intercept=False), Z, Y, 0.2
        ).model.params,
    ):
        assert_allclose(coef, lasso.coef, atol=2e-3)
        assert_array_equal(coef != 0, lasso.coef != 0)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_derivatives_follow_the_weights_and_the_kinks():
    def outcome(numbers):
        centres, weights, lam = numbers[:12], numbers[12:24], numbers[24]
        penalty = found(lambda w: weights * abs(w - centres))
        return jl.solve(jl.Objective(losses.Squared(), penalty), X, Y, lam, tol=1e-11).coef @ np.arange(12.0)

    def shifted(numbers):  # the same problem, in w - centres
        centres, weights, lam = numbers[:12], numbers[12:24], numbers[24]
        fit = jl.solve(jl.Objective(losses.Squared(), penalties.L1(weights)), X, Y, lam, offset=X @ centres, tol=1e-11)
        return (fit.coef + centres) @ np.arange(12.0)

    numbers = np.r_[CENTRES * (np.arange(12) > 0), np.linspace(0.5, 2, 12), 0.3]
    assert_allclose(jax.grad(outcome)(numbers), jax.grad(shifted)(numbers), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("fn", [lambda w: abs(jnp.diff(w)).sum(), lambda w: abs(w).max(), jnp.linalg.norm])
def test_a_function_that_is_not_separable_is_refused_everywhere(fn):
    penalty, loss = penalties.Custom(fn, convex=True, separable=True), losses.Squared()
    model = jl.Model(jnp.dot, np.ones(12))
    calls = [
        lambda: jl.path(jl.Objective(loss, penalty), X, Y),
        lambda: jax.jit(lambda y: jl.solve(jl.Objective(loss, penalty), X, y, 0.1))(Y),
        lambda: jl.solve(jl.Objective(loss, penalties.Generalized(np.eye(12)[:5], penalty)), X, Y, 0.1),
        lambda: jl.cross_validate(jl.Objective(loss, penalty.on(lambda m: m.params), model=model), X, Y),
        lambda: jl.minimize(jnp.sum, np.ones(3), penalty=2 * penalty),
        lambda: jl.minimize_path(jnp.sum, np.ones(3), penalty=penalty),
    ]
    for call in calls:
        with pytest.raises(ValueError, match="declared separable, but"):
            call()
