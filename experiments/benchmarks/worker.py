"""One Python contender in a process of its own. Arguments: contender, folder, loss, tolerance, repeats, folds.

It reads X or its CSC arrays, y and lams from the folder, as raw float64. It writes `solutions`: for each lambda a row
of (intercept, coefficients) for each output, or with folds the mean held-out loss. A support vector machine without
folds gives its objective. And it writes `measurements`: the megabytes that the first run added at its peak, then each
run's seconds.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

from experiments.benchmarks.problems import GROUP_SIZE, MACHINES


def jaxlearn(loss, X, y, lams, cv):
    import jax.numpy as jnp

    import jaxlearn as jl

    losses = {
        "squared": jl.losses.Squared(),
        "logistic": jl.losses.Logistic(),
        "custom": lambda y, z: jnp.logaddexp(0, -y * z),
        "poisson": jl.losses.Poisson(),
        "multinomial": jl.losses.Multinomial(),
        "cox": jl.losses.Cox("breslow"),  # glmnet 4.1 has no other rule for ties
        "group": jl.losses.Squared(),
    }
    objective = jl.Objective(
        losses[loss], jl.penalties.GroupLasso(GROUP_SIZE) if loss == "group" else jl.penalties.L1()
    )
    y = (np.abs(y), y > 0) if loss == "cox" else y

    def run(tol):
        if cv:
            return jl.cross_validate(objective, X, y, lams, cv=cv, tol=tol).mean
        path = jl.path(objective, X, y, lams, tol=tol)
        return np.moveaxis(np.concatenate([path.intercept[:, None], path.coef], axis=1), 1, -1)

    return run


def adelie(loss, X, y, lams, cv):
    from adelie import glm, grpnet

    X, starts = np.asfortranarray(X), np.arange(0, X.shape[1], GROUP_SIZE)  # its favourite layout, not timed
    options = {"groups": starts, "lmda_path": lams, "early_exit": False, "progress_bar": False, "n_threads": 2}

    def run(tol):
        state = grpnet(X, glm.gaussian(y), tol=tol, max_iters=10**7, **options)
        return np.c_[state.intercepts, state.betas.toarray()]

    return run


def sklearn(loss, X, y, lams, cv):
    from sklearn.linear_model import LassoCV, LogisticRegression, lasso_path

    X = X.tocsr() if sparse.issparse(X) else np.asfortranarray(X)  # its favourite layout, not timed

    def lasso(tol):
        if cv:
            return LassoCV(alphas=lams, cv=cv, tol=tol, max_iter=100_000).fit(X, y).mse_path_.mean(axis=1) / 2
        coef = lasso_path(X, y - y.mean(), alphas=lams, tol=tol, max_iter=100_000)[1].T
        return np.c_[np.full(len(lams), y.mean()), coef]  # the columns are centred

    def logistic(tol, rows=slice(None)):
        # LIBLINEAR penalizes the intercept; on a large constant column that penalty is negligible.
        options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 1000, "tol": tol, "random_state": 0}
        train, labels = X[rows], y[rows]
        fits = [LogisticRegression(C=1 / (len(labels) * lam), **options).fit(train, labels) for lam in lams]
        return np.array([np.r_[fit.intercept_, fit.coef_[0]] for fit in fits])

    def logistic_cv(tol):
        scores = []
        for train, test in cv.split():
            solutions = logistic(tol, train)
            scores.append(np.logaddexp(0, -y[test] * (solutions[:, :1] + solutions[:, 1:] @ X[test].T)).mean(axis=1))
        return np.mean(scores, axis=0)

    return lasso if loss == "squared" else logistic_cv if cv else logistic


def jaxlearn_machine(loss, X, y, lams, cv):
    import jaxlearn as jl

    rbf = jl.kernels.RBF(1 / X.shape[1])
    kernel = {"hinge": None, "rbf": rbf, "nystrom": jl.kernels.Nystrom(rbf)}[loss]
    objective = jl.Objective(jl.losses.Hinge(), jl.penalties.L2(), kernel=kernel, intercept=kernel is not None)
    if cv:
        return lambda tol: jl.cross_validate(objective, X, y, lams, cv=cv, tol=tol).mean
    return lambda tol: jl.path(objective, X, y, lams, tol=tol).value


def sklearn_machine(loss, X, y, lams, cv):
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.svm import SVC, LinearSVC

    X = X.tocsr() if sparse.issparse(X) else X

    def hinge(z, rows=slice(None)):
        return np.maximum(1 - y[rows] * z, 0).mean()

    def liblinear(lam, tol):
        model = LinearSVC(loss="hinge", C=1 / (len(y) * lam), fit_intercept=False, tol=tol, max_iter=10**6)
        w = model.fit(X, y).coef_[0]
        return hinge(X @ w) + lam * w @ w / 2

    def libsvm(lam, tol):
        # The dual value, because predicting on the training rows would take LIBSVM as long again.
        model = SVC(C=1 / (len(y) * lam), gamma="auto", tol=tol, cache_size=2000).fit(X, y)
        beta, rows = model.dual_coef_[0], model.support_vectors_
        image = np.concatenate([rbf_kernel(part, rows) @ beta for part in np.array_split(rows, 50)])
        return lam * (np.abs(beta).sum() - beta @ image / 2)

    def libsvm_cv(tol):
        gram, scores = rbf_kernel(X), []  # computed once, which is LIBSVM's fastest way
        for train, test in cv.split():
            own, across = gram[np.ix_(train, train)], gram[np.ix_(test, train)]
            models = (SVC(C=1 / (len(train) * lam), kernel="precomputed", tol=tol).fit(own, y[train]) for lam in lams)
            scores.append([hinge(model.decision_function(across), test) for model in models])
        return np.mean(scores, axis=0)

    fit = liblinear if loss == "hinge" else libsvm
    return libsvm_cv if cv else lambda tol: np.array([fit(lam, tol) for lam in lams])


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(contender, folder, loss, tol, repeats, folds):
    arrays = {file.name: np.fromfile(file) for file in Path(folder).iterdir() if file.name != "solutions"}
    y, lams = arrays["y"], arrays["lams"]
    if "X" in arrays:
        X = arrays["X"].reshape(len(y), -1)
    else:
        rows, starts = (arrays[name].astype(np.int32) for name in ("rows", "starts"))
        X = sparse.csc_array((arrays["entries"], rows, starts), (len(y), len(starts) - 1))
    cv = PredefinedSplit(np.arange(len(y)) % int(folds)) if int(folds) else None
    makers = {"jaxlearn": (jaxlearn, jaxlearn_machine), "scikit-learn": (sklearn, sklearn_machine), "adelie": (adelie,)}
    run = makers[contender][loss in MACHINES](loss, X, y, lams, cv)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, measurements = megabytes("VmRSS"), []
    for _ in range(int(repeats)):
        began = time.perf_counter()
        solutions = run(float(tol))
        seconds = time.perf_counter() - began
        measurements += [seconds] if measurements else [megabytes("VmHWM") - before, seconds]
    np.array(measurements).tofile(Path(folder, "measurements"))
    solutions.tofile(Path(folder, "solutions"))


if __name__ == "__main__":
    main(*sys.argv[1:])
