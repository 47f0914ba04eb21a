"""Each method beside its proven bound, and the comparison of random ones."""

from typing import NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers, theory
from tests.oracles import absolute_sum, soft_threshold, table

# The objectives, shapes and seeds are those of the gallery's small size, whose programs they share.
SMOOTH = jl.Objective(losses.Logistic(), penalties.L2(), intercept=False)
KINKED = jl.Objective(losses.Hinge(), penalties.L1())
TABLES = {"seed": st.integers(0, 1000), "log_lam": st.floats(-1.5, 0), "correlation": st.floats(0, 0.95)}


def problem_of(objective, seed=0, log_lam=-1, correlation=0.5, weighted=False):
    X, y = table(seed, labels=objective.loss.margin, correlation=correlation)
    weights = 1.0 + np.arange(40) % 2 if weighted else None
    return theory.ConvexProblem(objective, X, y, 10**log_lam, sample_weight=weights)


def assert_under_bounds(methods, problem, **limit):
    comparison = theory.compare(methods, problem, seeds=20, **limit)
    for name, errors in comparison.suboptimality.items():
        bound = problem.guarantee(comparison.solvers[name])(comparison.iterations[name])
        assert np.isfinite(bound[-1]) and (errors <= bound + 1e-12).all() and errors.min() >= -1e-12, name


@settings(max_examples=6)
@given(**TABLES)
def test_on_a_smooth_loss_the_mean_error_stays_under_the_bound(seed, log_lam, correlation):
    problem = problem_of(SMOOTH, seed, log_lam, correlation)
    length = int(60 * problem.row_smoothness / problem.strong_convexity) + 10
    averaged = [solvers.SGD(average=True), solvers.SAGA(average=True)]
    assert_under_bounds([*averaged, solvers.SAGA(), solvers.CoordinateDescent()], problem, max_iter=600)
    assert_under_bounds([solvers.SVRG(inner_steps=length, average=True)], problem, max_iter=1)


@settings(max_examples=6)
@given(**TABLES, weighted=st.booleans())
def test_on_a_kinked_loss_the_error_stays_under_the_bound(seed, log_lam, correlation, weighted):
    methods = [kind(average=True) for kind in (solvers.Subgradient, solvers.ADMM, solvers.PrimalDual)]
    assert_under_bounds(methods, problem_of(KINKED, seed, log_lam - 1, correlation, weighted), max_iter=300)


@pytest.mark.slow
@settings(max_examples=10)
@given(**TABLES, weighted=st.booleans())
def test_the_bounds_hold_with_batches_schedules_and_a_loss_that_is_not_lipschitz(seed, log_lam, correlation, weighted):
    ridge = problem_of(jl.Objective(losses.Squared(), penalties.L2()), seed, log_lam, correlation, weighted)
    step = 0.1 / ridge.row_smoothness
    methods = [solvers.SGD(step, batch_size=4, average=True), solvers.SAGA(step, batch_size=4)]
    methods += [solvers.ADMM(average=True), solvers.PrimalDual(average=True), solvers.GradientDescent()]
    assert_under_bounds(methods, ridge, max_iter=1000, tol=0)
    sgd = solvers.SGD(optax.exponential_decay(0.1, 100, 0.5), batch_size=2, average=True)
    assert_under_bounds([sgd], problem_of(KINKED, seed, log_lam - 1, correlation, weighted), max_iter=1000)


@settings(max_examples=10)
@given(k=st.integers(1, 200), L=st.floats(0.01, 100), R=st.floats(0.01, 100))
def test_gradient_descent_attains_its_tight_bound(k, L, R):
    problem, solver = theory.worst_case_huber(k, L, R), solvers.GradientDescent()
    errors, counts = theory.compare([solver], problem, max_iter=k).suboptimality["GradientDescent"], np.arange(k + 1)
    assert_allclose([errors[k], problem.guarantee(solver)(k)], L * R**2 / (4 * k + 2))
    assert (errors <= problem.bounds.gradient_descent_tight(counts) * (1 + 1e-12)).all()


@pytest.mark.parametrize(
    ("solver", "needs"),
    [
        (solvers.SGD(), "average=True"),
        (solvers.SVRG(average=True), "inner_steps above"),
        (solvers.SAGA(5.0), "a step below"),
        (solvers.CoordinateDescent(order="cyclic"), "order='random'"),
        (solvers.GradientDescent(9.0), "at most 1 / L"),
        (solvers.Nesterov(), "restart=False"),
        (solvers.ProximalNewton(), "another method"),
    ],
)
def test_a_theorem_that_does_not_apply_says_what_it_needs(solver, needs):
    with pytest.raises(ValueError, match=needs):
        problem_of(SMOOTH).guarantee(solver)


def test_passes_seeds_bands_and_the_frame():
    methods = [solvers.SGD(average=True), solvers.SVRG(), solvers.SAGA(), solvers.CoordinateDescent()]
    comparison = theory.compare(
        [*methods, solvers.GradientDescent()], problem_of(SMOOTH), seeds=20, max_passes=60, tol=0
    )
    costs = {"SGD": (0, 1 / 40), "SVRG": (0, 5), "SAGA": (1, 1 / 40), "CoordinateDescent": (0.5, 1 / 6)}
    for name, (setup, each) in (costs | {"GradientDescent": (0, 1)}).items():
        k, runs = comparison.iterations[name], comparison.runs[name]
        assert_allclose(comparison.passes[name], setup + each * k)
        assert runs.shape == (20 if name in costs else 1, len(k)) and len(k) <= 1025 and len(np.unique(np.diff(k))) <= 2
        assert_allclose(runs.mean(axis=0), comparison.suboptimality[name])
    assert comparison.iterations["SGD"][-1] == 2400 and len(np.unique(comparison.runs["SGD"][:, -1])) == 20
    assert_allclose(comparison.to_frame().passes["SVRG"], 60)
    frame = comparison.to_frame(curves=True)
    assert len(frame) == sum(runs.size for runs in comparison.runs.values())
    assert frame.query("solver == 'SVRG'").bound.isna().all() and frame.query("solver == 'SAGA'").bound.notna().all()
    ax = comparison.plot(against="passes")
    assert len(ax.collections) == 4 and ax.lines[0].get_xdata()[-1] == pytest.approx(60)
    plt.close("all")


class Keyed(NamedTuple):
    x: jax.Array
    key: jax.Array


class HiddenKey(solvers.Solver):
    def init(self, problem, x):
        return Keyed(x, jax.random.key(0))

    def step(self, problem, state):
        key, draw = jax.random.split(state.key)
        return Keyed(state.x - 0.1 * problem.on_rows(problem.sample_rows(draw, 1)).grad(state.x), key)


def test_seeds_need_a_key_that_they_can_vary():
    with pytest.raises(ValueError, match="no key for seeds= to vary"):
        theory.compare([HiddenKey()], problem_of(SMOOTH), seeds=3)


class InInitAlone(solvers.Solver):
    def init(self, problem, x):
        return x - 0.1 * problem.grad(x)

    def step(self, problem, x):
        return 0.999 * x


def test_a_budget_of_passes_needs_steps_that_make_some():
    with pytest.raises(ValueError, match="give max_iter"):
        theory.compare([InInitAlone()], theory.worst_case_huber(3), max_passes=50)


def test_a_users_penalty_may_be_negative_and_several_outputs_are_strongly_convex():
    (X, y), custom = table(), penalties.Custom(absolute_sum, prox=soft_threshold, convex=True)
    with pytest.raises(ValueError, match="never to be negative"):
        theory.ConvexProblem(jl.Objective(losses.Huber(), custom), X, y, 0.1).guarantee(
            solvers.Subgradient(average=True)
        )
    one, two = (
        theory.ConvexProblem(jl.Objective(losses.Squared(), penalties.L2()), X, targets, 0.1)
        for targets in (y, np.c_[y, -y])
    )
    assert one.strong_convexity == two.strong_convexity > 0
