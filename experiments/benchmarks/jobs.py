"""Whole jobs on real data, beside the peer that people use for each. Prints a Markdown table.

The texts come from Debian's package fortunes, the genes from R's multtest, and the houses from R's mlbench.
"""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn import linear_model, svm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import KFold
from sklearn.preprocessing import PolynomialFeatures, scale

import jaxlearn as jl

ACCURACY = 1e-6  # the worst relative excess of an objective
TOPICS = "computers", "politics", "science", "work", "songs-poems"
LOOSE_TO_TIGHT = np.logspace(-1, -12, 12)


class Job(NamedTuple):
    """A contender is a function of `tol=`, if that is given, to its objectives' values and its seconds."""

    ours: Callable
    peer: str
    theirs: Callable


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def print_rows(measure, names):
    """For the names on the command line, or all of these. Each gets a fresh process."""
    for name in sys.argv[1:] or names:
        with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
            print(pool.submit(measure, name).result(), flush=True)


def from_r(script, **arrays):
    """What the script assigns to `out`, as a matrix."""
    with tempfile.TemporaryDirectory() as folder:
        for name, array in arrays.items():
            np.savetxt(Path(folder, name), array)
        reads = "".join(f"{name} <- as.matrix(read.table('{name}'));" for name in arrays)
        write = ";write.table(out, 'out', row.names = FALSE, col.names = FALSE)"
        subprocess.run(["Rscript", "-e", reads + script + write], cwd=folder, check=True, capture_output=True)
        return np.loadtxt(Path(folder, "out"))


def texts():
    files = (Path("/usr/share/games/fortunes", topic).read_text("latin1") for topic in TOPICS)
    X = TfidfVectorizer(max_features=9000).fit_transform(text for file in files for text in file.split("\n%\n")[:400])
    return X, np.arange(len(TOPICS)).repeat(400)


def linear_svc():
    X, y = texts()
    signs = np.where(y[:, None] == np.unique(y), 1, -1)

    def run(kind, **options):
        model, seconds = timed(kind(**options).fit, X, y)
        losses = np.maximum(1 - signs * model.decision_function(X), 0) ** 2
        return losses.sum(axis=0) + ((model.coef_**2).sum(axis=1) + model.intercept_**2) / 2, seconds

    return Job(functools.partial(run, jl.estimators.LinearSVC), "LIBLINEAR", functools.partial(run, svm.LinearSVC))


def logistic_regression():
    X, y = texts()

    def run(kind, **options):
        model, seconds = timed(kind(C=100, max_iter=10_000, **options).fit, X, y)
        losses = -special.log_softmax(model.decision_function(X), axis=1)[np.arange(len(y)), y]
        return 100 * losses.sum() + (model.coef_**2).sum() / 2, seconds

    ours, theirs = (functools.partial(run, module.LogisticRegression) for module in (jl.estimators, linear_model))
    return Job(ours, "scikit-learn", theirs)


def subsamples():
    table = from_r("data(golub, package = 'multtest'); out <- cbind(golub.cl, t(golub))")
    X, y, rng = scale(table[:, 1:]), table[:, 0], np.random.default_rng(0)
    halves = np.array([np.r_[rng.permutation(27) < 14, rng.permutation(11) < 6] for _ in range(100)], float)
    lams = np.geomspace(1, 0.01, 20) * abs((y - y.mean()) @ X).max() / len(y)

    def values(z, norms):
        losses = (np.logaddexp(0, z) - y * z) * halves[:, None]
        return losses.sum(axis=2) / halves.sum(axis=1, keepdims=True) + lams * norms

    def ours(**options):
        lasso = jl.Objective(jl.losses.Logistic(), jl.penalties.L1())
        paths, seconds = timed(jl.path, lasso, X, y, lams, sample_weight=halves, **options)
        return values(paths.coef @ X.T + paths.intercept[..., None], abs(paths.coef).sum(axis=2)), seconds

    def theirs(tol=1e-7):
        script = f"""library(glmnet); glmnet.control(fdev = 0, devmax = 1)
            fit <- function(i) glmnet(X[halves[i, ] > 0, ], y[halves[i, ] > 0], 'binomial', lambda = c(lams),
                standardize = FALSE, thresh = {tol}); fit(1)
            seconds <- system.time(fits <- lapply(1:100, fit))[[3]]
            out <- do.call(rbind, lapply(fits, function(f) cbind(seconds, colSums(abs(f$beta)), t(predict(f, X)))))"""
        out = from_r(script, X=X, y=y, halves=halves, lams=lams).reshape(len(halves), len(lams), -1)
        return values(out[..., 2:], out[..., 1]), out[0, 0, 0]

    return Job(ours, "glmnet", theirs)


def quantile_lasso():
    table = from_r("data(BostonHousing, package = 'mlbench'); out <- data.matrix(BostonHousing[-12])")
    X, y = scale(PolynomialFeatures(include_bias=False).fit_transform(scale(table[:, :-1]))), table[:, -1]
    lams, folds = np.geomspace(0.3, 0.003, 20), KFold(5, shuffle=True, random_state=0)

    def values(coef, intercept):
        return abs(y - coef @ X.T - intercept[:, None]).mean(axis=1) / 2 + lams * abs(coef).sum(axis=1)

    def ours(**options):
        median = jl.Objective(jl.losses.Pinball(0.5), jl.penalties.L1())
        cv, seconds = timed(jl.cross_validate, median, X, y, lams, cv=folds, **options)
        return values(cv.path.coef, cv.path.intercept), seconds

    @functools.cache
    def exactly():
        rows = [train for train, _ in folds.split(X)] + [slice(None)]
        fits = (linear_model.QuantileRegressor(alpha=lam).fit(X[train], y[train]) for train in rows for lam in lams)
        fits, seconds = timed(list, fits)
        whole = fits[-len(lams) :]
        return values(np.array([fit.coef_ for fit in whole]), np.array([fit.intercept_ for fit in whole])), seconds

    return Job(ours, "scikit-learn", lambda tol=None: exactly())


JOBS = {job.__name__: job for job in (linear_svc, logistic_regression, subsamples, quantile_lasso)}


def measure(name: str) -> str:
    job = JOBS[name]()
    first, best = job.ours()[1], job.ours(tol=1e-9)[0]

    def least_seconds(run, **options):
        return min(run(**options)[1] for _ in range(3))

    def at_accuracy(run):
        tol = next(tol for tol in LOOSE_TO_TIGHT if np.max(run(tol=tol)[0] / best - 1) <= ACCURACY)
        return f"{least_seconds(run, tol=tol):.3f}"

    def by_default(run):
        return f"{least_seconds(run):.3f} ({max(np.max(run()[0] / best - 1), 0):.0e})"

    cells = [time_of(run) for time_of in (at_accuracy, by_default) for run in (job.ours, job.theirs)]
    return f"| {name} | {job.peer} | {' | '.join(cells)} | {first:.1f} |"


def main() -> None:
    print("| job | peer | jaxlearn | the peer | jaxlearn by default (error) | peer by default (error) | first call |")
    print("|---|---|--:|--:|--:|--:|--:|")
    print_rows(measure, JOBS)


if __name__ == "__main__":
    main()
