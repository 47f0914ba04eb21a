import pickle

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

from experiments.benchmarks.worst_cases import constant, exact_worst_case, optimized_gradient, thetas
from jaxlearn import solvers, theory
from jaxlearn.theory.splines import Candidate, spline_value


def assert_attains(worst, exact):
    assert 0.99 * exact <= worst.error <= exact * (1 + 1e-5)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_every_candidate_is_in_the_class_with_its_minimum_at_zero(dimension, x64):
    rng, (L, m) = np.random.default_rng(dimension), (7.0, 0.5)

    def measured(candidate, x, y):
        spline, start = candidate.realized(2.0)
        at = jax.value_and_grad(lambda x: spline_value(x, spline, L, m))
        (fx, gx), (fy, _) = at(x), at(y)
        return (fy - fx - gx @ (y - x)) / ((y - x) @ (y - x) / 2), jnp.linalg.norm(start), at(0 * x)

    x, y = rng.standard_normal((2, 500, dimension)) * np.geomspace(1e-3, 10, 500)[:, None]
    curvatures, distances, at_zero = jax.jit(jax.vmap(measured))(Candidate.draw(rng, 500, dimension, 5), x, y)
    assert m - 1e-6 <= curvatures.min() < m + 0.5 and L - 0.5 < curvatures.max() <= L + 1e-6
    assert_allclose(distances, 2)
    assert not at_zero[0].any() and not at_zero[1].any()


@pytest.mark.parametrize("n_steps", [1, 4, 16])
def test_gradient_descent_has_its_known_worst_cases(n_steps):
    L, R = 3.0, 0.2
    for step in np.array([0.1, 1, 1.5, 1.8, 1.95, 2]) / L:
        worst = theory.find_worst_case(solvers.GradientDescent(step), n_steps, L, distance=R, dimensions=[1])
        assert_attains(worst, L * R**2 * max(1 / (4 * n_steps * L * step + 2), (1 - L * step) ** (2 * n_steps) / 2))


@pytest.mark.slow
def test_accelerated_methods_have_their_published_worst_cases():
    # Taylor, Hendrickx and Glineur (2017), table 2 for Nesterov's primary sequence; Kim and Fessler (2016).
    for n_steps, divisor in {1: 6.0, 2: 10.0, 5: 28.66, 10: 81.07}.items():
        worst = theory.find_worst_case(solvers.Nesterov(restart=False), n_steps, dimensions=[1])
        assert_allclose(1 / worst.error, divisor, rtol=1e-3)
    for n_steps in 1, 5, 16, 50:
        worst = theory.find_worst_case(optimized_gradient(n_steps), n_steps, dimensions=[1])
        assert_attains(worst, 1 / (2 * thetas(n_steps, 8)[-1] ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["suboptimality", "gradient_norm", "distance"])
def test_each_metric_agrees_with_pepit_and_with_compare(metric):
    for solver, m in (constant(1.5), 0.1), (optimized_gradient(5), 0.0), (constant(1.0), 0.02):
        worst = theory.find_worst_case(solver, 5, strong_convexity=m, metric=metric, dimensions=[1])
        assert_attains(worst, exact_worst_case(solver, 5, m, metric))
    result = theory.compare({"it": solver}, worst, max_iter=5, record=metric)
    assert_allclose(result.records[metric]["it"][5], worst.error, rtol=1e-12)


@pytest.mark.slow
def test_two_dimensions_are_reported_only_if_they_are_worse():
    heavy_ball = constant(1.0, 0.6)
    on_a_line, worst = (theory.find_worst_case(heavy_ball, 7, dimensions=sizes) for sizes in ([1], [1, 2]))
    assert 1.05 * on_a_line.error < worst.error <= exact_worst_case(heavy_ball, 7, 0.0, "suboptimality")
    assert worst.iterates.shape == (8, 2) and "2 dimensions" in repr(worst) and worst.plot().collections
    assert theory.find_worst_case(constant(1.0), 7).iterates.shape == (8, 1)
    plt.close("all")


@pytest.mark.slow
def test_polyaks_heavy_ball_fails_to_converge():
    polyak = constant(1 / 9, 4 / 9)
    found = [theory.find_worst_case(polyak, 50, 25.0, 1.0, dimensions=[1], seed=seed) for seed in range(4)]
    assert min(worst.error for worst in found) > 25 / 2  # the most that it can be at the start
    # The search looks no further than n_steps, and now and then a cycle breaks up later. The worst one lasts.
    result = theory.compare([polyak, solvers.GradientDescent()], max(found, key=lambda worst: worst.error))
    assert result.suboptimality["Momentum"][-10:].max() > 25 / 2
    assert result.reached == {"Momentum": False, "GradientDescent": True}


@pytest.mark.slow
def test_it_differentiates_through_a_line_search():
    solver = solvers.GradientDescent("backtracking")
    worst = theory.find_worst_case(solver, 3, dimensions=[1])
    on_huber = theory.compare({"it": solver}, theory.worst_case_huber(3), max_iter=3).suboptimality["it"][-1]
    assert worst.error > max(on_huber, 0.01)
    assert_allclose(theory.compare({"it": solver}, worst, max_iter=3).suboptimality["it"][3], worst.error)


def test_the_result_is_a_problem_that_prints_plots_and_pickles():
    worst = pickle.loads(pickle.dumps(theory.find_worst_case(solvers.GradientDescent(0.25), 4, 4.0, dimensions=[1])))
    assert (worst.smoothness, worst.strong_convexity, worst.minimum) == (4, 0, 0) and np.isclose(worst.distance, 1)
    assert isinstance(worst, theory.ConvexProblem) and "lower bound" in repr(worst)
    assert_attains(worst, worst.guarantee(solvers.GradientDescent())(4))
    assert_allclose(worst.plot().lines[1].get_ydata()[[0, -1]], [worst.bounds.initial, worst.error])
    plt.close("all")


def test_bad_input_is_refused():
    for options, cause in [
        ({"n_steps": 0}, "n_steps"),
        ({"strong_convexity": 2.0}, "at most smoothness"),
        ({"smoothness": np.inf}, "smoothness"),
        ({"metric": "value"}, "metric must be"),
        ({"dimensions": [0]}, "dimension"),
        ({"solver": solvers.SGD()}, "needs a table"),
        ({"solver": solvers.GradientDescent(1e12), "n_steps": 16, "dimensions": [1]}, "overflows or gives NaN"),
        ({"solver": solvers.GradientDescent(1e300), "dimensions": [1]}, "overflows or gives NaN"),
    ]:
        with pytest.raises(ValueError, match=cause):
            theory.find_worst_case(**{"solver": solvers.GradientDescent(), "n_steps": 5} | options)
