"""Writes glmnet.json, the answers that tests/validation/test_glmnet.py compares with. Needs R and glmnet.

python -m tests.data.make_glmnet
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from sklearn import datasets

SCRIPT = """
suppressMessages(library(glmnet)); glmnet.control(fdev = 0, devmax = 1)
a <- commandArgs(TRUE); d <- as.matrix(read.table(a[1])); y <- as.matrix(read.table(a[4]))
if (a[2] == "cox") colnames(y) <- c("time", "status")
fit <- function(f, ...) f(d[, -(1:2)], drop(y), weights = d[, 1], family = a[2], thresh = 1e-14, maxit = 1e8, ...)
lams <- fit(glmnet, nlambda = 10, lambda.min.ratio = 0.01)$lambda
cv <- fit(cv.glmnet, lambda = lams, foldid = d[, 2], type.measure = a[3])
cat(format(c(lams, cv$cvm, cv$cvsd, cv$lambda.min, cv$lambda.1se), digits = 10))
"""
RECIPE_SCRIPT = """
suppressMessages(library(glmnet)); d <- as.matrix(read.table(commandArgs(TRUE)[1]))
fit <- glmnet(d[, -(1:3)], d[, 1], weights = d[, 2], alpha = 0.5, lambda = 0.3, thresh = 1e-16, {})
cat(format(as.vector(coef(fit)), digits = 10))
"""
RECIPES = {
    "net": "intercept = TRUE",
    "offset": "offset = d[, 3]",
    "no intercept": "intercept = FALSE",
    "factors": "penalty.factor = 10:1",
    "exclude": "penalty.factor = 10:1, exclude = 1:3",
}


def survival(return_X_y):
    """Diabetes' progress as a time, with ties. glmnet delays censoring by 100 eps, which large times round away."""
    X, y = datasets.load_diabetes(return_X_y=return_X_y)
    return X, np.c_[y / 100, np.arange(len(y)) % 4 > 0]


def two_targets(return_X_y):
    X, y = datasets.load_diabetes(return_X_y=return_X_y)
    return X[:, 1:], np.c_[y, 1000 * X[:, 0]]


DATA = {
    "gaussian": datasets.load_diabetes,
    "binomial": datasets.load_breast_cancer,
    "multinomial": datasets.load_wine,
    "poisson": datasets.load_diabetes,
    "mgaussian": two_targets,
    "cox": survival,
}
MEASURES = {
    "gaussian": ["mse", "mae"],
    "binomial": ["deviance", "mse", "mae", "class", "auc"],
    "multinomial": ["deviance", "mse", "class"],
    "poisson": ["deviance", "mse"],
    "mgaussian": ["mse"],
    "cox": ["deviance", "C"],
}


def case(family):
    """X, y, weights, and folds of unequal size. glmnet rescales the weights in each of a Cox score's two terms."""
    X, y = DATA[family](return_X_y=True)
    rows = np.arange(len(y))
    return X, y, 1.0 + rows % 3 * (family != "cox"), np.minimum(rows % 7, 4)


def recipe_case():
    """X, y, weights, an offset and penalty factors."""
    X, y = datasets.load_diabetes(return_X_y=True)
    return 20 * X + 0.3, y / 30, 1.0 + np.arange(len(y)) % 3, 3 * np.sin(np.arange(len(y))), np.arange(10.0, 0, -1)


def main():
    answers = {}
    for family, measures in MEASURES.items():
        X, y, weights, folds = case(family)
        with tempfile.NamedTemporaryFile() as file, tempfile.NamedTemporaryFile() as targets:
            np.savetxt(file.name, np.column_stack([weights, folds + 1, X]))
            np.savetxt(targets.name, y)
            for measure in measures:
                printed = subprocess.check_output(
                    ["Rscript", "-e", SCRIPT.strip().replace("\n", ";"), file.name, family, measure, targets.name]
                )
                answers[f"{family} {measure}"] = [float(number) for number in printed.split()]
    X, y, weights, offset, _ = recipe_case()
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, np.column_stack([y, weights, offset, X]))
        for name, arguments in RECIPES.items():
            script = RECIPE_SCRIPT.format(arguments).strip().replace("\n", ";")
            answers[name] = [
                float(word) for word in subprocess.check_output(["Rscript", "-e", script, file.name]).split()
            ]
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in answers.items())
    Path(__file__).with_name("glmnet.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
