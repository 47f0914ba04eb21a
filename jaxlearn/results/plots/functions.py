"""The plot of a function with a solver's iterates on it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.numerics.arrays import Numbers
from jaxlearn.results.plots.axes import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_iterates(function: Callable[[np.ndarray], Numbers], iterates: np.ndarray, ax: "Axes | None") -> "Axes":
    """The function takes an array of points, and has its minimum at zero."""
    ax, reach = new_axes(ax), 1.1 * np.linalg.norm(iterates, axis=1).max()
    if iterates.shape[1] == 1:
        grid = np.linspace(-reach, reach, 801)
        ax.plot(grid, function(grid[:, None]), color="0.4", linewidth=1.2)
        ax.set(xlabel="$x$", ylabel="$f(x)$")
        path = np.c_[iterates, function(iterates)]
    else:
        plane, grid = np.linalg.svd(iterates, full_matrices=False)[2][:2], np.linspace(-reach, reach, 161)
        heights = function(np.stack(np.meshgrid(grid, grid), axis=-1) @ plane)
        # The square root spaces a quadratic's contours evenly.
        ax.contour(grid, grid, np.sqrt(heights), levels=14, colors="0.6", linewidths=0.7)
        ax.set(xlabel="first principal direction", ylabel="second principal direction", aspect="equal")
        path = iterates @ plane.T
    (line,) = ax.plot(*path.T, "o-", linewidth=0.7, markersize=3, label="iterates")
    ax.plot(*path[0], "o", color=line.get_color(), markersize=8, markerfacecolor="white", label="$x_0$")
    ax.plot(*path[-1], "o", color="crimson", markersize=7, label=f"$x_{{{len(path) - 1}}}$")
    ax.legend(fontsize=9, framealpha=0.9)
    return ax
