"""Gradient descent, MM and Nesterov against their bounds, across condition numbers."""

import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import losses, penalties, solvers, theory


def run(small: bool = False) -> Outcome:
    rng, (n, p) = np.random.default_rng(0), (40, 6) if small else (300, 30)
    X = rng.standard_normal((n, p))
    X, y = X * np.geomspace(1, 1e-3, p), X.sum(axis=1) + rng.logistic(size=n) > 0  # so that lam sets the conditioning
    logistic = jl.Objective(losses.Logistic(), penalties.L2(), intercept=False)
    conditions = np.array([10, 100, 1000] if small else [10, 30, 100, 300, 1000, 3000, 10_000])
    unpenalized = theory.ConvexProblem(logistic, X, y, 1.0).smoothness - 1

    comparisons, worst = [], 0.0
    for condition in conditions:
        problem = theory.ConvexProblem(logistic, X, y, unpenalized / (condition - 1))
        bounds = problem.bounds
        plain = (bounds.gradient_descent, bounds.gradient_descent_linear)
        tuned = solvers.Nesterov(restart=False, strong_convexity=problem.strong_convexity)
        methods = {
            "gradient descent": (solvers.GradientDescent(), plain),
            "Nesterov": (solvers.Nesterov(restart=False), [bounds.nesterov]),
            "Nesterov, tuned to $m$": (tuned, [bounds.nesterov_linear]),
            "MM, Böhning": (solvers.MM(solvers.Boehning()), plain),
            "MM, Jaakkola-Jordan": (solvers.MM(solvers.JaakkolaJordan()), plain),
        }
        comparisons.append(
            theory.compare({name: method[0] for name, method in methods.items()}, problem, max_iter=200_000)
        )
        for name, errors in comparisons[-1].suboptimality.items():
            k = np.arange(1, len(errors))
            worst = max(worst, *(np.max(errors[1:] / bound(k)) for bound in methods[name][1]))

    figure, axes = plt.subplots(1, 3, figsize=(12, 4.4))
    for ax, letter, index in zip(axes, "ab", (len(conditions) // 3, -1), strict=False):
        comparisons[index].plot(ax).set(title=f"({letter}) $L/m$ = {conditions[index]:,}", xscale="log", xlim=(1, None))
        ax.get_legend().remove()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    counts = {name: [len(comparison.suboptimality[name]) - 1 for comparison in comparisons] for name in methods}
    growth = {name: np.polyfit(np.log(conditions), np.log(iterations), 1)[0] for name, iterations in counts.items()}
    for name, iterations in counts.items():
        axes[2].loglog(conditions, iterations, marker="o", markersize=3.5, label=f"slope {growth[name]:.2f}")
    axes[2].set(
        title="(c) Iterations to a relative error of $10^{-10}$", xlabel="condition number $L/m$", ylabel="iterations"
    )
    axes[2].legend()

    finding = (
        f"On ridge logistic regression no error passes {worst:.2f} of its bound. Iterations grow as a power of L/m: "
    )
    finding += "; ".join(f"{name.replace('$', '')} {power:.2f}" for name, power in growth.items()) + "."
    return Outcome(finding, {"conditions": conditions, "iterations": counts, "growth": growth, "worst": worst}, figure)
