import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, LinearRegression, QuantileRegressor

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests import oracles

LASSO = jl.Objective(losses.Squared(), penalties.L1())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "relax", "refit"),
    [
        (losses.Squared(), 0, lambda lam: LinearRegression()),
        (losses.Squared(), 0.3, lambda lam: Lasso(lam, tol=1e-12)),
        (losses.Pinball(0.5), 0.3, lambda lam: QuantileRegressor(alpha=lam)),
    ],
)
def test_the_refit_is_on_the_selected_features(loss, relax, refit):
    (X, y), objective, lams = oracles.table(), jl.Objective(loss, penalties.L1()), [50.0, 0.15, 0.08]
    plain, relaxed = (jl.path(objective, X, y, lams, relax=share, tol=1e-10) for share in (None, relax))
    assert relaxed.converged.all() and relaxed.lams.tolist() == lams and not relaxed.coef[0].any()
    for lam, chosen, coef in zip(lams[1:], plain.coef[1:] != 0, relaxed.coef[1:], strict=True):
        assert not chosen.all() and not coef[~chosen].any()
        assert_allclose(coef[chosen], refit(relax * lam).fit(X[:, chosen], y).coef_, atol=1e-4)


def test_each_fold_selects_for_itself():
    (X, y), options = oracles.table(), {"relax": 0, "standardize": True}
    cv = jl.cross_validate(LASSO, X, y, [0.3, 0.05], cv=3, **options)
    for train, test in cv.folds:
        alone = jl.path(LASSO, X[train], y[train], cv.lams, **options)
        assert_allclose(cv.predictions[:, test], alone.predict(X[test]), atol=1e-5)


@pytest.mark.parametrize(
    ("penalty", "relax", "message"),
    [(penalties.L1(), True, "use relax=0"), (penalties.L1(), 2, "between 0 and 1"), (penalties.L2(), 0, "selects")],
)
def test_bad_arguments(penalty, relax, message):
    with pytest.raises(ValueError, match=message):
        jl.path(jl.Objective(losses.Squared(), penalty), *oracles.table(), relax=relax)
