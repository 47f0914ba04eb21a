"""The plot of solvers' errors beside their bounds."""

import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlearn.results.plots.axes import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DASHES = ((6, 2), (1, 1.5), (6, 2, 1, 2), (2.5, 2), (10, 3), (6, 2, 1, 2, 1, 2))
BAND = 0.1, 0.9  # quantiles of the seeds


class Curve(NamedTuple):
    places: np.ndarray
    errors: np.ndarray  # a row for each seed
    bound: np.ndarray | None


def plot_rates(
    curves: dict[str, Curve], bounds: dict[str, tuple[np.ndarray, np.ndarray]], label: str, ax: "Axes | None"
) -> "Axes":
    """`bounds` are the general ones, which are drawn in grey."""
    ax = new_axes(ax)
    for name, curve in curves.items():
        places, bound = curve.places, curve.bound
        errors = np.fmin(curve.errors, 1e6 * curve.errors[0, 0])
        mean, marker = _positive(errors.mean(axis=0)), "o" if len(places) < 20 else None
        (line,) = ax.plot(places, mean, linewidth=1.6, marker=marker, markersize=3, label=name)
        if len(errors) > 1:
            low, high = np.maximum(np.quantile(errors, BAND, axis=0), np.finfo(float).tiny)
            ax.fill_between(places, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        if bound is not None:
            ax.plot(places[1:], _positive(bound[1:]), color=line.get_color(), linewidth=1, dashes=(4, 2))
    if any(curve.bound is not None for curve in curves.values()):
        ax.plot([], [], color="0.3", linewidth=1, dashes=(4, 2), label="its proven bound")
    for (name, (places, limits)), dashes in zip(bounds.items(), itertools.cycle(DASHES)):
        ax.plot(places, _positive(limits), color="0.3", linewidth=1, dashes=dashes, label=name)
    ax.set(xlabel=label, ylabel="$f(x_k) - f^*$", yscale="log")
    # Limit the axis, or a diverging run or a very low bound would flatten the other curves.
    means = [curve.errors.mean(axis=0) for curve in curves.values()]
    shown = np.concatenate([errors[(errors > 0) & (errors <= errors[0])] for errors in means])
    if shown.size:
        lows = [np.nanmin(curve.bound[1:], initial=np.inf) for curve in curves.values() if curve.bound is not None]
        ax.set_ylim(shown.min() / 3, max([100 * shown.max(), *(10 * low for low in lows if low < 1e4 * shown.max())]))
    ax.legend(fontsize=9, framealpha=0.9)
    return ax


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where((values > 0) & (values < np.inf), values, np.nan)
