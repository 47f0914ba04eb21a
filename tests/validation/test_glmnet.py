"""With the same folds, weights and standardization, the curves are those of cv.glmnet 4.1."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import PredefinedSplit

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests.data.make_glmnet import RECIPES, case, recipe_case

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
    "deviance": "deviance",
    "mse": "squared_error",
    "mae": "absolute_error",
    "class": "zero_one",
    "auc": "auc",
    "C": "concordance",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ANSWERS if name not in RECIPES])
def test_the_curve_and_both_choices(name):
    family, measure = name.split()
    X, y, weights, folds = case(family)
    options = {"n_lams": 10, "lam_min_ratio": 0.01, "standardize": True, "sample_weight": weights, "tol": 1e-11}
    objective = jl.Objective(LOSSES[family], penalties.GroupLasso() if family == "mgaussian" else penalties.L1())
    cv = jl.cross_validate(objective, X, y, cv=PredefinedSplit(folds), metric=METRICS[measure], **options)

    lams, mean, se, choices = np.split(np.array(ANSWERS[name]), [10, 20, 30])
    assert_allclose(cv.lams, lams, rtol=1e-6)
    assert_allclose(cv.mean, 1 - mean if measure in ("auc", "C") else mean, rtol=1e-4)
    assert_allclose(cv.se, se, rtol=1e-3)
    assert_allclose([cv.lam_min, cv.lam_1se], choices, rtol=1e-6)


@pytest.mark.parametrize("name", RECIPES)
def test_the_recipes_of_the_docs(name):
    """At lambda = 0.3 and alpha = 0.5."""
    X, y, weights, offset, factors = recipe_case()
    intercept, offset = name != "no intercept", offset * (name == "offset")
    excluded = (np.arange(10) < 3) & (name == "exclude")
    factors = np.where(excluded, 1, factors if name in ("factors", "exclude") else 1)
    factors = factors * len(factors) / factors.sum()
    s = np.sqrt(np.average((y - offset - intercept * np.average(y - offset, weights=weights)) ** 2, weights=weights))
    bound = np.where(excluded, 0, np.inf)
    penalty = 0.5 * penalties.L1(factors) + 0.5 / s * penalties.L2(factors) + penalties.Box(-bound, bound)
    objective = jl.Objective(losses.Squared(), penalty, intercept=intercept)
    fit = jl.path(objective, X, y, [0.3], sample_weight=weights, offset=offset, standardize=True, tol=1e-12)[0]
    assert_allclose(np.r_[fit.intercept, fit.coef], ANSWERS[name], atol=1e-5)
