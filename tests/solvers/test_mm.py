import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import QuantileRegressor

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.solvers import (
    MM,
    Boehning,
    JaakkolaJordan,
    Lipschitz,
    ReweightedL1,
    ReweightedLeastSquares,
    Solver,
    Surrogate,
)
from tests.marks import UNCONVERGED
from tests.oracles import Reference, expectile, table, weights_and_offset
from tests.pairs import folded_slope

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(
    ("surrogate", "curvature"),
    [(Boehning(), lambda z: 0.25 + 0 * z), (JaakkolaJordan(), lambda z: np.tanh(z / 2) / (2 * z))],
)
@UNCONVERGED
def test_the_iterates_are_the_closed_form_ones(surrogate, curvature):
    X, y = table(labels=True)
    _, offset = weights_and_offset()
    A, x = np.c_[X, np.ones(len(y))], np.zeros(X.shape[1] + 1)
    for _ in range(5):
        z = A @ x + offset
        x = x + np.linalg.solve(A.T * curvature(z) @ A, A.T @ (y * expit(-y * z)))
    fit = jl.solve(jl.Objective(losses.Logistic()), X, y, offset=offset, solver=MM(surrogate), max_iter=5)
    assert_allclose(np.r_[fit.coef, fit.intercept], x, rtol=1e-8)


@pytest.mark.slow
def test_values_never_rise_and_tighter_bounds_take_fewer_iterations():
    X, y = table(labels=True)
    weights, offset = weights_and_offset()
    objective, counts = jl.Objective(losses.Logistic(), penalties.L1()), []
    for surrogate in Lipschitz(), Boehning(), JaakkolaJordan():
        fit = jl.solve(objective, X, y, 0.03, sample_weight=weights, offset=offset, solver=MM(surrogate), trace=True)
        assert fit.converged
        assert np.nanmax(np.diff(fit.trace.value)) < 1e-14
        assert float(fit.value) == pytest.approx(Reference("logistic", "l1", X, y, 0.03, weights, offset).minimum)
        counts.append(fit.n_iter)
    assert counts[0] > counts[1] > counts[2]


@pytest.mark.parametrize("surrogate", [Lipschitz(), Boehning(), JaakkolaJordan()])
@UNCONVERGED
def test_surrogates_lie_above_and_touch(surrogate):
    anchor, other = np.random.default_rng(0).standard_normal((2, 7))

    class Excess(Solver):
        """Its one step writes the surrogate's excess at the anchor and at other points into the iterate."""

        def init(self, problem, x):
            return x

        def step(self, problem, x):
            points = [jnp.asarray(anchor + t * other) for t in (0, 1e-2, -1e-2, 0.5, -0.5, 3, -3)]
            return jnp.stack([surrogate.value(problem, v, points[0]) - problem.smooth_value(v) for v in points])

    excess = jl.solve(jl.Objective(losses.Logistic()), *table(labels=True), solver=Excess(), max_iter=1).coef
    assert abs(excess[0]) < 1e-12
    assert np.all(excess[1:] > 0)


def test_a_users_function_is_minimized_with_the_prox():
    X, y = table()

    def above_huber(new, anchor):
        r, old = (y - X @ coef - intercept for coef, intercept in (new, anchor))
        return jnp.mean(0.7 / jnp.maximum(jnp.abs(old), 0.7) * r**2 / 2)

    fit = jl.solve(jl.Objective(losses.Huber(0.7), penalties.L1()), X, y, 0.1, solver=MM(above_huber))
    assert fit.converged
    assert_allclose(fit.coef, Reference("huber", "l1", X, y, 0.1).coef, atol=1e-4)


@UNCONVERGED
def test_a_users_closed_form_is_used():
    class Halfway(Surrogate):
        def value(self, problem, x, anchor):
            return problem.smooth_value(x) + jnp.sum((x - anchor) ** 2)

        def minimize(self, problem, anchor, prepared):
            return anchor / 2

    assert jl.minimize(jnp.square, 8.0, solver=MM(Halfway()), max_iter=3).x == 1


@pytest.mark.parametrize(
    ("loss", "surrogate", "message"),
    [
        (expectile, Lipschitz(), "needs a bound on the curvature"),
        (expectile, Boehning(), "needs a bound on the curvature"),
        (losses.Squared(), JaakkolaJordan(), "losses.Logistic only"),
        (losses.Squared(), ReweightedL1(), "needs MCP or SCAD"),
        (losses.Squared(), ReweightedLeastSquares(), "needs Absolute or Pinball"),
    ],
)
def test_a_bound_that_does_not_hold_is_refused(loss, surrogate, message):
    with pytest.raises(ValueError, match=message):
        jl.solve(jl.Objective(loss, penalties.L1()), *table(), 0.1, solver=MM(surrogate))


def test_reweighted_l1_is_a_sequence_of_lassos():
    (X, y), lam, coef = table(), 0.15, np.zeros(6)
    for _ in range(2):
        weights = folded_slope("SCAD", np.abs(coef), lam)
        coef = jl.path(jl.Objective(losses.Squared(), penalties.L1(weights)), X, y, [1.0], tol=1e-12).coef[0]
    scad = jl.Objective(losses.Squared(), penalties.SCAD())
    assert_allclose(jl.solve(scad, X, y, lam, solver=MM(ReweightedL1()), max_iter=2).coef, coef, atol=1e-6)


def test_reweighted_least_squares_descends_to_the_median_fit():
    (X, y), objective = table(), jl.Objective(losses.Absolute(), penalties.L1())
    fit = jl.solve(objective, X, y, 0.05, solver=MM(ReweightedLeastSquares()), trace=True, tol=1e-5)
    assert fit.converged and np.nanmax(np.diff(fit.trace.value)) < 1e-8
    assert_allclose(fit.coef, QuantileRegressor(alpha=0.025).fit(X, y).coef_, atol=1e-3)
