"""Wrote the files in this folder, with jaxlearn as released at commit 7c13b74:

git worktree add ../released 7c13b74 && PYTHONPATH=../released python tests/data/version_1/make.py
"""

import json
import pickle
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

import jaxlearn as jl
from jaxlearn import estimators, kernels, losses, penalties

FOLDER = Path(__file__).parent


def data():
    iris = load_iris(as_frame=True)
    return iris.data[::5], iris.target_names[iris.target[::5]]


def main():
    (X, species), lams = data(), [0.3, 0.03]
    is_virginica, y = species == "virginica", np.arange(30) % 7.0
    lasso, svm = penalties.L1(), jl.Objective(losses.Hinge(), penalties.L2(), kernel=kernels.RBF(0.5))
    results = {
        "multinomial_path": jl.path(jl.Objective(losses.Multinomial(), lasso), X, species, lams),
        "logistic_fit": jl.path(jl.Objective(losses.Logistic(), lasso), X, is_virginica, lams)[1],
        "cox_weightings": jl.path(
            jl.Objective(losses.Cox(), lasso), X, (y, y > 1), [0.01], sample_weight=1 + np.eye(2, 30)
        ),
        "kernel_fit": jl.path(svm, X, is_virginica, lams, standardize=True)[1],
        "traced_fit": jl.solve(jl.Objective(losses.Squared(), lasso), X, y, 0.01, trace=True, max_iter=20),
    }
    models = {
        "poisson": estimators.PoissonRegressor().fit(X, y),
        "penalized": estimators.PenalizedRegressor(n_lams=3, cv=2).fit(X, y),
    }
    for name, result in results.items():
        result.save(FOLDER / f"{name}.npz")
    (FOLDER / "estimators.pickle").write_bytes(pickle.dumps(models))
    predictions = {name: np.asarray(fitted.predict(X[:3])).tolist() for name, fitted in (results | models).items()}
    (FOLDER / "predictions.json").write_text(json.dumps(predictions) + "\n")


if __name__ == "__main__":
    main()
