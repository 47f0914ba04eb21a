import functools
from typing import NamedTuple

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import Status, losses, penalties, solvers
from tests.oracles import LOSSES, PENALTIES, Reference, expectile, table, weights_and_offset

LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("loss", "penalty", "solver"),
    [
        ("squared", "weighted_l2", None),
        ("logistic", "weighted_net", None),
        ("huber", "groups", None),
        ("bare", "l1_and_smooth", None),
        ("squared_hinge", "capped_sum", solvers.GradientDescent()),
        ("bare", "box", solvers.GradientDescent()),
        ("custom", "weighted_l1", solvers.Nesterov()),
        ("huber", "positive_l1", solvers.MM(solvers.Boehning())),
        ("logistic", "weighted_l2", solvers.Optax(optax.lbfgs())),
        ("squared", "l2", solvers.Optax(optax.chain(optax.clip(1.0), optax.sgd(0.05, momentum=0.9)))),
    ],
)
def test_solvers_agree_with_cvxpy(loss, penalty, solver):
    X, y = table(labels=LOSSES[loss].labels)
    weights, offset = weights_and_offset()
    objective = jl.Objective(LOSSES[loss].ours, PENALTIES[penalty].ours)
    fit = jl.solve(objective, X, y, 0.05, sample_weight=weights, offset=offset, solver=solver, tol=1e-9)
    reference = Reference(loss, penalty, X, y, 0.05, weights, offset)
    assert fit.converged
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[reference.coef, reference.intercept], atol=3e-4)
    assert float(fit.value) == pytest.approx(reference.minimum, rel=1e-8)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_jit_and_vmap_over_lam_data_and_the_objective():
    Xs, ys = map(np.array, zip(*map(table, range(3)), strict=True))
    lams, deltas = np.array([0.3, 0.1, 0.01]), np.array([0.5, 1.0, 2.0])

    @jax.jit
    @jax.vmap
    @chex.assert_max_traces(n=1)
    def fit(X, y, lam, delta):
        return jl.solve(jl.Objective(losses.Huber(delta), penalties.L1(delta * jnp.arange(6))), X, y, lam, tol=1e-10)

    fit(Xs + 1, ys, lams / 2, deltas)
    fits = fit(Xs, ys, lams, deltas)
    assert fits.converged.all()
    assert np.isfinite(fits.gap).all()
    for i, delta in enumerate(deltas):
        objective = jl.Objective(losses.Huber(delta), penalties.L1(delta * np.arange(6)))
        assert_allclose(fits.coef[i], jl.path(objective, Xs[i], ys[i], [lams[i]], tol=1e-10).coef[0], atol=1e-6)


def test_float32_on_large_and_raw_columns():
    X, y = load_breast_cancer(return_X_y=True)
    lams, y = np.array([1.0, 0.03, 1e-3]), 2 * y - 1
    fit = jax.jit(jax.vmap(lambda X, lam: jl.solve(LOGISTIC, X, y, lam), (None, 0)))
    for data in X, 300 * (X - X.mean(axis=0)) / X.std(axis=0):
        fits, exact = fit(data, lams), jl.path(LOGISTIC, data, y, lams, tol=1e-9)
        assert fits.coef.dtype == jnp.float32
        assert fits.converged[0]
        assert np.isfinite(fits.coef).all()
        assert np.all(fits.value - exact.value <= fits.gap + 1e-6)
        assert np.all((fits.value - exact.value <= 1e-4 * fits.value + 1e-6) | ~fits.converged)


def test_an_unreachable_tolerance_stalls():
    X, y = table()
    with pytest.warns(ConvergenceWarning, match="stalled"):
        fit = jl.solve(LASSO, jnp.asarray(X), y + 1e4, 0.01, tol=1e-12)
    assert fit.status == Status.PRECISION
    assert fit.n_iter < 100


@pytest.mark.parametrize("given", [np.asarray, jax.device_put])
def test_new_values_compile_nothing(given, compilations):
    (X, y), (other_X, other_y) = ((given(X), y) for X, y in (table(0), table(1)))
    jl.solve(jl.Objective(losses.Huber(1.0), penalties.ElasticNet(0.5)), X, y, 0.1, tol=1e-3, max_iter=50)
    compilations.clear()
    jl.solve(jl.Objective(losses.Huber(2), penalties.ElasticNet(0.9)), other_X, other_y, 1, tol=1e-2, max_iter=70)
    assert not compilations


def test_wrong_values_raise_and_under_a_trace_are_reported_in_the_status():
    X, y = table(labels=True)
    good = {"X": X, "y": y, "lam": 0.1, "sample_weight": np.ones(len(y)), "offset": np.zeros(len(y))}
    traced = jax.jit(lambda arguments: jl.solve(LOGISTIC, **arguments))
    assert traced(good).converged and traced(good | {"y": (y + 1) / 2}).status == Status.INVALID_INPUT
    for change in [
        {"X": np.where(X > 2, np.nan, X)},
        {"y": y + (X[:, 0] > 0)},
        {"lam": -0.1},
        {"lam": np.nan},
        {"sample_weight": y},
        {"sample_weight": 0 * y},
        {"offset": y * np.inf},
    ]:
        for given in np.asarray, jnp.asarray:
            with pytest.raises(ValueError, match=next(iter(change))):
                jl.solve(LOGISTIC, **jax.tree.map(given, good | change))
        fit = traced(good | change)
        assert fit.status == Status.INVALID_INPUT, change
        assert np.isnan(fit.coef).all()


def test_boxes_with_no_common_point_are_infeasible():
    objective = jl.Objective(losses.Squared(), penalties.Box(lower=1) + penalties.Box(upper=0))
    fit = functools.partial(jl.solve, objective, solver=solvers.GradientDescent(0.1))
    assert jax.jit(fit)(*table()).status == Status.INFEASIBLE
    with pytest.raises(ValueError, match="no point in common"):
        fit(*table())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"X": np.ones(40)}, ValueError, r"shape \(rows, features\)"),
        ({"y": np.ones(39)}, ValueError, "y must have one value for each of the 40 rows"),
        ({"offset": np.ones(3)}, ValueError, "offset must have one value"),
        ({"lam": [0.1, 0.2]}, ValueError, "use path"),
        ({"init": np.ones(2)}, ValueError, "init must have one coefficient"),
        ({"max_iter": -1}, ValueError, "max_iter must be"),
        ({"objective": jl.Objective(lambda y, z: np.exp(z))}, TypeError, "use jax.numpy"),
        ({"solver": "newton"}, TypeError, "a solver must have init"),
        ({"solver": optax.adam(0.1)}, TypeError, "solvers.Optax"),
        ({"solver": solvers.Optax(optax.adam(0.1))}, ValueError, "needs a smooth objective.*L1"),
        ({"objective": jl.Objective(lambda y, z: jnp.stack([y, z]))}, ValueError, "one number for one sample"),
        ({"objective": jl.Objective(losses.Custom(expectile, smooth=False))}, ValueError, "must be convex"),
    ],
)
def test_wrong_shapes_and_solvers_raise(change, error, message):
    X, y = table()
    with pytest.raises(error, match=message):
        jl.solve(**{"objective": LASSO, "X": X, "y": y, "lam": 0.1} | change)


@pytest.mark.usefixtures("x64")
def test_traces_and_warm_starts():
    X, y = table()
    options = {"max_iter": 30, "trace": eqx.Partial(lambda x: {"active": jnp.sum(x.coef != 0)})}
    fit = jl.solve(LASSO, X, y, 0.1, init=np.zeros(6), **options)
    used = int(fit.n_iter) + 1
    for array in fit.trace.value, fit.trace.gap, fit.trace.residual, fit.trace.recorded["active"]:
        assert array.shape == (31,)
        assert np.isfinite(array[:used]).all()
        assert np.isnan(array[used:]).all()
    assert_allclose([fit.trace.value[0], fit.trace.residual[0]], [np.mean(y**2) / 2, 1])
    assert fit.trace.value[used - 1] == fit.value
    assert jl.solve(LASSO, X, y, 0.1, init=fit, **options).n_iter == 0
    assert jl.solve(LASSO, X, y, 0.1, init=fit, tol=0, **options).n_iter == 30


@pytest.mark.usefixtures("x64")
def test_a_solver_need_not_derive_from_anything():
    class State(NamedTuple):
        x: jax.Array
        step: jax.Array

    class Ista:
        def init(self, problem, x):
            return State(x, 1 / problem.curvature_bound())

        def step(self, problem, state):
            return state._replace(x=problem.prox(state.x - state.step * problem.grad(state.x), state.step))

    X, y = table()
    for fit in jl.solve(LASSO, X, y, 0.1, solver=Ista()), jl.path(LASSO, X, y, [1, 0.1], solver=Ista())[1]:
        assert fit.converged
        assert_allclose(fit.coef, Reference("squared", "l1", X, y, 0.1).coef, atol=1e-4)


def test_a_jitted_solve_may_close_over_a_jax_lam():
    (X, y), lam, lasso = table(), jnp.array(0.1), jl.Objective(losses.Squared(), penalties.L1())
    assert jax.jit(lambda y: jl.solve(lasso, X, y, lam))(y).converged
