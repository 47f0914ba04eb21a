"""Hard nonlinear regressions from NIST's Statistical Reference Datasets, from both of their starts."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl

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
