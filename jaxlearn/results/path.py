import dataclasses
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, overload

import jax
import numpy as np

from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.trees import is_traced, non_negative, replace
from jaxlearn.results.fit import Fit
from jaxlearn.results.linear import LinearResult
from jaxlearn.results.plots.paths import plot_coefficients
from jaxlearn.results.statistics import Statistics, UnavailableError
from jaxlearn.status import Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

SHOWN_LAMBDAS = 10


class Path(LinearResult):
    """The fits along a grid of lambdas: `Fit`'s arrays with a leading lambda axis, in the order of `lams`.

    `path[i]` is a `Fit`, and a slice, a mask or a list of indices gives a shorter `Path`. For B weightings of the
    rows the arrays start with the axes (B, lambdas): `path[b]` is then a `Path`, and `path[b, i]` a `Fit`.

    >>> import jaxlearn as jl
    >>> lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    >>> path = jl.path(lasso, [[-1.0], [1.0]], [-2.0, 2.0], [2.0, 1.5, 0.5])
    >>> path.coef.round(3).tolist(), path[-1].status
    ([[0.0], [0.5], [1.5]], <Status.CONVERGED: 0>)
    """

    @property
    def lams(self) -> np.ndarray:
        """The grid, which all weightings share."""
        return self.lam[0] if np.ndim(self.lam) > 1 else self.lam

    def __len__(self) -> int:
        return len(self.lam)

    def __iter__(self) -> Iterator[Fit]:
        return (self[i] for i in range(len(self)))

    @overload
    def __getitem__(self, index: int | np.integer | tuple[int, int]) -> Fit: ...
    @overload
    def __getitem__(
        self, index: slice | list[int] | list[bool] | Numbers | tuple[slice, int] | tuple[int | slice, slice | Numbers]
    ) -> "Path": ...

    def __getitem__(self, index: Any) -> "Fit | Path":
        if is_traced(index):
            part = self._map_fits(lambda array: jax.numpy.asarray(array)[index])
        else:
            index = index if isinstance(index, slice | tuple) or np.ndim(index) else operator.index(index)
            part = self._map_fits(lambda array: array[index])
            part = replace(part, _statistics=self._statistics.map(lambda array: array[index]))
        if np.ndim(part.lam):
            return part
        fields = {field.name: vars(part)[field.name] for field in dataclasses.fields(part)}
        if not is_traced(part):
            fields["status"] = Status(int(part.status))
        return Fit._of(**fields)

    def at(self, lam: float, *, interpolate: bool = False) -> Fit:
        """The fit at any lam. Off the grid it is solved and certified, with the path's data and settings.

        A path that no longer has its data, as after `load`, raises a ValueError between its lambdas.

        Args:
            interpolate: let such a path interpolate linearly between its two nearest fits, as glmnet does. That fit
                has the status INTERPOLATED and no certificate, and a coefficient that should be 0 may not be.
        """
        if np.ndim(self.lam) > 1:
            raise ValueError(f"this holds the paths of {len(self)} weightings; choose one, as in path[0].at(lam)")
        if is_traced((self.lam, lam)):
            raise ValueError("at cannot be traced; use jaxlearn.solve for one lam")
        lam, lams, statistics = non_negative(lam, "lam"), np.asarray(self.lams, float), self._statistics
        if (lams == lam).any():
            return self[int(np.argmax(lams == lam))]
        if statistics.source is not None:
            return statistics.source.refit(np.array([lam]), lams, statistics.known["weighting"][0])[0]
        if (is_rounded := np.isclose(lams, lam, rtol=4 * np.finfo(self.lam.dtype).eps, atol=0)).any():
            return self[int(is_rounded.argmax())]
        return self._interpolated(lam, lams, interpolate)

    def _interpolated(self, lam: float, lams: np.ndarray, is_allowed: bool) -> Fit:
        above, below = np.argmin(np.where(lams > lam, lams, np.inf)), np.argmax(np.where(lams < lam, lams, -1))
        if lam > lams.max() and self.converged[below] and self.model is None and not self._weights[below].any():
            above, share = below, 0.0  # the fit is zero at any larger lam
        elif not lams.min() < lam < lams.max():
            raise ValueError(
                f"lam {lam:g} is outside this path, which runs from {lams.max():g} to {lams.min():g} and no longer has "
                "its data; fit that lam with jaxlearn.path"
            )
        elif self.model is not None:
            raise ValueError(
                f"lam {lam:g} is not on this path, which no longer has its data, and models cannot be interpolated; "
                "fit that lam with jaxlearn.path"
            )
        elif is_allowed:
            share = (lam - lams[below]) / (lams[above] - lams[below])
        else:
            raise ValueError(
                f"lam {lam:g} lies between this path's {lams[above]:g} and {lams[below]:g}, and the path no longer has "
                "the data to solve it. Fit that lam with jaxlearn.path, or accept an approximation with "
                "path.at(lam, interpolate=True)."
            )

        def between(array: np.ndarray) -> np.ndarray:
            if array.dtype.kind != "f":
                return array[above if share > 0.5 else below]
            return share * array[above] + (1 - share) * array[below] if share else array[below]

        known = {name: between(array) for name, array in self._statistics.known.items() if name == "log_hazard"}
        reasons = dict.fromkeys(("deviance", "freedom", "errors"), "an interpolated fit has no such statistic")
        statistics = Statistics(known, self._statistics.shared, self._statistics.reasons | reasons)
        unknown = np.float64(np.nan)
        return replace(
            Fit._of(**vars(self._map_fits(between))),
            lam=np.float64(lam),
            value=unknown,
            gap=unknown,
            residual=unknown,
            status=Status.INTERPOLATED,
            n_iter=np.int32(0),
            _statistics=statistics,
        )

    def summary(self) -> "DataFrame":
        """One row per fit: its size, degrees of freedom, deviance explained, AIC and BIC. Needs pandas."""
        import pandas as pd

        columns = self._first_columns("lam") | {"n_nonzero": np.ravel(self._n_nonzero())}
        columns |= {name: np.ravel(getattr(self, name)) for name in ("deviance", "deviance_explained")}
        for name in "df", "aic", "bic":
            try:
                columns[name] = np.ravel(getattr(self, name))
            except UnavailableError:
                columns[name] = np.full(np.size(self.lam), np.nan)
        return pd.DataFrame(columns | {"converged": np.ravel(self.converged)})

    def _first_columns(self, *names: str) -> dict[str, np.ndarray]:
        weightings = {"weighting": np.arange(len(self)).repeat(len(self.lams))} if np.ndim(self.lam) > 1 else {}
        return weightings | {name: np.ravel(getattr(self, name)) for name in names}

    def to_frame(self) -> "DataFrame":
        """One row per fit: its certificate, its intercept, and then a column for each coefficient. Needs pandas.

        For a model those are the `group_norms`, or if its penalty zeroes nothing, its parameters.
        """
        import pandas as pd

        about = self._first_columns("lam", "value", "gap", "residual", "n_iter")
        about["status"] = np.array([Status(code).name for code in np.ravel(self.status)])
        about["converged"] = np.ravel(self.converged)
        about["n_nonzero"] = np.ravel(self._n_nonzero())
        if self.support is not None:
            for kind in "free_support", "bounded_support":
                about[f"n_{kind}"] = np.ravel(getattr(self, kind).sum(axis=-1))
        if self.margin is not None:
            about["margin"] = np.ravel(self.margin)
        about |= zip(self._by_output(["intercept"]), np.reshape(self.intercept, (np.size(self.lam), -1)).T, strict=True)
        about |= {f"loss_{name}": np.ravel(values) for name, values in self._parameter_columns().items()}
        if self.fitted_model is not None:
            columns = self.group_norms if self.fitted_model.selects else self.fitted_model.parameters(np.ndim(self.lam))
            about |= {f"model_{name}" if name in about else name: np.ravel(values) for name, values in columns.items()}
        if self._coef is None:
            return pd.DataFrame(about)
        names = [f"coef_{name}" if name in about else name for name in self._names()]
        coef = pd.DataFrame(np.reshape(self.coef, (np.size(self.lam), -1)), columns=names)
        return pd.concat([pd.DataFrame(about), coef], axis=1)

    def plot(self, ax: "Axes | None" = None, *, max_labels: int = 10) -> "Axes":
        """Draw each coefficient against lambda, and name the `max_labels` largest. Needs matplotlib.

        With a kernel they are the dual coefficients, times lambda. With a model they are the `group_norms`.
        """
        if np.ndim(self.lam) > 1:
            raise ValueError(f"this holds the paths of {len(self)} weightings; plot one of them, as in path[0].plot()")
        lams, converged = np.asarray(self.lams), np.asarray(self.converged)
        if self.fitted_model is not None:
            if not (norms := self.group_norms):
                raise ValueError("this model has no penalty, so its path has nothing to draw")
            ax = plot_coefficients(lams, np.transpose(list(norms.values())), converged, list(norms), ax, max_labels)
            ax.set_ylabel("norm of the group")
            return ax
        if self.coef is not None:
            coef = np.reshape(self.coef, (len(lams), -1))
            return plot_coefficients(lams, coef, converged, self._names(), ax, max_labels)
        dual_coef = np.asarray(self.dual_coef)
        names = self._by_output([f"row {i}" for i in range(dual_coef.shape[1])])
        coef = np.reshape(dual_coef, (len(lams), -1)) * lams[:, None]
        ax = plot_coefficients(lams, coef, converged, names, ax, max_labels)
        ax.set_ylabel(r"$\lambda$ times the dual coefficient")
        return ax

    def _summary(self) -> list[str]:
        about = f"{len(self.lams)} lambdas and {self._n_features} features: {self.message}"
        if np.ndim(self.lam) > 1:
            return [f"Paths for {len(self)} weightings, over {about}", *self._label_rule()]
        lines = [f"Path over {about}", *self._label_rule()]
        lines.append(f"  {'':>5} {'lam':>10} {'nonzero':>8} {'value':>12} {'gap':>8} {'residual':>9}  status")
        for i in np.unique(np.linspace(0, len(self) - 1, min(len(self), SHOWN_LAMBDAS)).round().astype(int)):
            fit = self[int(i)]
            gap = "none" if np.isnan(fit.gap) else f"{fit.gap:.1e}"
            lines.append(
                f"  {i:>5} {fit.lam:>10.4g} {fit._n_nonzero():>8} {fit.value:>12.6g} {gap:>8} "
                f"{fit.residual:>9.1e}  {Status(int(fit.status)).name.lower()}"
            )
        return lines


LinearResult._Path = Path
