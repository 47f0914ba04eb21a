import cvxpy as cp
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import jaxlearn as jl
from jaxlearn import Status, kernels, losses, penalties, solvers
from tests.marks import UNCONVERGED
from tests.oracles import KINKS, LOSSES, PENALTIES, features_of, table

pytestmark = pytest.mark.usefixtures("x64")
CASES = LOSSES | KINKS
LASSO = jl.Objective(losses.Squared(), penalties.L1())


def constrained(case, penalty, features, y, radius):
    """From cvxpy, the least mean loss, the predictions and the multiplier."""
    w, b = cp.Variable(features.shape[1]), cp.Variable()
    ball, z = PENALTIES[penalty].cvx(w)[0] <= radius, features @ w + b
    problem = cp.Problem(cp.Minimize(cp.mean(case.cvx(y, z))), [ball])
    problem.solve(solver="CLARABEL")
    return problem.value, z.value, ball.dual_value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "penalty", "kernel"),
    [
        ("squared", "l1", None),
        ("logistic", "weighted_l1", None),
        ("squared", "weighted_l2", None),
        ("logistic", "l2", kernels.RBF(0.2)),
        ("hinge", "l2", kernels.RBF(0.2)),
    ],
)
@UNCONVERGED
def test_the_two_forms_are_equivalent_both_ways(loss, penalty, kernel):
    case, (X, y) = CASES[loss], table(labels=CASES[loss].labels)
    objective = jl.Objective(case.ours, PENALTIES[penalty].ours, kernel=kernel)
    gram = rbf_kernel(X, gamma=0.2)

    for radius in 0.05, 0.5:  # the multiplier's penalized problem has the same solution
        fit = jl.solve(objective, X, y, radius=radius, tol=1e-10)
        minimum, z, multiplier = constrained(case, penalty, features_of(gram) if kernel else X, y, radius)
        assert fit.converged and -1e-7 <= fit.value - minimum <= fit.gap + 1e-7
        assert_allclose(fit.predict(X), z, atol=2e-3)
        assert_allclose(fit.lam, multiplier, rtol=2e-3)
        assert_allclose(jl.path(objective, X, y, [fit.lam], tol=1e-12)[0].predict(X), fit.predict(X), atol=1e-4)

    for penalized in jl.path(objective, X, y, [0.03, 0.01], tol=1e-12):  # and so has the ball that it reaches
        radius = penalized.dual_coef @ gram @ penalized.dual_coef / 2 if kernel else objective.penalty(penalized.coef)
        fit = jl.solve(objective, X, y, radius=float(radius), tol=1e-10)
        assert_allclose(fit.predict(X), penalized.predict(X), atol=1e-4)
        assert_allclose(fit.lam, penalized.lam, rtol=1e-3)


def test_no_radius_a_slack_one_and_a_negative_one():
    X, y = table()
    fits = jax.vmap(lambda radius: jl.solve(LASSO, X, y, radius=radius))(np.array([0.0, 1e3, -1.0]))
    assert fits.status.tolist() == [0, 0, Status.INVALID_INPUT] and not fits.coef[0].any()
    assert_allclose(fits.lam[:2], [np.abs((y - y.mean()) @ X).max() / 40, 0])
    assert_allclose(fits.coef[1], np.linalg.lstsq(np.c_[X, np.ones(40)], y)[0][:6], atol=1e-5)


def test_a_slack_radius_with_a_kink_has_the_multiplier_zero():
    X, y = table()
    fit = jl.solve(jl.Objective(losses.Absolute(), penalties.L2()), X, y, radius=100.0)
    assert fit.converged and fit.lam == 0
    assert_allclose(fit.value, constrained(KINKS["absolute"], "l2", X, y, 100.0)[0], rtol=1e-6)
    tiny = jl.solve(
        jl.Objective(losses.Absolute(), penalties.L2()), X, y, radius=1e-14
    )  # where any w is nearly optimal
    assert_allclose(tiny.lam * np.sqrt(2e-14), np.linalg.norm(np.sign(y - np.median(y)) @ X) / 40, rtol=1e-2)


def test_projected_gradient_descent_stays_in_the_ball():
    fit = jl.solve(LASSO, *table(), radius=1.0, solver=solvers.GradientDescent(), trace=lambda p: abs(p.coef).sum())
    assert fit.converged and np.nanmax(fit.trace.recorded) <= 1 + 1e-12


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (LASSO, {"lam": 0.1}, "lam or radius, not both"),
        (jl.Objective(losses.Squared(), penalties.ElasticNet()), {}, "needs the penalty L1 or L2"),
        (jl.Objective(losses.Squared()), {}, "needs the penalty L1 or L2"),
        (jl.Objective(losses.HardMargin(), penalties.L2()), {}, "takes no radius"),
    ],
)
def test_what_has_no_ball_is_refused(objective, options, message):
    with pytest.raises(ValueError, match=message):
        jl.solve(objective, *table(labels=True), radius=1.0, **options)
