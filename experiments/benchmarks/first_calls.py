"""What a first call costs, with an empty cache and in a later process, beside a warm call. Prints a Markdown table."""

import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from experiments.benchmarks.jobs import timed
from jaxlearn import Objective, cross_validate, losses, path, penalties, solve
from jaxlearn.estimators import SVC


def table(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, X[:, :5].sum(axis=1) + rng.normal(size=rows)


def expectile(y: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.where(y > z, 0.9, 0.1) * (y - z) ** 2


def jobs() -> dict[str, Callable[[], object]]:
    lasso, logistic = Objective(losses.Squared(), penalties.L1()), Objective(losses.Logistic(), penalties.L1())
    custom = Objective(losses.Custom(expectile, convex=True, lower_bound=0.0), penalties.L1())
    (X, y), (X_tall, y_tall), (X_wide, y_wide) = table(300, 20), table(20000, 200), table(500, 10000)
    X_sparse = sparse.csr_array(table(5000, 2000)[0].clip(2.576) - 2.576)  # one entry in 200
    y_sparse = X_sparse[:, :50].sum(axis=1) + 0.1 * y_tall[:5000] / y_tall.std()
    X_classes, scores = table(6000, 5)
    lams = np.array([0.3, 0.1, 0.03])
    of_fit = jax.grad(lambda lam: (solve(lasso, X, y, lam).coef ** 2).sum())
    of_folds = jax.grad(lambda lams: cross_validate(lasso, X, y, lams).scores.mean())
    jitted_of_fit, jitted_of_folds = jax.jit(of_fit), jax.jit(of_folds)
    return {
        "cross-validated lasso, 300 x 20": lambda: cross_validate(lasso, X, y),
        "the same with a loss of one's own": lambda: cross_validate(custom, X, y),
        "logistic path, 20000 x 200": lambda: path(logistic, X_tall, y_tall > 0),
        "logistic path, 500 x 10000": lambda: path(logistic, X_wide, y_wide > 0),
        "lasso path, sparse 5000 x 2000": lambda: path(lasso, X_sparse, y_sparse),
        "`SVC()`, 6000 x 5, five classes": lambda: SVC().fit(X_classes, np.digitize(scores, [-2, -0.6, 0.6, 2])),
        "`grad` of a lasso's `solve`, 300 x 20": lambda: of_fit(0.1),
        "that gradient under `jit`": lambda: jitted_of_fit(0.1),
        "`grad` of its cross-validation at three lambdas": lambda: of_folds(lams),
        "that cross-validation's gradient under `jit`": lambda: jitted_of_folds(lams),
    }


def two_calls(name: str) -> list[float]:
    job = jobs()[name]
    return [timed(lambda: jax.block_until_ready(job()))[1] for _ in range(2)]


def in_new_process(name: str) -> list[float]:
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        return pool.submit(two_calls, name).result()


def main() -> None:
    print("| job | first call ever | first call of a later process | warm call |")
    print("|---|--:|--:|--:|")
    for name in sys.argv[1:] or jobs():
        with tempfile.TemporaryDirectory() as cache:
            os.environ["JAXLEARN_CACHE"] = cache
            (first, _), (later, warm) = in_new_process(name), in_new_process(name)
        print(f"| {name} | {first:.1f} | {later:.1f} | {warm:.3f} |", flush=True)


if __name__ == "__main__":
    main()
