"""What a printed cross-validation points out."""

import numpy as np
import pytest
from scipy import sparse

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.api.validation import scales
from tests.oracles import table

X, y = table()
LASSO = jl.Objective(losses.Squared(), penalties.L1())
RAW = X * [1, 1, 1, 1, 500, 0] + 3


@pytest.mark.parametrize("lams", [[99.0, 1.0, 0.5], [0.5, 1.0, 99.0]])
def test_the_best_lambda_is_the_grids_last(lams):
    assert "lam_min is the grid's last" in repr(jl.cross_validate(LASSO, X, y, lams))


def test_no_note_where_all_is_well():
    cv = jl.cross_validate(LASSO, X, y)
    assert cv.lams[-1] < cv.lam_min < cv.lams[0] and "note" not in repr(cv)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_scales_differ_a_hundredfold(form, tmp_path):
    cv, deviations = jl.cross_validate(LASSO, form(RAW), y, [0.1]), RAW[:, :5].std(axis=0)
    assert cv.scale_ratio == pytest.approx(deviations.max() / deviations.min())
    cv.save(tmp_path / "cv")
    assert "consider standardize=True" in repr(cv) == repr(jl.load(tmp_path / "cv"))


def test_scales_that_the_penalty_does_not_see_get_no_note():
    spared = jl.Objective(losses.Squared(), penalties.L1([1, 1, 1, 1, 0, 1]))
    for cv in jl.cross_validate(LASSO, RAW, y, [0.1], standardize=True), jl.cross_validate(spared, RAW, y, [0.1]):
        assert "scales" not in repr(cv)


def test_a_large_table_is_sampled_in_blocks(monkeypatch):
    whole = jl.cross_validate(LASSO, RAW, y, [0.1]).scale_ratio
    monkeypatch.setattr(scales, "FEWEST_ROWS", 30)
    monkeypatch.setattr(scales, "CELLS", 60)
    assert jl.cross_validate(LASSO, RAW, y, [0.1]).scale_ratio == pytest.approx(whole, rel=0.3)


def test_a_sweep_has_the_notes_of_its_best_point():
    net = jl.Objective(losses.Squared(), penalties.ElasticNet())
    assert "scales differ" in repr(jl.cross_validate(net, RAW, y, [0.1], grid={"l1_ratio": [0.5, 1]}))
