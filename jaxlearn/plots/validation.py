"""The plot of a cross-validation curve."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.plots.axes import lambda_axes, mark_failures

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
