"""Against central differences of `path`, which shares none of the derivatives' code, and against closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.datasets import load_diabetes

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties, solvers
from tests.oracles import GROUPS, classes, table

pytestmark = pytest.mark.usefixtures("x64")
LASSO = jl.Objective(losses.Squared(), penalties.L1())


class Expectile(losses.Loss):
    level: float
    convex, lower_bound = True, 0.0

    def __call__(self, y, z):
        return jnp.where(y > z, self.level, 1 - self.level) * (y - z) ** 2


def objective_of(name, a, w):
    """With a number a, and a weight w for each feature."""
    return {
        "wide lasso": lambda: jl.Objective(losses.Huber(a), penalties.L1(w)),
        "box": lambda: jl.Objective(Expectile(a), penalties.ElasticNet(a, w) + penalties.Box(-a / 3, a)),
        "multinomial": lambda: jl.Objective(losses.Multinomial(3), penalties.L2(w) + a * penalties.L1()),
        "groups": lambda: jl.Objective(losses.Squared(), 9 * a * GROUPS, intercept=False),
        "sparse groups": lambda: jl.Objective(losses.Squared(), 9 * penalties.SparseGroupLasso(2, a, w[:3])),
        "sparse quantiles": lambda: jl.Objective(losses.Pinball(a), penalties.L1(w)),
        "linear svm": lambda: jl.Objective(losses.Hinge(), penalties.L2(w)),
        "rbf svm": lambda: jl.Objective(losses.Hinge(), a * penalties.L2(), kernel=kernels.RBF(a / 4)),
        "svr in blocks": lambda: jl.Objective(losses.EpsilonInsensitive(a), penalties.L2(), kernel=kernels.RBF(a / 4)),
        "kernel logistic": lambda: jl.Objective(losses.Logistic(), penalties.L2(), kernel=kernels.Laplacian(a)),
        "nystrom": lambda: jl.Objective(losses.Pinball(a), penalties.L2(), kernel=kernels.Nystrom(kernels.RBF(a), 9)),
    }[name]()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "wide lasso",
        "box",
        "multinomial",
        "groups",
        "sparse groups",
        "sparse quantiles",
        "linear svm",
        "rbf svm",
        "svr in blocks",
        "kernel logistic",
        "nystrom",
    ],
)
def test_every_input_has_its_derivative_in_both_modes(name):
    rng, p, is_labelled = np.random.default_rng(0), 600 if name == "wide lasso" else 6, "svm" in name or "logi" in name
    X, y = classes() if name == "multinomial" else table(p=p, labels=is_labelled)
    inputs = {
        "lam": np.array(0.03),
        "X": X,
        "v": rng.uniform(0.5, 2, 40),
        "a": np.array(0.7),
        "w": rng.uniform(1, 2, p),
    }
    if name != "multinomial":
        inputs |= {"offset": 0.1 * rng.standard_normal(40)} | ({} if is_labelled else {"y": y})
    new, mix = table(1, 3, p)[0], rng.standard_normal(500)

    def outputs(at, fit_at):
        options = {"sample_weight": at["v"], "offset": at.get("offset"), "tol": 1e-12}
        fit = fit_at(objective_of(name, at["a"], at["w"]), at["X"], at.get("y", y), at["lam"], **options)
        found = [
            fit.predict(new, 0),
            fit.value,
            fit.intercept,
            fit.margin,
            None if name == "nystrom" else fit.dual_coef,
        ]
        return jnp.concatenate([jnp.ravel(array) for array in found if array is not None])

    def both_modes(at, moves):
        found, change = jax.linearize(lambda at: outputs(at, jl.solve), at)
        return jax.vmap(change)(moves), jax.linear_transpose(change, at)(mix[: len(found)])[0]

    moves = {
        key: np.multiply.outer(np.array(list(inputs)) == key, rng.standard_normal(given.shape))
        for key, given in inputs.items()
    }
    with config_context(working_memory=0.01 if "blocks" in name else 1024):
        forward, backward = jax.jit(both_modes)(inputs, moves)
    for index, key in enumerate(inputs):
        ends = [inputs | {key: inputs[key] + step * moves[key][index]} for step in (1e-5, -1e-5)]
        up, down = (outputs(end, lambda *given, **options: jl.path(*given, **options)[0]) for end in ends)
        wanted = np.asarray(up - down) / 2e-5
        assert_allclose(forward[index], wanted, atol=2e-3 * np.abs(wanted).max() + 1e-5, err_msg=key)
        assert_allclose(np.sum(backward[key] * moves[key][index]), forward[index] @ mix[: len(wanted)], atol=1e-5)


def test_float32_under_vmap_is_exactly_zero_off_the_support_and_nan_without_convergence():
    X, y = table()
    X = X * [1e3, 1, 1, 1, 1e-3, 1]

    def coef(lam, max_iter):
        return jl.solve(LASSO, X.astype(np.float32), y, lam, max_iter=max_iter).coef

    slopes = jax.vmap(jax.jacrev(coef))(np.float32([0.2, 0.2]), np.array([100, 0]))
    w, centred = jl.path(LASSO, X, y, [0.2]).coef[0], X - X.mean(axis=0)
    used = centred[:, w != 0]
    assert_allclose(slopes[0][w != 0], -40 * np.linalg.solve(used.T @ used, np.sign(w[w != 0])), rtol=1e-3)
    assert not slopes[0][w == 0].any() and (w == 0).any() and np.isnan(slopes[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "kernel", "lams"),
    [(losses.Squared(), kernels.RBF(0.02), [1e-3, 1e-4]), (losses.EpsilonInsensitive(), None, [1.0, 0.1, 0.01])],
)
def test_float32_at_the_default_tolerance(loss, kernel, lams):
    X, y = load_diabetes(return_X_y=True)
    X, y, objective = X / X.std(axis=0), y / y.std(), jl.Objective(loss, penalties.L2(), kernel=kernel)

    def error(fit):
        return (fit.predict(X[300:]) * (y[300:] - y.mean())).mean(axis=-1)

    with jax.enable_x64(False):
        found = jax.vmap(jax.grad(lambda lam: error(jl.solve(objective, X[:300], y[:300], lam))))(np.array(lams))
    up, down = (error(jl.path(objective, X[:300], y[:300], np.multiply(lams, c), tol=1e-13)) for c in (1.0001, 0.9999))
    assert_allclose(found, (up - down) / (2e-4 * np.array(lams)), rtol=0.03)


def test_second_derivatives_a_closure_and_a_row_of_zero_weight():
    (X, y), solver = table(), solvers.Nesterov()

    def ours(t):
        objective = jl.Objective(lambda y, z: (t[0] * y - z) ** 2 / 2, penalties.L2(), intercept=False)
        weights = jnp.ones(40).at[0].set(t[2])
        return jnp.sum(jl.solve(objective, X, y, t[1], sample_weight=weights, solver=solver, tol=1e-12).coef ** 2)

    def closed_form(t):
        weighted = X.T * jnp.ones(40).at[0].set(t[2]) / (39 + t[2])
        return jnp.sum(jnp.linalg.solve(weighted @ X + t[1] * np.eye(6), t[0] * weighted @ y) ** 2)

    at = np.array([1.5, 0.3, 0.0])
    assert_allclose(jax.jit(jax.hessian(ours))(at), jax.hessian(closed_form)(at), rtol=1e-6)


def test_memory_does_not_grow_with_the_iterations():
    def bytes_for(max_iter):
        options = {"solver": solvers.GradientDescent(0.1), "max_iter": max_iter, "tol": 0}
        backward = jax.eval_shape(lambda X: jax.vjp(lambda X: jl.solve(LASSO, X, y, 0.1, **options).coef, X)[1], X)
        return sum(leaf.size for leaf in jax.tree.leaves(backward))

    X, y = table()
    assert bytes_for(10) == bytes_for(10**6) < 20 * X.size


def test_the_value_falls_with_the_radius_at_the_rate_lam():
    def solved(radius):
        fit = jl.solve(LASSO, *table(), radius=radius, solver=solvers.Nesterov(), tol=1e-12)
        return jnp.stack([fit.value, abs(fit.coef).sum(), fit.lam])

    found, slopes = jax.jit(jax.vmap(lambda radius: jax.jvp(solved, (radius,), (1.0,))))(np.array([1, 1.0001, 99]))
    assert_allclose(slopes[0], [-found[0, 2], 1, (found[1, 2] - found[0, 2]) / 1e-4], rtol=1e-3)
    assert_allclose(slopes[2], 0, atol=1e-9)


def test_the_intercept_between_bounded_support_vectors():
    X, y = np.array([[0.0], [1.0], [4.0], [9.0]]), np.array([-1, -1, 1, 1])
    slope = jax.grad(lambda lam: jl.solve(jl.Objective(losses.Hinge(), penalties.L2()), X, y, lam).intercept)(100.0)
    assert_allclose(slope, 13.5 / 100**2)  # b = -9 w / 2, and w = 3 / lam


def test_minimize_with_a_penalty_differentiates_its_args_and_not_its_start():
    def solved(inputs):
        target, strength, start = inputs
        penalty = strength * penalties.L1() + penalties.Box(upper=2 * strength)
        solution = jl.minimize(lambda x, t: jnp.sum((x - t) ** 2) / 2, start, args=target, penalty=penalty, tol=1e-10)
        return solution.x

    by_target, by_strength, by_start = eqx.filter_jacrev(solved)((np.array([-3, 0.5, 9]), np.array(1.0), np.ones(3)))
    assert_allclose(by_target, np.diag([1, 0, 0]), atol=1e-9)
    assert_allclose(by_strength, [1, 0, 2])
    assert not by_start.any()


def test_minimize_differentiates_through_its_constraints():
    def solved(r):
        limits = {"eq": lambda x: x[2] - r**2, "ineq": lambda x: jnp.array([x[:2] @ x[:2] - r**2, x[0] - 50])}
        solution = jl.minimize(lambda x: 3 * x[0] + 4 * x[1] + x[2] ** 2, np.zeros(3), tol=1e-9, **limits)
        return jnp.r_[solution.x, solution.value, solution.multipliers.eq, solution.multipliers.ineq]

    # x = (-0.6 r, -0.8 r, r^2), and the multipliers are -2 r^2 and (2.5 / r, 0).
    assert_allclose(jax.jacfwd(solved)(2.0), [-0.6, -0.8, 4, 27, -8, -0.625, 0], atol=1e-6)
