"""The worst functions that a search finds for four methods, beside what is proven."""

from typing import NamedTuple

import jax
import matplotlib.pyplot as plt
import numpy as np

from experiments.outcome import Outcome
from jaxlearn import solvers, theory

SILVER = 1 + 2**0.5


class State(NamedTuple):
    x: jax.Array
    previous: jax.Array


class HeavyBall(solvers.Solver):
    """With Polyak's step and momentum for m = 1 and L = 25."""

    def init(self, problem, x):
        return State(x, x)

    def step(self, problem, state):
        return State(state.x - problem.grad(state.x) / 9 + 4 / 9 * (state.x - state.previous), state.x)


def silver_step(count):
    """Step k = 1, 2, ... is 1 + SILVER^(v - 1), where 2^v is the largest power of two that divides k."""
    k = count + 1
    return 1 + SILVER ** (jax.numpy.log2(k & -k) - 1)


def silver_bound(k):
    """Altschuler and Parrilo (2023), for k = 2^j - 1."""
    return 1 / (1 + np.sqrt(4 * SILVER ** (2 * np.log2(k + 1)) - 3))


def heavy_ball_on_quadratics(k):
    return 25 / 2 * ((1 + 5 * k / 3) * (2 / 3) ** k) ** 2


def run(small: bool = False) -> Outcome:
    counts = np.array([3, 15] if small else [1, 3, 7, 15, 31, 63])
    convex, strong = theory.Bounds(1.0, 1.0), theory.Bounds(25.0, 1.0, strong_convexity=1.0, initial=25 / 2)
    methods = {
        "convex": {
            "gradient descent": (solvers.GradientDescent(), convex.gradient_descent_tight),
            "Nesterov": (solvers.Nesterov(restart=False), convex.nesterov),
            "silver steps": (solvers.GradientDescent(silver_step), silver_bound),
        },
        "strongly convex": {
            "gradient descent": (solvers.GradientDescent(), strong.gradient_descent_linear),
            "Nesterov": (solvers.Nesterov(restart=False, strong_convexity=1.0), strong.nesterov_linear),
            "heavy ball": (HeavyBall(), heavy_ball_on_quadratics),
        },
    }
    colours = {"gradient descent": "C0", "Nesterov": "C1", "silver steps": "C2", "heavy ball": "C3"}
    figure, axes = plt.subplots(1, 3, figsize=(12, 4))
    numbers: dict = {"k": counts}
    for ax, (panel, by_name), known in zip(axes, methods.items(), (convex, strong), strict=False):
        numbers[panel] = {}
        for name, (solver, bound) in by_name.items():
            constants = known.smoothness, known.strong_convexity
            found = [theory.find_worst_case(solver, k, *constants, dimensions=[1]) for k in counts]
            numbers[panel][name] = {"error": [worst.error for worst in found], "bound": bound(counts)}
            ax.plot(counts, numbers[panel][name]["error"], "o", color=colours[name], label=name)
            k = counts if name == "silver steps" else np.arange(1, counts[-1] + 1)
            ax.plot(k, bound(k), color=colours[name], linewidth=1, dashes=(4, 2))
        ax.plot([], [], color="0.3", linewidth=1, dashes=(4, 2), label="its proven bound")
        ax.set(xlabel="iteration $k$", ylabel="$(f(x_k) - f^*) / R^2$", yscale="log")
        ax.legend(loc="lower left")
    axes[0].set(title="(a) Convex, $L = 1$", xscale="log")
    axes[1].set(title="(b) Strongly convex, $m = 1$ and $L = 25$", ylim=(1e-11, 1e3))
    axes[1].annotate("on quadratics only", (44, 1e-10), color=colours["heavy ball"])
    cycle = found[-1]
    cycle.plot(axes[2]).set(title=f"(c) The heavy ball's worst case, $k = {counts[-1]}$")

    errors = "; ".join(f"{name} {found['error'][-1]:.2g}" for name, found in numbers["convex"].items())
    finding = (
        f"The worst errors found after {counts[-1]} steps on a convex function: {errors}. On a strongly convex one, "
        f"the heavy ball's is {cycle.error:.2g}, where quadratics allow {heavy_ball_on_quadratics(counts[-1]):.1g}."
    )
    return Outcome(finding, numbers, figure)
