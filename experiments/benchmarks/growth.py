"""Time and memory at ten times the rows, columns, classes or folds. Prints a Markdown table. Linux only."""

import ctypes
import gc
import sys
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import jaxlearn as jl
from experiments.benchmarks.worker import megabytes

# The loss, the smaller problem, and which of its sizes grows.
CASES = {
    "rows": ("logistic", {"rows": 10_000, "columns": 200}, "rows"),
    "columns": ("logistic", {"rows": 500, "columns": 5000}, "columns"),
    "classes": ("multinomial", {"rows": 2000, "columns": 50, "classes": 3}, "classes"),
    "folds": ("logistic", {"rows": 2000, "columns": 100, "folds": 3}, "folds"),
    "quantile_rows": ("quantile", {"rows": 1000, "columns": 20}, "rows"),
    "quantile_columns": ("quantile", {"rows": 1000, "columns": 20}, "columns"),
}


def measure(loss: str, rows: int, columns: int, classes: int = 2, folds: int = 0) -> tuple[float, float, float, int]:
    """A later call's seconds and added megabytes, those of X, and the most coefficients in use."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns))
    scores = X[:, :10] @ rng.standard_normal((10, classes)) / 2 + rng.gumbel(size=(rows, classes))
    losses = {
        "logistic": jl.losses.Logistic(),
        "multinomial": jl.losses.Multinomial(),
        "quantile": jl.losses.Pinball(0.5),
    }
    arguments = (
        jl.Objective(losses[loss], jl.penalties.L1()),
        X,
        scores[:, 0] if loss == "quantile" else scores.argmax(1),
    )

    def run():
        grid = {"n_lams": 30, "lam_min_ratio": 0.01}
        return jl.cross_validate(*arguments, cv=folds, **grid).path if folds else jl.path(*arguments, **grid)

    used = np.count_nonzero(run().coef[-1])
    gc.collect()  # JAX lets go of its copy of X only then
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, seconds = megabytes("VmRSS"), timeit.timeit(run, number=1)
    added = megabytes("VmHWM") - before
    return min(seconds, timeit.timeit(run, number=1)), added, X.nbytes / 2**20, used


def main() -> None:
    print("| loss | from | ten times the | seconds | times as long | coefficients in use | MB added | MB of X |")
    print("|---|---|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or CASES:
        loss, sizes, grown = CASES[name]
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            small, large = (
                pool.submit(measure, loss, **shape).result() for shape in (sizes, sizes | {grown: 10 * sizes[grown]})
            )
        start = ", ".join(f"{count} {what}" for what, count in sizes.items())
        print(
            f"| {loss} | {start} | {grown} | {small[0]:.2f} to {large[0]:.2f} | {large[0] / small[0]:.0f} | "
            f"{small[3]} to {large[3]} | {large[1]:.0f} | {large[2]:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
