"""Time fits at equal accuracy on the device present, and print a Markdown table. Linux only, for the memory."""

import argparse
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

from experiments.benchmarks.problems import MACHINES, RISKS, SPECS, Problem, generate

HERE = Path(__file__).parent
REFERENCE = 1e-3  # its tol, over the accuracy
REFERENCE_PATIENCE = 20  # times the others'

# Each contender is timed at the loosest of its tolerances that reaches the accuracy.
TOLERANCES = {
    name: [float(f"1e-{digits}") for digits in range(first, first + 7)]
    for name, first in {"jaxlearn": 2, "glmnet": 7, "scikit-learn": 1, "adelie": 7}.items()
}
DEFAULTS = {"jaxlearn": 1e-6, "glmnet": 1e-7, "scikit-learn": 1e-4, "adelie": 1e-7}
FITS = {
    "jaxlearn": (*RISKS, *MACHINES, "many"),
    "glmnet": ("squared", "logistic", "poisson", "multinomial", "cox"),
    "scikit-learn": ("squared", "logistic", "hinge", "rbf", "many"),
    "adelie": ("squared", "logistic", "group"),  # and it takes no given folds
}
ADELIE_PYTHON = os.environ.get("ADELIE_PYTHON")  # it holds NumPy back, so it needs an environment of its own


def attempt(contender: str, folder: Path, problem: Problem, tol: float, repeats: int, patience: float):
    """A row of answers for each lambda, and the measurements, from a fresh process."""
    python = ADELIE_PYTHON if contender == "adelie" else sys.executable
    worker = [python, "-m", "experiments.benchmarks.worker", contender]
    program = ["Rscript", HERE / "glmnet.R"] if contender == "glmnet" else worker
    arguments = map(str, (folder, problem.loss, tol, repeats, problem.folds))
    subprocess.run([*program, *arguments], check=True, timeout=patience * repeats)
    return np.fromfile(folder / "solutions").reshape(len(problem.lams), -1), np.fromfile(folder / "measurements")


def measure(contender: str, folder: Path, problem: Problem, best: np.ndarray, options: argparse.Namespace) -> str:
    if contender == "glmnet" and not shutil.which("Rscript"):
        return "needs R with glmnet | | | | |"
    if contender == "adelie" and not ADELIE_PYTHON:
        return "needs ADELIE_PYTHON | | | | |"

    @functools.cache
    def at(tol: float) -> tuple[float, float, float, float]:
        """The error, the megabytes, and the seconds of the first call and of a later one."""
        if options.cache and contender == "jaxlearn":
            attempt(contender, folder, problem, tol, 1, options.patience)
        values, (megabytes, first, *later) = attempt(
            contender, folder, problem, tol, 1 + options.repeats, options.patience
        )
        return problem.error(values, best), megabytes, first, min(later, default=first)

    try:
        tol = next((tol for tol in TOLERANCES[contender] if at(tol)[0] <= problem.accuracy), None)
        if tol is None:
            return "not accurate enough | | | | |"
        (error, megabytes, first, later), default = at(tol), at(DEFAULTS[contender])
    except subprocess.TimeoutExpired:
        return f"over {options.patience:.0f} | | | | |"
    return (
        f"{later:.3f} | {first:.1f} | {megabytes:.0f} | {tol:.0e} | {error:.0e} | {default[3]:.3f} ({default[0]:.0e})"
    )


def race(name: str, folder: Path, options: argparse.Namespace) -> None:
    problem = generate(SPECS[name], options.seed, options.scale * options.rows, options.scale * options.columns)
    X, arrays = problem.X, {"y": problem.y, "lams": problem.lams}
    arrays |= {"entries": X.data, "rows": X.indices, "starts": X.indptr} if sparse.issparse(X) else {"X": X}
    for label, array in arrays.items():
        array.astype(float, copy=False).tofile(folder / label)
    title, patience = "{} {} x {}".format(name, *X.shape), REFERENCE_PATIENCE * options.patience
    try:
        best, _ = attempt("jaxlearn", folder, problem, REFERENCE * problem.accuracy, 1, patience)
    except subprocess.TimeoutExpired:
        print(f"| {title} | the reference | over {patience:.0f} | | | | | |", flush=True)
        return
    for contender in options.contenders:
        if problem.loss in FITS[contender] and not (contender == "adelie" and problem.folds):
            print(f"| {title} | {contender} | {measure(contender, folder, problem, best, options)} |", flush=True)
            title = ""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROBLEM", help=f"any of {', '.join(SPECS)}; the default is all")
    parser.add_argument("--contenders", nargs="+", choices=list(TOLERANCES), default=list(TOLERANCES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows and the columns")
    parser.add_argument("--rows", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument("--columns", type=float, default=1.0, help="multiplies the columns")
    parser.add_argument("--repeats", type=int, default=2, help="timed calls after the first")
    parser.add_argument("--patience", type=float, default=30, help="seconds allowed to a process with one call")
    parser.add_argument("--cache", action="store_true", help="time first calls with the cache filled")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SPECS):
        parser.error(f"unknown problems: {', '.join(sorted(unknown))}")

    # In a process of its own, because one that has started JAX holds the accelerator's memory.
    subprocess.run([sys.executable, "-m", "experiments.benchmarks.machine"], check=True)
    print("| problem | contender | seconds | first call | peak MB | tol | error | by default (error) |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name in options.names or SPECS:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            if options.cache:
                os.environ["JAXLEARN_CACHE"] = cache
            race(name, Path(folder), options)


if __name__ == "__main__":
    main()
