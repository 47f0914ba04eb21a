"""One Python contender in a process of its own. Arguments: contender, folder, loss, tolerance, repeats.

It reads X, y and lams from the folder, as raw float64. It writes `solutions`, a row of (intercept, coefficients) for
each lambda, and `measurements`: the megabytes that the first run added at its peak, then each run's seconds.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np


def jaxlearn(loss, X, y, lams):
    import jax.numpy as jnp

    import jaxlearn as jl

    losses = {
        "squared": jl.losses.Squared(),
        "logistic": jl.losses.Logistic(),
        "custom": lambda y, z: jnp.logaddexp(0, -y * z),
    }
    objective = jl.Objective(losses[loss], jl.penalties.L1())

    def run(tol):
        path = jl.path(objective, X, y, lams, tol=tol)
        return np.c_[path.intercept, path.coef]

    return run


def sklearn(loss, X, y, lams):
    from sklearn.linear_model import LogisticRegression, lasso_path

    X = np.asfortranarray(X)  # its favourite layout, not timed

    def lasso(tol):
        coef = lasso_path(X, y - y.mean(), alphas=lams, tol=tol, max_iter=100_000)[1].T
        return np.c_[np.full(len(lams), y.mean()), coef]  # the columns are centred

    def logistic(tol):
        # LIBLINEAR penalizes the intercept; on a large constant column that penalty is negligible.
        options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 1000, "tol": tol, "random_state": 0}
        fits = [LogisticRegression(C=1 / (len(y) * lam), **options).fit(X, y) for lam in lams]
        return np.array([np.r_[fit.intercept_, fit.coef_[0]] for fit in fits])

    return lasso if loss == "squared" else logistic


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(contender, folder, loss, tol, repeats):
    X, y, lams = (np.fromfile(Path(folder, name)) for name in ("X", "y", "lams"))
    run = {"jaxlearn": jaxlearn, "scikit-learn": sklearn}[contender](loss, X.reshape(len(y), -1), y, lams)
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
