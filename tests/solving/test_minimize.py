import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import Status, penalties, solvers
from tests.marks import UNCONVERGED


def rosenbrock(x, a=1.0):
    return (a - x["u"]) ** 2 + 100 * (x["v"][0] - x["u"] ** 2) ** 2


def distance(x, target):
    return sum(jnp.sum((a - b) ** 2) for a, b in zip(jax.tree.leaves(x), jax.tree.leaves(target), strict=True)) / 2


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("solver", [None, solvers.Nesterov(), solvers.ProximalNewton()])
def test_rosenbrock_over_a_pytree_under_jit_and_vmap(solver):
    def run(a):
        return jl.minimize(rosenbrock, {"u": -1, "v": [2.0]}, args=(a,), solver=solver, tol=1e-10)

    solutions = jax.jit(jax.vmap(run))(jnp.array([1.0, 2.0]))
    assert solutions.converged.all()
    assert np.isnan(solutions.gap).all()
    assert_allclose([solutions.x["u"], solutions.x["v"][0]], [[1, 2], [1, 4]], atol=1e-5)


def test_a_penalty_may_weigh_each_leaf():
    target = {"a": jnp.array([[3.0, 0.5], [-2.0, 0.0]]), "b": jnp.array([0.5, 4.0])}
    penalty = penalties.L1({"a": 1.0, "b": 0.0}) + penalties.Box(upper={"a": np.inf, "b": np.array([9.0, 3.0])})
    solution = jl.minimize(distance, jax.tree.map(jnp.ones_like, target), args=target, penalty=penalty)
    assert solution.converged
    assert_allclose(solution.x["a"], [[2, 0], [-1, 0]], rtol=1e-3)
    assert_allclose(solution.x["b"], [0.5, 3], rtol=1e-3)


def test_a_users_prox_gets_the_pytree():
    only_a = penalties.Custom(lambda x: 0.0, prox=lambda x, step, lam: x | {"a": jnp.minimum(x["a"], 1)})
    solution = jl.minimize(distance, {"a": 5.0, "b": 0.0}, args={"a": 3.0, "b": 3.0}, penalty=only_a)
    assert solution.converged
    assert_allclose([solution.x["a"], solution.x["b"]], [1, 3], rtol=1e-3)


@UNCONVERGED
def test_a_network_with_optax():
    network, inputs = eqx.nn.MLP(1, 1, 8, 1, jnp.tanh, key=jax.random.key(0)), jnp.linspace(-1, 1, 20)[:, None]

    def error(network):
        return jnp.mean((jax.vmap(network)(inputs) - inputs**2) ** 2)

    solution = jl.minimize(error, network, solver=solvers.Optax(optax.adam(0.02)), max_iter=500)
    assert solution.x.activation is network.activation
    assert error(solution.x) < 0.02 * error(network)


@pytest.mark.usefixtures("x64")
def test_the_dtype_of_x0_is_kept_and_an_optimal_start_has_converged():
    def bowl(x):
        return jnp.sum(jnp.cosh(x - 0.1) + x**2)

    first = jl.minimize(bowl, jnp.ones(2, jnp.float32), tol=1e-7)
    assert first.x.dtype == jnp.float32
    assert jl.minimize(bowl, first.x).converged


@pytest.mark.parametrize(("fn", "x0"), [(jnp.log, -1.0), (jnp.sqrt, 0.0)])
@UNCONVERGED
def test_an_undefined_start_is_not_finite(fn, x0):
    assert jl.minimize(fn, x0, solver=solvers.GradientDescent()).status == Status.NOT_FINITE


@UNCONVERGED
def test_an_unbounded_function_does_not_converge():
    assert not jl.minimize(jnp.sum, jnp.zeros(2), max_iter=200).converged


def test_a_function_with_many_values_is_refused():
    with pytest.raises(ValueError, match="fn must give one number"):
        jl.minimize(jnp.square, jnp.ones(2))


def test_a_huge_gradient_at_the_start_does_not_excuse_the_rest():
    solution = jl.minimize(lambda x: jnp.exp(x) - x, 20.0)
    assert solution.converged
    assert abs(solution.x) < 0.02
    assert jl.minimize(rosenbrock, {"u": -5, "v": [5]}).value < 1e-3
