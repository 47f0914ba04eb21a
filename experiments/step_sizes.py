"""Gradient descent with steps below, at and above 2/L."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import losses, solvers, theory

MULTIPLES = (0.3, 1.0, 1.8, 2.0, 2.1)  # of 1/L


def run(small: bool = False) -> Outcome:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50 if small else 200, 10))
    problem = theory.ConvexProblem(jl.Objective(losses.Squared()), X, X @ rng.standard_normal(10) + 1)
    methods = {f"{c:g} / L": solvers.GradientDescent(c / problem.smoothness) for c in MULTIPLES}
    comparison = theory.compare(methods, problem, max_iter=150)

    def parabola(x):  # L = 1
        return x**2 / 2

    options = {"tol": 0, "max_iter": 10, "trace": lambda x: x}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # ten steps are all that is wanted
        runs = [jl.minimize(parabola, 1.0, solver=solvers.GradientDescent(c), **options) for c in MULTIPLES]
    iterates = [run.trace.recorded for run in runs]

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8))
    for name, xs in zip(methods, iterates, strict=True):
        left.plot(xs, marker="o", markersize=3.5, linewidth=1.1, label=name)
    left.set(title="(a) Iterates on $Lx^2/2$", xlabel="iteration $k$", ylabel="$x_k$")
    comparison.plot(right, bounds=False).set_title("(b) Least squares on 10 features")
    right.legend(title="step", loc="center left", bbox_to_anchor=(1, 0.5))

    regimes = {name: rate.regime for name, rate in comparison.rates.items()}
    finding = "On least squares, " + "; ".join(f"step {name}: {regime}" for name, regime in regimes.items())
    finding += f". On the parabola, step 1 / L lands on {iterates[1][1]:g} at once, and 2 / L swings for ever."
    return Outcome(finding, {"regimes": regimes, "iterates": iterates, "errors": comparison.suboptimality}, figure)
