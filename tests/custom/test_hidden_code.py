"""A user's code may sit where no leaf of a pytree shows it: in a class's `__call__`, or in a derivative's rule."""

from typing import NamedTuple

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import penalties, solvers
from tests.oracles import table

X, y = table()
READ = {"factor": 1.0}


def ridge(lam):
    return np.linalg.solve(X.T @ X / len(y) + lam * np.eye(X.shape[1]), X.T @ y / len(y))


class Scaled(NamedTuple):
    half: float

    def __call__(self, y, z):
        return self.half * (READ["factor"] * y - z) ** 2


@pytest.mark.usefixtures("x64")
def test_a_callable_pytree_is_read_again_and_differentiated_through_what_it_reads(monkeypatch):
    def coef(factor):
        monkeypatch.setitem(READ, "factor", factor)
        return jl.solve(jl.Objective(Scaled(0.5), penalties.L2(), intercept=False), X, y, 0.3, tol=1e-12).coef

    for factor in 1.0, 2.0:
        assert_allclose(coef(factor), factor * ridge(0.3), atol=1e-5)
    assert_allclose(jax.jit(jax.jacfwd(coef))(1.5), ridge(0.3), atol=1e-5)
    assert_allclose(jax.grad(lambda factor: coef(factor).sum())(1.5), ridge(0.3).sum(), atol=1e-5)


def forward_rule():
    square = jax.custom_jvp(lambda r: r * r / 2)
    square.defjvp(lambda r, dr: (square(*r), READ["factor"] * r[0] * dr[0]))
    return square


def backward_rule():
    square = jax.custom_vjp(lambda r: r * r / 2)
    square.defvjp(lambda r: (r * r / 2, r), lambda r, slope: (READ["factor"] * r * slope,))
    return square


@pytest.mark.parametrize("rule", [forward_rule, pytest.param(backward_rule, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:The fit did not converge")
def test_a_derivatives_rule_is_read_again_only_when_it_has_changed(rule, monkeypatch, compilations):
    square = rule()
    objective = jl.Objective(lambda y, z: square(z - y), penalties.L2(), intercept=False)
    for factor, is_new in (1.0, True), (2.0, True), (2.0, False):
        monkeypatch.setitem(READ, "factor", factor)
        compilations.clear()
        fit = jl.solve(objective, X, y, 0.5, solver=solvers.GradientDescent(0.02), max_iter=2000, tol=0)
        assert_allclose(fit.coef, ridge(0.5 / factor), atol=1e-5)
        assert bool(compilations) == is_new


@pytest.mark.usefixtures("x64")
def test_jaxs_checking_flags_do_not_reach_a_derivative():
    objective = jl.Objective(jl.losses.Squared(), penalties.L2(), intercept=False)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        slope = jax.jit(jax.grad(lambda lam: jl.solve(objective, X, y, lam).coef[0]))(0.3)
    assert_allclose(slope, (ridge(0.3001) - ridge(0.2999))[0] / 0.0002, rtol=1e-5)
