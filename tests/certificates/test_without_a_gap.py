"""A fit that has no gap converges only where going on gains nothing, whatever its start and its units."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import Status, losses, penalties, solvers, theory
from tests.marks import UNCONVERGED

pytestmark = pytest.mark.usefixtures("x64")
rng = np.random.default_rng(0)


def saturation(b, t):
    return b[0] * (1 - jnp.exp(-b[1] * t))


def decays(b, t):
    return b[0] * jnp.exp(-b[1] * t) + b[2] * jnp.exp(-b[3] * t) + b[4] * jnp.exp(-b[5] * t)


# The models and starts of NIST's Misra1a, BoxBOD and Lanczos3, on generated data: curve, t, truth, noise, start.
CURVES = {
    "valley": (saturation, np.linspace(80, 800, 24), [239, 5.5e-4], 0.1, [250, 5e-4]),
    "plateau": (saturation, np.linspace(1, 10, 24), [214, 0.55], 10, [170, 40]),
    "decays": (decays, np.linspace(0, 1.15, 24), [0.095, 1, 0.86, 3, 1.56, 5], 3e-5, [0.5, 0.7, 3.6, 4.2, 4, 6.3]),
}


def mean_square(u, curve, t, y, units, factor):
    return factor * jnp.mean((curve(u * units, t) - y) ** 2)


def first_is_bounded(u):
    return u[0] - 1e9


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("valley", {}),
        ("plateau", {}),
        ("decays", {}),
        ("valley", {"penalty": penalties.Box(0.0)}),
        ("valley", {"ineq": first_is_bounded}),
    ],
    ids=["valley", "plateau", "decays", "with a prox", "with a constraint"],
)
@UNCONVERGED
def test_minimize_converges_only_at_the_minimum_in_any_units(name, options):
    curve, t, truth, noise, start = CURVES[name]
    y = np.asarray(curve(np.array(truth), t)) + noise * np.random.default_rng(1).standard_normal(len(t))
    tight = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
    least = np.mean(optimize.least_squares(lambda b: curve(b, t) - y, truth, x_scale="jac", **tight).fun ** 2)
    converged = []
    for units, factor in (np.ones(len(start)), 1.0), (np.array(truth), 1e-9), (np.array(truth), 1e9):
        found = jl.minimize(mean_square, start / units, args=(curve, t, y, units, factor), **options)
        converged.append(bool(found.converged))
        assert not found.converged or found.value / factor <= least * (1 + 1e-5)
    assert name == "plateau" or all(converged[1:])


def bowl(x, curvatures, centre, level):
    return level + curvatures @ (x - centre) ** 2


@pytest.mark.parametrize("level", [0.0, 1.0])
@pytest.mark.parametrize("seed", range(5))
@UNCONVERGED
def test_the_verdict_on_a_point_does_not_depend_on_its_units(seed, level):
    rng = np.random.default_rng(seed)
    units, factor = 10 ** rng.uniform(-8, 8, 4), 10 ** rng.uniform(-20, 20)
    centre = rng.standard_normal(4) * units
    for miss, verdict in (1e-3, False), (1e-14, True):
        start = centre * (1 + miss * (np.arange(4) == seed % 4))
        assert (
            jl.minimize(bowl, start, args=(factor / units**2, centre, factor * level), max_iter=0).converged == verdict
        )


def test_an_exact_fit_with_zeros_converges_under_vmap_as_alone():
    A, truth = rng.standard_normal((30, 8)), np.r_[1.0, -2.0, np.zeros(6)]

    def run(scale):
        return jl.minimize(lambda x, y: jnp.sum((A @ x - y) ** 2), jnp.zeros(8), args=A @ truth * scale)

    together = jax.vmap(run)(jnp.array([1.0, 1e-6]))
    assert together.converged.all() and together.n_iter.max() < 100
    assert_allclose(together.x / np.array([[1], [1e-6]]), [truth, truth], atol=1e-9)


def divergence(logits, shares):
    return shares @ (jnp.log(shares) - jax.nn.log_softmax(logits))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_minimum_of_zero_that_comes_from_cancellation_converges_along_a_flat_direction(dtype):
    for shares in np.random.default_rng(0).dirichlet(np.full(5, 3.0), 20).astype(dtype):
        found = jl.minimize(divergence, jnp.zeros(5, dtype), args=shares)
        assert found.converged and abs(jax.nn.softmax(found.x) - shares).max() < 1e-3


def test_a_function_with_no_second_derivative_converges():
    @jax.custom_vjp
    def outside(x):
        return jnp.sum(jnp.cosh(x - 1))

    def gradient(x, cotangent):
        return (cotangent * jax.pure_callback(lambda x: np.sinh(x - 1), x, x),)

    outside.defvjp(lambda x: (outside(x), x), gradient)
    found = jl.minimize(outside, jnp.zeros(2))
    assert found.converged and abs(found.x - 1).max() < 1e-5


def half_square(y, z):
    return (y - z) ** 2 / 2


def plain_ridge(w):
    return w @ w / 2


def least_ridge(X, y, lam):
    A = np.r_[(X - X.mean(axis=0)) / len(y) ** 0.5, lam**0.5 * np.eye(X.shape[1])]
    b = np.r_[(y - y.mean()) / len(y) ** 0.5, np.zeros(X.shape[1])]
    return np.sum((A @ np.linalg.lstsq(A, b)[0] - b) ** 2) / 2


TIMES = np.linspace(3, 9, 80)
POWERS = np.vander(TIMES, 7, increasing=True)[:, 1:]
POWERS, WAVE = (POWERS - POWERS.mean(axis=0)) / POWERS.std(axis=0), np.sin(TIMES) + 1e-3 * rng.standard_normal(80)


@pytest.mark.slow
@pytest.mark.parametrize(
    "objective",
    [jl.Objective(half_square, penalties.L2()), jl.Objective(losses.Squared(), plain_ridge)],
    ids=["a plain loss", "a plain penalty"],
)
def test_nearly_dependent_columns_hide_nothing_from_a_plain_function(objective):
    least = least_ridge(POWERS, WAVE, 1e-12)
    fit = jl.path(objective, POWERS, WAVE, [1e-12])[0]
    assert fit.converged and np.isnan(fit.gap) and fit.value <= least * (1 + 1e-5)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        slow = jl.solve(objective, POWERS, WAVE, 1e-12, solver=solvers.Nesterov(), max_iter=50_000)
    assert not slow.converged or slow.value <= least * (1 + 1e-5)


def test_rounding_is_not_held_against_a_plain_loss_at_a_small_lam():
    X, y = load_diabetes(return_X_y=True)
    fit = jl.solve(jl.Objective(half_square, penalties.L1()), jnp.asarray(X / X.std(axis=0), np.float32), y, 1e-4)
    assert fit.converged and fit.value == pytest.approx(least_ridge(X, y, 0), rel=1e-4)


def test_nearly_dependent_columns_hide_nothing_under_a_concave_penalty():
    path = jl.path(jl.Objective(losses.Squared(), penalties.MCP()), POWERS, WAVE, np.geomspace(1, 1e-9, 10))
    assert path.converged.all() and path.value[-1] <= least_ridge(POWERS, WAVE, 0) * (1 + 1e-5)


def test_one_strong_feature_hides_nothing_of_the_others():
    X = rng.standard_normal((80, 6))
    y = X @ np.r_[1e4, np.ones(5)] + 1e-2 * rng.standard_normal(80)
    fit = jl.solve(jl.Objective(half_square), X, y, solver=solvers.Nesterov())
    assert fit.converged and fit.value <= least_ridge(X, y, 0) * (1 + 1e-3)


def test_a_convex_problem_refuses_what_is_not_convex():
    for objective in jl.Objective(losses.Squared(), penalties.MCP()), jl.Objective(half_square, penalties.L1()):
        with pytest.raises(ValueError, match=r"not convex.*not declared convex"):
            theory.ConvexProblem(objective, POWERS, WAVE, 0.025)
    with pytest.raises(ValueError, match="index of y"):
        theory.ConvexProblem(jl.Objective(losses.Squared()), pd.DataFrame(POWERS), pd.Series(WAVE).sort_values())
    with pytest.raises(ValueError, match="rises above its chord"):
        theory.ConvexProblem.of_function(lambda x: (x**2 - 1) ** 2 + x / 10, 2.0)
    with pytest.raises(ValueError, match="curves by less than strong_convexity=3"):
        theory.ConvexProblem.of_function(lambda x: x**2, 2.0, strong_convexity=3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_a_fit_in_float32_is_advised_to_use_float64(dtype):
    for shape in (), (2,):
        numbers = dict.fromkeys(("value", "gap", "residual", "x", "n_iter"), np.ones(shape, dtype))
        stalled = jl.Solution(status=np.full(shape, Status.PRECISION), **numbers)
        assert "stalled" in stalled.message and ("float64" in stalled.message) == (dtype == np.float32)
