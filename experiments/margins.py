"""The perceptron, the hard margin and the soft margin as C varies; the primal and the dual meet."""

import matplotlib.pyplot as plt
import numpy as np

import jaxlearn as jl
from experiments.outcome import Outcome
from jaxlearn import losses, penalties, solvers, theory


def run(small: bool = False) -> Outcome:
    rng, n = np.random.default_rng(0), 40 if small else 80
    X, normal = rng.standard_normal((n, 2)), np.array([0.6, 0.8])
    y = np.where(X @ normal > 0, 1, -1)
    X = X + 0.2 * y[:, None] * normal + 0.5  # separable

    perceptron, bound = jl.solve(jl.Objective(losses.Perceptron()), X, y), theory.mistake_bound(X, y)
    updates, width = (
        abs(perceptron.dual_coef).sum(),
        2 * (y * perceptron.predict(X)).min() / np.linalg.norm(perceptron.coef),
    )
    (hard,) = jl.path(jl.Objective(losses.HardMargin(), penalties.L2()), X, y)
    svm, Cs = jl.Objective(losses.Hinge(), penalties.L2()), np.geomspace(0.01, 1000, 51)
    soft = jl.path(svm, X, y, 1 / (n * Cs))
    trace = jl.solve(svm, X, y, 1 / n, solver=solvers.ProjectedDualAscent(), tol=1e-9, max_iter=3000, trace=True).trace
    primal, dual = (
        n * values[np.isfinite(values)] for values in (np.asarray(trace.value), np.asarray(trace.value - trace.gap))
    )

    figure, (planes, (widths, counts, values)) = plt.subplots(2, 3, figsize=(12, 7.4), height_ratios=[5, 4])
    fits = {
        f"(a) Perceptron, after {updates:.0f} updates": perceptron,
        "(b) Hard margin": hard,
        "(c) Soft margin, C = 0.1": soft[10],
    }
    for ax, (title, fit) in zip(planes, fits.items(), strict=True):
        fit.plot_boundary(X, y, ax).set(title=title, xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
        ax.get_legend().remove()
    handles, labels = planes[2].get_legend_handles_labels()
    figure.legend(handles, [label.split(" (")[0] for label in labels], loc="outside upper center", ncols=6)
    widths.semilogx(Cs, soft.margin, label="soft margin")
    widths.axhline(hard.margin, color="C1", linestyle="--", label="hard margin")
    widths.axhline(width, color="C2", linestyle=":", label="perceptron")
    widths.set(title="(d) The margin narrows to the hard one", xlabel="C", ylabel="width of the margin", ylim=(0, None))
    counts.semilogx(Cs, soft.bounded_support.sum(axis=1), label="bounded")
    counts.semilogx(Cs, soft.free_support.sum(axis=1), label="free")
    counts.set(title="(e) Support vectors", xlabel="C", ylabel="count")
    values.semilogx(np.arange(1, len(primal)), primal[1:], label="primal")
    values.semilogx(np.arange(1, len(dual)), dual[1:], label="dual")
    values.set(title="(f) Dual ascent at C = 1", xlabel="iteration", ylabel="value", ylim=(0, 3 * primal[-1]))
    for ax in widths, counts, values:
        ax.legend()

    finding = (
        f"The perceptron separates the classes in {updates:.0f} updates, within its bound of {bound:.0f}, and leaves a "
        f"margin of {width:.3f}. The widest is {hard.margin:.3f}, and the soft margin falls from "
        f"{soft.margin[0]:.3f} to {soft.margin[-1]:.3f} as C grows. At C = 1 the primal and the dual end "
        f"{primal[-1] - dual[-1]:.0e} apart."
    )
    numbers = {
        "updates": updates,
        "bound": bound,
        "perceptron": width,
        "hard": hard.margin,
        "C": Cs,
        "soft": soft.margin,
    }
    return Outcome(finding, numbers | {"primal": primal, "dual": dual}, figure)
