"""A user's loss with kinks, and losses that fit parameters of their own."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.linear_model import HuberRegressor
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.programs import compiled
from jaxlearn.problems.kinks import KinkedRows
from tests import oracles
from tests.oracles import P, solved

X, Y = oracles.table(n=80)
COUNTS = np.random.default_rng(0).negative_binomial(2, 2 / (2 + np.exp(Y / 3)))
GRADES = np.digitize(Y + np.random.default_rng(0).logistic(size=80), [-1, 1, 3])
LASSO = penalties.L1()


def hinge(y, z):
    return jnp.maximum(0, 1 - y * z)


def prox_of_hinge(y, z, step):
    return z + y * jnp.clip(1 - y * z, 0, step)


def bent_lasso(lam, y=Y, knee=1.0):
    w, b = cp.Variable(P), cp.Variable()
    return solved(cp.mean(oracles.cvx_bent(y, X @ w + b, knee)) + lam * cp.norm1(w)), w.value


def test_a_loss_with_kinks_needs_no_prox():
    path = jl.path(jl.Objective(oracles.BENT, LASSO), X, Y, n_lams=5)
    assert not path.coef[0].any() and abs(bent_lasso(0.99 * path.lams[0])[1]).max() > 1e-4
    for fit in path:
        assert -1e-9 <= fit.value - bent_lasso(fit.lam)[0] <= fit.gap + 1e-9 <= 2e-6 * fit.value


def stacked_lines(y, z):
    return jnp.max(jnp.array([-1.0, 1, 3]) * (y - z) - jnp.array([0, 0, 2.0]))


@pytest.mark.parametrize("fn", [oracles.bent, stacked_lines])
def test_each_rows_prox_is_found_though_a_maximum_holds_a_multiply_add(fn, x64):
    y, target, pull = np.random.default_rng(0).standard_normal((3, 256)) * [[1], [1], [3]]

    @compiled
    def respond(y, target, pull, one):
        risk = Risk(losses.Custom(fn, convex=True, smooth=False), y, one + 0 * y, 0 * y)
        return KinkedRows(risk, target, one, one).respond(pull, 2 * one)

    a, found = respond(y, target, pull, np.ones(()))
    assert_allclose(a, pull + 2 * (found - target), atol=1e-12)
    here, *rivals = (
        jax.vmap(fn)(y, z) + (z - target + pull / 2) ** 2 for z in found + np.array([[0], [1e-4], [-1e-4]])
    )
    assert (here < np.minimum(*rivals)).all()


def test_a_given_prox_is_used_and_gives_the_built_in_fit():
    calls = []

    def prox(*arguments):
        calls.append(arguments)
        return prox_of_hinge(*arguments)

    custom = losses.Custom(hinge, convex=True, margin=True, prox=prox)
    fit, w, b = jl.path(jl.Objective(custom, penalties.L2()), X, Y > 0, [0.01])[0], cp.Variable(P), cp.Variable()
    least = solved(cp.mean(cp.pos(1 - cp.multiply(np.sign(Y), X @ w + b))) + 0.005 * cp.sum_squares(w))
    assert calls and fit.value == pytest.approx(least, rel=1e-6)


def test_its_kinks_move_with_y_and_with_its_parameters(x64):
    def ours(t):
        loss = losses.Custom(lambda y, z: oracles.bent(y, z, 1 + t), convex=True, smooth=False)
        return jl.solve(jl.Objective(loss, LASSO), X, Y * (1 + t), 0.05 + t, tol=1e-10).coef @ np.arange(P)

    ends = [bent_lasso(0.05 + t, Y * (1 + t), 1 + t)[1] @ np.arange(P) for t in (1e-4, -1e-4)]
    assert jax.grad(ours)(0.0) == pytest.approx((ends[0] - ends[1]) / 2e-4, rel=2e-3)


@pytest.mark.slow
def test_the_negative_binomial_is_statsmodels_and_is_scored_with_each_folds_dispersion(tmp_path):
    objective = jl.Objective(losses.NegativeBinomial(), LASSO)
    cv = jl.cross_validate(objective, X, COUNTS, [0.1, 0.0], cv=2, tol=1e-9)
    theirs = sm.NegativeBinomial(COUNTS, sm.add_constant(X)).fit(disp=0, gtol=1e-9, maxiter=500)
    fit = cv.path[1]
    assert_allclose(np.r_[fit.intercept, fit.coef, fit.loss_parameters["dispersion"]], theirs.params, atol=1e-5)
    assert fit.value == pytest.approx(-theirs.llf / len(X)) and np.isnan(fit.gap) and "dispersion" in repr(fit)

    train, test = cv.folds[0]
    fold = jl.path(objective, X, COUNTS, [0.1, 0.0], sample_weight=np.bincount(train, minlength=80), tol=1e-9)[0]
    size = 1 / fold.loss_parameters["dispersion"]
    likelihood = stats.nbinom.logpmf(COUNTS[test], size, size / (size + np.exp(fold.predict(X[test]))))
    assert cv.scores[0, 0] == pytest.approx(-likelihood.mean())

    cv.path.save(tmp_path / "path")
    assert (jl.load(tmp_path / "path").to_frame()["loss_dispersion"] == cv.path.loss_parameters["dispersion"]).all()

    even = jl.path(objective, X, 3 + (Y > 0), [0.1, 0.0], tol=1e-9)[1]  # less spread than Poisson's
    assert even.loss_parameters["dispersion"] < 1e-8
    assert_allclose(even.coef, sm.Poisson(3 + (Y > 0), sm.add_constant(X)).fit(disp=0).params[1:], atol=1e-6)


@pytest.mark.parametrize("dispersion", [1e-9, 1e-3, 1.0, 50.0])
def test_its_likelihood_keeps_its_digits(dispersion, x64):
    y, size = np.array([0.0, 1, 7, 300]), 1 / dispersion
    rising = [np.log1p(np.arange(count) / size).sum() for count in y]
    expected = (y + size) * np.log1p(dispersion * np.e) - y + special.gammaln(y + 1) - rising
    assert_allclose(losses.NegativeBinomial(dispersion)(y, 1.0), expected, rtol=1e-13)


@pytest.mark.slow
def test_ordinal_is_statsmodels_for_labels_in_any_form(tmp_path):
    theirs = OrderedModel(GRADES, X + 100, distr="logit")
    params = OrderedModel(GRADES, X, distr="logit").fit(method="newton", disp=0).params
    names = np.array(["poor", "fair", "good", "best"])
    for loss, y in [
        (losses.Ordinal(), 10 * GRADES),
        (losses.Ordinal(), pd.Series(pd.Categorical(names[GRADES], names, ordered=True))),
        (losses.Ordinal(names), names[GRADES]),
    ]:
        fit = jl.path(jl.Objective(loss, LASSO), X + 100, y, [0.0], tol=1e-10)[0]
        assert_allclose(fit.coef, params[:P], atol=1e-5)
        expected = theirs.transform_threshold_params(params)[1:-1]
        assert_allclose(fit.loss_parameters["thresholds"] - 100 * fit.coef.sum(), expected, atol=1e-4)
    fit.save(tmp_path / "fit")
    assert "'poor' < 'fair' < 'good' < 'best'" in repr(jl.load(tmp_path / "fit"))


@pytest.mark.slow
def test_hubers_scale_is_scikit_learns_with_a_gap_and_derivatives(x64):
    objective = jl.Objective(oracles.SCALED_HUBER, penalties.L2())

    def ours(lam):
        fit = jl.solve(objective, X, Y, lam, tol=1e-13)
        return fit.loss_parameters["scale"] + fit.coef[0], fit

    def theirs(lam):
        model = HuberRegressor(alpha=40 * lam, tol=1e-12, max_iter=1000).fit(X, Y)
        return model.scale_ + model.coef_[0]

    (value, fit), slope = jax.value_and_grad(ours, has_aux=True)(0.2)
    assert value == pytest.approx(theirs(0.2), rel=1e-4) and fit.gap < 1e-10
    assert slope == pytest.approx((theirs(0.205) - theirs(0.195)) / 0.01, rel=0.03)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        (lambda: losses.Custom(hinge, smooth=False), Y, "must be convex"),
        (lambda: losses.Custom(hinge, convex=True, smooth=False, outputs=2), Y, "one prediction"),
        (lambda: losses.Custom(hinge, parameters={"a": 1}, positive="b"), Y, "positive names 'b'"),
        (losses.Ordinal, np.where(Y > 0, "high", "low"), "order of the labels"),
        (lambda: losses.Ordinal([0, 1, 2]), GRADES, "label 3"),
        (lambda: losses.Ordinal(range(5)), GRADES, "no row of the level 4"),
        (losses.NegativeBinomial, Y, "needs y >= 0"),
    ],
)
def test_mistakes_are_named(loss, y, message):
    with pytest.raises(ValueError, match=message):
        jl.path(jl.Objective(loss(), LASSO), X, y)
