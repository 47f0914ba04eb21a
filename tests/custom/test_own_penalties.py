"""Working sets for a user's penalty, the mistakes that users make, and functions that change."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, Ridge

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.engine import subproblems
from tests import oracles
from tests.oracles import absolute_sum, largest_entry, soft_threshold

X, Y = oracles.table()
SETTINGS = {"weight": 1.0}
WEIGHTS = np.ones(oracles.P)


def bisected(w, step, lam):
    """A correct prox of |w| + w^4."""

    def halve(_, ends):
        middle = (ends[0] + ends[1]) / 2
        is_high = middle - abs(w) + step * lam * (1 + 4 * middle**3) > 0
        return jnp.where(is_high, ends[0], middle), jnp.where(is_high, middle, ends[1])

    return jnp.sign(w) * jax.lax.fori_loop(0, 60, halve, (0 * w, abs(w)))[0]


def quartic(w):
    return jnp.sum(abs(w) + w**4)


BISECTED = penalties.Custom(quartic, prox=bisected, separable=True)


@pytest.fixture
def working_sets(monkeypatch):
    sizes, restrict = [], subproblems.WorkingSet.problem
    monkeypatch.setattr(
        subproblems.WorkingSet,
        "problem",
        lambda working_set, whole: sizes.append(len(working_set.features)) or restrict(working_set, whole),
    )
    return sizes


def test_a_separable_penalty_gets_working_sets_also_beside_a_ridge(working_sets):
    X, y = oracles.table(n=30, p=600)
    path = jl.path(
        jl.Objective(losses.Squared(), oracles.OWN_LASSO + penalties.L2()), X, y, n_lams=8, lam_min_ratio=0.1, tol=1e-10
    )
    assert_allclose(path.coef[-1], ElasticNet(2 * path.lams[-1], tol=1e-12, max_iter=10**5).fit(X, y).coef_, atol=1e-4)
    assert min(working_sets) < 100 and path.gap.max() < 1e-9


def test_so_does_a_sum_over_groups(working_sets):
    X, y = oracles.table(n=30, p=600)
    custom = penalties.Custom(oracles.GROUPS.fn, **oracles.GROUPS.given, groups=2)
    fit = jl.path(jl.Objective(losses.Squared(), custom), X, y, n_lams=8, tol=1e-10)[-1]
    pull = np.linalg.norm((X.T @ (y - fit.predict(X)) / 30).reshape(-1, 2), axis=1) / fit.lam
    assert min(working_sets) < 150 and pull.max() < 1 + 1e-4 and pull[fit.coef[::2] != 0].min() > 1 - 1e-4


def test_a_prox_that_autodiff_is_wrong_about_has_no_derivative(x64):
    def total(lam):
        fit = jl.solve(jl.Objective(losses.Squared(), BISECTED), X, Y, lam)
        return fit.coef.sum(), fit.converged

    slope, converged = jax.jacfwd(total, has_aux=True)(0.1)
    assert converged and np.isnan(slope)


def absolute_error(y, z):
    return jnp.abs(y - z)


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (jl.Objective(losses.Squared(), absolute_sum), r"penalty given by absolute_sum has a kink.*penalties\.L1\(\)"),
        (jl.Objective(absolute_error, penalties.L1()), "loss given by absolute_error has a kink.*smooth=False"),
    ],
    ids=["penalty", "loss"],
)
def test_an_undeclared_kink_is_named(objective, message):
    with pytest.warns(ConvergenceWarning, match=message) as caught:
        jl.path(objective, X, Y, [0.3], max_iter=20)
    assert "max_iter" not in str(caught[0].message)


def weighted(w, weights):
    return SETTINGS["weight"] * jnp.sum(weights * w**2) / 2


def ridge(w):
    return weighted(w, WEIGHTS)


class ReadsAGlobal(penalties.Penalty):
    def __call__(self, w):
        return ridge(w)


@pytest.mark.slow
def test_a_function_is_read_again_when_what_it_reads_has_changed(monkeypatch, compilations):
    def check(fit, weight, tolerance):
        assert_allclose(fit.coef, Ridge(len(Y) * weight).fit(X, Y).coef_, atol=tolerance)

    objective = jl.Objective(losses.Squared(), ridge)
    check(jl.path(objective, X, Y, [1.0])[0], 1, 1e-6)
    check(jl.solve(objective, jnp.asarray(X), Y, 1.0), 1, 1e-3)  # the same NumPy array, in float32
    count = len(compilations)
    jl.path(objective, X, Y, [1.0])
    assert len(compilations) == count
    monkeypatch.setitem(SETTINGS, "weight", 3.0)
    check(jl.path(objective, X, Y, [1.0])[0], 3, 1e-6)


def in_a_branch(w):
    return jax.lax.cond(w[0] < 10, weighted, weighted, w, WEIGHTS)


@pytest.mark.slow
@pytest.mark.parametrize("penalty", [ridge, ReadsAGlobal(), in_a_branch], ids=["function", "class", "branch"])
def test_so_is_an_array_that_changed_in_place(penalty, monkeypatch):
    def least():
        return jl.minimize(_distance, jnp.zeros(oracles.P), penalty=penalty, solver=jl.solvers.GradientDescent(0.2)).x

    assert_allclose(least(), 1 / 2, atol=1e-3)
    try:
        WEIGHTS[:] = 3
        assert_allclose(least(), 1 / 4, atol=1e-3)
    finally:
        WEIGHTS[:] = 1
    monkeypatch.setitem(SETTINGS, "weight", 4.0)
    assert_allclose(least(), 1 / 5, atol=1e-3)


def _distance(w):
    return jnp.sum((w - 1) ** 2) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("thing", "tested"),
    [
        (losses.Logistic(), {"convexity", "lower bound", "curvature", "smoothness", "conjugate"}),
        (losses.Multinomial(), {"convexity", "lower bound", "curvature", "smoothness", "conjugate"}),
        (losses.Ordinal(["low", "mid", "high"]), {"convexity", "lower bound", "smoothness"}),
        (penalties.LinearConstraint(np.eye(10)[:3], 0, 1), {"convexity", "prox", "prox's Jacobian", "constraint"}),
        (oracles.BENT, {"convexity"}),
        (oracles.SCALED_HUBER, {"convexity", "lower bound", "smoothness"}),
        (oracles.OWN_LASSO, {"convexity", "prox", "prox's Jacobian", "separability", "dual norm", "constraint"}),
        (penalties.Nuclear((2, 3)), {"convexity", "prox", "prox's Jacobian", "dual norm", "constraint"}),
        (oracles.roughness, {"smoothness"}),
    ],
    ids=range(9),
)
def test_check_passes_what_is_right(thing, tested):
    assert set(jl.check(thing)) == tested


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (
            losses.Custom(lambda y, z: jnp.log1p((y - z) ** 2), convex=True, lower_bound=0.5, curvature=1),
            "not convex.*below its lower_bound.*above its curvature",
        ),
        (
            losses.Custom(absolute_error, convex=True, prox=lambda y, z, step: (z + step * y) / (1 + step)),
            "prox does not minimize",
        ),
        (absolute_error, "has a kink"),
        (penalties.Custom(absolute_sum, prox=lambda w, step, lam: soft_threshold(w, 1, lam)), "prox does not minimize"),
        (
            penalties.Custom(absolute_sum, prox=soft_threshold, dual_norm=lambda v: 2 * largest_entry(v)),
            "dual_norm is not",
        ),
        (penalties.Custom(oracles.GROUPS.fn, prox=oracles.group_prox, groups=3), "not separate over its groups"),
        (penalties.Custom(lambda w: 0.0, prox=lambda w, step, lam: w - w.mean()), "constraint=True"),
        (BISECTED, "declares. Autodiff is wrong about its prox's Jacobian"),
    ],
    ids=range(8),
)
def test_check_names_what_is_wrong(thing, message):
    with pytest.raises(ValueError, match=message):
        jl.check(thing)
