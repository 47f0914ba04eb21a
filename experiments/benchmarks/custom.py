"""Objectives that no specialized library takes, beside cvxpy with warm starts. Prints a Markdown table."""

import warnings

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
from scipy import sparse

import jaxlearn as jl
from experiments.benchmarks.jobs import print_rows, timed
from jaxlearn import losses, penalties

N_LAMS, PATIENCE_SECONDS = 50, 90
SOLVERS = None, "CLARABEL"  # the one that cvxpy chooses, which can start warm, and its interior point method


def correlated(n, p, rng):
    X = rng.standard_normal((n, p))
    for column in range(1, p):
        X[:, column] = 0.6 * X[:, column - 1] + 0.8 * X[:, column]
    return X


def squared(y, z):
    return cp.sum_squares(y - z) / (2 * len(y))


def trend(X, rng, noise):
    """Coefficients that are linear between a few knots."""
    n, p = X.shape
    y = X @ np.interp(np.arange(p), np.linspace(0, p, 8), rng.standard_normal(8)) + noise * rng.standard_normal(n)
    D = sparse.diags_array([1.0, -2.0, 1.0], offsets=[0, 1, 2], shape=(p - 2, p))
    objective = jl.Objective(losses.Squared(), penalties.Generalized(D), intercept=False)
    return objective, X, y, lambda w, b: (squared(y, X @ w), cp.norm1(D @ w), [b == 0])


def trend_of_a_signal(rng):
    return trend(sparse.eye_array(1000, format="csc"), rng, 0.3)


def trend_of_coefficients(rng):
    return trend(correlated(1000, 200, rng), rng, 5.0)


def zero_sum_lasso(rng):
    X = correlated(300, 500, rng)
    y = X[:, ::25] @ np.tile([1.0, -1.0], 10) + rng.standard_normal(300)
    objective = jl.Objective(losses.Squared(), penalties.L1() + penalties.LinearConstraint(np.ones(500), 0, 0))
    return objective, X, y, lambda w, b: (squared(y, X @ w + b), cp.norm1(w), [cp.sum(w) == 0])


def newsvendor(y, z):
    """A cost of 1 for each unit too many, of 2 for each one short, and of 5 for each one short after the first."""
    return jnp.maximum(jnp.maximum(z - y, 2 * (y - z)), 5 * (y - z) - 3)


def custom_kinks(rng):
    X = correlated(1000, 100, rng)
    y = X[:, ::10].sum(axis=1) + rng.standard_t(3, 1000)

    def parts(w, b):
        r = y - X @ w - b
        return cp.mean(cp.maximum(-r, 2 * r, 5 * r - 3)), cp.norm1(w), []

    return jl.Objective(losses.Custom(newsvendor, convex=True, smooth=False), penalties.L1()), X, y, parts


PROBLEMS = {job.__name__: job for job in (trend_of_coefficients, trend_of_a_signal, zero_sum_lasso, custom_kinks)}


def measure(name: str) -> str:
    objective, X, y, parts = PROBLEMS[name](np.random.default_rng(0))
    path, first = timed(jl.path, objective, X, y, n_lams=N_LAMS)
    seconds = min(timed(jl.path, objective, X, y, path.lams)[1] for _ in range(3))
    cells = [f"{seconds:.2f}", f"{first:.1f}", f"{(path.gap / path.value).max():.0e}"]
    for solver in SOLVERS:
        w, b, lam = cp.Variable(X.shape[1]), cp.Variable(), cp.Parameter(nonneg=True)
        risk, penalty, constraints = parts(w, b)
        problem, spent, errors = cp.Problem(cp.Minimize(risk + lam * penalty), constraints), 0.0, []
        if solver and cells[-1].endswith(solver):  # it was the choice
            cells.append("the same")
            continue
        for fit in path:
            if spent > PATIENCE_SECONDS:
                break
            lam.value = fit.lam
            with warnings.catch_warnings(action="ignore"):
                spent += timed(problem.solve, solver, warm_start=True)[1]
            errors.append(abs(problem.objective.value / fit.value - 1))
        cells.append(
            f"{'over ' * (len(errors) < N_LAMS)}{spent:.1f} ({max(errors):.0e}), {problem.solver_stats.solver_name}"
        )
    return f"| {name} {X.shape[0]} x {X.shape[1]} | {' | '.join(cells)} |"


def main() -> None:
    print("| problem | jaxlearn | first call | gap | cvxpy's choice (error) | cvxpy's interior point (error) |")
    print("|---|--:|--:|--:|--:|--:|")
    print_rows(measure, PROBLEMS)


if __name__ == "__main__":
    main()
