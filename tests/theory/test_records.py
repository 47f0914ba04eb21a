"""Any quantity of a solver's state, and bounds of the user's own."""

import math
import pickle
from typing import NamedTuple

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers, theory
from tests.marks import UNCONVERGED
from tests.oracles import table

HALVING = solvers.GradientDescent(0.5)  # on the parabola, x_k = 2^-k
LASSO = jl.Objective(losses.Squared(), penalties.L1())


@pytest.fixture(scope="module")
def parabola():
    return theory.ConvexProblem.of_function(lambda x: x**2 / 2, 1.0, smoothness=1.0)


class Noisy(NamedTuple):
    x: jax.Array
    key: jax.Array


class Jitter(solvers.Solver):
    """After a step on the parabola, the mean error is exactly 1 / 2."""

    key: jax.Array

    def init(self, problem, x):
        return Noisy(x, self.key)

    def step(self, problem, state):
        key, draw = jax.random.split(state.key)
        return Noisy(state.x - problem.grad(state.x) + jax.random.normal(draw, (1,)), key)


class Centred(solvers.GradientDescent):
    centred = True


@UNCONVERGED
@pytest.mark.parametrize("solver", [solvers.GradientDescent(), Centred()], ids=["as written", "centred"])
def test_named_quantities_are_those_of_the_problem_as_written(solver):
    (X, y), lam = table(), 0.3
    problem = theory.ConvexProblem(LASSO, X + 1, y, lam)
    names = ["distance", "gradient_norm", "support_size"]
    records = theory.compare({"it": solver}, problem, max_iter=20, record=names).records
    coef, intercept = jl.solve(LASSO, X + 1, y, lam, solver=solver, max_iter=20, trace=lambda p: p).trace.recorded
    residuals = coef @ (X + 1).T + intercept[:, None] - y
    grad = residuals @ (X + 1) / len(y)
    smallest = np.c_[np.where(coef != 0, grad + lam * np.sign(coef), np.maximum(abs(grad) - lam, 0)), residuals.mean(1)]
    away = np.c_[coef - problem.optimum.coef, intercept - problem.optimum.intercept]
    assert_allclose(records["distance"]["it"], np.linalg.norm(away, axis=1))
    assert_allclose(records["gradient_norm"]["it"], np.linalg.norm(smallest, axis=1))
    assert_array_equal(records["support_size"]["it"], np.count_nonzero(coef, axis=1))


@pytest.mark.slow
def test_a_dual_solvers_distance_is_that_of_its_coefficients():
    X, y = table(labels=True)
    svm = jl.Objective(losses.Hinge(), penalties.L2(weights=np.arange(1.0, 7)))
    problem = theory.ConvexProblem(svm, X + 2, y, 0.1)
    result = theory.compare({"it": solvers.ProjectedDualAscent()}, problem, max_iter=5000, record="distance")
    assert result.records["distance"]["it"][-1] < 1e-4 * problem.distance
    with pytest.raises(ValueError, match="no gradient_norm"):
        theory.compare([solvers.ProjectedDualAscent()], problem, record="gradient_norm")


def test_functions_of_the_state_are_recorded_framed_and_plotted(parabola):
    record = {"t": lambda state: state.t, "pair": lambda state: (state.x[0], state.step_size), "far": "distance"}
    methods = {"plain": HALVING, "fast": solvers.Nesterov(0.5, restart=False)}
    result = theory.compare(methods, parabola, max_iter=7, trace_every=3, record=record)
    x = 0.5 ** np.array([0, 3, 6, 7])
    assert list(result.records) == ["suboptimality", *record] and list(result.records["t"]) == ["fast"]
    assert_allclose(result.records["pair"]["plain"], np.c_[x, 0 * x + 0.5])
    assert_array_equal(result.records["suboptimality"]["fast"], result.suboptimality["fast"])

    assert result.to_frame().t.isna().tolist() == [True, False] and np.isclose(result.to_frame().far["plain"], x[-1])
    assert_allclose(result.to_frame(curves=True, quantity="pair").query("solver == 'plain'")["pair[0]"], x)
    assert_allclose(result.plot(quantity="far").lines[0].get_ydata(), x)
    assert [result.plot(quantity=label).get_yscale() for label in ("far", "t")] == ["log", "linear"]
    assert len(result.plot(quantity="pair", against="passes").lines) == 4
    with pytest.raises(ValueError, match="record="):
        result.plot(quantity="distance")
    plt.close("all")


def test_records_are_thinned_with_the_values_and_kept_for_each_seed(parabola):
    record = {"x": lambda state: state.x[0]}
    result = theory.compare({"it": Jitter(jax.random.key(0))}, parabola, max_passes=3000, seeds=3, record=record)
    assert result.iterations["it"][1] == 4
    assert_allclose(result.quantity_runs["x"]["it"] ** 2 / 2, result.runs["it"], atol=1e-15)
    assert_allclose(result.records["x"]["it"], result.quantity_runs["x"]["it"].mean(axis=0))


@UNCONVERGED
def test_a_changed_global_is_read_again(parabola):
    def of_state(state):
        return factor * state.x[0]

    def of_iterate(x):
        return factor * x

    for factor in 2.0, 3.0:
        assert theory.compare({"it": HALVING}, parabola, record={"q": of_state}).records["q"]["it"][0] == factor
        assert jl.minimize(jnp.square, 1.0, solver=HALVING, max_iter=1, trace=of_iterate).trace.recorded[0] == factor


@UNCONVERGED
@pytest.mark.parametrize("entry", ["solve", "traced solve", "minimize"])
def test_a_trace_of_two_arguments_sees_the_state(entry):
    X, y = table()
    options = {"solver": solvers.GradientDescent(lambda k: 0.1 / (k + 1)), "max_iter": 3}

    def traced(trace):
        if entry == "minimize":
            return jl.minimize(lambda x: x**2, 1.0, trace=trace, **options).trace.recorded
        solve = lambda X: jl.solve(LASSO, X, y, 0.1, trace=trace, **options).trace.recorded  # noqa: E731
        return (jax.jit(solve) if entry == "traced solve" else solve)(X)

    assert_allclose(traced(lambda p, state: state.step_size), [0.1, 0.1, 0.05, 0.1 / 3], rtol=1e-6)
    assert_allclose(traced(lambda p, optional=2.0: optional), 2)


def test_a_bound_fails_where_it_is_first_exceeded_beyond_rounding(parabola):
    bounds = {
        "tight": lambda k: 0.25**k / 2,
        "too fast": lambda k: 2 * 0.2**k,  # below 0.25^k / 2 from k = 7 on
        "divides": lambda k: 1 / k,
        "divides later": lambda k: 1 / abs(k - 1),
        "takes a log": lambda k: (1 + math.log(k)) / k,
        "in JAX": lambda k: jnp.exp(k * jnp.log(0.25)) / 2,
        "from the start": lambda k: 0.49,
        ("tight", "distance"): lambda k: 2**-k,
        ("too fast", "gradient_norm"): lambda k: 0.5**k * (1 - 1e-6 * (k > 3)),
    }
    result = theory.compare([HALVING], parabola, bounds=bounds)
    failing = {"too fast": 7, "from the start": 0, ("too fast", "gradient_norm"): 4}
    assert result.first_violation == dict.fromkeys(bounds) | failing
    assert "'too fast' on f - f* fails at k = 7" in repr(result) and "'tight' on distance holds" in repr(result)
    drawn = {line.get_label(): line for line in result.plot().lines}
    assert drawn["bound: too fast"].get_color() == drawn["GradientDescent"].get_color()
    assert np.flatnonzero(drawn["bound: too fast"].get_markevery()).tolist() == [7]
    assert_allclose(result.to_frame(curves=True, quantity="distance").bound[:3], [1, 0.5, 0.25])
    plt.close("all")


def test_a_true_linear_rate_holds_down_to_the_limit_of_the_precision():
    problem = theory.ConvexProblem(jl.Objective(losses.Squared(), penalties.L2()), *table(), 0.1)
    rate, L, R = 1 - problem.strong_convexity / problem.smoothness, problem.smoothness, problem.distance
    bounds = {
        "it": problem.bounds.gradient_descent_linear,
        ("it", "distance"): lambda k: R * rate**k,
        ("it", "gradient_norm"): lambda k: L * R * rate**k,
    }
    result = theory.compare({"it": solvers.GradientDescent()}, problem, tol=0, bounds=bounds)
    assert result.first_violation == dict.fromkeys(bounds)


def test_a_run_that_overflows_breaks_its_bound(parabola):
    result = theory.compare({"it": solvers.GradientDescent(1e200)}, parabola, bounds={"it": lambda k: 1e300})
    assert result.first_violation == {"it": 1}


@pytest.mark.parametrize("seed", range(3))
def test_a_random_solver_is_judged_by_its_mean_and_standard_error(parabola, seed):
    methods = {"noisy": Jitter(jax.random.key(seed)), "other": Jitter(jax.random.key(9))}
    result = theory.compare(methods, parabola, max_iter=100, bounds={"noisy": lambda k: 0.5})
    assert result.first_violation == {"noisy": None} and (result.suboptimality["noisy"] > 0.6).any()
    assert [len(runs) for runs in result.runs.values()] == [20, 1]
    result = theory.compare(methods, parabola, max_iter=100, seeds=400, bounds={"noisy": lambda k: 0.3 + (k < 5)})
    assert result.first_violation == {"noisy": 5}


class Lottery(Jitter):
    """Each step multiplies x by `rare` with the chance `chance`, and otherwise keeps it."""

    chance: float
    rare: float

    def step(self, problem, state):
        key, draw = jax.random.split(state.key)
        return Noisy(state.x * jnp.where(jax.random.bernoulli(draw, self.chance), self.rare, 1), key)


def test_rare_outcomes_neither_refute_a_true_bound_nor_hide_a_blow_up(parabola):
    def judged(seed, rare, bound):
        return theory.compare([Lottery(jax.random.key(seed), 0.01, rare)], parabola, max_iter=10, bounds={"it": bound})

    exact = [judged(seed, 0.0, lambda k: 0.99**k / 2) for seed in range(10)]
    assert all(result.first_violation == {"it": None} for result in exact) and "undecided" in repr(exact[0])
    blown_up = judged(0, 1e6, lambda k: 1.0)
    assert blown_up.first_violation["it"] == (blown_up.suboptimality["Lottery"] > 1).argmax() > 0


def test_a_false_rate_fails_also_at_tiny_errors(parabola):
    result = theory.compare([HALVING], parabola, tol=0, max_iter=70, bounds={"it": lambda k: 1e3 * 0.2**k})
    assert result.first_violation == {"it": 35}


def test_a_lyapunov_function_can_use_the_value_and_the_minimizer():
    (X, y), lam = table(), 0.3
    problem = theory.ConvexProblem(LASSO, X + 1, y, lam)
    record = {"error": lambda s: problem.value(s.x) - problem.minimum, "away": lambda s: s.x - problem.minimizer}
    records = theory.compare({"it": solvers.GradientDescent()}, problem, max_iter=20, record=record).records
    assert_allclose(records["error"]["it"], records["suboptimality"]["it"])
    assert_allclose(records["away"]["it"][0], -np.append(problem.optimum.coef, problem.optimum.intercept))
    assert_allclose(problem.value([np.zeros(7), problem.minimizer]), [y @ y / 80, problem.minimum], rtol=1e-12)


def test_mistakes_are_named(parabola):
    methods = {"a": HALVING, "b": solvers.Nesterov(0.5)}
    for options, error, cause in [
        ({"record": "speed"}, ValueError, "'speed' is not among"),
        ({"record": lambda state: state.x}, TypeError, "a dict that labels"),
        ({"record": {"seconds": "distance"}}, ValueError, "another label"),
        ({"record": {"q": lambda state: state.typo}}, AttributeError, "no solver's state.*typo"),
        ({"record": {"q": lambda state: {"x": state.x}}}, TypeError, "a number or an array"),
        ({"bounds": {"c": lambda k: 1}}, ValueError, "the solvers are 'a', 'b'"),
        ({"bounds": {"a": 1.0}}, TypeError, "function of k"),
        ({"bounds": {"a": lambda k: np.sqrt(2.0 - k)}}, ValueError, "NaN at k = 3"),
        ({"bounds": {("a", "t"): lambda k: 1}, "record": {"t": lambda s: s.t}}, ValueError, "nothing to hold"),
        ({"bounds": {("a", "x"): lambda k: 1}, "record": {"x": lambda s: jnp.tile(s.x, 2)}}, ValueError, "one number"),
    ]:
        with pytest.raises(error, match=cause):
            theory.compare(methods, parabola, **options)


def test_a_pickle_keeps_the_verdicts_and_an_older_one_opens():
    result = theory.compare([HALVING], theory.worst_case_huber(3), record="distance", bounds={"mine": lambda k: 0.01})
    assert pickle.loads(pickle.dumps(result)).first_violation == {"mine": 0}
    del vars(result)["verdicts"], vars(result)["quantity_runs"]
    older = pickle.loads(pickle.dumps(result))
    assert older.first_violation == {} and list(older.records) == ["suboptimality"] and "passes" in repr(older)
