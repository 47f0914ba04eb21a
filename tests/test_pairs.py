"""Every loss with every penalty, against cvxpy and against the table in the docs."""

import itertools
import re
import warnings
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from tests import oracles
from tests.pairs import DIFFERENCES, LOSSES, PENALTIES, SUMS, Reference, folded_slope

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


def documented():
    page = (Path(__file__).parent.parent / "docs" / "models.md").read_text()
    head, _, *rows = [
        line.strip("| ").split(" | ")
        for line in re.search(r"\| loss .*?\|\n\n", page + "\n", re.S)[0].strip().splitlines()
    ]

    def names(cell):
        return [re.sub(r"`(\w+)`.*", r"\1", name) for name in cell.split(", ")]

    return {
        (loss, penalty): cell
        for row in rows
        for loss in names(row[0])
        for column, cell in zip(head[1:], row[1:], strict=True)
        for penalty in names(column)
    }


TABLE = documented()
REFUSED = {loss for loss, _ in TABLE} - set(LOSSES)  # with most penalties, which costs no time


def inputs(model):
    (X, y), (weights, offset) = model.data(), oracles.weights_and_offset()
    return X, y, weights, np.outer(offset, np.arange(model.outputs)) if model.outputs else offset


def check(fit, reference, name, certificate):
    assert fit.converged
    assert np.isnan(fit.gap) == (certificate == "residual")
    penalty = None
    if reference.term.cvx is None:  # a stationary point solves the weighted lasso that touches the penalty there
        slopes = folded_slope(name, np.abs(np.array(fit.coef)).reshape(reference.w.shape), float(fit.lam)) / float(
            fit.lam
        )

        def penalty(w):
            return cp.sum(cp.multiply(slopes, cp.abs(w)))

    value = reference.value(fit, penalty)
    assert penalty or value == pytest.approx(float(fit.value), rel=1e-9)
    assert -2e-6 <= value - reference.minimum(float(fit.lam), penalty) <= np.nan_to_num(fit.gap, nan=1e-6) + 1e-7


def test_the_table_has_every_built_in_pair():
    bases = {"Loss", "Coupled", "Penalty", "Custom", "Box"}
    assert {(a, b) for a in set(jl.losses.__all__) - bases for b in set(jl.penalties.__all__) - bases} <= set(TABLE)


def covering(pairs):
    """Each pair compiles its own program. Those that are not `exhaustive` have every loss and every penalty."""
    firsts, seconds = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    for first, second in pairs:
        is_in_sample = first in REFUSED or (firsts.index(first) - seconds.index(second)) % len(seconds) == 0
        yield pytest.param(first, second, marks=() if is_in_sample else pytest.mark.exhaustive)


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "penalty"), list(covering(TABLE)))
def test_a_pair_is_as_documented(loss, penalty):
    term, certificate = PENALTIES[penalty], TABLE[loss, penalty]
    if loss not in LOSSES:
        objective, X, y = (
            jl.Objective(getattr(jl.losses, loss)(), term.ours),
            np.r_[np.eye(6), np.eye(6)],
            np.tile([-1.0, 1.0], 6),
        )
        if certificate == "gap":
            assert jl.path(objective, X, y, [1.0]).gap[0] < 1e-5
            return
        for call in (jl.solve, jl.path, jl.cross_validate):
            with pytest.raises(ValueError, match=r"is a metric|no penalty|no lambda|needs the penalty L2"):
                call(objective, X, y, 0.1)
        return
    model = LOSSES[loss]
    X, y, weights, offset = inputs(model)
    objective = jl.Objective(model.ours, term.ours)
    path = jl.path(objective, X, y, n_lams=3, lam_min_ratio=0.02, sample_weight=weights, offset=offset)
    check(path[-1], Reference(model, term, X, y, weights, offset), penalty, certificate)
    if penalty not in ("L2", "Quadratic", "a plain function"):
        top = np.diff(path.coef[0], axis=0) if penalty == "FusedLasso" else path.coef[0]
        top = DIFFERENCES @ top if penalty == "Generalized" else top
        assert np.abs(top).max() < 1e-7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "loss"), list(covering(list(itertools.product(SUMS, ["Logistic", "several outputs", "Pinball"]))))
)
def test_sums_have_a_true_gap_even_when_cut_short(loss, name):
    model, term = LOSSES[loss], SUMS[name]
    X, y, weights, offset = inputs(model)
    objective, reference = jl.Objective(model.ours, term.ours), Reference(model, term, X, y, weights, offset)
    check(jl.path(objective, X, y, [0.03], sample_weight=weights, offset=offset)[0], reference, name, "gap")
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        early = jl.path(objective, X, y, [0.03], sample_weight=weights, offset=offset, max_iter=1)[0]
    assert reference.value(early) - reference.minimum(0.03) <= early.gap + 1e-7


def test_a_bounded_penalty_does_not_stall_on_separable_classes():
    (X, y), (weights, offset) = oracles.table(labels=True), oracles.weights_and_offset()
    objective = jl.Objective(jl.losses.Logistic(), jl.penalties.SCAD())
    fit = jl.path(objective, X, y, [0.04], sample_weight=weights, offset=offset, max_iter=100)[0]
    assert fit.converged and (y * fit.predict(X, offset))[weights > 0].min() > 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_quadratic_on_raw_columns_is_ridge_on_scaled_ones(dtype):
    (X, y), scales = oracles.table(), 2.0 ** np.array([-14, -14, 0, 3, 14, 27])
    objective = jl.Objective(jl.losses.Squared(), jl.penalties.Quadratic(np.diag(scales**2).astype(dtype)))
    fit = jl.path(objective, X * scales, y, [1.0], tol=1e-10)[0]
    assert_allclose(fit.coef * scales, oracles.ridge(X, y, 1.0)[0], atol=1e-4)


def test_the_fused_lasso_on_raw_and_repeated_columns():
    X, y = oracles.table()
    X = np.c_[X, X[:, 0], np.ones(len(X))] * 10.0 ** np.array([3, -3, 2, 0, -2, 1, -1, 0])
    assert jl.path(
        jl.Objective(jl.losses.Squared(), jl.penalties.FusedLasso()), X, y, n_lams=5, max_iter=10
    ).converged.all()


SAMPLE = [
    ("Squared", "SCAD"),
    ("Logistic", "SLOPE"),
    ("Poisson", "FusedLasso"),
    ("Multinomial", "GroupLasso"),
    ("several outputs", "Quadratic"),
    ("Cox", "SparseGroupLasso"),
    ("Pinball", "L1"),
    ("Hinge", "GroupLasso"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "penalty"), SAMPLE)
def test_solve(loss, penalty, x64):
    model, term = LOSSES[loss], PENALTIES[penalty]
    X, y, weights, offset = inputs(model)
    fit = jl.solve(jl.Objective(model.ours, term.ours), X, y, 0.03, sample_weight=weights, offset=offset)
    check(fit, Reference(model, term, X, y, weights, offset), penalty, TABLE[loss, penalty])


@pytest.mark.slow
@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize(("loss", "penalty"), SAMPLE[1:])
def test_sparse_folds_are_dense_refits(loss, penalty):
    model = LOSSES[loss]
    (X, y, weights, offset), objective = inputs(model), jl.Objective(model.ours, PENALTIES[penalty].ours)
    X, options = X * (np.abs(X) > 0.5), {"offset": offset, "standardize": True, "tol": 1e-10}
    cv = jl.cross_validate(objective, sparse.csr_array(X), y, [0.1, 0.03], cv=2, sample_weight=weights, **options)
    train, test = cv.folds[1]
    refit = jl.path(objective, X, y, cv.lams, sample_weight=weights * np.isin(np.arange(len(X)), train), **options)
    assert_allclose(cv.predictions[:, test], refit.predict(X[test], offset[test]), atol=1e-4)
