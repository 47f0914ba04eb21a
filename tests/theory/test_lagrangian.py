import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.theory import Lagrangian, Multipliers

pytestmark = pytest.mark.usefixtures("x64")

A, b = np.array([[1.0, 1.0, 0.0]]), np.array([2.0])
G, h = np.array([[1.0, 0.0, 1.0], [0.0, 1.0, 0.0]]), np.array([-1.0, 5.0])
PROBLEM = {"fn": lambda x: x @ x / 2, "eq": lambda x: A @ x - b, "ineq": lambda x: G @ x - h}


def test_the_dual_function_has_its_closed_form_and_lies_below_the_minimum():
    lagrangian, solution = Lagrangian(**PROBLEM), jl.minimize(x0=np.zeros(3), **PROBLEM)
    rng = np.random.default_rng(0)
    nu, mu = rng.standard_normal((30, 1)), rng.uniform(-0.2, 2, (30, 2))
    duals = jax.vmap(lambda multipliers: lagrangian.dual(multipliers, np.zeros(3)))(Multipliers(nu, mu))
    wanted = -((nu @ A + mu @ G) ** 2).sum(axis=1) / 2 - nu @ b - mu @ h
    assert_allclose(duals, np.where((mu >= 0).all(axis=1), wanted, -np.inf), atol=1e-8)
    assert_allclose(lagrangian(-(nu @ A + mu @ G)[0], (nu[0], mu[0])), wanted[0])
    assert (duals < solution.value).all() and abs(lagrangian.gap(solution.x, solution.multipliers)) < 1e-5


def test_the_report_names_the_condition_that_fails():
    lagrangian, x = Lagrangian(**PROBLEM), np.array([1 / 3, 5 / 3, -4 / 3])
    nu, mu = np.array([-5 / 3]), np.array([4 / 3, 0])
    report = lagrangian.kkt(x, (nu, mu))
    assert report.satisfied and report.active.tolist() == [True, False]
    for point, multipliers, failing in [
        (x, (nu + 1, mu), {"stationarity"}),
        (np.zeros(3), (0 * nu, 0 * mu), {"primal_feasibility"}),
        (np.array([-3.0, 5.0, 2.0]), (nu * 0 + 1, np.array([-2.0, -6.0])), {"dual_feasibility", "stationarity"}),
        (np.array([0.0, 2.0, -2.0]), (nu * 0 - 2, np.array([2.0, 0.0])), {"complementary_slackness"}),
    ]:
        report = lagrangian.kkt(point, multipliers)
        assert {name for name, holds in report.holds.items() if not holds} == failing and not report.satisfied
    assert report.products.tolist() == [-2, 0] and report.complementary_slackness == 2


def test_a_problem_that_is_not_convex_has_a_gap():
    double_well = Lagrangian(lambda x: (x**2 - 1) ** 2, eq=lambda x: x)  # its only feasible point has the value 1
    duals = jax.vmap(lambda nu: double_well.dual(Multipliers(eq=nu), 0.0))(np.linspace(-1, 1, 5))
    assert duals.argmax() == 2 and abs(duals[2]) < 1e-8 and (np.diff(duals, 2) < 1e-8).all()


def test_a_linear_programs_dual_is_finite_only_where_its_terms_cancel():
    program = Lagrangian(lambda x: 2 * x, ineq=lambda x: 3 - x)
    duals = jax.vmap(lambda mu: program.dual(Multipliers(ineq=mu), 0.0))(np.array([1.0, 2.0, 3.0]))
    assert_allclose(duals, [-np.inf, 6, -np.inf])
    with pytest.raises(ValueError, match="ineq gives 1 values, but has 0 multipliers"):
        program(0.0, Multipliers(eq=None))
