"""The result of stability selection."""

import os
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np

from jaxlearn.numerics.trees import positive, scalar
from jaxlearn.results.archive import write_file
from jaxlearn.results.plots.paths import plot_coefficients

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

SHOWN_COLUMNS = 10


class Stability(eqx.Module):
    """The result of `stability`. A factor counts as one column, which is selected if any of its levels is.

    Attributes:
        lams: falling.
        frequencies: of shape (lambdas, columns): the share of the subsamples that select each column.
        mean_selected: for each lambda, how many penalized columns a subsample selects there or at a larger one.
        names: of the columns.
        n_free: how many columns have no penalty, and so are always selected.

    >>> found = Stability(np.array([1.0]), np.array([[0.9, 0.1, 0.0, 0.0]]), np.array([1.0]), tuple("abcd"), 0)
    >>> found.selected(), found.false_positives(0.75).tolist()
    (['a'], [0.5])
    """

    lams: np.ndarray
    frequencies: np.ndarray
    mean_selected: np.ndarray
    names: tuple[str, ...] = eqx.field(static=True)
    n_free: int = eqx.field(static=True)

    def false_positives(self, threshold: float = 0.75) -> np.ndarray:
        """For each lambda, q^2 / ((2 threshold - 1) p), with q = `mean_selected` among the p penalized columns.

        It bounds the expected number of irrelevant columns whose frequency reaches the threshold there or at a larger
        lambda, if those are all equally likely to be selected (Meinshausen and Buehlmann, 2010).
        """
        threshold = scalar(threshold, "threshold", "above 0.5 and at most 1", lambda a: (a > 0.5) & (a <= 1))
        return self.mean_selected**2 / ((2 * threshold - 1) * max(len(self.names) - self.n_free, 1))

    def _within(self, threshold: float, false_positives: float) -> np.ndarray:
        """Each column's highest frequency, over the lambdas that keep to the bound."""
        is_safe = self.false_positives(threshold) <= positive(false_positives, "false_positives")
        return self.frequencies[is_safe].max(axis=0, initial=0)

    def selected(self, threshold: float = 0.75, false_positives: float = 1.0) -> list[str]:
        """The columns that reach the threshold, at a lambda whose bound allows at most so many false positives."""
        return [self.names[j] for j in np.flatnonzero(self._within(threshold, false_positives) >= threshold)]

    def to_frame(self, threshold: float = 0.75, false_positives: float = 1.0) -> "DataFrame":
        """One row per column, the most stable first: its highest `frequency` at the lambdas that `selected` uses,
        whether it is `selected`, and its `max_frequency` at any lambda. Needs pandas."""
        import pandas as pd

        within = self._within(threshold, false_positives)
        columns = {"frequency": within, "selected": within >= threshold, "max_frequency": self.frequencies.max(axis=0)}
        frame = pd.DataFrame(columns, pd.Index(self.names, name="column"))
        return frame.sort_values(["frequency", "max_frequency"], ascending=False)

    def plot(self, ax: "Axes | None" = None, *, max_labels: int = 10) -> "Axes":
        """Draw each column's frequency against lambda, and name the `max_labels` highest. Needs matplotlib."""
        ax = plot_coefficients(self.lams, self.frequencies, np.ones(len(self.lams), bool), self.names, ax, max_labels)
        ax.set_ylabel("selection frequency")
        return ax

    def save(self, file: str | os.PathLike[str]) -> None:
        """As `Fit.save`."""
        arrays = {name: getattr(self, name) for name in ("lams", "frequencies", "mean_selected")}
        write_file(file, {"kind": "Stability", "names": self.names, "n_free": self.n_free}, arrays)

    def __repr__(self) -> str:
        if not isinstance(self.frequencies, np.ndarray):
            return eqx.tree_pformat(self)
        selected = self.selected()
        shown = ", ".join(selected[:SHOWN_COLUMNS]) + ", ..." * (len(selected) > SHOWN_COLUMNS)
        return (
            f"Stability of {len(self.names)} columns over {len(self.lams)} lambdas\n"
            f"  at a frequency of 0.75, with at most 1 false positive expected: {shown or 'none'}"
        )
