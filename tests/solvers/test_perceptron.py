import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties, solvers, theory
from tests.marks import UNCONVERGED
from tests.oracles import classes, table


@pytest.mark.usefixtures("x64")
@given(st.integers(0, 10_000), st.floats(0.05, 1), st.booleans())
def test_it_separates_within_its_mistake_bound(seed, margin, intercept):
    X, normal = table(seed)[0], np.ones(6) / 6**0.5
    X = X - X.mean(axis=0)
    y = np.sign(X @ normal)
    X = X + margin * y[:, None] * normal + intercept * 0.5
    fit = jl.solve(jl.Objective(losses.Perceptron(), intercept=intercept), X, y, max_iter=10**6)
    assert fit.converged and (y * fit.predict(X) > 0).all()
    assert_allclose([*fit.coef, fit.intercept], fit.dual_coef @ np.c_[X, np.full(40, intercept)], atol=1e-9)
    bound = theory.mistake_bound(X, y, intercept=intercept)
    assert abs(fit.dual_coef).sum() <= bound
    assert intercept or bound <= (X**2).sum(axis=1).max() / margin**2


@UNCONVERGED
def test_the_bound_is_tight_on_orthogonal_rows_and_infinite_on_overlap():
    fit = jl.solve(jl.Objective(losses.Perceptron(), intercept=False), np.eye(8), np.resize([1, -1], 8))
    assert_allclose([abs(fit.dual_coef).sum(), theory.mistake_bound(np.eye(8), np.arange(8) % 2, intercept=False)], 8)

    X, y = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), np.array([1, 1, -1, -1])
    xor = jl.solve(jl.Objective(losses.Perceptron()), X, y, trace=True)
    assert xor.status == jl.Status.MAX_ITER and xor.trace.residual.min() > 0 and theory.mistake_bound(X, y) == np.inf
    assert np.isnan(jax.grad(lambda X: jl.solve(jl.Objective(losses.Perceptron()), X, y).coef[0])(X)).all()


@pytest.mark.parametrize("options", [{}, {"eta0": 0.3, "class_weight": "balanced", "tol": None, "max_iter": 30}])
@pytest.mark.parametrize("count", [2, 3])
def test_without_shuffling_the_estimator_is_scikit_learns(count, options):
    (X, y), weights = classes(), 1.0 + np.arange(40) % 3
    X, y = np.where(np.abs(X) > 0.7, X, 0), y % count
    theirs = linear_model.Perceptron(shuffle=False, **options).fit(X, y, sample_weight=weights)
    for form in np.asarray, sparse.csc_array:
        ours = estimators.Perceptron(shuffle=False, **options).fit(form(X), y, sample_weight=weights)
        assert_allclose(np.c_[ours.coef_, ours.intercept_], np.c_[theirs.coef_, theirs.intercept_], atol=1e-9)


def test_the_zero_one_loss_scores_folds():
    (X, y), svm = table(labels=True), jl.Objective(losses.Hinge(), penalties.L2())
    cv = jl.cross_validate(svm, X, y, [0.1, 0.01], metric=losses.ZeroOne())
    assert_allclose(cv.mean, (y * cv.predictions <= 0).mean(axis=1))


@pytest.mark.parametrize(
    ("call", "objective", "options", "message"),
    [
        (jl.solve, jl.Objective(losses.ZeroOne()), {}, "ZeroOne is a metric"),
        (jl.path, jl.Objective(losses.ZeroOne(), penalties.L2()), {}, "ZeroOne is a metric"),
        (jl.solve, jl.Objective(losses.Hinge()), {"solver": solvers.Perceptron()}, r"losses.Perceptron\(\)"),
        (jl.solve, jl.Objective(losses.Perceptron(), penalties.L2()), {}, "no penalty"),
        (jl.path, jl.Objective(losses.Perceptron()), {}, "has no path"),
        (jl.cross_validate, jl.Objective(losses.Squared()), {"metric": losses.ZeroOne()}, "does not take the y"),
    ],
)
def test_what_cannot_be_minimized_is_refused(call, objective, options, message):
    with pytest.raises(ValueError, match=message):
        call(objective, *table(labels=True), **options)
