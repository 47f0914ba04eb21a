"""`path` and `cross_validate` under jit, vmap and grad, against the same calls on concrete arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold

import jaxlearn as jl
from jaxlearn import Status, kernels, losses, penalties
from jaxlearn.engine.implicit import fits, functions
from tests.oracles import classes, table, weights_and_offset
from tests.pairs import survival

LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())
X, y = table()
WEIGHTS, OFFSET = weights_and_offset()
LAMS = np.array([0.02, 0.3, 0.1])


def slope(fn, point, direction, step=1e-5):
    ahead, behind = (fn(*jax.tree.map(lambda a, d, s=s: a + s * d, point, direction)) for s in (step, -step))
    return (ahead - behind) / (2 * step)


def directions(point):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda array: array * rng.standard_normal(np.shape(array)), point)


def along(grads, direction):
    return sum(np.vdot(*pair) for pair in zip(jax.tree.leaves(grads), jax.tree.leaves(direction), strict=True))


def test_only_a_derivative_traces_the_optimality_conditions(monkeypatch):
    traced = []
    for module in fits, functions:
        monkeypatch.setattr(module, "root", lambda conditions, found: traced.append(conditions) or found)
    jax.clear_caches()
    jl.minimize(lambda x: jnp.sum((x - 1) ** 2), jnp.zeros(2))
    size = jax.jit(lambda lam: jl.path(LASSO, X, y, lam * LAMS).coef.sum())
    jax.eval_shape(jax.vmap(size), jnp.ones(2))
    assert not traced
    jax.eval_shape(jax.grad(size), 1.0)
    jax.clear_caches()  # of the traces that hold the patch
    assert traced


@pytest.mark.usefixtures("x64")
def test_vmap_over_tables_targets_and_parameters_with_the_default_grid():
    def fit(X, y, delta, ratio):
        objective = jl.Objective(losses.Huber(delta), penalties.ElasticNet(ratio))
        return jl.path(objective, X, y, n_lams=8, standardize=True, tol=1e-10)

    arguments = *map(np.array, zip(*map(table, range(3)), strict=True)), np.r_[0.5, 1, 2], np.r_[1, 0.5, 0.1]
    paths = jax.jit(jax.vmap(fit))(*arguments)
    assert paths.converged.all()
    for index, lane in enumerate(zip(*arguments, strict=True)):
        expected = fit(*lane)
        assert_allclose(paths.lam[index], expected.lams, rtol=1e-9)
        assert_allclose(paths.coef[index], expected.coef, atol=1e-5)
        assert_array_equal(paths.coef[index] == 0, expected.coef == 0)


def test_a_jit_with_no_arguments_follows_jaxs_dtype_and_keeps_the_labels():
    labels = np.where(y > 0, "up", "down")
    cv, expected = (run(lambda: jl.cross_validate(LOGISTIC, X, labels, LAMS, metric="auc")) for run in (jit_, call))
    assert cv.path.coef.dtype == jnp.float32 and cv.converged.all() and cv.path.labels == ("down", "up")
    assert_allclose(cv.predictions, expected.predictions, atol=2e-2)
    assert_allclose([cv.lam_min, cv.lam_1se], [expected.lam_min, expected.lam_1se], rtol=1e-6)
    assert_allclose([cv.mean, cv.se], [expected.mean, expected.se], atol=1e-6)


def jit_(fn):
    return jax.jit(fn)()


def call(fn):
    return fn()


def held_out(X, y, weights, offset, lams, delta, factors, bound):
    objective = jl.Objective(losses.Huber(delta), penalties.ElasticNet(0.7, factors) + penalties.Box(upper=bound))
    options = {"sample_weight": weights, "offset": offset, "standardize": True, "tol": 1e-13}
    cv = jl.cross_validate(objective, X, y, lams, cv=KFold(3), **options)
    return cv.mean @ np.r_[1, 2, 3] + cv.se.sum() + (cv.path.coef**2).sum()


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_cross_validation_has_a_derivative_in_every_input():
    point = X, y, WEIGHTS + 0.5, OFFSET, LAMS, 1.3, np.linspace(0.5, 2, 6), 1.2
    value, grads = jax.jit(jax.value_and_grad(held_out, range(8)))(*point)
    assert float(value) == pytest.approx(held_out(*point), rel=1e-7)
    for index, direction in enumerate(directions(point)):
        alone = tuple(direction if place == index else 0.0 for place in range(8))
        assert np.vdot(grads[index], direction) == pytest.approx(slope(held_out, point, alone), rel=1e-3, abs=1e-6)


FAMILIES = {
    "ridge": (losses.Squared(), penalties.L2(), (X, y), {}),
    "relaxed": (losses.Squared(), penalties.L1(), (X, y), {"relax": 0}),
    "quantile": (losses.Pinball(0.3), penalties.L1(), (X, y), {}),
    "working sets": (losses.Logistic(), penalties.L1(), table(p=900, labels=True), {}),
    "multinomial groups": (losses.Multinomial(), penalties.GroupLasso(), classes(), {}),
    "cox": (losses.Cox(), penalties.L1(), survival(), {}),
}


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_has_its_path_and_its_derivative(name):
    loss, penalty, (X, y), options = FAMILIES[name]

    def size(X, lams):
        return (jl.path(jl.Objective(loss, penalty), X, y, lams, tol=1e-12, **options).coef ** 2).sum()

    point = X, LAMS
    (value, grads), direction = jax.jit(jax.value_and_grad(size, (0, 1)))(*point), directions(point)
    assert float(value) == pytest.approx(size(*point), rel=1e-5)
    assert along(grads, direction) == pytest.approx(slope(size, point, direction), rel=2e-3)


SIGNS = table(labels=True)[1]
DUALS = {
    "kernel svm": (losses.Hinge(), kernels.RBF, {}),
    "standardized linear svm": (losses.Hinge(), lambda gamma: None, {"standardize": True}),
    "standardized kernel ridge": (losses.Squared(), kernels.RBF, {"standardize": True}),
    "nystrom": (losses.Logistic(), lambda gamma: kernels.Nystrom(kernels.RBF(gamma), 10), {}),
}


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", DUALS)
def test_kernels_and_machines_are_cross_validated_with_derivatives(name):
    loss, kernel, options = DUALS[name]

    def score(X, lams, gamma):
        objective = jl.Objective(loss, penalties.L2(), kernel=kernel(gamma))
        cv = jl.cross_validate(objective, X, SIGNS, lams / 10, cv=2, tol=1e-13, **options)
        return cv.mean.sum() + (cv.path.predict(X[:5] + 0.1) ** 2).sum()

    point = X, LAMS, 0.2
    (value, grads), direction = jax.jit(jax.value_and_grad(score, range(3)))(*point), directions(point)
    assert float(value) == pytest.approx(score(*point), rel=1e-5)
    assert along(grads, direction) == pytest.approx(slope(score, point, direction, 1e-4), rel=5e-3)


def test_vmap_over_a_kernels_parameter_in_float32_with_the_default_grid():
    def fit(gamma):
        svm = jl.Objective(losses.Hinge(), penalties.L2(), kernel=kernels.RBF(gamma))
        return jl.path(svm, X, SIGNS, n_lams=4, lam_min_ratio=0.01)

    paths = jax.vmap(fit)(np.r_[0.05, 0.5])
    assert paths.converged.all() and paths.dual_coef.dtype == jnp.float32
    for index, expected in enumerate([fit(0.05), fit(0.5)]):
        assert_allclose(paths.lam[index], expected.lams, rtol=1e-4)
        assert_allclose(paths.value[index], expected.value, rtol=3e-4)
        assert_allclose(paths.predict(X)[index], expected.predict(X), atol=0.05)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_the_default_grid_is_a_constant_and_a_closure_may_hold_the_tracer():
    def fit(tilt, lams=None):
        loss = losses.Custom(lambda y, z: (y - z) ** 2 / 2 + tilt * y * z, convex=True)
        return jl.path(jl.Objective(loss, penalties.ElasticNet()), X, y, lams, n_lams=4, tol=1e-13)

    path, change = jax.jvp(fit, (0.2,), (1.0,))
    assert not change.lam.any()
    expected = slope(lambda tilt: fit(tilt, np.array(path.lams[1:])).coef, (0.2,), (1.0,))
    assert_allclose(change.coef[1:], expected, atol=1e-4)


def test_wrong_values_and_unconverged_fits_are_a_status_and_spoil_no_other_derivative():
    def first(X, lams, max_iter):
        path = jl.path(LOGISTIC, X, y > 0, lams, max_iter=max_iter)
        return path.intercept, path

    both = jax.jit(jax.jacrev(first, has_aux=True))
    for bad in (np.where(X > 2, np.nan, X), LAMS), (X, -LAMS):
        path = both(*bad, 100)[1]
        assert (path.status == Status.INVALID_INPUT).all() and np.isnan(path.coef).all()
    grads, path = both(X, np.r_[1e-3, 10, 1e-2], 1)
    assert path.status.tolist() == [Status.MAX_ITER, Status.CONVERGED, Status.MAX_ITER]
    assert np.isnan(grads[::2]).all() and np.isfinite(grads[1]).all()


@pytest.mark.usefixtures("x64")
def test_many_traced_weightings():
    weights = np.random.default_rng(0).poisson(1.0, (3, len(y))) * 1.0
    run = lambda weights: jl.path(LASSO, X, y, n_lams=4, sample_weight=weights, tol=1e-11)  # noqa: E731
    assert_allclose(jax.jit(run)(weights).coef, run(weights).coef, atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("x64", "stays_sparse")
def test_a_sparse_X_from_scipy_or_from_jax():
    dense = X * (X > 0.3)

    def score(X, lams):
        return jl.cross_validate(LASSO, X, y, lams, cv=2, standardize=True, tol=1e-12).mean.sum()

    direction = directions((dense, LAMS))
    expected, given = slope(score, (dense, LAMS), direction), BCOO.fromdense(dense, nse=200)

    def of_entries(entries, lams):
        return score(BCOO((entries, given.indices), shape=X.shape), lams)

    entries = np.pad(direction[0][dense != 0], (0, 200 - np.count_nonzero(dense)))
    found = jax.jvp(of_entries, (given.data, LAMS), (entries, direction[1]))
    assert_allclose(found, [score(dense, LAMS), expected], rtol=1e-4)
    assert_allclose(jax.jit(lambda lams: score(sparse.csr_array(dense), lams))(LAMS), found[0], rtol=1e-6)
    for form in given, BCSR.fromdense(dense):
        assert_allclose(score(form, LAMS), found[0], rtol=1e-6)


def test_a_traced_sparse_X_gives_the_dense_path():
    dense = X * (X > 0.3)
    path = jax.jit(lambda X: jl.path(LASSO, X, y, LAMS))(BCOO.fromdense(dense, nse=200))
    assert_allclose(path.coef, jl.path(LASSO, dense, y, LAMS).coef, atol=2e-2)


def test_what_cannot_be_traced_is_named():
    with pytest.raises(ValueError, match="LeaveOneOut"):
        jax.jit(lambda X: jl.cross_validate(LASSO, X, y, cv="loo"))(X)
    with pytest.raises(ValueError, match="mesh= cannot be traced"):
        jax.jit(lambda X: jl.path(LASSO, X, y, mesh=jax.sharding.Mesh(jax.devices(), "rows")))(X)
    with pytest.raises(ValueError, match=r"Multinomial\(n_classes\)"):
        jax.jit(lambda y: jl.path(jl.Objective(losses.Multinomial()), X, y))(classes()[1])
