"""The plot of coefficient paths."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy

from jaxlearn.results.plots.axes import lambda_axes, mark_failures

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LABEL_POINTS = 9


def plot_coefficients(
    lams: np.ndarray, coef: np.ndarray, converged: np.ndarray, names: Sequence[str], ax: "Axes | None", max_labels: int
) -> "Axes":
    """Each named curve has its name beside its right end."""
    ax, order = lambda_axes(lams, ax), np.argsort(-lams, kind="stable")
    lams, coef, converged = lams[order], coef[order], converged[order]
    peaks = np.abs(np.nan_to_num(coef)).max(axis=0)
    active = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    named, others = np.sort(active[:max_labels]), active[max_labels:]

    marker = "o" if len(lams) < 5 else None
    ax.axhline(0, color="0.3", linewidth=0.6)
    if len(others):
        ax.plot(lams, coef[:, others], color="0.78", linewidth=0.6, marker=marker)
    curves = [ax.plot(lams, coef[:, j], linewidth=1.5, marker=marker, label=names[j])[0] for j in named]
    if marks := mark_failures(ax, lams[~converged]):
        ax.legend(handles=marks)
    ax.set_ylabel("coefficient")

    low, high = ax.get_ylim()
    ends = np.nan_to_num(coef[-1, named])
    spacing = 1.25 * LABEL_POINTS * ax.figure.dpi / 72 / ax.bbox.height
    for curve, end, height in zip(curves, ends, _spread((ends - low) / (high - low), spacing), strict=True):
        ax.annotate(
            str(curve.get_label()),
            (lams[-1], end),
            (1.03, height),
            textcoords="axes fraction",
            color=curve.get_color(),
            fontsize=LABEL_POINTS,
            va="center",
            parse_math=False,
            arrowprops={"arrowstyle": "-", "color": curve.get_color(), "linewidth": 0.5, "relpos": (0, 0.5)},
        )
    return ax


def _spread(heights: np.ndarray, spacing: float) -> np.ndarray:
    """The nearest heights that are `spacing` apart, in the same order, and within [0, 1] if they fit."""
    if not len(heights):
        return heights
    order = np.argsort(heights)
    stairs = spacing * np.arange(len(heights))
    spread = np.empty_like(heights)
    lowest = scipy.optimize.isotonic_regression(heights[order] - stairs).x
    spread[order] = np.clip(lowest, 0, max(0, 1 - stairs[-1])) + stairs
    return spread
