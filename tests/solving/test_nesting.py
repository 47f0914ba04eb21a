"""Every order of the transformations, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests.oracles import table

pytestmark = pytest.mark.usefixtures("x64")

X, y = table(n=20, p=3)
W = np.random.default_rng(0).random((3, 20)) + 0.1
RIDGE = jl.Objective(losses.Squared(), penalties.L2())
SVM = jl.Objective(losses.Hinge(), penalties.L2())


def of_fit(fit):
    return fit.lam + fit.value + jnp.sum(fit.predict(X) ** 2)


FITS = {
    "solve": lambda lam, v: of_fit(jl.solve(RIDGE, X, y, lam, sample_weight=v)),
    "svm": lambda lam, v: of_fit(jl.solve(SVM, X, np.sign(y), lam, sample_weight=v, tol=1e-12)),
    "path": lambda lam, v: of_fit(jl.path(RIDGE, X, y, jnp.stack([lam, 2 * lam]), sample_weight=v)).sum(),
    "minimize": lambda lam, v: jl.minimize(
        lambda x: v @ (X @ x - y) ** 2 + lam * x @ x, jnp.zeros(3), solver=jl.solvers.ProximalNewton(), tol=1e-12
    ).x.sum(),
}


def slope(fn, lam, step=1e-5):
    return (fn(lam + step) - fn(lam - step)) / (2 * step)


@pytest.mark.slow
@pytest.mark.parametrize("name", FITS)
def test_grad_around_vmap_and_vmap_around_grad(name):
    one = jax.jit(FITS[name])
    values = np.array([one(0.1, v) for v in W])
    slopes = np.array([slope(lambda lam, v=v: one(lam, v), 0.1) for v in W])
    value, grad = jax.value_and_grad(lambda lam: jax.vmap(lambda v: FITS[name](lam, v))(W).sum())(0.1)
    assert_allclose([value, grad], [values.sum(), slopes.sum()], rtol=1e-4)
    if name == "solve":
        assert_allclose(jax.vmap(jax.grad(one), (None, 0))(0.1, W), slopes, rtol=1e-6)


def test_two_vmaps():
    lams, grid = np.array([0.1, 0.4]), jax.jit(jax.vmap(jax.vmap(FITS["solve"], (None, 0)), (0, None)))
    assert_allclose(jax.grad(lambda lams: grid(lams, W).sum())(lams), slope(lambda lams: grid(lams, W).sum(1), lams))


@pytest.mark.slow
@pytest.mark.parametrize("order", ["forward of reverse", "reverse of reverse", "reverse of forward", "around vmap"])
def test_second_derivatives_in_any_order(order):
    def total(lam, one=FITS["solve"]):
        return jax.vmap(lambda v: one(lam, v))(W).sum()

    first = jax.jit(jax.grad(total))
    second = {
        "forward of reverse": jax.jacfwd(first),
        "reverse of reverse": jax.grad(first),
        "reverse of forward": jax.grad(jax.jacfwd(total)),
        "around vmap": jax.grad(lambda lam: total(lam, jax.grad(FITS["solve"]))),
    }[order]
    assert_allclose(second(0.1), slope(first, 0.1), rtol=1e-6)


@pytest.mark.slow
def test_a_lane_that_fails_spoils_only_its_own_derivative():
    lasso, weights = jl.Objective(losses.Huber(), penalties.L1()), W * np.array([[1], [np.nan], [1]])

    def values(lam):
        fit = lambda v, most: jl.solve(lasso, X, y, lam, sample_weight=v, max_iter=most, tol=1e-12)  # noqa: E731
        return jax.vmap(fit)(weights, jnp.array([100, 100, 1])).intercept

    expected = slope(jax.jit(values), 0.1)[0]
    for derivative in jax.jacrev, jax.jacfwd:
        found = jax.jit(derivative(values))(0.1)
        assert np.isnan(found[1:]).all()
        assert_allclose(found[0], expected, rtol=1e-5)
