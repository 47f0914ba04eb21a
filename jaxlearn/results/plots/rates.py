"""The plot of solvers' errors, or any other quantity, beside their bounds."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlearn.results.plots.axes import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DASHES = ((6, 2), (1, 1.5), (6, 2, 1, 2), (2.5, 2), (10, 3), (6, 2, 1, 2, 1, 2))
DIVERGED = 1e6  # times its start
BAND = 0.1, 0.9  # quantiles of the seeds


class OwnBound(NamedTuple):
    """A user's bound on a curve."""

    label: str
    values: np.ndarray
    fails_at: np.ndarray  # a mask of the first record that breaks it


class Curve(NamedTuple):
    places: np.ndarray
    runs: np.ndarray  # a row for each seed
    proven: np.ndarray | None
    own_bounds: list[OwnBound]


def plot_rates(
    curves: dict[str, Curve], bounds: dict[str, tuple[np.ndarray, np.ndarray]], label: str, ax: "Axes | None"
) -> "Axes":
    """The errors, on a log scale. `bounds` are the general ones, which are drawn in grey."""
    ax = new_axes(ax)
    for name, curve in curves.items():
        _draw(ax, name, curve._replace(runs=np.fmin(curve.runs, DIVERGED * curve.runs[0, 0])), _positive)
    if any(curve.proven is not None for curve in curves.values()):
        ax.plot([], [], color="0.3", linewidth=1, dashes=(4, 2), label="its proven bound")
    for (name, (places, limits)), dashes in zip(bounds.items(), itertools.cycle(DASHES)):
        ax.plot(places, _positive(limits), color="0.3", linewidth=1, dashes=dashes, label=name)
    ax.set(xlabel=label, ylabel="$f(x_k) - f^*$", yscale="log")
    _frame_errors(ax, list(curves.values()))
    ax.legend(fontsize=9, framealpha=0.9)
    return ax


def _frame_errors(ax: "Axes", curves: list[Curve]) -> None:
    """Limit the axis, or a diverging run or a very low bound would flatten the other curves."""
    means = [curve.runs.mean(axis=0) for curve in curves]
    errors = np.concatenate([mean[(mean > 0) & (mean <= mean[0])] for mean in means])
    if not errors.size:
        return
    own = [bound for curve in curves for bound in curve.own_bounds]
    bounds = [curve.proven for curve in curves if curve.proven is not None] + [bound.values for bound in own]
    # Make room for the crosses, and for the low end of each bound that is not far above the errors.
    ends = [end for bound in bounds if (end := np.nanmin(bound[1:], initial=np.inf)) < 1e4 * errors.max()]
    crosses = [cross for bound in own for cross in bound.values[bound.fails_at] if cross > 0]
    ax.set_ylim(min([errors.min(), *crosses]) / 3, 10 * max([10 * errors.max(), *ends, *crosses]))


def plot_quantity(curves: dict[str, Curve], quantity: str, label: str, ax: "Axes | None") -> "Axes":
    """The scale is logarithmic, unless the quantity is a count, is ever negative, or varies less than tenfold."""
    ax, values = new_axes(ax), np.concatenate([curve.runs.ravel() for curve in curves.values()])
    values = values[np.isfinite(values) & (values != 0)]
    is_count = (values == values.round()).all()
    is_logarithmic = not is_count and 0 < 10 * values.min() < values.max()
    for name, curve in curves.items():
        _draw(ax, name, curve, _positive if is_logarithmic else np.asarray)
    ax.set(xlabel=label, ylabel=quantity, yscale="log" if is_logarithmic else "linear")
    at_start = max(curve.runs[:, :2].max() for curve in curves.values())
    if is_logarithmic and 0 < DIVERGED * at_start < values.max():
        ax.set_ylim(values.min() / 3, DIVERGED * at_start)
    ax.legend(fontsize=9, framealpha=0.9)
    return ax


def _draw(ax: "Axes", name: str, curve: Curve, visible: Callable[[np.ndarray], np.ndarray]) -> None:
    """One solver's lines and bounds, in one colour. A quantity that is an array has a line for each entry."""
    places, colour = curve.places, None
    style: dict[str, Any] = {"linewidth": 1.6, "marker": "o" if len(places) < 20 else None, "markersize": 3}
    for entry in np.ndindex(curve.runs.shape[2:]):
        runs = curve.runs[:, :, *entry]
        (line,) = ax.plot(places, visible(runs.mean(axis=0)), color=colour, label=None if colour else name, **style)
        colour = line.get_color()
        if len(runs) > 1:
            low, high = np.nan_to_num(visible(np.quantile(runs, BAND, axis=0)), nan=np.finfo(float).tiny)
            ax.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
    if curve.proven is not None:
        ax.plot(places[1:], visible(curve.proven[1:]), color=colour, linewidth=1, dashes=(4, 2))
    for bound, dashes in zip(curve.own_bounds, itertools.cycle(DASHES[1:])):
        (line,) = ax.plot(places, visible(bound.values), color=colour, linewidth=1.2, dashes=dashes, label=bound.label)
        if bound.fails_at.any():
            line.set(marker="X", markevery=bound.fails_at, markersize=9, markerfacecolor="crimson", zorder=3)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where((values > 0) & (values < np.inf), values, np.nan)
