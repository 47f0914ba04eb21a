"""With the same folds, weights and standardization, the curves are those of cv.glmnet 4.1."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import PredefinedSplit

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests.data.make_glmnet import case

ANSWERS = json.loads((Path(__file__).parents[1] / "data" / "glmnet.json").read_text())
LOSSES = {
    "gaussian": losses.Squared(),
    "binomial": losses.Logistic(),
    "multinomial": losses.Multinomial(),
    "poisson": losses.Poisson(),
    "mgaussian": losses.Squared(),
    "cox": losses.Cox("breslow"),
}
METRICS = {
    "deviance": "loss",
    "mse": "squared_error",
    "mae": "absolute_error",
    "class": "zero_one",
    "auc": "auc",
    "C": "concordance",
}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_curve_and_both_choices(name):
    family, measure = name.split()
    X, y, weights, folds = case(family)
    options = {"n_lams": 10, "lam_min_ratio": 0.01, "standardize": True, "sample_weight": weights, "tol": 1e-11}
    objective = jl.Objective(LOSSES[family], penalties.GroupLasso() if family == "mgaussian" else penalties.L1())
    cv = jl.cross_validate(objective, X, y, cv=PredefinedSplit(folds), metric=METRICS[measure], **options)

    lams, mean, se, choices = np.split(np.array(ANSWERS[name]), [10, 20, 30])
    factor = 2 if measure == "deviance" else 1
    assert_allclose(cv.lams, lams, rtol=1e-6)
    if name == "cox deviance":  # glmnet's is per event, which gives it another standard error
        assert_allclose(factor * cv.mean / y[:, 1].mean(), mean, rtol=1e-4)
        assert cv.lam_min == pytest.approx(choices[0])
        return
    assert_allclose(factor * cv.mean, 1 - mean if measure in ("auc", "C") else mean, rtol=1e-4)
    assert_allclose(factor * cv.se, se, rtol=1e-3)
    assert_allclose([cv.lam_min, cv.lam_1se], choices, rtol=1e-6)
