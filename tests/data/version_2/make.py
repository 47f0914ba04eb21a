"""Wrote the files in this folder, at the commit that added them. Later code must read them, and never rewrite them."""

import json
import pickle
from pathlib import Path

import jax
import numpy as np
from sklearn.datasets import load_iris

import jaxlearn as jl
from jaxlearn import estimators, kernels, losses, penalties, solvers

FOLDER = Path(__file__).parent
IRIS = load_iris(as_frame=True)
X = IRIS.data[::5].iloc[:, 2:].assign(plot=np.resize(["north", "south", "west"], 30))
ROWS = X[9::9]

# What a user reads from each file, and what `reports.json` holds of it.
REPORTS = {
    "poisson_fit": lambda fit: [fit.summary(), fit.summary(robust=True), fit.aic, fit.bic, fit.deviance_explained],
    "ordinal_fit": lambda fit: [fit.summary(), fit.predict(ROWS, kind="response")],
    "cox_fit": lambda fit: [fit.summary(), fit.survival(ROWS, [2, 5], strata=["a", "b", "a"])],
    "multinomial_cv": lambda cv: [cv.predict(ROWS, kind="response"), cv.lam_1se, cv.scores, cv.path.bic],
    "leave_one_out": lambda cv: [cv.predict(ROWS), cv.mean, cv.se, cv.path.df],
    "kernel_path": lambda path: [path.predict(ROWS), path.dual_coef],
    "traced_fit": lambda fit: [fit.trace.value, fit.trace.iterations, fit.trace.passes],
    "stability": lambda found: [found.frequencies, found.false_positives()],
    "classifier": lambda model: [model.predict_proba(ROWS), model.coef_],
    "survival": lambda model: [model.predict(ROWS), model.coef_],
}


def main():
    jax.config.update("jax_enable_x64", True)  # or `solve` would report in float32
    species, y, lams = IRIS.target_names[IRIS.target[::5]], np.arange(30) % 7.0, [0.3, 0.03]
    lasso, events = jl.Objective(losses.Squared(), penalties.L1()), {"time": y + 1, "event": y != 3}
    svm = jl.Objective(losses.Hinge(), penalties.L2(), kernel=kernels.RBF(0.5))
    multinomial, stratified = jl.Objective(losses.Multinomial(), penalties.GroupLasso()), {"strata": list("ab") * 15}
    results = {
        "poisson_fit": jl.solve(jl.Objective(losses.Poisson()), X, y, offset=np.linspace(0, 1, 30)),
        "ordinal_fit": jl.solve(jl.Objective(losses.Ordinal()), X, y // 3),
        "cox_fit": jl.solve(jl.Objective(losses.Cox()), X, events | stratified),
        "multinomial_cv": jl.cross_validate(multinomial, X, species, lams, cv=3, metric="deviance"),
        "leave_one_out": jl.cross_validate(jl.Objective(losses.Squared(), penalties.L2()), X, y, lams, cv="loo"),
        "kernel_path": jl.path(svm, X, species == "virginica", lams, standardize=True),
        "traced_fit": jl.solve(lasso, X, y, 0.01, solver=solvers.SAGA(), trace=True, max_iter=20),
        "stability": jl.stability(lasso, X, y, lams, n_subsamples=10),
    }
    models = {
        "classifier": estimators.PenalizedClassifierCV(n_lams=3, cv=2).fit(X, species),
        "survival": estimators.CoxRegression().fit(X, events),
    }
    for name, result in results.items():
        result.save(FOLDER / f"{name}.npz")
    (FOLDER / "estimators.pickle").write_bytes(pickle.dumps(models))
    reports = {
        name: [np.asarray(part).tolist() for part in REPORTS[name](fitted)]
        for name, fitted in (results | models).items()
    }
    (FOLDER / "reports.json").write_text(json.dumps(reports) + "\n")


if __name__ == "__main__":
    main()
