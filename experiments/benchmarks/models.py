"""Models that are not linear, beside their peers: python -m experiments.benchmarks.models [--nist FOLDER]

LASSONET_PYTHON may name a Python that has `lassonet`. FOLDER holds the .dat files of NIST's nonlinear regressions.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares
from sklearn.covariance import graphical_lasso
from sklearn.datasets import make_friedman1, make_sparse_spd_matrix

import jaxlearn as jl
from jaxlearn.penalties import L1, L2, GroupLasso

HIDDEN = 10


def timed(run):
    began = time.perf_counter()
    result = jax.block_until_ready(run())
    return time.perf_counter() - began, result


def row(*cells):
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def layers(params, x):
    return jnp.tanh(x @ params["W"] + params["b"]) @ params["v"]


def network(seed):
    """Friedman's first problem, where only the first five of 20 features matter. X and y are standardized for all."""
    X, y = make_friedman1(5500, 20, noise=1.0, random_state=seed)
    X, y = (X - X[:500].mean(axis=0)) / X[:500].std(axis=0), (y - y[:500].mean()) / y[:500].std()
    data, rng = {"X": X[:500], "y": y[:500], "X_new": X[500:], "y_new": y[500:]}, np.random.default_rng(seed)
    start = {"W": rng.normal(0, 0.2, (20, HIDDEN)), "b": np.zeros(HIDDEN), "v": rng.normal(0, 0.3, HIDDEN)}
    penalty = GroupLasso().on(lambda m: m.params["W"]) + 0.1 * L2().on(lambda m: m.params["v"])
    objectives = {
        "network": jl.Objective(jl.losses.Squared(), penalty, model=jl.Model(layers, start)),
        "lasso": jl.Objective(jl.losses.Squared(), L1()),
    }
    row("5 folds, Friedman's problem", "first call", "warm", "held-out error", "true features", "others", "converged")
    row("---", *["--:"] * 6)
    for name, objective in objectives.items():
        (first, _), (warm, cv) = (timed(lambda o=objective: jl.cross_validate(o, X[:500], y[:500])) for _ in range(2))
        kept = cv.best.coef != 0 if name == "lasso" else cv.best.model.params["W"].any(axis=1)
        error = float(np.mean((cv.predict(X[500:]) - y[500:]) ** 2))
        row(name, first, warm, error, kept[:5].sum(), kept[5:].sum(), f"{cv.converged.sum()} of {len(cv.lams)}")
    if python := os.environ.get("LASSONET_PYTHON"):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := Path(folder, "data.npz"), **data)
            command = [python, "-P", Path(__file__).with_name("lassonet_worker.py"), file, str(HIDDEN)]
            seconds, error, kept = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        row("lassonet", "", seconds, error, sum(j < 5 for j in kept), sum(j >= 5 for j in kept), "")


def neg_log_likelihood(precision, covariance):
    return jnp.sum(precision * covariance) - 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(precision))).sum()


def graph(seed, p=200):
    """The graphical lasso at 20 lambdas, down to a twentieth of the one that leaves no edge."""
    rng, off_diagonal = np.random.default_rng(seed), 1 - np.eye(p)
    truth = np.linalg.inv(make_sparse_spd_matrix(p, alpha=0.98, random_state=seed))
    covariance = np.corrcoef(rng.multivariate_normal(np.zeros(p), truth, 2 * p).T)
    lams = abs(covariance * off_diagonal).max() * np.geomspace(1, 0.05, 20)

    def ours():
        return jl.minimize_path(neg_log_likelihood, np.eye(p), lams, penalty=L1(off_diagonal), args=covariance).x

    def theirs(**options):
        return [graphical_lasso(covariance, lam, **options)[1] for lam in lams]

    ours()
    runs = {"jaxlearn": ours, "scikit-learn": theirs, "scikit-learn, `enet_tol=1e-7`": lambda: theirs(enet_tol=1e-7)}
    found = {name: timed(run) for name, run in runs.items()}
    values = {
        name: np.array([neg_log_likelihood(x, covariance) for x in path])
        + lams * (np.abs(path) * off_diagonal).sum((1, 2))
        for name, (_, path) in found.items()
    }
    least = np.min(list(values.values()), axis=0)
    row("graphical lasso", "warm", "largest relative excess of the objective")
    row("---", "--:", "--:")
    for name, (seconds, _) in found.items():
        row(name, seconds, float(np.max(values[name] / least - 1)))


def read_regression(file):
    """One of NIST's files with one predictor, as its curve, X, y, both starts and the certified parameters."""
    lines = file.read_text().splitlines()
    first = next(i for i, line in enumerate(lines) if re.match(r"\s+y\s+=", line))
    formula = " ".join(lines[first : lines.index("", first)]).split("=")[1].rpartition("+")[0]
    code = compile(formula.translate(str.maketrans("[]", "()")).strip(), file.stem, "eval")
    table = np.array([line.split()[2:5] for line in lines if re.match(r"\s+b\d+ =", line)], float)
    rows = np.loadtxt(lines[60:])

    def curve(b, x):
        return eval(code, vars(jnp) | {"x": x[0]} | {f"b{j}": value for j, value in enumerate(b, 1)})

    return curve, rows[:, 1:], rows[:, 0], table.T[:2], table[:, 2]


def regressions(folder):
    solved = []
    for file in sorted(path for path in folder.glob("*.dat") if path.stem != "Nelson"):  # its y is a logarithm
        curve, X, y, starts, certified = read_regression(file)
        residuals = jax.jit(lambda b, curve=curve, X=X, y=y: jax.vmap(curve, (None, 0))(b, X) - y)
        for start in starts:
            objective = jl.Objective(jl.losses.Squared(), model=jl.Model(curve, start), intercept=False)
            ours = jl.solve(objective, X, y).model.params
            theirs = least_squares(residuals, start, jax.jit(jax.jacfwd(residuals))).x
            solved.append([np.allclose(found, certified, rtol=1e-4, atol=0) for found in (ours, theirs)])
    row("NIST's regressions and starts", "jaxlearn to four digits", "SciPy to four digits")
    row("--:", "--:", "--:")
    row(len(solved), *np.sum(solved, axis=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nist", type=Path, metavar="FOLDER")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["JAXLEARN_CACHE"] = "off"
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore")
    graph(options.seed)
    print()
    network(options.seed)
    if options.nist:
        print()
        regressions(options.nist)
