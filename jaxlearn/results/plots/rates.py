"""The plot of solvers' errors, or any other quantity, beside their bounds."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlearn.results.plots.axes import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DASHES = ((6, 2), (1, 1.5), (6, 2, 1, 2), (2.5, 2), (10, 3), (6, 2, 1, 2, 1, 2))
BAND = 0.1, 0.9  # quantiles of the seeds


class Claimed(NamedTuple):
    """A user's own bound on a curve."""

    label: str
    bound: np.ndarray
    fails_at: np.ndarray  # a mask of the first record that breaks it


class Curve(NamedTuple):
    places: np.ndarray
    runs: np.ndarray  # a row for each seed
    proven: np.ndarray | None
    claims: list[Claimed]


def plot_rates(
    curves: dict[str, Curve], bounds: dict[str, tuple[np.ndarray, np.ndarray]], label: str, ax: "Axes | None"
) -> "Axes":
    """The errors, on a log scale. `bounds` are the general ones, which are drawn in grey."""
    ax = new_axes(ax)
    for name, curve in curves.items():
        _draw(ax, name, curve._replace(runs=np.fmin(curve.runs, 1e6 * curve.runs[0, 0])), _positive)
    if any(curve.proven is not None for curve in curves.values()):
        ax.plot([], [], color="0.3", linewidth=1, dashes=(4, 2), label="its proven bound")
    for (name, (places, limits)), dashes in zip(bounds.items(), itertools.cycle(DASHES)):
        ax.plot(places, _positive(limits), color="0.3", linewidth=1, dashes=dashes, label=name)
    ax.set(xlabel=label, ylabel="$f(x_k) - f^*$", yscale="log")
    # Limit the axis, or a diverging run or a very low bound would flatten the other curves.
    means = [curve.runs.mean(axis=0) for curve in curves.values()]
    shown = np.concatenate([errors[(errors > 0) & (errors <= errors[0])] for errors in means])
    if shown.size:
        proven = [curve.proven for curve in curves.values() if curve.proven is not None]
        claimed = [claim.bound for curve in curves.values() for claim in curve.claims]
        lows = [np.nanmin(bound[1:], initial=np.inf) for bound in proven + claimed]
        bottom = min([shown.min(), *(low for low in lows[len(proven) :] if low > shown.min() / 1e3)])
        ax.set_ylim(bottom / 3, max([100 * shown.max(), *(10 * low for low in lows if low < 1e4 * shown.max())]))
    ax.legend(fontsize=9, framealpha=0.9)
    return ax


def plot_quantity(curves: dict[str, Curve], quantity: str, label: str, ax: "Axes | None") -> "Axes":
    """The scale is logarithmic, unless the quantity is a count, is ever negative, or varies less than tenfold."""
    ax, values = new_axes(ax), np.concatenate([curve.runs.ravel() for curve in curves.values()])
    values = values[np.isfinite(values) & (values != 0)]
    is_logarithmic = (values % 1).any() and 0 < 10 * values.min() < values.max()
    for name, curve in curves.items():
        _draw(ax, name, curve, _positive if is_logarithmic else np.asarray)
    ax.set(xlabel=label, ylabel=quantity, yscale="log" if is_logarithmic else "linear")
    ax.legend(fontsize=9, framealpha=0.9)
    return ax


def _draw(ax: "Axes", name: str, curve: Curve, visible: Callable[[np.ndarray], np.ndarray]) -> None:
    """One solver's lines and bounds, in one colour. A quantity that is an array has a line for each entry."""
    places, colour = curve.places, None
    style: dict[str, Any] = {"linewidth": 1.6, "marker": "o" if len(places) < 20 else None, "markersize": 3}
    for runs in curve.runs.reshape(len(curve.runs), len(places), -1).transpose(2, 0, 1):
        (line,) = ax.plot(places, visible(runs.mean(axis=0)), color=colour, label=None if colour else name, **style)
        colour = line.get_color()
        if len(runs) > 1:
            low, high = np.nan_to_num(visible(np.quantile(runs, BAND, axis=0)), nan=np.finfo(float).tiny)
            ax.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
    if curve.proven is not None:
        ax.plot(places[1:], visible(curve.proven[1:]), color=colour, linewidth=1, dashes=(4, 2))
    for claim, dashes in zip(curve.claims, itertools.cycle(DASHES[1:])):
        cross: dict[str, Any] = {"marker": "x", "markevery": claim.fails_at} if claim.fails_at.any() else {}
        ax.plot(places, visible(claim.bound), color=colour, linewidth=1.2, dashes=dashes, label=claim.label, **cross)


def _positive(values: np.ndarray) -> np.ndarray:
    return np.where((values > 0) & (values < np.inf), values, np.nan)
