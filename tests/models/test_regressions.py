"""Nonlinear regressions: hard ones from NIST's Statistical Reference Datasets, and common ones from poor starts."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn.api.minimize import function_problem
from jaxlearn.problems.certificates.decrement import relative_decrement

# The curve, x, y, the starts, and the certified parameters.
PROBLEMS = {
    "BoxBOD": (
        lambda b, x: b[0] * (1 - jnp.exp(-b[1] * x[0])),
        [1, 2, 3, 5, 7, 10],
        [109, 149, 149, 191, 213, 224],
        [[1, 1], [100, 0.75]],
        [2.1380940889e02, 5.4723748542e-01],
    ),
    "MGH10": (
        lambda b, x: b[0] * jnp.exp(b[1] / (x[0] + b[2])),
        range(50, 130, 5),
        [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872],
        [[2, 400000, 25000], [0.02, 4000, 250]],
        [5.6096364710e-03, 6.1813463463e03, 3.4522363462e02],
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_certified_parameters_are_found_in_any_units(name):
    curve, x, y, starts, certified = PROBLEMS[name]

    def in_units(b, row):  # each row carries the units, so that all fits share a program
        return row[-1] * curve(b * row[1:-1], row)

    rng = np.random.default_rng(0)
    for start in starts:
        for units in np.ones(len(start) + 1), 10.0 ** rng.integers(-6, 7, len(start) + 1):
            X = np.c_[list(x), np.tile(units, (len(y), 1))]
            objective = jl.Objective(jl.losses.Squared(), model=jl.Model(in_units, start / units[:-1]), intercept=False)
            fit = jl.solve(objective, X, units[-1] * np.array(y))
            assert fit.converged
            assert_allclose(fit.model.params * units[:-1], certified, rtol=1e-5)


def saturation(b, x):
    return b[0] * (1 - jnp.exp(-b[1] * x[0]))


def decay(b, x):
    return b[0] * jnp.exp(-b[1] * x[0]) + b[2]


def logistic(b, x):
    return b[0] / (1 + jnp.exp(b[2] - b[1] * x[0]))


def gompertz(b, x):
    return b[0] * jnp.exp(-b[2] * jnp.exp(-b[1] * x[0]))


def sample(curve, truth, span):
    X = np.linspace(0.1, 1, 30)[:, None] * span
    return X, np.asarray(curve(truth, X.T)) + np.random.default_rng(0).standard_normal(30)


def fit_curve(curve, start, X, y, intercept=False):
    return jl.solve(jl.Objective(jl.losses.Squared(), model=jl.Model(curve, start), intercept=intercept), X, y)


@pytest.mark.parametrize(
    ("curve", "truth", "span"),
    [(saturation, [200, 0.04], 100), (decay, [50, 0.4, 10], 10), (logistic, [100, 0.1, 5], 100)],
)
def test_a_start_of_ones_does_not_leap_onto_a_plateau(curve, truth, span, x64):
    X, y = sample(curve, truth, span)
    best = least_squares(lambda b: curve(b, X.T) - y, truth).x
    assert_allclose(fit_curve(curve, np.ones(len(truth)), X, y).model.params, best, rtol=1e-4)


def test_a_fit_that_has_run_off_along_a_valley_warns():
    X, y = sample(decay, [50, 0.4, 10], 10)
    with pytest.warns(ConvergenceWarning, match=r"do not determine params\[0\].*params\[2\]"):
        fit_curve(decay, np.array([-100, -0.02, 130]), X, y)
    assert fit_curve(decay, np.array([40, 0.5, 5]), X, y, intercept=True).converged  # a redundant level is harmless


def test_a_fit_on_a_plateau_never_passes_in_silence():
    X, y = sample(logistic, [100, 0.1, 5], 100)
    with pytest.warns(ConvergenceWarning):
        fit_curve(logistic, np.array([55, 4.5, -33]), X, y)


def test_a_coordinate_far_below_its_start_does_not_hide_the_others(x64):
    X, y = sample(gompertz, [80, 5, 4], 1)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        assert not fit_curve(gompertz, np.ones(3), X, y).converged  # its first parameter falls to 1e-91
    problem, x0 = function_problem(lambda b: jnp.mean((gompertz(b, X.T) - y) ** 2), np.ones(3), (), None)
    assert relative_decrement(problem, jnp.array([3e-91, -0.00626, -211.88]), x0, jnp.array(1e-6)) > 0.1
