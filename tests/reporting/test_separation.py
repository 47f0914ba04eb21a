"""Terms that run off have no interval, under any loss."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests.reporting.test_glm import probit

RNG = np.random.default_rng(0)
N = 90
X = pd.DataFrame({"x": RNG.standard_normal(N), "level": np.resize(["a", "b", "c"], N)})
IS_C = (X.level == "c").to_numpy()
LATENT = X.x.to_numpy() + RNG.logistic(size=N)
COUNTS = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + 0.3 * X.x)))
PROBIT = losses.Custom(probit, margin=True, link="probit")
LOSSES = {  # each with a y that is ordinary, and its lowest value
    "logistic": (losses.Logistic(), LATENT > 0),
    "probit": (PROBIT, LATENT > 0),
    "squared hinge": (losses.SquaredHinge(), LATENT > 0),
    "ordinal": (losses.Ordinal(), np.digitize(LATENT, [-0.7, 0.7])),
    "negative binomial": (losses.NegativeBinomial(), COUNTS),
    "cox": (losses.Cox(), LATENT > -1),
}


def fitted(loss, X, y):
    y = (np.exp(-LATENT), y) if isinstance(loss, losses.Cox) else y
    return jl.path(jl.Objective(loss, penalties.L1()), X, y, [0.0])[0]


def without_errors(table):
    assert table.lower.isna().equals(table.se.isna()) and table.p_value[table.se.isna()].isna().all()
    return table.index[table.se.isna()].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_a_level_whose_outcomes_are_all_zero_has_no_interval(name, recwarn):
    loss, y = LOSSES[name]
    assert not without_errors(fitted(loss, X, y).summary(robust=True)) and not recwarn.list
    with pytest.warns(ConvergenceWarning, match=r"separation along column 'level\[c\]' of X"):
        fit = fitted(loss, X, y * ~IS_C)
    for options in {}, {"robust": True}, {"cluster": np.arange(N) // 2}:
        assert without_errors(fit.summary(**options)) == ["level[c]"]
    assert fit.covariance()["level[c]"].isna().all()


def test_the_other_terms_have_the_errors_of_the_other_rows(tmp_path):
    y = (LATENT > 0) & ~IS_C
    design = np.c_[np.ones(N), X.x, X.level == "b"]
    wanted = sm.Probit(y[~IS_C], design[~IS_C]).fit(disp=0, cov_type="HC0").bse
    with pytest.warns(ConvergenceWarning, match="separation along"):
        jl.solve(jl.Objective(PROBIT), X, y, tol=1e-4).save(tmp_path / "fit")  # which stops soon
    assert_allclose(jl.load(tmp_path / "fit").summary().se, [*wanted, np.nan], rtol=5e-3)


@pytest.mark.filterwarnings("ignore:There is separation")
@pytest.mark.parametrize(
    ("name", "level"), [("probit", ["intercept"]), ("ordinal", ["thresholds[0]", "thresholds[1]"]), ("cox", [])]
)
def test_a_separated_reference_takes_the_whole_factor_with_it(name, level):
    loss, y = LOSSES[name]
    table = fitted(loss, X, y * (X.level != "a").to_numpy()).summary(robust=True)
    assert set(without_errors(table)) == {"level[b]", "level[c]", *level}


@pytest.mark.filterwarnings("ignore:There is separation")
def test_levels_that_run_off_in_opposite_directions_in_a_sparse_table(stays_sparse):
    first, last = np.arange(N) < 6, np.arange(N) >= N - 6
    table = sparse.csr_array(np.c_[1e6 * X.x, first, 1e-6 * last])
    assert without_errors(fitted(PROBIT, table, (LATENT > 0) & ~first | last).summary()) == ["x1", "x2"]


@pytest.mark.filterwarnings("error")
def test_counts_of_very_different_sizes_are_not_separated():
    counts = np.where(IS_C, np.arange(N) == 2, np.random.default_rng(1).poisson(1e8, N))
    fit = jl.path(jl.Objective(losses.Poisson(), penalties.L1()), X, counts, [0.0])[0]
    assert not without_errors(fit.summary())


@pytest.mark.filterwarnings("error")
def test_a_shift_that_changes_nothing_is_no_separation():
    softmax = losses.Custom(lambda y, z: jax.nn.logsumexp(z) - z[jnp.int32(y)], margin=True, outputs=3)
    assert fitted(softmax, X, LOSSES["ordinal"][1]).converged


@pytest.mark.parametrize("name", ["probit", "squared hinge", "ordinal", "cox"])
def test_outcomes_that_a_column_puts_in_order_leave_no_interval(name):
    loss, y = LOSSES[name]
    with pytest.warns(ConvergenceWarning, match="separat"):
        fit = fitted(loss, X.assign(x=LATENT), y)
    assert fit.summary().se.isna().all()
