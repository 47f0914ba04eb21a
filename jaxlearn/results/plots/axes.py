"""What the plots share."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D


def new_axes(ax: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt

    if ax is None:
        _, ax = plt.subplots(figsize=(7.5, 4.5), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def lambda_axes(lams: np.ndarray, ax: "Axes | None") -> "Axes":
    """Lambda falls from left to right, on a log scale that has room for zero."""
    from matplotlib.ticker import LogLocator

    ax = new_axes(ax)
    if lams.min() > 0:
        ax.set_xscale("log")
        if lams.max() < 99 * lams.min():  # matplotlib would label so many ticks that they overlap
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("")
    elif lams.max() > 0:
        ax.set_xscale("symlog", linthresh=lams[lams > 0].min())
    if lams.max() > lams.min():
        ax.set_xlim(lams.max(), lams.min())
    ax.set_xlabel(r"$\lambda$")
    return ax


def mark_failures(ax: "Axes", lams: np.ndarray) -> "list[Line2D]":
    if not len(lams):
        return []
    heights = np.full(len(lams), 0.02)
    return ax.plot(lams, heights, "x", color="crimson", transform=ax.get_xaxis_transform(), label="not converged")


def label_scores(ax: "Axes", name: str, failed_lams: np.ndarray) -> "Axes":
    """Finish a plot of held-out scores."""
    mark_failures(ax, failed_lams)
    ax.set_ylabel(name, parse_math=False)
    ax.legend(fontsize=9, framealpha=0.95)
    return ax
