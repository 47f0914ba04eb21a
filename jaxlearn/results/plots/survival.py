"""The plot of survival curves."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.results.plots.axes import new_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LEGEND = 10


def plot_survival(times: np.ndarray, curves: np.ndarray, labels: Sequence[object], ax: "Axes | None") -> "Axes":
    ax = new_axes(ax)
    for curve, label in zip(curves, labels, strict=True):
        ax.step(times, curve, where="post", linewidth=1.5 if len(curves) <= MAX_LEGEND else 0.6, label=str(label))
    ax.set(xlabel="time", ylabel="probability of survival", ylim=(0, 1.02))
    ax.margins(x=0)
    if 0 < len(curves) <= MAX_LEGEND:
        ax.legend(frameon=False)
    return ax
