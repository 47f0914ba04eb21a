import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import losses
from jaxlearn.penalties import L1, L2, Box, ElasticNet
from tests.oracles import GROUPS, PENALTIES, WITHOUT_GAP, P, table

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("name", sorted(set(PENALTIES) - WITHOUT_GAP - {"groups_and_l2"}))
@settings(max_examples=8)
@given(seed=st.integers(0, 999), step=st.floats(0.1, 3), lam=st.sampled_from([0.0, 0.2, 1.5]))
def test_prox_and_value_match_their_definitions(name, seed, step, lam):
    penalty, point, v = PENALTIES[name].ours, np.random.default_rng(seed).standard_normal(P), cp.Variable(P)
    term, constraints = PENALTIES[name].cvx(v)
    objective = lam * term + cp.sum_squares(v - point) / (2 * step)
    minimum = cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL")
    found = penalty.prox(jnp.asarray(point), step, lam)
    assert_allclose(found, v.value, atol=5e-4)
    assert float(penalty.value(found, lam) + np.sum((found - point) ** 2) / (2 * step)) == pytest.approx(
        minimum, abs=1e-6
    )


def test_algebra():
    w = jnp.array([1.0, -2.0])
    assert (2 * (L1() + 3 * L2()))(w) == 21
    assert (np.float64(0.5) * L1())(w) == (L1() * 0.5)(w) == 1.5
    assert sum([L1(), L1()])(w) == 6
    assert (jnp.sum + L1())(w) == 2
    assert ElasticNet(0.25, [2, 0])(w) == 2 * (0.25 + 0.75 / 2)


def test_a_box_holds_at_any_factor_and_lam():
    assert (0 * Box(0, 1)).value(jnp.array([2.0]), 0.0) == np.inf
    assert (0 * Box(0, 1)).prox(jnp.array([2.0]), 1.0, 0.0) == 1


def test_a_list_of_bounds_may_leave_some_out():
    assert Box([0, None]).prox(-jnp.ones(2), 1.0, 1.0).tolist() == [0, -1]


def test_a_built_in_formula_cannot_be_overridden():
    class Doubled(L1):
        def __call__(self, w):
            return 2 * super().__call__(w)

    with pytest.raises(TypeError, match="would ignore"):
        Doubled()


def test_weights_are_copied():
    weights = np.ones(2)
    penalty = L1(weights)
    weights[:] = 5
    assert penalty(jnp.ones(2)) == 2


@pytest.mark.parametrize("penalty", [GROUPS + L1(), GROUPS + Box(0), GROUPS + GROUPS])
@pytest.mark.parametrize("fit", [jl.solve, jl.path])
def test_a_chosen_solver_refuses_a_sum_without_an_exact_prox(penalty, fit):
    with pytest.raises(ValueError, match="no exact prox"):
        fit(jl.Objective(losses.Squared(), penalty), *table(), 0.1, solver=jl.solvers.Nesterov())


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: L1([1, -1]), "weights must be finite and not negative"),
        (lambda: L2([np.nan]), "weights must be finite"),
        (lambda: ElasticNet(1.5), "l1_ratio must be between 0 and 1"),
        (lambda: Box(1, 0), "the box is empty"),
        (lambda: Box([0, 0], [1, 1, 1]), "lower has shape"),
        (lambda: L1({"a": 0})(jnp.ones(3)), "one number per feature"),
        (lambda: Box(np.nan), "lower must be"),
        (lambda: -1 * L1(), "factor must be finite and not negative"),
        (lambda: L1([1, 2])(jnp.ones(3)), r"have shape \(2,\), but the coefficients have shape \(3,\)"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
