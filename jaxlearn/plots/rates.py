"""The plot of solvers' errors beside their bounds."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Curves = dict[str, tuple[np.ndarray, np.ndarray]]

DASHES = ((6, 2), (1, 1.5), (6, 2, 1, 2), (2.5, 2))


def plot_rates(curves: Curves, bounds: Curves, label: str, ax: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt

    if ax is None:
        _, ax = plt.subplots(figsize=(7.5, 4.5), layout="constrained")
    for name, (places, errors) in curves.items():
        marker = "o" if len(errors) < 20 else None
        errors = np.where(errors > 0, np.minimum(errors, 1e6 * errors[0]), np.nan)
        ax.plot(places, errors, linewidth=1.6, marker=marker, markersize=3, label=name)
    for (name, (places, limits)), dashes in zip(bounds.items(), DASHES, strict=False):
        ax.plot(places, np.where(limits > 0, limits, np.nan), color="0.3", linewidth=1, dashes=dashes, label=name)
    ax.set(xlabel=label, ylabel="$f(x_k) - f^*$", yscale="log")
    # Neither a run that diverges nor a bound that falls far may squeeze the rest.
    shown = np.concatenate([errors[(errors > 0) & (errors <= errors[0])] for _, errors in curves.values()])
    if shown.size:
        ax.set_ylim(shown.min() / 3, 100 * shown.max())
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(fontsize=9, framealpha=0.9)
    return ax
