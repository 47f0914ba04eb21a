"""The plot of a classifier on two features."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID = 200
COLOURS, MARKERS = ("#2166ac", "#d6604d"), ("o", "^")


def plot_boundary(
    predict: Callable[[np.ndarray], np.ndarray],
    X: np.ndarray,
    second: np.ndarray,
    classes: Sequence[object],
    names: Sequence[str],
    support: tuple[np.ndarray, np.ndarray] | None,
    ax: "Axes | None",
) -> "Axes":
    """`second` marks the rows of the second class, and `support` the free and the bounded support vectors."""
    import matplotlib.pyplot as plt

    if ax is None:
        _, ax = plt.subplots(figsize=(7.5, 5), layout="constrained")
    border = 0.08 * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    across, up = np.meshgrid(*np.linspace(X.min(axis=0) - border, X.max(axis=0) + border, GRID).T)
    z = np.reshape(predict(np.column_stack([across.ravel(), up.ravel()])), across.shape)

    ax.contourf(across, up, z, [-np.inf, 0, np.inf], colors=COLOURS, alpha=0.08)
    for levels, label, style in [([0], "boundary", "solid"), ([-1, 1], "margins", "dashed")][: 1 + bool(support)]:
        width = 1.6 / len(levels)
        ax.contour(across, up, z, levels, colors="0.15", linestyles=style, linewidths=width)
        ax.plot([], [], label=label, color="0.15", linestyle=style, linewidth=width)
    for rows, name, colour, marker in zip((~second, second), classes, COLOURS, MARKERS, strict=True):
        ax.scatter(X[rows, 0], X[rows, 1], s=14, color=colour, marker=marker, linewidths=0, label=f" {name}", zorder=3)
    for rows, kind, marker, colour in zip(support or (), ("free", "bounded"), "os", ("black", "0.55"), strict=False):
        label = f"{kind} support vectors ({rows.sum()})"
        x, y = X[rows].T
        ax.scatter(x, y, s=70, label=label, marker=marker, facecolors="none", edgecolors=colour, linewidths=0.9)
    ax.set(xlabel=names[0].replace("$", r"\$"), ylabel=names[1].replace("$", r"\$"))
    ax.legend(fontsize=9, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    return ax
