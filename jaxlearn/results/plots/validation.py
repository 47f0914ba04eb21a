"""Plots of cross-validation curves."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.results.plots.axes import lambda_axes, mark_failures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LABELS = 8


def plot_curve(
    lams: np.ndarray,
    mean: np.ndarray,
    se: np.ndarray,
    converged: np.ndarray,
    chosen: dict[str, tuple[float, int]],
    name: str,
    ax: "Axes | None",
) -> "Axes":
    """`chosen` has a lambda and its count of coefficients for each rule."""
    ax, order = lambda_axes(lams, ax), np.argsort(-lams, kind="stable")
    lams, mean, se = lams[order], mean[order], se[order]
    (curve,) = ax.plot(lams, mean, marker="o", markersize=2.5, linewidth=1.2, label="mean")
    ax.fill_between(lams, mean - se, mean + se, color=curve.get_color(), alpha=0.2, lw=0, label="± 1 standard error")
    for (rule, (lam, size)), style in zip(chosen.items(), ("--", ":"), strict=True):
        label = rf"$\lambda_\mathrm{{{rule}}}$ = {lam:.3g}, {size} not zero"
        ax.axvline(lam, color="0.25", linestyle=style, linewidth=1.1, label=label, clip_on=False)
    mark_failures(ax, lams[~converged[order]])
    ax.set_ylabel(name, parse_math=False)
    ax.legend(fontsize=9, framealpha=0.95)
    return ax


def plot_surface(
    lams: np.ndarray,
    mean: np.ndarray,
    converged: np.ndarray,
    labels: list[str],
    best: tuple[float, float, str],
    name: str,
    ax: "Axes | None",
) -> "Axes":
    """The arrays have a row for each label. `best` is a lambda, its score and its label."""
    from matplotlib import colormaps

    ax, colours = lambda_axes(lams.ravel(), ax), colormaps["viridis"](np.linspace(0, 0.9, len(labels)))
    named = set(np.linspace(0, len(labels) - 1, MAX_LABELS).round())
    for place, (grid, scores, label) in enumerate(zip(lams, mean, labels, strict=True)):
        order = np.argsort(-grid, kind="stable")
        ax.plot(
            grid[order], scores[order], color=colours[place], linewidth=1.3, label=label if place in named else None
        )
    ax.plot(*best[:2], "*", color="crimson", markersize=11, label=rf"best: {best[2]}, $\lambda$ = {best[0]:.3g}")
    mark_failures(ax, lams[~converged])
    ax.set_ylabel(name, parse_math=False)
    ax.legend(fontsize=9, framealpha=0.95)
    return ax
