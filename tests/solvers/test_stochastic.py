"""The stochastic, coordinate and splitting methods, through the entry points."""

import ast
import inspect
import pickle
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers
from jaxlearn.solvers.scheduled import Stochastic
from tests.marks import UNCONVERGED
from tests.oracles import BENT, Reference, classes, cvx_bent, solved, table, weights_and_offset

pytestmark = pytest.mark.usefixtures("x64")
LASSO = jl.Objective(losses.Squared(), penalties.L1())
MEDIAN = jl.Objective(losses.Absolute(), penalties.L1())
(X, Y), (V, OFFSET) = table(), weights_and_offset()
METHODS = (
    solvers.SGD,
    solvers.SVRG,
    solvers.SAGA,
    solvers.Subgradient,
    solvers.CoordinateDescent,
    solvers.ADMM,
    solvers.PrimalDual,
)


def name_of(solver):
    return type(solver).__name__


def with_other_held_out_rows():
    return np.where(V[:, None] > 0, X, 1e3 - 50 * X), np.where(V > 0, Y, -1e3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "solver",
    [solvers.SVRG(batch_size=3), solvers.SAGA(batch_size=8), solvers.CoordinateDescent(), solvers.ADMM()],
    ids=name_of,
)
def test_the_optimum_is_cvxpys_and_held_out_rows_cannot_move_it(solver):
    fit, again = (
        jl.solve(LASSO, *data, 0.05, sample_weight=V, offset=OFFSET, solver=solver, tol=1e-9)
        for data in ((X, Y), with_other_held_out_rows())
    )
    assert fit.converged
    assert_allclose(fit.coef, Reference("squared", "l1", X, Y, 0.05, V, OFFSET).coef, atol=1e-6)
    assert_array_equal(again.coef, fit.coef)


def least_value(loss, lam):
    w, b = cp.Variable(6), cp.Variable()
    return solved(V / V.sum() @ loss(Y, X @ w + b + OFFSET) + lam * cp.norm1(w))


class OwnSubgradient:
    """It has no multipliers to offer."""

    def init(self, problem, x):
        return Counted(x, 1.0)

    def step(self, problem, state):
        step = 0.1 / state.k**0.5
        return Counted(problem.prox(state.x - step * problem.grad(state.x), step), state.k + 1)


class Counted(NamedTuple):
    x: jax.Array
    k: jax.Array


@pytest.mark.parametrize(
    ("solver", "tol"),
    [(solvers.PrimalDual(), 1e-6), (solvers.Subgradient(), 1e-2), (OwnSubgradient(), 0.1)],
    ids=["PrimalDual", "Subgradient", "own"],
)
def test_a_loss_with_a_kink_has_a_true_gap_at_every_iterate(solver, tol):
    fit, again = (
        jl.solve(
            MEDIAN, *data, 0.05, sample_weight=V, offset=OFFSET, solver=solver, tol=tol, max_iter=30_000, trace=True
        )
        for data in ((X, Y), with_other_held_out_rows())
    )
    errors = fit.trace.value[: fit.n_iter + 1] - least_value(lambda y, z: cp.abs(y - z), 0.05)
    assert fit.converged and errors.min() >= -1e-9 and (errors <= fit.trace.gap[: fit.n_iter + 1] + 1e-9).all()
    assert_array_equal(again.coef, fit.coef)


def test_admm_certifies_a_users_kinks():
    fit = jl.solve(
        jl.Objective(BENT, penalties.L1()), X, Y, 0.05, sample_weight=V, offset=OFFSET, solver=solvers.ADMM()
    )
    assert fit.converged
    assert_allclose(fit.value, least_value(cvx_bent, 0.05), rtol=1e-7)


def test_admm_on_a_wide_table():
    X, y = table(n=12, p=20)
    fit = jl.solve(LASSO, X, y, 0.05, solver=solvers.ADMM(optax.linear_schedule(1.0, 0.2, 50)))
    assert fit.converged
    assert_allclose(fit.value, Reference("squared", "l1", X, y, 0.05).minimum, rtol=1e-6)


@pytest.mark.slow
def test_derivatives_at_a_kink_are_right_or_nan():
    def slope(solver, tol):
        options = {"solver": solver, "tol": tol, "max_iter": 50_000}
        return jax.jvp(lambda shift: jl.solve(MEDIAN, X, Y + shift * X[:, 0], 0.05, **options).coef, (0.0,), (1.0,))[1]

    assert_allclose(slope(solvers.ADMM(), 1e-8), np.eye(6)[0], atol=1e-6)
    assert np.isnan(slope(OwnSubgradient(), 0.1)).all()


@pytest.mark.slow
@pytest.mark.parametrize("solver", [solvers.SAGA(), solvers.CoordinateDescent(order="cyclic")], ids=name_of)
def test_several_outputs_on_a_sparse_table(solver):
    (X, y), objective = classes(), jl.Objective(losses.Multinomial(), penalties.ElasticNet(0.5))
    X = X * (abs(X) > 1)
    fit = jl.solve(objective, sparse.csr_array(X), y, 0.05, solver=solver)
    w, b = cp.Variable((6, 3)), cp.Variable((1, 3))
    z = X @ w + np.ones((40, 1)) @ b
    risk = (cp.sum(cp.log_sum_exp(z, axis=1)) - cp.sum(cp.multiply(np.eye(3)[y], z))) / 40
    assert fit.converged
    assert_allclose(fit.value, solved(risk + 0.025 * (cp.sum(cp.abs(w)) + cp.sum_squares(w) / 2)), rtol=1e-6)


def test_sgd_in_cross_validation_trains_on_the_training_rows_alone():
    options, folds = {"solver": solvers.SGD(0.02, batch_size=2), "tol": 0, "max_iter": 300}, KFold(2)
    with pytest.warns(match="iterations"):
        cv, other = (
            jl.cross_validate(LASSO, X, y, [0.05], cv=folds, **options) for y in (Y, np.r_[Y[:20] + 99, Y[20:]])
        )
    assert_array_equal(cv.predictions[:, :20], other.predictions[:, :20])
    assert abs(cv.predictions[:, 20:] - other.predictions[:, 20:]).min() > 10


@UNCONVERGED
def test_sgd_takes_the_textbook_steps_and_a_thinned_trace_shows_the_same_run():
    schedule, key = optax.exponential_decay(0.05, 10, 0.5), jax.random.key(3)

    def run(average, **options):
        solver = solvers.SGD(schedule, key=key, batch_size=4, average=average)
        return jl.solve(LASSO, X, Y, 0.05, solver=solver, tol=0, max_iter=25, trace=coefficients, **options)

    A, steps, path = np.c_[X, np.ones(40)], np.array(schedule(np.arange(25))), [np.zeros(7)]
    draws = jax.vmap(lambda k: jax.random.uniform(jax.random.fold_in(key, k), (4,)))(np.arange(25))
    for step, rows in zip(steps, np.ceil((1 - draws) * 40).astype(int) - 1, strict=True):
        x = path[-1] - step * (A[rows] @ path[-1] - Y[rows]) @ A[rows] / 4
        path.append(x - np.r_[x[:-1].clip(-0.05 * step, 0.05 * step), 0])
    plain, thinned = run(False), run(False, trace_every=10)
    assert_allclose(plain.trace.recorded, np.array(path)[:, :-1], atol=1e-7)
    assert_allclose(run(True).coef, np.average(path[:-1], 0, steps)[:-1], atol=1e-7)
    assert_allclose(plain.trace.passes, np.arange(26) / 10)
    assert thinned.trace.iterations.tolist() == [0, 10, 20, 25] and thinned.n_iter == 25
    assert_allclose(thinned.trace.recorded, plain.trace.recorded[np.array([0, 10, 20, 25])])
    assert_allclose(thinned.trace.passes, [0, 1, 2, 2.5])


def coefficients(parameters):
    return parameters.coef


def test_a_thinned_trace_ends_with_the_last_iterate_and_counts_a_line_search(tmp_path):
    solver = solvers.GradientDescent("backtracking")
    solution = jl.minimize(lambda x: x**2 + x**4, 3.0, solver=solver, max_iter=100, trace_every=4)
    last = -(-solution.n_iter // 4)
    assert (
        solution.converged and solution.trace.value.shape == (26,) and np.isnan(solution.trace.value[last + 1 :]).all()
    )
    assert solution.trace.iterations[last] == solution.n_iter and solution.trace.value[last] == solution.value
    assert solution.trace.passes[last] >= 2 * solution.n_iter + 2  # a gradient, and at least one trial


def test_a_trace_does_not_make_idle_coordinates_look_like_a_stall():
    X = np.random.default_rng(0).standard_normal((10, 600))
    solver = solvers.CoordinateDescent(order="cyclic")
    assert jl.solve(LASSO, X, 9 * X[:, -1], 5.0, solver=solver, trace=True, max_iter=30_000).converged


def test_keys_of_every_kind_and_their_vmap():
    same = [solvers.SAGA(key=key) for key in (5, np.int64(5), jax.random.key(5), jax.random.PRNGKey(5))]
    assert all(solver.key == same[0].key for solver in (*same, pickle.loads(pickle.dumps(same[0]))))
    with jax.enable_x64(False):
        fits = jax.vmap(lambda key: jl.solve(LASSO, X, Y, 0.05, solver=solvers.SAGA(key=key)))(jnp.arange(2))
    assert fits.converged.all() and (fits.coef[0] != fits.coef[1]).any()
    assert_allclose(fits.value, Reference("squared", "l1", X, Y, 0.05).minimum, rtol=1e-4)


@pytest.mark.parametrize("method", [*METHODS, Stochastic])
def test_a_method_uses_only_what_the_manual_lists(method):
    text = (Path(__file__).parents[2] / "docs" / "writing-a-solver.md").read_text()
    tree = ast.parse(inspect.getsource(inspect.getmodule(method)))
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if getattr(node.value, "id", "") in ("problem", "batch")}
    assert used and all(f"`{name}" in text for name in used)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solvers.SGD(batch_size=0), "batch_size must be a whole number"),
        (lambda: solvers.SVRG(inner_steps=2.5), "inner_steps must be a whole number"),
        (lambda: solvers.SAGA(key=1.5), "key must be"),
        (lambda: solvers.SAGA("backtracking"), "step must be a number, a schedule or None"),
        (lambda: solvers.ADMM(-1.0), "rho must be positive"),
        (lambda: solvers.CoordinateDescent(order="greedy"), "order must be"),
        (lambda: jl.solve(LASSO, X, Y, trace_every=0), "trace_every must be"),
        (lambda: jl.minimize(jnp.square, 1.0, solver=solvers.SGD()), "needs a table"),
        (lambda: jl.minimize(jnp.abs, 1.0, solver=solvers.Subgradient()), "pass step="),
        (lambda: jl.solve(MEDIAN, X, Y, 0.1, solver=solvers.SAGA()), "needs a smooth loss"),
        (lambda: refused(losses.Hinge(), penalties.L2(), solvers.SGD(), kernel=jl.kernels.RBF()), "through its dual"),
        (lambda: refused(losses.Squared(), penalties.GroupLasso(2), solvers.CoordinateDescent()), "sum over the coord"),
        (lambda: refused(losses.Squared(), lambda w: w @ w, solvers.PrimalDual(0.1)), "needs a prox"),
        (lambda: refused(losses.Squared(), None, solvers.PrimalDual(), y=X[:, :2]), "one prediction for each row"),
        (lambda: refused(losses.NegativeBinomial(), None, solvers.SAGA(), y=Y**2), "sum over the rows"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def refused(loss, penalty, solver, y=None, **options):
    return jl.solve(jl.Objective(loss, penalty, **options), X, np.sign(Y) if y is None else y, 0.1, solver=solver)
