"""Objectives with a model. One that is linear in disguise must give the certified linear fit."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import Status, losses, solvers
from jaxlearn.penalties import L1, L2, Box, GroupLasso
from tests.marks import UNCONVERGED

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 4)) * [1, 2, 0.5, 1] + [0, 1, 0, -1]
Z = X[:, 0] - 0.5 * X[:, 1]
Y = Z + RNG.standard_normal(60)
WEIGHTS, OFFSET = RNG.uniform(0, 2, 60) * (np.arange(60) > 2), 0.3 * RNG.standard_normal(60)
LAMS = [0.02, 0.2, 0.08]
TARGETS = {
    "squared": (losses.Squared(), Y),
    "logistic": (losses.Logistic(), np.where(Y > 0, "yes", "no")),
    "poisson": (losses.Poisson(), RNG.poisson(np.exp(Z / 2))),
    "huber": (losses.Huber(0.3), Y + 50),
    "cox": (losses.Cox(), (np.exp(-Y), RNG.random(60) < 0.8)),
    "ordinal": (losses.Ordinal(), np.digitize(Y, [-1, 0.5])),
    "multinomial": (losses.Multinomial(), np.digitize(Y, [-1, 0.5])),
    "two outputs": (losses.Squared(), np.c_[Y, Z**2]),
}


def line(w, x):
    return x @ w


def network(p, x):
    return jnp.tanh(x @ p["W"] + p["b"]) @ p["v"]


def disguised(loss=None, outputs=None, penalty=None):
    start = np.full((4, outputs) if outputs else 4, 0.1)
    return jl.Objective(loss or losses.Squared(), penalty or L1(), model=jl.Model(line, start))


def sparse_network(inputs, hidden, seed=0):
    rng = np.random.default_rng(seed)
    start = {"W": rng.normal(0, 0.2, (inputs, hidden)), "b": np.zeros(hidden), "v": rng.normal(0, 0.3, hidden)}
    penalty = GroupLasso().on(lambda m: m.params["W"]) + 0.1 * L2().on(lambda m: m.params["v"])
    return jl.Objective(losses.Squared(), penalty, model=jl.Model(network, start))


@pytest.fixture(scope="module")
def friedman():
    table, y = make_friedman1(300, 8, noise=0.5, random_state=0)
    frame = pd.DataFrame(table, columns=list("abcdefgh"))
    return frame, y, jl.cross_validate(sparse_network(8, 6), frame, y, cv=3, n_lams=15, standardize=True)


@pytest.mark.parametrize(
    "name", [name if name in ("squared", "cox") else pytest.param(name, marks=pytest.mark.slow) for name in TARGETS]
)
def test_a_linear_model_in_disguise_gives_the_linear_cross_validation(name):
    (loss, y), outputs = TARGETS[name], {"multinomial": 3, "two outputs": 2}.get(name)
    options = {"sample_weight": WEIGHTS, "offset": None if outputs else OFFSET, "standardize": True, "cv": 3}
    penalty = GroupLasso() if outputs else L1()
    ours = jl.cross_validate(disguised(loss, outputs, penalty), X, y, LAMS, **options)
    linear = jl.cross_validate(jl.Objective(loss, penalty), X, y, LAMS, tol=1e-12, **options)
    assert ours.converged.all() and np.isnan(ours.path.gap).all()
    assert_allclose(ours.path.value, linear.path.value, rtol=1e-8)
    assert_allclose(ours.scores, linear.scores, rtol=1e-4)
    assert_allclose((ours.best.model.params.T / ours.best.scaling.scale).T, linear.best.coef, atol=1e-4)
    assert_array_equal(ours.path.model.params != 0, linear.path.coef != 0)
    assert_allclose(ours.path.deviance_explained, linear.path.deviance_explained, atol=1e-5)
    if name == "cox":
        assert_allclose(ours.best.survival(X, [1.0], offset=0), linear.best.survival(X, [1.0], offset=0), atol=1e-4)
    else:
        assert_allclose(*(cv.predict(X, 0, kind="response") for cv in (ours, linear)), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "solver",
    [
        solvers.ProximalLBFGS(),
        *(
            pytest.param(solver, marks=pytest.mark.slow)
            for solver in (
                solvers.GradientDescent(),
                solvers.Nesterov(),
                solvers.ProximalNewton(),
                solvers.SVRG(0.01, batch_size=4),
                solvers.Optax(optax.lbfgs()),
            )
        ),
    ],
    ids=lambda solver: type(solver).__name__,
)
def test_every_solver_finds_the_same_fit(solver):
    penalty = L2() if isinstance(solver, solvers.Optax) else L1() + Box(upper=0.6)
    ours = jl.path(disguised(penalty=penalty), X, Y, LAMS, solver=solver, sample_weight=WEIGHTS)
    linear = jl.path(jl.Objective(losses.Squared(), penalty), X, Y, LAMS, sample_weight=WEIGHTS)
    assert_allclose(ours.value, linear.value, rtol=3e-6)


@UNCONVERGED
def test_a_trace_sees_the_model_and_counts_the_passes_of_sgd():
    options = {"solver": solvers.SGD(0.01, batch_size=6), "tol": 0, "max_iter": 400, "trace_every": 100}
    fit = jl.solve(disguised(), X, Y, 0.02, trace=lambda at: at.model.params, **options)
    assert_allclose(fit.trace.recorded[[0, -1]], [np.full(4, 0.1), fit.model.params])
    assert_allclose(fit.trace.passes, [0, 10, 20, 30, 40])
    assert fit.value < 1.1 * jl.solve(disguised(), X, Y, 0.02).value


def test_a_network_beats_the_lasso_and_its_path_runs_from_dense_to_empty(friedman):
    frame, y, cv = friedman
    new, truth = make_friedman1(2000, 8, noise=0.5, random_state=1)
    lasso = jl.cross_validate(jl.Objective(losses.Squared(), L1()), frame, y)
    errors = [np.mean((found.predict(new) - truth) ** 2) for found in (cv, lasso)]
    assert cv.converged.all() and errors[0] < errors[1] / 3
    in_use = cv.path.model.params["W"].any(axis=2)
    assert not in_use[0].any() and in_use[2].any() and in_use[-1].all() and cv.best.model.params["W"][:5].all()
    assert_array_equal(cv.to_frame().n_nonzero, in_use.sum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_a_long_path_converges_where_hidden_units_die(seed):
    table, y = make_friedman1(500, 20, noise=1.0, random_state=seed)
    assert jl.path(sparse_network(20, 10), table, (y - y.mean()) / y.std(), standardize=True).converged.all()


def test_a_path_that_is_empty_at_every_lambda_warns():
    objective = sparse_network(4, 2)
    dead = jax.tree.map(np.zeros_like, objective.model.params)
    for call in jl.path, jl.cross_validate:
        with pytest.warns(ConvergenceWarning, match="emptied the model at every lambda"):
            call(jl.Objective(objective.loss, objective.penalty, model=jl.Model(network, dead)), X, Y, n_lams=3)


def test_a_start_in_other_units_is_refused(friedman):
    frame, y, cv = friedman
    with pytest.raises(ValueError, match="init was fitted with standardize=True"):
        jl.solve(sparse_network(8, 6), frame, y, 0.1, init=cv.best)


def test_a_converged_network_meets_the_optimality_conditions(friedman):
    frame, y, cv = friedman
    rows = ((frame - frame.mean()) / frame.std(ddof=0)).to_numpy()
    for fit in cv.path[::4]:
        W, b, v = (fit.model.params[name] for name in "Wbv")
        hidden, norms = np.tanh(rows @ W + b), np.linalg.norm(W, axis=1, keepdims=True)
        residuals = hidden @ v + fit.intercept - y
        assert_allclose(fit.predict(frame[frame.columns[::-1]]), y + residuals)
        assert_allclose(fit.value, np.mean(residuals**2) / 2 + fit.lam * (norms.sum() + 0.05 * v @ v))
        grad = rows.T @ (residuals[:, None] * v * (1 - hidden**2)) / len(y)
        left = np.linalg.norm(grad + fit.lam * W / np.where(norms > 0, norms, 1), axis=1)
        assert (left <= 5e-3 + fit.lam * (norms[:, 0] == 0)).all()


def test_results_show_the_groups(friedman):
    _, _, cv = friedman
    norms = np.linalg.norm(cv.path.model.params["W"], axis=2)
    assert_allclose(cv.path.to_frame()[[f"W[{j}]" for j in range(8)]], norms)
    curves = {line.get_label(): line.get_ydata() for line in cv.path.plot().get_lines()}
    assert_allclose(curves["W[3]"], norms[:, 3])
    assert "penalized groups not zero" in repr(cv.best) and "15 of 15" in repr(cv.path) and cv.plot()
    assert cv.path.summary().df.isna().all()
    between = cv.path.at(float(np.sqrt(cv.lams[8] * cv.lams[9])))
    assert between.converged and cv.path.value[9] < between.value < cv.path.value[8]


def test_saving_keeps_the_arrays_and_loading_takes_the_code(friedman, tmp_path):
    frame, _, cv = friedman
    file, other_start = tmp_path / "saved.npz", sparse_network(8, 6, seed=1).model
    for result in cv, cv.path, cv.best:
        result.save(file)
        for loaded in jl.load(file, model=other_start), pickle.loads(pickle.dumps(result)):
            assert_array_equal(loaded.predict(frame), result.predict(frame))
            assert repr(loaded) == repr(result)
    with pytest.raises(ValueError, match=r"load\(file, model=...\)"):
        jl.load(file)
    with pytest.raises(ValueError, match=r"W \(8, 6\).* this one has W \(8, 5\)"):
        jl.load(file, model=sparse_network(8, 5).model)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda cv: cv.best.coef, "has no coef"),
        (lambda cv: cv.path.coef, "has no coef"),
        (lambda cv: cv.best.aic, "degrees of freedom"),
        (lambda cv: cv.best.summary(), "a model"),
        (lambda cv: cv.path.without_data().at(0.123, interpolate=True), "cannot be interpolated"),
        (lambda cv: jl.solve(jl.Objective(losses.Squared()), X, Y, init=cv.best), "fitted with a model"),
        (lambda cv: jl.solve(disguised(), X, Y, init=cv.best), "a model like the objective's"),
        (lambda cv: jl.Objective(losses.Squared(), kernel=jl.kernels.RBF(), model=cv.best.model), "not both"),
        (lambda cv: jl.path(disguised(losses.Absolute()), X, Y), "smooth loss"),
        (lambda cv: jl.path(disguised(), X, Y, relax=0), "relax is for linear"),
        (lambda cv: jl.solve(disguised(), X, Y, radius=1.0), "radius is for linear"),
        (lambda cv: jl.path(disguised(), X, Y, solver=solvers.SAGA()), "needs a linear model"),
        (lambda cv: jl.path(disguised(), X, Y, solver=solvers.Direct()), "least squares"),
        (lambda cv: jl.stability(disguised(), X, Y), "no model"),
        (lambda cv: jl.theory.ConvexProblem(disguised(), X, Y, 0.1), "convex"),
        (lambda cv: jl.path(disguised(outputs=2), X, Y), "must give one number"),
        (lambda cv: jl.path(disguised(), pd.DataFrame({"a": Y, "kind": ["u", "v"] * 30}), Y), "'kind' is a factor"),
        (lambda cv: jl.path(disguised(), jl.Operator(lambda w: X @ w, X.shape), Y), "rows of X"),
        (
            lambda cv: jl.solve(jl.Objective(losses.Squared(), model=jl.Model(line, [np.nan] * np.ones(4))), X, Y),
            "start",
        ),
    ],
)
def test_what_does_not_apply_says_so(friedman, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(friedman[2])


def test_a_bare_function_is_no_model():
    with pytest.raises(TypeError, match=r"Model\(fn, params\)"):
        jl.Objective(losses.Squared(), model=line)


def test_data_as_users_hold_it_and_other_starts_give_the_same_fit():
    wanted = jl.solve(disguised(), X, Y, 0.1)
    for table in scipy.sparse.csr_array(X), X.tolist(), pd.DataFrame(X):
        assert_allclose(jl.solve(disguised(), table, Y, 0.1).predict(table), wanted.predict(X))
    assert jl.solve(disguised(), X, Y, 0.1, init=wanted).n_iter < wanted.n_iter
    for start in np.arange(4), jnp.ones(4, jnp.float32):
        assert_allclose(jl.solve(disguised(), X, Y, 0.1, init=jl.Model(line, start)).value, wanted.value)


def test_a_row_with_no_weight_is_never_evaluated():
    objective = jl.Objective(losses.Squared(), model=jl.Model(lambda p, x: p[0] * x[0] ** p[1], [1, 1]))
    rows, weights = np.array([[-1.0], [1], [2], [3], [4]]), [0, 1, 1, 1, 1]
    (fit,) = jl.path(objective, rows, 3 * np.sqrt(abs(rows)), sample_weight=weights)
    assert_allclose(fit.model.params, [3, 0.5], rtol=1e-6)


class Picking(eqx.Module):
    layers: eqx.nn.MLP
    columns: jax.Array
    size: float

    def __call__(self, x):
        return self.size * self.layers(x[self.columns])


@pytest.mark.slow
def test_an_equinox_module_keeps_its_other_leaves(tmp_path):
    start = Picking(eqx.nn.MLP(3, 1, 8, 1, jnp.tanh, key=jax.random.key(0)), jnp.array([0, 1, 3]), 1.0)
    penalty = GroupLasso(axis=1).on(lambda m: m.layers.layers[0].weight) + 0.1 * L2()
    path = jl.path(jl.Objective(losses.Squared(), penalty, model=start), X, Z, [0.05, 0.01])
    fitted = path[0].model
    assert fitted.layers.activation is jnp.tanh and fitted.columns.tolist() == [0, 1, 3] and fitted.size != 1
    assert fitted.layers.layers[0].weight.any(axis=0).tolist() == [True, True, False]
    assert_allclose(jax.vmap(fitted)(X)[:, 0] + path[0].intercept, path.predict(X)[0], atol=1e-4)
    assert_allclose(jax.jit(lambda path: path.predict(X))(path), path.predict(X), atol=1e-4)
    assert list(path.group_norms) == [f"layers.layers.0.weight[:, {j}]" for j in range(3)]
    path.save(tmp_path / "path.npz")
    assert_array_equal(jl.load(tmp_path / "path.npz", model=start).predict(X), path.predict(X))


@pytest.mark.slow
def test_a_model_with_kinks_is_named_as_the_cause():
    objective = jl.Objective(losses.Squared(), L2(), model=eqx.nn.MLP(4, "scalar", 10, 1, key=jax.random.key(0)))
    with pytest.warns(ConvergenceWarning, match="The model has kinks"):
        path = jl.path(objective, X, abs(Z) + 0.1 * Y, [1e-2, 1e-3])
    assert (path.deviance_explained > 0.9).all()


@pytest.mark.slow
def test_a_mesh_and_stacked_weightings_change_nothing():
    mesh, stacked = jax.make_mesh((4,), ("rows",)), np.array([WEIGHTS, 1 + 0 * WEIGHTS])
    options = {"cv": 3, "standardize": True, "sample_weight": WEIGHTS, "n_lams": 4}
    alone, shared = (jl.cross_validate(disguised(), X, Y, mesh=devices, **options) for devices in (None, mesh))
    assert_allclose(shared.scores, alone.scores, rtol=1e-5)
    both = jl.path(disguised(), X, Y, alone.lams, standardize=True, sample_weight=stacked)
    assert_allclose(both.predict(X)[0], alone.path.predict(X), atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_derivatives_are_those_of_the_linear_fit():
    def score(objective, table, weights, lams, share):
        objective = eqx.tree_at(lambda objective: objective.penalty, objective, L1() + share * L2())
        cv = jl.cross_validate(objective, table, Y, lams, cv=2, sample_weight=weights, standardize=True, tol=1e-10)
        return cv.mean.sum() + cv.path.value.sum() + cv.path.predict(X[:3]).sum()

    ours, linear = (
        jax.jit(jax.grad(lambda *at, objective=objective: score(objective, *at), (0, 1, 2, 3)))(
            X, WEIGHTS, np.array(LAMS), 0.3
        )
        for objective in (disguised(), jl.Objective(losses.Squared(), L1()))
    )
    for found, wanted in zip(ours, linear, strict=True):
        assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_a_networks_derivative_is_its_difference_quotient():
    def prediction(lam):
        return jl.solve(sparse_network(4, 2), X, np.sin(Z), lam, tol=1e-9).predict(X[:1])[0]

    assert_allclose(jax.grad(prediction)(0.01), (prediction(0.01001) - prediction(0.00999)) / 2e-5, rtol=1e-3)


@pytest.mark.slow
def test_under_vmap_each_lane_has_its_own_start_grid_and_status():
    def path(start, y):
        return jl.path(jl.Objective(losses.Squared(), L1(), model=jl.Model(line, start)), X, y, n_lams=3)

    paths = jax.jit(jax.vmap(path))(jnp.array([[0.0] * 4, [1.0] * 4, [1.0] * 4]), jnp.array([Y, 2 * Y, np.nan * Y]))
    assert paths.converged[:2].all() and (paths.status[2] == Status.INVALID_INPUT).all()
    assert_allclose(paths.model.params[1], 2 * paths.model.params[0], atol=2e-2)
    assert np.isnan(paths.model.params[2]).all()


@pytest.mark.slow
def test_an_estimator_and_a_sweep_take_a_model():
    regressor = jl.estimators.PenalizedRegressor(disguised(), lam=0.1).fit(X, Y)
    assert_allclose(regressor.predict(X), jl.solve(disguised(), X, Y, 0.1).predict(X), atol=1e-5)
    classifier = jl.estimators.PenalizedClassifier(disguised(losses.Logistic()), lam=0.01).fit(X, Y > 0)
    assert classifier.score(X, Y > 0) > 0.7 and classifier.coef_ is None
    sweep = jl.cross_validate(sparse_network(4, 2), X, Y, [0.1], cv=2, grid={"penalty.1.factor": [0.1, 100]})
    assert sweep.best_cv.best.model.params["W"].any()
