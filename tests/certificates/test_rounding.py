"""Certificates where rounding, outliers or dependent columns could make a poor fit look converged."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests.oracles import table
from tests.random_problems import Draw, Family, Problem

X, Y = table(0, 60, 6)


@pytest.mark.parametrize(
    ("family", "quirks", "lam"),
    [
        (Family("solve in float32", "pinball", "lasso"), ("level", "means"), 0.01),
        (Family("solve in float32", "absolute", "ridge", (20, 30)), ("level", "means"), 0.01),
        (Family("solve in float32", "custom", "kernel", (20, 30)), ("level",), 1e-6),
    ],
    ids=str,
)
def test_a_precision_that_cannot_deliver_says_so(family, quirks, lam):
    assert not Problem(family, Draw(4, frozenset(quirks), lam, None)).judge()


@pytest.mark.parametrize("loss", [losses.Huber(0.7), losses.Absolute()], ids=lambda loss: type(loss).__name__)
@pytest.mark.parametrize("penalty", [penalties.L1(), penalties.L2()], ids=lambda penalty: type(penalty).__name__)
def test_the_size_of_an_outlier_does_not_change_a_robust_fit(loss, penalty):
    near, far = (jl.path(jl.Objective(loss, penalty), X, np.r_[size, Y[1:]], [0.05])[0] for size in (30, 1e8))
    assert near.converged and far.converged
    assert_allclose(far.coef, near.coef, atol=3e-3)


def test_nearly_dependent_columns_hide_nothing_without_a_penalty():
    """The labels follow the small difference of two columns."""
    hidden, y = np.c_[X[:, 1:], X[:, 1] + 1e-4 * X[:, 0]].astype(np.float32), np.sign(Y - np.median(Y))
    objective = jl.Objective(losses.Logistic())
    exact, rough = jl.path(objective, hidden, y, [0.0])[0], jax.jit(lambda X: jl.solve(objective, X, y))(hidden)
    assert exact.converged and exact.value == pytest.approx(jl.path(objective, X, y, [0.0]).value[0], rel=1e-2)
    assert not rough.converged or rough.value < 1.01 * exact.value


@pytest.mark.slow
@pytest.mark.parametrize(
    "penalty", [penalties.SLOPE(), penalties.FusedLasso()], ids=lambda penalty: type(penalty).__name__
)
def test_structured_penalties_converge_on_columns_of_unequal_scales(penalty):
    wide, y = table(1, 24, 40)
    scaled = wide * 10 ** np.random.default_rng(0).uniform(-3, 4, 40)
    assert jl.path(jl.Objective(losses.Squared(), penalty), scaled, y, [1.0, 0.01]).converged.all()


def test_a_kernels_intercept_is_found_past_an_overflow():
    objective = jl.Objective(losses.Poisson(), penalties.L2(), kernel=jl.kernels.RBF(0.1))
    assert jl.path(objective, X, np.round(1e4 * np.exp(Y / 3)), [0.1]).converged.all()
