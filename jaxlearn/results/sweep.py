"""The result of cross-validating over a grid."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.annotations import ArrayLike, TableLike
from jaxlearn.numerics.tracing import is_printable, namespace
from jaxlearn.numerics.trees import Tree
from jaxlearn.objective import Objective
from jaxlearn.results.fit import Fit
from jaxlearn.results.plots.axes import label_scores, lambda_axes
from jaxlearn.results.validation import CrossValidation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


MAX_LABELS = 8


class Sweep(eqx.Module):
    """The result of `cross_validate` with `grid=`. Arrays have an axis for each name, and then one of lambdas.

    `sweep[i]`, or `sweep[i, j]` for two names, is the `CrossValidation` at one point of the grid.

    Attributes:
        grid: the values that were tried, by name.
        lams, mean, se, converged: as in `CrossValidation`. Unless they were given, each point has its own lambdas.
        best_params, best_objective, lam_min, best: where the mean is lowest: the grid's values, the objective with
            those, the lam, and the fit on all rows. Of points that tie, the first wins.
        best_cv: the `CrossValidation` at that point, which has `lam_1se` too.

    >>> import jaxlearn as jl
    >>> from sklearn.datasets import load_diabetes
    >>> net = jl.Objective(jl.losses.Squared(), jl.penalties.ElasticNet())
    >>> sweep = jl.cross_validate(net, *load_diabetes(return_X_y=True), grid={"penalty.l1_ratio": [0.1, 1.0]})
    >>> sweep.mean.shape, sweep.best_params
    ((2, 100), {'penalty.l1_ratio': 1.0})
    """

    names: tuple[str, ...] = eqx.field(static=True)
    values: tuple[list[float], ...]
    objectives: tuple[Objective, ...]
    results: tuple[CrossValidation, ...]

    @property
    def grid(self) -> dict[str, list[float]]:
        return dict(zip(self.names, self.values, strict=True))

    def _points(self) -> list[dict[str, float]]:
        return [dict(zip(self.names, point, strict=True)) for point in itertools.product(*self.values)]

    def __getitem__(self, index: int | tuple[int, ...]) -> CrossValidation:
        place = np.arange(len(self.results)).reshape(tuple(map(len, self.values)))[index]
        if np.ndim(place):
            raise IndexError(f"give one whole number for each of {self.names}")
        return self.results[place]

    def _stacked(self, name: str) -> np.ndarray:
        arrays = [getattr(result, name) for result in self.results]
        return namespace(arrays).stack(arrays).reshape(*map(len, self.values), -1)

    @property
    def lams(self) -> np.ndarray:
        return self._stacked("lams")

    @property
    def mean(self) -> np.ndarray:
        return self._stacked("mean")

    @property
    def se(self) -> np.ndarray:
        return self._stacked("se")

    @property
    def converged(self) -> np.ndarray:
        return self._stacked("converged")

    def _at_best(self, choices: Sequence[Tree]) -> Tree:
        mean = self.mean
        xp = namespace(mean)
        place = xp.nanargmin(mean) // mean.shape[-1]
        return choices[place] if xp is np else jax.tree.map(lambda *leaves: jnp.array(leaves)[place], *choices)

    @property
    def best_params(self) -> dict[str, float]:
        return self._at_best(self._points())

    @property
    def best_objective(self) -> Objective:
        return self._at_best(self.objectives)

    @property
    def best_cv(self) -> CrossValidation:
        return self._at_best(self.results)

    @property
    def best(self) -> Fit:
        return self._at_best([result.best for result in self.results])

    @property
    def lam_min(self) -> np.ndarray:
        return self.best.lam

    def predict(self, X: TableLike, offset: ArrayLike | None = None, *, kind: str = "link") -> np.ndarray:
        """As `Fit.predict`, by `best`."""
        return self.best.predict(X, offset, kind=kind)

    def to_frame(self) -> "DataFrame":
        """One row for each point and lambda. `is_min` marks the best of all. Needs pandas."""
        import pandas as pd

        best = self.best_cv
        frames = [
            result.to_frame()
            .drop(columns="is_1se")
            .assign(is_min=(result.lams == result.lam_min) & (result is best), **point)
            for point, result in zip(self._points(), self.results, strict=True)
        ]
        frame = pd.concat(frames, ignore_index=True)
        return frame[[*self.names, *frame.columns.drop(list(self.names))]]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the mean score against lambda, with a curve for each point, and mark the best. Needs matplotlib."""
        from matplotlib import colormaps

        points = self._points()
        ax, colours = lambda_axes(self.lams.ravel(), ax), colormaps["viridis"](np.linspace(0, 0.9, len(points)))
        named = set(np.linspace(0, len(points) - 1, MAX_LABELS).round())
        for place, result in enumerate(self.results):
            order = np.argsort(-result.lams, kind="stable")
            label = _describe(points[place]) if place in named else None
            ax.plot(result.lams[order], result.mean[order], color=colours[place], linewidth=1.3, label=label)
        label = rf"best: {_describe(self.best_params)}, $\lambda$ = {float(self.lam_min):.3g}"
        ax.plot(float(self.lam_min), float(np.nanmin(self.mean)), "*", color="crimson", markersize=11, label=label)
        return label_scores(ax, self.results[0]._score_name(), self.lams[~self.converged])

    def __repr__(self) -> str:
        if not is_printable(self, self.results[0].scores):
            return eqx.tree_pformat(self)
        converged, best = self.converged, self.best_cv
        lines = [
            f"Sweep over {len(self.results)} points, {len(best.folds)} folds and {len(best.lams)} lambdas: "
            f"{converged.sum()} of {converged.size} converged in every fold"
        ]
        for point, result in zip(self._points(), self.results, strict=True):
            place = np.argmax(result.lams == result.lam_min)
            lines.append(
                f"  {'best' * (result is best):4} {_describe(point)}: {result._score_name()} {result.mean[place]:.5g} "
                f"+- {result.se[place]:.2g} at lam {result.lam_min:.4g}"
            )
        return "\n".join(lines + best._notes())


def _describe(point: dict[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in point.items())
