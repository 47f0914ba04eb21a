"""The result of cross-validating over a grid."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.annotations import ArrayLike, TableLike
from jaxlearn.numerics.tracing import is_printable, namespace
from jaxlearn.objective import Objective
from jaxlearn.results.fit import Fit
from jaxlearn.results.plots.validation import plot_surface
from jaxlearn.results.validation import CrossValidation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


Choice = TypeVar("Choice")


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

    def _at_best(self, choices: Sequence[Choice]) -> Choice:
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
        lams, mean, converged = (
            array.reshape(len(self.results), -1) for array in (self.lams, self.mean, self.converged)
        )
        best = float(self.lam_min), float(np.nanmin(mean)), _describe(self.best_params)
        return plot_surface(
            lams, mean, converged, list(map(_describe, self._points())), best, self.results[0]._score_name(), ax
        )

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
