"""Each Python contender as a function (loss, X, y, lams, cv) -> run(tol). Only `run` is timed."""

import os

import numpy as np
from scipy import sparse

from experiments.benchmarks.problems import GROUP_SIZE, SMALL_ROWS

CORES = os.cpu_count()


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
    from adelie import glm, grpnet, matrix

    starts = np.arange(0, X.shape[1], GROUP_SIZE if loss == "group" else 1)
    X = matrix.sparse(sparse.csc_matrix(X)) if sparse.issparse(X) else np.asfortranarray(X)  # not timed
    family = glm.binomial((y + 1) / 2) if loss == "logistic" else glm.gaussian(y)
    options = {"groups": starts, "lmda_path": lams, "early_exit": False, "progress_bar": False, "n_threads": CORES}

    def run(tol):
        state = grpnet(X, family, tol=tol, max_iters=10**7, **options)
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
            within, across = gram[np.ix_(train, train)], gram[np.ix_(test, train)]
            models = (
                SVC(C=1 / (len(train) * lam), kernel="precomputed", tol=tol).fit(within, y[train]) for lam in lams
            )
            scores.append([hinge(model.decision_function(across), test) for model in models])
        return np.mean(scores, axis=0)

    fit = liblinear if loss == "hinge" else libsvm
    return libsvm_cv if cv else lambda tol: np.array([fit(lam, tol) for lam in lams])


def jaxlearn_many(loss, X, y, lams, cv):
    import jax

    import jaxlearn as jl

    jax.config.update("jax_enable_x64", True)
    lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    solve = jax.jit(jax.vmap(lambda X, y, lam, tol: jl.solve(lasso, X, y, lam, tol=tol), (0, 0, 0, None)))

    def run(tol):
        fits = solve(X.reshape(len(lams), SMALL_ROWS, -1), y.reshape(len(lams), -1), lams, tol)
        return np.c_[fits.intercept, fits.coef]

    return run


def sklearn_many(loss, X, y, lams, cv):
    from sklearn.linear_model import lasso_path

    def fit(X, y, lam, tol):  # without the checks and the estimator, which would take most of the time
        centred = np.asfortranarray(X - X.mean(axis=0))
        coef = lasso_path(centred, y - y.mean(), alphas=[lam], tol=tol, precompute=False, check_input=False)[1][:, 0]
        return np.r_[y.mean() - X.mean(axis=0) @ coef, coef]

    tables = list(zip(np.split(X, len(lams)), np.split(y, len(lams)), lams, strict=True))
    return lambda tol: np.array([fit(*table, tol) for table in tables])


MAKERS = {
    "jaxlearn": (jaxlearn, jaxlearn_machine, jaxlearn_many),
    "scikit-learn": (sklearn, sklearn_machine, sklearn_many),
    "adelie": (adelie,),
}
