import jax
import numpy as np
import pandas as pd
import pytest
from jax.experimental.sparse import BCOO
from jax.extend.backend import get_backend
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers
from jaxlearn.numerics import costs
from jaxlearn.operators import SparseMatrix
from tests.oracles import GROUPS, classes, roughness, table

OWN_PROGRAMS = True
pytestmark = pytest.mark.usefixtures("stays_sparse")

LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())
X, y = table()
X = X * (X > 0.3)


def untidy(X):
    """Each entry in two halves, with stored zeros, and the columns of each row in falling order."""
    n, p = X.shape
    halves = np.hstack([X[:, ::-1] / 2] * 2)
    return sparse.csr_array((halves.ravel(), np.tile(np.arange(p)[::-1], 2 * n), 2 * p * np.arange(n + 1)), X.shape)


FORMS = {
    **{
        f"{kind}_{family}": getattr(sparse, f"{kind}_{family}")(X)
        for kind in ("csr", "csc", "coo")
        for family in ("array", "matrix")
    },
    **{kind: sparse.csr_array(X).asformat(kind) for kind in ("lil", "dok", "bsr", "dia")},
    "untidy csr": untidy(X),
    "untidy csc": untidy(X.T).T,
    "untidy coo": untidy(X).tocoo(),
    "pandas": pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_grid_path_and_choice(form):
    given, options = FORMS[form], {"n_lams": 10, "standardize": True, "tol": 1e-12}
    before = np.copy(given.data) if form.startswith("untidy") else None
    ours, dense = jl.cross_validate(LASSO, given, y, **options), jl.cross_validate(LASSO, X, y, **options)
    assert_allclose(ours.lams, dense.lams, rtol=1e-12)
    assert_allclose(ours.path.coef, dense.path.coef, atol=1e-6)
    assert_allclose([ours.lam_min, ours.lam_1se], [dense.lam_min, dense.lam_1se])
    assert_allclose(ours.best.predict(given), dense.best.predict(X), atol=1e-6)
    if before is not None:
        assert_array_equal(given.data, before)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_narrow_types(dtype):
    narrow = (30 * X).astype(dtype)
    expected = jl.path(LASSO, narrow.astype(float), y, [0.1], tol=1e-12).coef
    assert_allclose(jl.path(LASSO, sparse.csr_array(narrow), y, [0.1], tol=1e-12).coef, expected, atol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    "penalty", [penalties.L2(), penalties.ElasticNet(0.5, [0, 1, 1, 1, 1, 1, 1, 1, 1])], ids=["ridge", "net"]
)
def test_constant_empty_and_far_off_columns(penalty, intercept):
    hard = np.c_[X, np.zeros(40), np.full(40, 0.1), (1e9 if intercept else 1e3) + y.round(1)]
    objective = jl.Objective(losses.Squared(), penalty, intercept=intercept)
    options = {
        "n_lams": 4,
        "lam_min_ratio": 0.01,
        "standardize": True,
        "sample_weight": np.arange(40) % 3,
        "tol": 1e-10,
    }
    ours, dense = jl.path(objective, sparse.csc_array(hard), y, **options), jl.path(objective, hard, y, **options)
    assert_allclose(ours.value, dense.value, rtol=1e-8)
    assert_array_equal(ours.coef == 0, dense.coef == 0)


def test_a_small_table_is_solved_as_a_dense_one(monkeypatch):
    monkeypatch.undo()
    assert_array_equal(jl.path(LASSO, sparse.csr_array(X), y, n_lams=3).coef, jl.path(LASSO, X, y, n_lams=3).coef)


def test_no_entries_at_all():
    path = jl.path(LASSO, sparse.csr_array((40, 3)), y, n_lams=3, standardize=True)
    assert not path.coef.any()
    assert_allclose(path.intercept, y.mean())


@pytest.mark.slow
@pytest.mark.parametrize("formed", [True, False])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [(losses.Multinomial(), penalties.ElasticNet()), (losses.Squared(), GROUPS), (losses.Squared(), roughness)],
    ids=["multinomial", "a prox", "a smooth penalty"],
)
def test_other_objectives_with_and_without_a_formed_hessian(loss, penalty, formed, monkeypatch):
    objective, target = jl.Objective(loss, penalty), classes()[1]
    dense = jl.cross_validate(objective, X, target, [0.1, 0.02], tol=1e-10)
    monkeypatch.setattr(costs, "forms_hessian", lambda shape: formed)
    jax.clear_caches()  # programs hold the choice
    assert_allclose(
        jl.cross_validate(objective, sparse.csr_array(X), target, [0.1, 0.02], tol=1e-10).scores,
        dense.scores,
        rtol=1e-4,
    )


@pytest.mark.slow
@pytest.mark.parametrize("solver", [solvers.GradientDescent(), solvers.MM(solvers.Boehning())], ids=["descent", "mm"])
def test_solvers_under_jit_take_the_same_steps(solver):
    ours, dense = (jl.path(LOGISTIC, given, y > 0, [0.05], solver=solver) for given in (sparse.csr_array(X), X))
    assert_allclose(ours.coef, dense.coef, atol=1e-4)
    assert abs(ours.n_iter - dense.n_iter) <= 1


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("objective", "form"),
    [
        (LASSO, sparse.coo_array),
        (jl.Objective(losses.Squared(), penalties.L2()), BCOO.fromdense),
        (jl.Objective(losses.Hinge(), penalties.L2()), sparse.csr_matrix),
    ],
    ids=["lasso", "ridge", "svm"],
)
def test_solve(objective, form):
    ours, dense = (jl.solve(objective, given, np.sign(y), 0.05, tol=1e-12) for given in (form(X), X))
    assert ours.converged
    assert_allclose(ours.predict(form(X)), dense.predict(X), atol=1e-5)


def test_what_cannot_take_a_sparse_X_says_so():
    with pytest.raises(ValueError, match="would make a sparse X dense"):
        jl.path(jl.Objective(losses.Squared()), sparse.csr_array(X), y, solver=solvers.Direct())


@pytest.mark.slow
def test_a_large_X_is_never_dense(monkeypatch):
    rng = np.random.default_rng(0)
    X = sparse.random_array((5000, 50_000), density=4e-4, rng=rng, format="csr")
    labels = X @ rng.standard_normal(50_000) > 0
    monkeypatch.delattr(SparseMatrix, "toarray")
    for kind in sparse.csr_array, sparse.csc_array:
        monkeypatch.setattr(kind, "toarray", None)
    path = jl.path(LOGISTIC, X, labels, n_lams=4, lam_min_ratio=0.3, standardize=True, tol=1e-8)
    memory = [program.get_compiled_memory_stats() for program in get_backend().live_executables()]
    assert (
        max(analysis.argument_size_in_bytes + analysis.temp_size_in_bytes for analysis in memory)
        < 0.05 * 8 * 5000 * 50_000
    )

    fit, spread = path[-1], np.sqrt(X.power(2).mean(axis=0) - X.mean(axis=0) ** 2)
    neg_grad, active = (labels - expit(fit.predict(X))) @ X / 5000, fit.coef != 0
    assert active.sum() > 1024  # so the Hessian was not formed
    assert np.all(np.abs(neg_grad) <= 1.001 * fit.lam * spread)
    assert_allclose(neg_grad[active], (fit.lam * spread * np.sign(fit.coef))[active], rtol=1e-3)
