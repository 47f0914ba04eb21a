"""Small tables are padded, so that they share their programs. That must change no answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.numerics import costs, storage
from tests.oracles import table

SPARSE_GROUPS = penalties.SparseGroupLasso(3) + 0.2 * penalties.L2()


@pytest.mark.parametrize(
    ("penalty", "n"),
    [
        (penalties.L1(), 120),
        pytest.param(penalties.L1(), 4000, marks=pytest.mark.slow),  # on its Gram matrix
        pytest.param(penalties.GroupLasso(3), 120, marks=pytest.mark.slow),
        pytest.param(penalties.MCP(), 120, marks=pytest.mark.slow),
    ],
)
def test_the_usual_edits_of_a_small_analysis_compile_nothing(penalty, n, compilations):
    objective, (X, y) = jl.Objective(losses.Squared(), penalty), table(n=n, p=30)
    jl.cross_validate(objective, X, y, n_lams=10)
    compilations.clear()
    jl.cross_validate(objective, X[:, :27], y, n_lams=10, standardize=True)
    jl.cross_validate(objective, X, y, n_lams=3, cv=40, sample_weight=np.arange(n) % 2, offset=y / 2)
    if n < 1000:
        jl.cross_validate(objective, X[: n * 5 // 6], y[: n * 5 // 6], n_lams=10)
        jl.solve(objective, X[1:], y[1:], 0.1)
    assert not compilations
    jl.path(objective, X, y, [0.1, 0.0])
    assert all("_dependent" in program["fun_name"] for program in compilations)  # the check for collinear columns


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "penalty", [SPARSE_GROUPS, penalties.SLOPE(), penalties.SLOPE() + penalties.L2(), penalties.SCAD(8.0)], ids=repr
)
@pytest.mark.parametrize(("n", "p"), [(70, 18), (20, 300)])
def test_padded_columns_change_no_fit(penalty, n, p, monkeypatch):
    objective, (X, y) = jl.Objective(losses.Squared(), penalty), table(n=n, p=p)
    padded = jl.path(objective, X, y, n_lams=5, lam_min_ratio=0.2, tol=1e-10)
    assert jl.plan(objective, X, y).shape.features > p + 1
    monkeypatch.setattr(storage, "padded_shape", lambda rows, columns, *others: (rows, columns))
    plain = jl.path(objective, X, y, n_lams=5, lam_min_ratio=0.2, tol=1e-10)
    assert_allclose(padded.lams, plain.lams, rtol=1e-9)
    assert_allclose(padded.coef, plain.coef, atol=1e-4)
    assert (np.isnan(padded.gap) == np.isnan(plain.gap)).all()


def test_padding_covers_a_table_and_costs_a_large_one_little():
    rng = np.random.default_rng(0)
    for rows, columns in (10 ** rng.uniform(0, 6, (500, 2))).astype(int).tolist():
        height, width = storage.padded_shape(rows, columns)
        assert rows <= height and columns <= width
        assert height * width <= 1.13 * max(rows, 256) * max(columns, 64) + 4 * storage.SPARE_CELLS


def test_nearby_sparse_tables_share_a_shape():
    X = sparse.random_array((1000, 1000), density=0.02, random_state=0).tocsr()
    objective, y = jl.Objective(losses.Squared(), penalties.L1()), np.arange(1000.0)
    assert len({jl.plan(objective, X[:n, :p], y[:n]).shape for n, p in [(1000, 1000), (833, 1000), (1000, 900)]}) == 1


def test_pairs_of_classes_share_a_shape_unless_they_are_far_apart_or_large():
    assert [costs.rows_like_siblings(rows, 2800) for rows in (2800, 1401, 1400, 300)] == [2800, 2800, 1400, 350]
    assert [costs.rows_like_siblings(rows, 9000) for rows in (8000, 2000)] == [8000, 2250]


@pytest.mark.slow
def test_the_pairs_of_an_svc_share_their_programs(compilations):
    X, y = table(n=700, p=3)
    jl.estimators.SVC().fit(X, np.digitize(y, np.quantile(y, [0.14, 0.31, 0.58])))
    assert sum("advance" in program["fun_name"] for program in compilations) <= 2


def test_scores_in_tiles_are_those_of_the_whole_fold():
    X, y = table(n=1100, p=4)
    weights = np.random.default_rng(0).random(1100)
    folds = [(np.arange(600, 1100), np.arange(600)), (np.arange(600), np.arange(600, 1100))]
    lasso = jl.Objective(losses.Squared(), penalties.L1())
    cv = jl.cross_validate(lasso, X, y, n_lams=130, cv=folds, sample_weight=weights, metric="squared_error")
    for scores, (_, test) in zip(cv.scores, folds, strict=True):
        assert_allclose(scores, np.average((cv.predictions[:, test] - y[test]) ** 2, 1, weights[test]), rtol=1e-12)
