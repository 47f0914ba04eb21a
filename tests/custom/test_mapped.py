"""Penalties of a linear map, linear constraints and sums without an exact prox, against cvxpy."""

import warnings

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import jaxlearn as jl
from jaxlearn import losses
from jaxlearn.api.declarations import check_constraints_for_standardizing
from jaxlearn.penalties import L1, L2, MCP, Box, Custom, FusedLasso, Generalized, GroupLasso, LinearConstraint, Nuclear
from tests import oracles
from tests.oracles import P, solved

X, Y = oracles.table()
X = X * [1, 3, 0.5, 1, 2, 1]
FIRST, SECOND = (np.diff(np.eye(P), order, axis=0) for order in (1, 2))
RING = np.vstack([FIRST, np.eye(P)[[0, 0]] - np.eye(P)[[5, 3]]])  # more rows than its rank
WINDOWS = [[0, 1, 2], [2, 3], [3, 4, 5]]


def onto_simplex(w, step, lam):
    levels = (jnp.cumsum(-jnp.sort(-w)) - 1) / jnp.arange(1, len(w) + 1)
    return jnp.maximum(w - levels.max(), 0)


def nothing(w):
    return 0.0


def latent(u):
    parts = [cp.Variable(len(window)) for window in WINDOWS]
    total = sum(np.eye(P)[:, window] @ part for window, part in zip(WINDOWS, parts, strict=True))
    return sum(len(window) ** 0.5 * cp.norm(part) for window, part in zip(WINDOWS, parts, strict=True)), [total == u]


def with_zero_sum(pair, w):
    return pair[0], [*pair[1], cp.sum(w) == 0]


ZERO_SUM = LinearConstraint(np.ones(P), 0, 0)
CASES = {  # in cvxpy, of the standardized coefficients u and the original ones w
    "trend": (Generalized(SECOND), lambda u, w: (cp.norm1(SECOND @ u), [])),
    "graph": (
        Generalized(sparse.csr_array(RING)) + 0.2 * L1(),
        lambda u, w: (cp.norm1(RING @ u) + 0.2 * cp.norm1(u), []),
    ),
    "isotropic": (
        Generalized(SECOND, GroupLasso(2, 1.0) + L2()),
        lambda u, w: (cp.norm(SECOND[:2] @ u) + cp.norm(SECOND[2:] @ u) + cp.sum_squares(SECOND @ u) / 2, []),
    ),
    "overlap": (
        GroupLasso(WINDOWS, overlap="sum"),
        lambda u, w: (sum(len(g) ** 0.5 * cp.norm(u[g]) for g in WINDOWS), []),
    ),
    "latent": (GroupLasso(WINDOWS, overlap="latent"), lambda u, w: latent(u)),
    "latent with a constraint": (
        GroupLasso(WINDOWS, overlap="latent") + ZERO_SUM,
        lambda u, w: with_zero_sum(latent(u), w),
    ),
    "nuclear lasso": (Nuclear((2, 3)) + L1(), lambda u, w: (cp.normNuc(cp.reshape(u, (2, 3), "C")) + cp.norm1(u), [])),
    "boxed chain": (FusedLasso() + Box(-0.2, 0.9), lambda u, w: (cp.tv(u), [w >= -0.2, w <= 0.9])),
    "zero sum": (L1() + ZERO_SUM, lambda u, w: (cp.norm1(u), [cp.sum(w) == 0])),
    "budget": (L1() + LinearConstraint(np.ones(P), 1, 1), lambda u, w: (cp.norm1(u), [cp.sum(w) == 1])),
    "monotone": (L2() + LinearConstraint(FIRST, upper=0), lambda u, w: (cp.sum_squares(u) / 2, [FIRST @ w <= 0])),
    "own simplex": (
        Custom(nothing, prox=onto_simplex, constraint=True, convex=True) + L2(),
        lambda u, w: (cp.sum_squares(u) / 2, [w >= 0, cp.sum(w) == 1]),
    ),
}


def oracle(name, lam, X=X, y=Y, standardize=True):
    w, b = cp.Variable(P), cp.Variable()
    penalty, constraints = CASES[name][1](cp.multiply(X.std(axis=0) if standardize else 1, w), w)
    return solved(cp.sum_squares(y - X @ w - b) / (2 * len(y)) + lam * penalty, constraints), w.value, b.value


def objective_of(name):
    return jl.Objective(losses.Squared(), CASES[name][0])


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_a_standardized_path_is_cvxpys_with_a_true_gap(name):
    path = jl.path(objective_of(name), X, Y, n_lams=4, lam_min_ratio=0.01, standardize=True, tol=1e-9)
    for fit in path:
        least, coef, _ = oracle(name, fit.lam)
        assert fit.gap <= 1e-8 and fit.value == pytest.approx(least, abs=2e-8)
        assert_allclose(fit.coef, coef, atol=2e-4)
    with warnings.catch_warnings(action="ignore"):
        early = jl.path(objective_of(name), X, Y, n_lams=4, lam_min_ratio=0.01, standardize=True, max_iter=2)
    assert all(fit.value - oracle(name, fit.lam)[0] <= fit.gap + 1e-9 for fit in early)


@pytest.mark.parametrize("name", ["trend", "graph", "zero sum", "budget"])
def test_the_grid_starts_where_the_fit_starts_to_change(name):
    top = jl.path(objective_of(name), X, Y, n_lams=4, standardize=True).lams[0]
    above, at, below = (oracle(name, share * top)[1] for share in (5, 1, 0.9))
    assert abs(above - at).max() < 1e-3 < abs(below - at).max()


def test_constraints_hold_at_lam_zero_and_dropped_groups_are_exactly_zero():
    assert (
        abs(jl.path(objective_of("zero sum"), X, Y, [1e3, 0.5, 0.1, 0], standardize=True).coef.sum(axis=1)).max() < 1e-9
    )
    fit = jl.path(objective_of("overlap"), X, Y, [3, 1, 0.3, 0.2], standardize=True)[-1]
    assert ((fit.coef == 0) == (abs(oracle("overlap", 0.2)[1]) < 1e-6)).all() and 0 < np.count_nonzero(fit.coef) < P


def test_a_start_that_is_optimal_without_the_penalty_is_not_taken_for_the_fit(x64):
    start = oracles.ridge(X, Y, 0)
    fit = jl.solve(objective_of("trend"), X, Y, 0.1, init=start)
    assert fit.value == pytest.approx(oracle("trend", 0.1, standardize=False)[0]) and fit.n_iter > 0


def test_folds_are_refits():
    cv = jl.cross_validate(objective_of("zero sum"), X, Y, [1, 0.3, 0.1, 0.01], cv=3, standardize=True)
    for (train, test), scores in zip(cv.folds, cv.scores, strict=True):
        _, w, b = oracle("zero sum", 0.1, X[train], Y[train])
        assert scores[2] == pytest.approx(np.mean((Y[test] - X[test] @ w - b) ** 2) / 2, rel=1e-4)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["graph", "zero sum", "overlap", "latent", "nuclear lasso", "monotone", "own simplex"])
def test_derivatives_are_those_of_cvxpys_fits(name, x64):
    direction, mix = np.random.default_rng(0).standard_normal(X.shape), np.arange(P) - 1.0

    def ours(t):
        fit = jl.solve(objective_of(name), X + t * direction, Y, 0.15 + t, tol=1e-11)
        return fit.coef @ mix + fit.value

    ends = [oracle(name, 0.15 + t, X + t * direction, standardize=False) for t in (1e-3, -1e-3)]
    assert jax.grad(ours)(0.0) == pytest.approx(
        np.subtract(*(w @ mix + value for value, w, _ in ends)) / 2e-3, rel=5e-3
    )


@pytest.mark.slow
def test_a_signals_trend_and_its_isotonic_fit():
    n, rng = 400, np.random.default_rng(0)
    y = np.abs(np.linspace(-1, 2, n)) + 0.2 * rng.standard_normal(n)
    D, w = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(n - 2, n)), cp.Variable(n)
    fit = jl.path(jl.Objective(losses.Squared(), Generalized(D), intercept=False), np.eye(n), y, [0.3])[0]
    assert 0 <= fit.value - solved(cp.sum_squares(y - w) / (2 * n) + 0.3 * cp.norm1(D @ w)) + 1e-10 <= fit.gap + 2e-10
    rising = LinearConstraint(np.diff(np.eye(n), axis=0), lower=0)
    fit = jl.path(jl.Objective(losses.Squared(), rising, intercept=False), sparse.eye_array(n), y, [0])[0]
    assert_allclose(fit.coef, optimize.isotonic_regression(y).x, atol=1e-6)


def test_a_wide_zero_sum_lasso_keeps_a_working_set():
    (X, y), w, b = oracles.table(n=30, p=400), cp.Variable(400), cp.Variable()
    fit = jl.path(jl.Objective(losses.Squared(), L1() + LinearConstraint(np.ones(400), 0, 0)), X, y, [0.3, 0.05])[-1]
    assert fit.value == pytest.approx(solved(cp.sum_squares(y - X @ w - b) / 60 + 0.05 * cp.norm1(w), [cp.sum(w) == 0]))


def test_a_concave_penalty_of_differences_is_stationary():
    fit = jl.path(jl.Objective(losses.Squared(), Generalized(FIRST, MCP())), X, Y, [0.3], tol=1e-9)[0]
    w, b, slopes = cp.Variable(P), cp.Variable(), np.maximum(0.3 - abs(FIRST @ fit.coef) / 3, 0)
    solved(cp.sum_squares(Y - X @ w - b) / (2 * len(Y)) + slopes @ cp.abs(FIRST @ w))
    assert np.isnan(fit.gap) and abs(fit.coef - w.value).max() < 1e-5


@pytest.mark.parametrize("transform", [lambda fit: fit, jax.jit], ids=["concrete", "traced"])
def test_an_undeclared_constraint_is_refused_under_standardize(transform):
    objective = jl.Objective(losses.Squared(), Custom(nothing, prox=onto_simplex))
    with pytest.raises(ValueError, match=r"nothing moves w even at lam = 0.*constraint=True"):
        transform(lambda y: jl.path(objective, X, y, [0.0], standardize=True))(Y)


def test_a_penalty_is_not_taken_for_a_constraint():
    def objective(**declared):
        return jl.Objective(
            losses.Squared(), Custom(jnp.sum, prox=lambda w, s, lam: jnp.maximum(w - s * lam, 0), **declared)
        )

    with warnings.catch_warnings(action="error"):
        check_constraints_for_standardizing(objective(), P)  # signs mean the same in any units
    with pytest.raises(ValueError, match="not 0 on its set"):
        jl.path(objective(constraint=True), X, Y, standardize=True)


@pytest.mark.parametrize("name", ["overlap", "nuclear lasso", "graph"])
def test_a_default_grid_starts_from_exact_zeros(name):
    assert not jl.path(objective_of(name), X, Y, n_lams=4, standardize=True).coef[0].any()


def test_a_map_is_matched_to_the_columns_by_name():
    frame, A = pd.DataFrame(X, columns=list("abcdef")), pd.Series([1.0, 1, 0, 0, 0, 2], list("fedcba"))
    objective = jl.Objective(losses.Squared(), L1() + LinearConstraint(A, 0, 0))
    coef = jl.path(objective, frame, Y, [1, 0.3, 0.1, 0.01], standardize=True).coef[-1]
    assert abs(coef @ [2, 0, 0, 0, 1, 1]) < 1e-8 < abs(coef[0])


def test_values(x64):
    w = np.array([1.0, -2, 0.5, 0, 3, 1])
    assert CASES["latent"][0](w) == pytest.approx(solved(*latent(w)), rel=1e-6)
    assert CASES["overlap"][0](w) == pytest.approx(CASES["overlap"][1](w, w)[0].value)
    assert CASES["graph"][0](w) == pytest.approx(CASES["graph"][1](w, w)[0].value)
    assert ZERO_SUM(w) == np.inf and ZERO_SUM(w * [1, 1, 0, 0, 0, 1]) == 0


def fit(penalty, **options):
    return jl.path(jl.Objective(losses.Squared(), penalty), X, Y, [0.1], **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(Generalized(np.eye(4))), "D has 4 columns"),
        (lambda: Generalized([[1.0, np.nan]]), "D has NaN in row 0"),
        (lambda: LinearConstraint(FIRST, [0, 0]), "A has 5 rows, but lower"),
        (lambda: LinearConstraint(FIRST, 1, 0), "empty"),
        (lambda: fit(LinearConstraint(np.ones(P), upper=-1) + Box(lower=0)), "no point in common"),
        (lambda: fit(Nuclear()), "shape="),
        (lambda: fit(Nuclear((2, 2))), "there are 6 coefficients"),
        (lambda: fit(GroupLasso([[0, 1], [1, 2]], overlap="sum")), "covers 3 features"),
        (lambda: GroupLasso(WINDOWS, overlap="both"), "'sum', 'latent'"),
        (lambda: fit(L1() + ZERO_SUM, relax=0), "exact prox"),
        (lambda: jl.minimize(jnp.sum, jnp.zeros(P), penalty=ZERO_SUM), "eq= and ineq="),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
