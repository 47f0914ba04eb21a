from typing import NamedTuple

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers, theory
from tests.oracles import Reference, table

RIDGE = jl.Objective(losses.Squared(), penalties.L2())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L2(), intercept=False)


def test_the_constants_are_the_hessians_eigenvalues_and_the_optimum_is_cvxpys():
    (X, y), weights = table(), 1.0 + np.arange(40) % 3
    A, problem = np.c_[X, np.ones(40)], theory.ConvexProblem(RIDGE, X, y, 0.1, sample_weight=weights)
    gram, reference = A.T * weights @ A / weights.sum(), Reference("squared", "l2", X, y, 0.1, weights)
    assert_allclose(problem.smoothness, np.linalg.eigvalsh(gram)[-1] + 0.1)
    assert_allclose(problem.strong_convexity, np.linalg.eigvalsh(gram + np.diag([0.1] * 6 + [0]))[0])
    assert_allclose(problem.distance, np.linalg.norm([*reference.coef, reference.intercept]), rtol=1e-6)
    assert_allclose(
        [problem.minimum, problem.bounds.initial], [reference.minimum, reference.value(0 * X[0], 0) - reference.minimum]
    )
    assert problem.gap < 1e-13 and theory.ConvexProblem(RIDGE, X, y).gap < 1e-13  # by strong convexity, at lam = 0

    logistic = theory.ConvexProblem(LOGISTIC, X, np.where(y > 0, "yes", "no"), 0.1)
    assert_allclose([logistic.smoothness, logistic.strong_convexity], [np.linalg.norm(X, 2) ** 2 / 160 + 0.1, 0.1])


@pytest.mark.parametrize(
    "objective", [RIDGE, jl.Objective(losses.Logistic(), penalties.ElasticNet(0.5), intercept=False)], ids=str
)
@settings(max_examples=15)
@given(seed=st.integers(0, 1000), log_lam=st.floats(-3, 1), correlation=st.floats(0, 0.99))
def test_every_solver_stays_under_its_bounds(objective, seed, log_lam, correlation):
    is_logistic = objective is not RIDGE
    problem = theory.ConvexProblem(objective, *table(seed, labels=is_logistic, correlation=correlation), 10**log_lam)
    bounds, m = problem.bounds, problem.strong_convexity
    plain = [bounds.gradient_descent, bounds.gradient_descent_linear]
    in_level_set = theory.Bounds(bounds.smoothness, np.sqrt(2 * bounds.initial / m)).gradient_descent
    held = [
        (solvers.GradientDescent(), plain),
        (solvers.MM(solvers.Lipschitz()), plain),
        (solvers.Nesterov(restart=False), [bounds.nesterov]),
        (solvers.Nesterov(restart=False, strong_convexity=m), [bounds.nesterov_linear]),
    ]
    if is_logistic:
        held += [
            (solvers.MM(solvers.Boehning()), plain),
            (solvers.MM(solvers.JaakkolaJordan()), [in_level_set, plain[1]]),
        ]
    comparison = theory.compare([solver for solver, _ in held], problem, max_iter=200)
    for (name, errors), (_, limits) in zip(comparison.suboptimality.items(), held, strict=True):
        assert errors.min() >= -1e-13 and ("Nesterov" in name or np.diff(errors).max(initial=0) <= 1e-14), name
        for limit in limits:
            assert (errors <= limit(np.arange(len(errors))) + 1e-13).all(), (name, limit)


class State(NamedTuple):
    x: jnp.ndarray
    previous: jnp.ndarray


class HeavyBall:
    def init(self, problem, x):
        return State(x, x)

    def step(self, problem, state):
        return State(
            state.x - problem.grad(state.x) / problem.curvature_bound() + 0.9 * (state.x - state.previous), state.x
        )


@pytest.mark.parametrize("k", [5, 60])
def test_no_first_order_method_beats_the_worst_case(k):
    problem, d = theory.worst_case_quadratic(k), 2 * k + 1
    hessian = (2 * np.eye(d) - np.eye(d, k=1) - np.eye(d, k=-1)) / 4
    assert_allclose(hessian @ problem.optimum.x, np.eye(d)[0] / 4, atol=1e-12)
    assert np.linalg.eigvalsh(hessian)[-1] < 1 and problem.lower_bound(k) >= 3 * problem.distance**2 / (
        32 * (k + 1) ** 2
    )
    # The best point that k gradients can reach attains the bound.
    assert_allclose(-np.linalg.inv(hessian[:k, :k])[0, 0] / 32 - problem.minimum, problem.lower_bound(k))
    methods = [solvers.MM(), solvers.Nesterov(restart=False), HeavyBall()]
    comparison = theory.compare(methods, problem, max_iter=k)
    for errors in comparison.suboptimality.values():
        assert (errors >= problem.lower_bound(np.arange(k + 1)) - 1e-15).all()
    assert comparison.suboptimality["Nesterov"][k] <= problem.bounds.nesterov(k)


def test_the_table_fits_each_rate_and_the_plot_shows_the_bounds():
    problem = theory.ConvexProblem.of_function(
        lambda x: (x["a"] ** 2 + 0.1 * x["b"] ** 2) / 2, {"a": 1.0, "b": 1.0}, smoothness=1, strong_convexity=0.1
    )
    comparison = theory.compare({str(step): solvers.GradientDescent(step) for step in (1.0, 2.0, 2.5)}, problem)
    frame = comparison.to_frame()
    assert frame.regime.tolist() == ["linear", "stalls", "diverges"] and frame.reached.tolist() == [True, False, False]
    assert_allclose(frame.factor["1.0"], 0.81)
    assert frame.iterations["1.0"] == np.ceil(np.log(1e-10 * 0.55 / 0.05) / np.log(0.81))
    assert "linear, 0.81^k" in str(comparison) and "> 1000" in str(comparison)
    for against in "iterations", "time":
        assert len(comparison.plot(against=against).lines) == 3 + 5
    plt.close("all")

    flat = theory.compare([solvers.GradientDescent(0.1)], theory.ConvexProblem.of_function(lambda x: x**4, 1.0))
    assert flat.rates["GradientDescent"].regime == "sublinear" and abs(flat.rates["GradientDescent"].order - 2) < 0.05


def test_the_steps_are_those_of_solve_also_for_newton_and_the_dual():
    X, y = table(labels=True)
    svm = jl.Objective(losses.Hinge(), penalties.L2(), kernel=jl.kernels.RBF(0.2))
    for objective, solver in (LOGISTIC, solvers.ProximalNewton()), (svm, solvers.ProjectedDualAscent(0.05)):
        problem = theory.ConvexProblem(objective, X, y, 0.01)
        comparison = theory.compare({"it": solver}, problem, tol=1e-8, max_iter=3000)
        assert comparison.reached["it"]
    with pytest.warns(match="iterations"):
        assert_allclose(
            comparison.suboptimality["it"][7] + problem.minimum,
            jl.path(svm, X, y, [0.01], solver=solver, max_iter=7).value,
        )
    with pytest.raises(ValueError, match="needs a smooth loss"):
        theory.compare([solvers.Nesterov()], problem)


class Quadratic(solvers.Surrogate):
    curvature: float
    slant: float = 0.0
    lift: float = 0.0

    def value(self, problem, x, anchor):
        value, grad = problem.smooth_value_and_grad(anchor)
        return value + self.lift + (grad + self.slant) @ (x - anchor) + self.curvature * jnp.sum((x - anchor) ** 2) / 2


def test_the_check_finds_each_fault_of_a_surrogate():
    X, y = table(p=600, labels=True)
    problem = theory.ConvexProblem(LOGISTIC, X, y, 0.1)
    L = problem.smoothness - 0.1
    for surrogate in solvers.Boehning(), solvers.JaakkolaJordan(), Quadratic(L):
        assert theory.check_surrogate(surrogate, problem, n_anchors=6).valid
    slanted, lifted, flat = (
        theory.check_surrogate(quadratic, problem, n_anchors=6)
        for quadratic in (Quadratic(L, 1e-4), Quadratic(L, lift=1.0), Quadratic(0.99 * L))
    )
    assert not slanted.tangent and slanted.touches and not lifted.touches and lifted.majorizes
    assert flat.touches and flat.tangent and not flat.majorizes and "short by" in str(flat)

    x, a = flat.point.coef, flat.anchor.coef
    f, grad = np.logaddexp(0, -y * (X @ x)).mean(), -(y / (1 + np.exp(y * (X @ a)))) @ X / 40
    bound = np.logaddexp(0, -y * (X @ a)).mean() + grad @ (x - a) + 0.99 * L * (x - a) @ (x - a) / 2
    assert_allclose(f - bound, flat.shortfall, rtol=1e-6)
