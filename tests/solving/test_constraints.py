import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import Status, penalties
from tests.marks import UNCONVERGED

pytestmark = pytest.mark.usefixtures("x64")


def quadratic(x, P, q, *_):
    return x @ P @ x / 2 + q @ x


def planes(x, P, q, A, b, G, h):
    return A @ x - b


def half_spaces(x, P, q, A, b, G, h):
    return G @ x - h


@given(st.integers(0, 10_000), st.floats(-4, 4), st.floats(-3, 3))
def test_quadratic_programs_agree_with_cvxpy_in_any_units(seed, log_objective, log_constraints):
    rng = np.random.default_rng(seed)
    root, q, A, G, inside = (rng.standard_normal(shape) for shape in ((8, 6), 6, (2, 6), (5, 6), 6))
    P, b, h, x = root.T @ root, A @ inside, G @ inside + rng.uniform(0.1, 1, 5), cp.Variable(6)
    constraints = [A @ x == b, G @ x <= h]
    cp.Problem(cp.Minimize(cp.quad_form(x, P) / 2 + q @ x), constraints).solve(solver="CLARABEL", tol_gap_rel=1e-11)

    f, c = 10**log_objective, 10**log_constraints
    args = f * P, f * q, c * A, c * b, G / c, h / c
    solution = jl.minimize(quadratic, np.zeros(6), args=args, eq=planes, ineq=half_spaces, tol=1e-8)
    assert solution.converged
    assert_allclose(solution.x, x.value, atol=1e-4)
    assert_allclose(solution.multipliers.eq * c / f, constraints[0].dual_value, atol=1e-3, rtol=1e-3)
    assert_allclose(solution.multipliers.ineq / c / f, constraints[1].dual_value, atol=1e-3, rtol=1e-3)


def test_hock_and_schittkowskis_problem_71():
    solution = jl.minimize(
        lambda x: x[0] * x[3] * x[:3].sum() + x[2],
        np.array([1.0, 5.0, 5.0, 1.0]),
        eq=lambda x: x @ x - 40,
        ineq=lambda x: 25 - x.prod(),
        penalty=penalties.Box(1, 5),
    )
    assert solution.converged
    assert_allclose(solution.x, [1, 4.7429994, 3.8211503, 1.3794082], atol=1e-4)
    assert_allclose(solution.multipliers, [0.1614686, 0.5522937], atol=1e-4)


def test_vmap_tells_slack_tight_and_infeasible_apart():
    def nearest(edge):
        limits = {"disc": lambda p: p["u"] ** 2 + p["v"] ** 2 - 4, "edge": lambda p: edge - p["u"]}
        return jl.minimize(lambda p: p["u"] ** 2 + (p["v"] - 1) ** 2, {"u": 3.0, "v": 3.0}, ineq=limits)

    found = jax.jit(jax.vmap(nearest))(np.array([-1.0, 1.0, 2.5]))
    assert found.status.tolist() == [0, 0, Status.INFEASIBLE] and found.multipliers.eq is None
    assert_allclose(found.x["u"][:2], [0, 1], atol=1e-5)
    assert_allclose(found.multipliers.ineq["edge"], [0, 2, np.nan], atol=1e-4)


def test_maximum_entropy_on_more_numbers_than_newtons_method_takes():
    energy = np.linspace(0, 3, 600)
    solution = jl.minimize(
        lambda p: jnp.sum(p * jnp.log(p)), np.ones(600), eq=[lambda p: p.mean() - 1, lambda p: (p * energy).mean() - 1]
    )
    gibbs = np.exp(-solution.multipliers.eq[1] / 600 * energy)
    assert solution.converged
    assert_allclose(solution.x, gibbs / gibbs.mean(), rtol=1e-4)


@UNCONVERGED
def test_a_large_coordinate_hides_no_violation():
    problem = {"fn": lambda x: (x[0] - 1e6) ** 2 + x[1] ** 2, "ineq": lambda x: jnp.array([1 - x[1], x[1] - 0.5])}
    assert jl.minimize(x0=np.zeros(2), **problem).status == Status.INFEASIBLE
    assert not jl.theory.Lagrangian(**problem).kkt(np.array([1e6, 0.75]), (None, np.zeros(2))).satisfied


def test_a_distant_feasible_point_is_found():
    solution = jl.minimize(lambda x: x @ x, np.zeros(2), eq=lambda x: jnp.array([x[0] - 1, x[0] + 1e-5 * x[1] - 2]))
    assert solution.converged
    assert_allclose(solution.x, [1, 1e5], rtol=1e-5)


def test_a_large_gradient_hides_no_other():
    solution = jl.minimize(lambda x: 1e7 * x[0] + x[1], np.array([1.0, 5.0]), ineq=lambda x: -x)
    assert solution.converged and abs(solution.value) < 1e-3


def test_a_comparison_is_not_a_constraint():
    with pytest.raises(ValueError, match="not a comparison"):
        jl.minimize(lambda x: x**2, 1.0, ineq=lambda x: x >= 1)
