import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import Status, losses, penalties
from jaxlearn.solvers import MM, GradientDescent, Nesterov
from tests.marks import UNCONVERGED
from tests.oracles import Reference, table

pytestmark = pytest.mark.usefixtures("x64")
LASSO = jl.Objective(losses.Squared(), penalties.L1())


def flat(parameters):
    return jnp.append(*parameters)


def iterates(objective, X, y, lam, solver, count=15):
    return jl.solve(objective, X, y, lam, solver=solver, tol=0, max_iter=count, trace=flat).trace


def textbook_lasso(X, y, lam, steps, momenta):
    A = np.c_[X, np.ones(len(y))]
    points = [ahead := np.zeros(A.shape[1])]
    for step, momentum in zip(steps, momenta, strict=True):
        x = ahead - step * A.T @ (A @ ahead - y) / len(y)
        x[:-1] = np.sign(x[:-1]) * np.maximum(np.abs(x[:-1]) - step * lam, 0)
        ahead = x + momentum * (x - points[-1])
        points.append(x)
    return np.array(points)


@pytest.mark.slow
@UNCONVERGED
def test_the_iterates_are_the_textbook_ones():
    X, y = table()
    safe = len(y) / np.linalg.norm(np.c_[X, np.ones(len(y))], 2) ** 2
    t = [1.0]
    for _ in range(15):
        t.append((1 + np.sqrt(1 + 4 * t[-1] ** 2)) / 2)
    fista, none, q = (np.array(t[:-1]) - 1) / t[1:], np.zeros(15), np.sqrt(0.3 * 0.05)
    for solver, steps, momenta in [
        (GradientDescent(), none + safe, none),
        (MM(), none + safe, none),
        (GradientDescent(0.05), none + 0.05, none),
        (GradientDescent(optax.exponential_decay(0.0625, 1, 0.5)), 0.0625 * 0.5 ** np.arange(15), none),
        (Nesterov(0.05, restart=False), none + 0.05, fista),
        (Nesterov(0.05, restart=False, strong_convexity=0.3), none + 0.05, none + (1 - q) / (1 + q)),
    ]:
        assert_allclose(
            iterates(LASSO, X, y, 0.1, solver).recorded, textbook_lasso(X, y, 0.1, steps, momenta), atol=1e-7
        )


@settings(max_examples=10)
@given(seed=st.integers(0, 999), lam=st.sampled_from([0.01, 0.1]))
@UNCONVERGED
def test_the_textbook_rates_hold(seed, lam):
    X, y = table(seed, labels=True)
    best, k = Reference("logistic", "l1", X, y, lam), np.arange(1, 61)
    size = (
        np.linalg.norm(np.c_[X, np.ones(len(y))], 2) ** 2 / (4 * len(y)) * (best.coef @ best.coef + best.intercept**2)
    )
    objective = jl.Objective(losses.Logistic(), penalties.L1())
    descent = iterates(objective, X, y, lam, GradientDescent(), 60).value
    assert np.all(np.diff(descent) <= 1e-15)
    assert np.all(descent[1:] - best.minimum <= size / (2 * k))
    accelerated = iterates(objective, X, y, lam, Nesterov(restart=False), 60).value
    assert np.all(accelerated[1:] - best.minimum <= 2 * size / (k + 1) ** 2)


@pytest.mark.parametrize(
    ("step", "status", "n_iter"),
    [
        (0.25, Status.CONVERGED, 1),
        (0.45, Status.CONVERGED, 62),
        (0.5, Status.MAX_ITER, 2000),
        (1.0, Status.NOT_FINITE, 323),
    ],
)
@UNCONVERGED
def test_steps_around_two_over_l(step, status, n_iter):
    solution = jl.minimize(parabola, 1.0, solver=GradientDescent(step), max_iter=2000, trace=True)
    assert (solution.status, steps_to_residual(solution, 1e-6)) == (status, n_iter)


def steps_to_residual(solution, residual):
    """Or all its steps, if it never gets there."""
    return np.flatnonzero(solution.trace.residual <= residual).min(initial=solution.n_iter)


def parabola(x):
    return 2 * x**2


def stretched(x):
    return jnp.sum(jnp.array([1.0, 30.0, 1000.0]) * (x - 1) ** 2) / 2


@UNCONVERGED
def test_restart_and_strong_convexity_give_linear_rates():
    def iterations(solver):
        solution = jl.minimize(stretched, jnp.zeros(3), solver=solver, tol=1e-10, max_iter=5000, trace=True)
        return steps_to_residual(solution, 1e-10)

    assert iterations(Nesterov(1e-3, restart=False)) == 5000
    assert iterations(Nesterov(1e-3)) < 1000
    assert iterations(Nesterov(1e-3, restart=False, strong_convexity=1.0)) < 1000


@pytest.mark.parametrize("solver", [GradientDescent("backtracking"), Nesterov()])
@pytest.mark.parametrize("size", [1e-8, 1e8])
def test_backtracking_finds_its_scale_and_reaches_a_tight_tolerance(solver, size):
    solution = jl.minimize(offset_bowl, jnp.zeros(3), args=size, solver=solver, tol=1e-12)
    assert solution.converged
    assert_allclose(solution.x, [1, 2, 3], atol=1e-10)


def offset_bowl(x, size):
    return size * (100 + jnp.sum(jnp.cosh(x - jnp.array([1.0, 2.0, 3.0]))))


def test_momentum_may_leave_the_domain():
    solution = jl.minimize(lambda x: x - 1e-3 * jnp.log(x), 5.0, solver=Nesterov(), penalty=penalties.Box(1e-9))
    assert solution.converged
    assert float(solution.x) == pytest.approx(1e-3, rel=1e-4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GradientDescent(-1), "step must be positive"),
        (lambda: GradientDescent("auto"), "'backtracking' or None"),
        (lambda: Nesterov(strong_convexity=0), "strong_convexity must be positive"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
