"""Every entry point reads its arguments alike."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties, solvers
from tests.marks import UNCONVERGED
from tests.oracles import table, weights_and_offset

X, Y = table()
SIGNS = table(labels=True)[1] * np.where(np.arange(40) % 6, 1, -1)  # the classes overlap
WEIGHTS, OFFSET = weights_and_offset()
UNITS = 10.0 ** np.arange(-2, 4)
FRAME = pd.DataFrame(X * UNITS, columns=list("abcdef")).assign(colour=np.resize(["red", "green", "blue"], 40))
LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L2())
SVM = jl.Objective(losses.Hinge(), penalties.L2())
KERNEL_SVM = jl.Objective(losses.Hinge(), penalties.L2(), kernel=kernels.RBF(0.2))
WORDS = np.where(SIGNS > 0, "yes", "no")
CALLS = {
    "float32": (LASSO, X.astype(np.float32), Y.astype(np.float32), {}),
    "frame": (LASSO, FRAME, Y, {"standardize": True, "sample_weight": WEIGHTS, "offset": OFFSET}),
    "sparse": (LASSO, sparse.csr_array(X * (X > 0)), Y, {"relax": 0.5}),
    "words": (LOGISTIC, X, WORDS, {}),
    "dual": (SVM, X * UNITS, SIGNS > 0, {"standardize": True}),
    "kernel": (KERNEL_SVM, X, WORDS, {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_solve_is_a_path_of_one_lambda(name):
    objective, X, y, options = CALLS[name]
    fit, wanted = jl.solve(objective, X, y, 0.05, **options), jl.path(objective, X, y, [0.05], **options)[0]
    assert fit.converged and fit.value.dtype == np.float64
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(fit))
    assert jax.tree.structure(fit) == jax.tree.structure(wanted)
    jax.tree.map(assert_array_equal, fit, wanted)
    assert fit.deviance == wanted.deviance


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes"), (-1.0, 1.0), (3, 7)])
@pytest.mark.parametrize("given", [np.asarray, jnp.asarray])
def test_solve_takes_any_labels(labels, given):
    y = np.array(labels)[1 * (SIGNS > 0)]
    fit, peer = jl.solve(LOGISTIC, given(X), y, 0.05), LogisticRegression(C=1 / (40 * 0.05), tol=1e-10).fit(X, y)
    assert_allclose(fit.coef, peer.coef_[0], atol=5e-3)
    assert_array_equal(fit.predict(X, kind="label"), peer.predict(X))


@pytest.mark.parametrize("name", ["words", "kernel"])
@pytest.mark.parametrize(("x64", "dtype"), [(False, np.float32), (True, np.float32), (True, np.float64)])
def test_a_jax_array_keeps_its_precision(name, x64, dtype):
    objective, X, y, _ = CALLS[name]
    wanted = jl.solve(objective, X, y, 0.05)
    with jax.enable_x64(x64):
        fit = jl.solve(objective, jnp.asarray(X, dtype), y, 0.05)
        leaves = [leaf for leaf in jax.tree.leaves(fit) if not isinstance(leaf, float)]
        assert fit.converged and all(isinstance(leaf, jax.Array) for leaf in leaves)
        assert {leaf.dtype for leaf in leaves if leaf.dtype.kind == "f"} == {np.dtype(dtype)}
        assert_allclose(fit.predict(X), wanted.predict(X), atol=2e-2)


@pytest.mark.parametrize(
    ("objective", "X", "y", "options", "message"),
    [
        (jl.Objective(losses.Logistic()), X, X[:, 0] > 0, {}, "perfectly separated"),
        (jl.Objective(losses.Logistic()), np.c_[X[:, :5], X[:, 0]], SIGNS, {}, "not of full rank"),
        (LOGISTIC, X, SIGNS, {"max_iter": 1}, "did not converge"),
    ],
)
def test_solve_gives_the_warnings_of_path(objective, X, y, options, message):
    with pytest.warns(UserWarning, match=message) as of_solve:
        jl.solve(objective, X, y, 0.0, **options)
    with pytest.warns(UserWarning, match=message) as of_path:
        jl.path(objective, X, y, [0.0], **options)
    assert [str(warning.message) for warning in of_solve] == [str(warning.message) for warning in of_path]
    assert {warning.filename for warning in of_solve} == {__file__}


@pytest.mark.parametrize(
    "call",
    [
        lambda X: jl.solve(LOGISTIC, X, SIGNS, 0.01, max_iter=1),
        lambda X: jl.minimize(lambda w: jnp.cosh(X @ w - 1).sum(), jnp.zeros(6), max_iter=1),
    ],
    ids=["solve", "minimize"],
)
def test_an_unconverged_fit_warns_unless_it_is_traced(call):
    with pytest.warns(ConvergenceWarning, match="did not converge.*ran out of iterations"):
        call(jnp.asarray(X))
    with warnings.catch_warnings(action="error"):
        assert jax.eval_shape(call, jnp.asarray(X)).status.shape == ()


def test_encoded_labels_may_lack_a_class_only_without_an_intercept():
    fit = jl.solve(jl.Objective(losses.Logistic(), penalties.L2(), intercept=False), [[2.0]], [1], 1.0)
    assert fit.coef[0] == pytest.approx(2 / (1 + np.exp(2 * fit.coef[0])), abs=1e-3)
    assert fit.predict([[-1.0], [1.0]], kind="label").tolist() == [-1, 1]
    with pytest.raises(ValueError, match="exactly two classes"):
        jl.solve(LOGISTIC, X, np.ones(40), 1.0)
    assert jl.solve(jl.Objective(losses.Perceptron()), [[2.0]], [-1]).coef == -2


@pytest.mark.parametrize("name", ["frame", "dual", "kernel"])
def test_a_path_starts_at_init(name):
    objective, X, y, options = CALLS[name]
    cold = jl.path(objective, X, y, [0.01, 0.05], tol=1e-10, **options)
    warm = jl.path(objective, X, y, [0.01, 0.05], init=cold[1], **options)
    assert warm.n_iter[1] == 0 < cold.n_iter[1]
    assert_allclose(warm.value, cold.value, rtol=2e-6)


def test_init_changes_neither_the_default_grid_nor_the_callers_array():
    start = np.full(6, 3.0)
    cold, warm = (jl.path(LASSO, X, Y, n_lams=5, init=init) for init in (None, start))
    assert_array_equal(warm.lams, cold.lams)
    assert_allclose(warm.value, cold.value, rtol=2e-6)
    assert (start == 3).all()
    with pytest.raises(ValueError, match="init has NaN"):
        jl.path(LASSO, X, Y, init=start * np.nan)


@UNCONVERGED
def test_init_is_in_the_original_units_under_standardize():
    start = np.arange(6) / UNITS, 2.0
    fit = jl.solve(LASSO, X * UNITS, Y, 0.1, standardize=True, init=start, solver=solvers.Nesterov(), max_iter=0)
    assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[start])


def within(y, z):
    return jnp.maximum(y["low"] - z, 0) ** 2 + jnp.maximum(z - y["high"], 0) ** 2


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_loss_of_ones_own_gets_a_frame_of_targets_as_a_dict(frame):
    objective, columns = jl.Objective(within, penalties.L2()), {"low": Y - 1, "high": Y + 0.5}
    wanted = jl.cross_validate(objective, X, columns, [0.1], cv=2)
    assert_array_equal(jl.cross_validate(objective, X, frame(columns), [0.1], cv=2).scores, wanted.scores)
    assert_array_equal(jl.solve(objective, X, frame(columns), 0.1).coef, wanted.best.coef)
    with pytest.raises(ValueError, match="y's low"):
        jl.path(objective, X, frame(columns | {"low": WORDS}))
    with pytest.raises(ValueError, match="a name is repeated"):
        jl.path(objective, X, pd.DataFrame(np.c_[Y, Y], columns=["low", "low"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lam": 0.1, "relax": 0.5, "trace": True}, "neither a trace nor a radius"),
        ({"radius": 1.0, "relax": 0.5}, "neither a trace nor a radius"),
        ({"standardize": True, "trace": lambda p: p.coef}, "would see standardized"),
        ({"sample_weight": np.ones((2, 40))}, "sample_weight must have one value"),
        ({"radius": -1.0}, "radius must be"),
    ],
)
def test_options_that_solve_cannot_take_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        jl.solve(LASSO, X, Y, **options)


def test_a_radius_bounds_the_standardized_coefficients():
    fit = jl.solve(LASSO, X * UNITS, Y, radius=1.0, standardize=True, tol=1e-10)
    assert abs(fit.coef) @ (X * UNITS).std(axis=0) == pytest.approx(1.0)
    assert_allclose(jl.solve(LASSO, X * UNITS, Y, fit.lam, standardize=True, tol=1e-10).coef, fit.coef, atol=1e-6)


def test_a_frame_without_names_stays_a_matrix():
    objective, y = jl.Objective(lambda y, z: (y[0] + y[1] - z) ** 2), np.c_[Y, SIGNS]
    assert_array_equal(jl.solve(objective, X, pd.DataFrame(y)).coef, jl.solve(objective, X, y).coef)


def test_a_start_of_another_kind_is_named():
    with pytest.raises(ValueError, match="fitted with a kernel"):
        jl.solve(SVM, X, WORDS, 0.05, init=jl.solve(KERNEL_SVM, X, WORDS, 0.05))
    with pytest.raises(ValueError, match="must be one fit"):
        jl.solve(LASSO, X, Y, 0.05, init=jl.path(LASSO, X, Y, [0.05]))


def test_a_kernel_fit_of_sparse_rows_passes_through_jit():
    fit = jl.solve(KERNEL_SVM, sparse.csr_array(X), SIGNS, 0.05)
    assert_allclose(jax.jit(lambda fit, X: fit.predict(X))(fit, X), fit.predict(X), atol=1e-4)


def test_solve_takes_an_X_that_is_sharded_on_explicit_axes():
    mesh = jax.make_mesh((4,), ("rows",), axis_types=(jax.sharding.AxisType.Explicit,))
    sharded = jax.device_put(jnp.asarray(X), jax.NamedSharding(mesh, jax.sharding.PartitionSpec("rows")))
    assert_allclose(jl.solve(LASSO, sharded, Y, 0.05).coef, jl.solve(LASSO, X, Y, 0.05).coef, atol=1e-2)
    with pytest.raises(ValueError, match="automatic axes"):
        jax.jit(lambda X: jl.solve(LASSO, X, Y, 0.05))(sharded)
