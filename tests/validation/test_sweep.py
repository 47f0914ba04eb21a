import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNetCV
from sklearn.model_selection import KFold, cross_val_score

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests import oracles

X, Y = oracles.table()
NET = jl.Objective(losses.Squared(), penalties.ElasticNet())


def test_the_surface_is_scikit_learns_and_takes_one_compilation(compilations):
    ratios, lams = [0.1, 0.5, 1.0], np.geomspace(1, 0.001, 20)
    jl.cross_validate(NET, X, Y, lams, cv=KFold(4))
    count = len(compilations)
    sweep = jl.cross_validate(NET, X, Y, lams, grid={"penalty.l1_ratio": ratios}, cv=KFold(4).split(X), tol=1e-12)
    theirs = ElasticNetCV(l1_ratio=ratios, alphas=lams, cv=KFold(4), tol=1e-12).fit(X, Y)
    assert len(compilations) == count
    assert_allclose(2 * sweep.mean, theirs.mse_path_.mean(axis=2), rtol=1e-5)
    assert sweep.best_params == {"penalty.l1_ratio": theirs.l1_ratio_} and sweep.lam_min == theirs.alpha_
    assert sweep.best_objective.penalty.l1_ratio == theirs.l1_ratio_ and NET.penalty.l1_ratio == 0.5
    assert_allclose(sweep.best.coef, theirs.coef_, atol=1e-5)

    frame, ax = sweep.to_frame(), sweep.plot()
    assert len(frame) == 60 and frame[frame.is_min]["mean"].item() == sweep.mean.min()
    assert "best" in repr(sweep) and ax.lines[3].get_ydata() == [sweep.mean.min()]


def test_a_kernels_number():
    objective = jl.Objective(losses.Squared(), penalties.L2(), kernel=jl.kernels.RBF(), intercept=False)
    sweep = jl.cross_validate(objective, X, Y, [0.01], grid={"kernel.gamma": [0.01, 1]}, cv=KFold(4))
    for gamma, mean in zip((0.01, 1), sweep.mean[:, 0], strict=True):
        scores = cross_val_score(
            KernelRidge(0.3, kernel="rbf", gamma=gamma), X, Y, cv=4, scoring="neg_mean_squared_error"
        )
        assert 2 * mean == pytest.approx(-scores.mean(), rel=1e-3)


def test_several_numbers_and_the_factor_of_a_term():
    objective = jl.Objective(losses.Huber(), penalties.L1() + penalties.L2())
    options = {"n_lams": 5, "grid": {"loss.delta": [1, 2], "penalty.1.factor": [0.1, 1, 3]}}
    for metric in None, "deviance":
        with pytest.raises(ValueError, match="also the score"):
            jl.cross_validate(objective, X, Y, metric=metric, **options)
    sweep = jl.cross_validate(objective, X, Y, metric="loss", **options)
    alone = jl.cross_validate(jl.Objective(losses.Huber(2), penalties.L1() + 0.1 * penalties.L2()), X, Y, n_lams=5)
    assert sweep.lams.shape == (2, 3, 5)
    assert_allclose(sweep[1, 0].scores, alone.scores)


@pytest.mark.parametrize(
    ("penalty", "grid", "message"),
    [
        (penalties.ElasticNet(), {"penalty.ratio": [1]}, "is no number.*penalty.l1_ratio"),
        (penalties.ElasticNet(), {"penalty.l1_ratio": [0.5, 2]}, "between 0 and 1"),
        (penalties.SparseGroupLasso(2), {"penalty.l1_ratio": [2]}, "between 0 and 1"),
        (penalties.MCP(), {"gamma": [0.5]}, "above 1"),
        (penalties.ElasticNet(), {"penalty.l1_ratio": 0.5}, "a list"),
        (penalties.L1() + penalties.L2(), {"penalty.factor": [1]}, "several numbers.*penalty.0.factor"),
    ],
)
def test_mistakes_are_named_before_any_fit(penalty, grid, message):
    with pytest.raises(ValueError, match=message):
        jl.cross_validate(jl.Objective(losses.Squared(), penalty), None, None, grid=grid)
