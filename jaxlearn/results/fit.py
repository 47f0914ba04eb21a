import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, Label, LabelsLike, TableLike
from jaxlearn.frames import is_pandas
from jaxlearn.results.base import Trace
from jaxlearn.results.fitted_model import FittedModel
from jaxlearn.results.linear import LinearResult
from jaxlearn.results.plots.axes import new_axes
from jaxlearn.results.plots.boundary import plot_boundary
from jaxlearn.results.terms import covariance_of_terms, table_of_terms
from jaxlearn.tables import as_numbers, read_matrix, to_dense

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

SHOWN_COEFFICIENTS = 12
MAX_LEGEND = 10


class Fit(LinearResult):
    """One fitted model, from `solve` or `path[i]`.

    Attributes:
        coef, intercept, lam: w, b and lambda. Inactive coefficients are exactly 0. With K outputs, w is (p, K).
            With a kernel, `coef` is None, and with a model it is an error.
        model, scaling, group_norms: with a model, the fitted one; what `standardize` does to its rows; and the norms of
            its penalized groups.
        value: the objective P at the fit.
        gap: a proven upper bound on P - min P, or NaN where none is known that closes at the optimum.
        residual: the largest violation of the optimality conditions, relative to its size at zero.
        status, converged, message: how the run ended, as a `Status` code, a flag and words.
        n_iter: the iterations taken.
        classes, feature_names: the labels of the classes, and a name for each coefficient of a frame; or None.
        has_offset: it was fitted with an offset, which `predict` then needs too.
        dual_coef: with a kernel or a kink in the loss, one number for each row, with w = sum_i dual_coef_i phi(x_i).
            For `Hinge` it is alpha * y, with alpha in [0, C].
        support, free_support, bounded_support: with a kink in the loss, masks of the rows: the support vectors, those
            strictly inside their box, and those at its end.
        margin: for `Hinge` and `HardMargin`, the width 2 / |w|.
        loss_parameters: the parameters that the loss has fitted, by name, or None.
        trace: a `Trace`, or None.
        df, deviance, null_deviance, deviance_explained, log_likelihood, aic, bic: computed when they are first read,
            from the training data, which the fit keeps.

    >>> import jaxlearn as jl
    >>> fit = jl.path(jl.Objective(jl.losses.Squared()), [[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], [0.0])[0]
    >>> fit.predict([[3.0]]).round(6)
    array([7.])
    """

    trace: Trace | None = None

    def summary(
        self, *, robust: bool | None = None, cluster: LabelsLike | None = None, level: float | None = None
    ) -> "DataFrame":
        """A row for each selected term, with its `coef`, and `exp_coef` where that is a ratio. Needs pandas.

        An unpenalized fit of a smooth loss also has `se`, `statistic`, `p_value`, `lower` and `upper`. They are not
        valid if the same rows chose the terms. A penalized fit has none, and asking for them is an error. The table
        names its covariance, "model", "robust" or "clustered", in its corner and in `attrs["covariance"]`.

        Args:
            robust, cluster: choose the covariance, as for `covariance`.
            level: of the intervals. The default is 0.95.
        """
        return table_of_terms(self, robust, cluster, level)

    def covariance(self, *, robust: bool | None = None, cluster: LabelsLike | None = None) -> "DataFrame":
        """The covariance of an unpenalized fit's terms, in the order of `summary`. Needs pandas.

        With H the Hessian of the total loss, the model's is H^-1, times any dispersion. The sandwich is H^-1 U'U H^-1,
        where U has the gradient of each row, or of each of G clusters. With clusters it is multiplied by
        G / (G - 1) * (n - 1) / (n - k) for k terms, as in statsmodels; but not for `Cox`, as in R's coxph.

        Args:
            robust: True gives the sandwich, which holds even if the model's variance is wrong. False gives the model's,
                for a loss that is minus a log-likelihood. The default is False for a built-in likelihood without
                clusters, and otherwise True.
            cluster: a label for each training row, such as its subject. Rows that share one may depend on each other.
                The default is the `groups` of the fit. With start times, the sandwich needs one or the other.

        >>> import jaxlearn as jl
        >>> fit = jl.path(jl.Objective(jl.losses.Squared()), [[0], [0], [1], [1]], [1, 3, 4, 8], [0.0])[0]
        >>> fit.covariance().round(3).to_numpy().tolist()
        [[2.5, -2.5], [-2.5, 5.0]]
        >>> float(fit.covariance(cluster=["ann", "bob", "ann", "bob"]).loc["x0", "x0"].round(3))
        1.5
        """
        return covariance_of_terms(self, robust, cluster)

    def baseline_hazard(self) -> "DataFrame":
        """For `Cox`, a row for each time of an event: the `hazard` and `cumulative_hazard` at z = 0. Needs pandas."""
        import pandas as pd

        baseline = self._baseline()
        frame = pd.DataFrame({"time": baseline.event_times, "hazard": np.exp(baseline.log_hazard)})
        frame["cumulative_hazard"] = frame["hazard"].groupby(baseline.event_strata).cumsum()
        if baseline.strata is not None:
            frame.insert(0, "strata", [baseline.strata[code] for code in baseline.event_strata])
        return frame

    def plot_survival(
        self,
        X: TableLike,
        times: ArrayLike | None = None,
        ax: "Axes | None" = None,
        *,
        strata: LabelsLike | Label | None = None,
        offset: ArrayLike | None = None,
        labels: Iterable[object] | None = None,
    ) -> "Axes":
        """Draw `survival` for each row of X, by default at every event. Needs matplotlib.

        The curves are named by `labels`, or by the index of a pandas frame.
        """
        events = np.unique(self._baseline().event_times)
        times = np.append(min(events[0], 0), events) if times is None else np.sort(as_numbers(times, "times").ravel())
        curves = self.survival(X, times, strata=strata, offset=offset)
        if labels is None:
            labels = X.index if is_pandas(X) else range(len(curves))
        if len(names := list(labels)) != len(curves):
            raise ValueError(f"labels must have one entry for each of the {len(curves)} rows of X")
        ax = new_axes(ax)
        for curve, name in zip(curves, names, strict=True):
            ax.step(times, curve, where="post", linewidth=1.5 if len(curves) <= MAX_LEGEND else 0.6, label=str(name))
        ax.set(xlabel="time", ylabel="probability of survival", ylim=(0, 1.02))
        ax.margins(x=0)
        if 0 < len(curves) <= MAX_LEGEND:
            ax.legend(frameon=False)
        return ax

    def plot_boundary(self, X: TableLike, y: LabelsLike, ax: "Axes | None" = None) -> "Axes":
        """Draw two classes on two features, with the boundary z = 0 at an offset of 0. Needs matplotlib.

        For a support vector machine, X and y must be the training data. The margins z = -1 and z = +1 are drawn too,
        and the free and the bounded support vectors are marked.
        """
        check_indexes(X=X, y=y)
        X, names = read_matrix(X, self.feature_names)
        y, classes = np.asarray(y).ravel(), self.labels or (-1, 1)
        if X.shape[1] != 2 or self._n_features != 2 or self._outputs or np.ndim(self.lam):
            raise ValueError("plot_boundary needs one fit, with two features and one output")
        if len(y) != X.shape[0] or not np.isin(y, np.array(classes)).all():
            raise ValueError(f"y must have one of the labels {classes} for each of the {X.shape[0]} rows of X")
        if not np.isfinite(self.intercept):
            raise ValueError(f"this fit has no boundary: {self.message}")
        support = None if self.margin is None else (np.asarray(self.free_support), np.asarray(self.bounded_support))
        if support and len(support[0]) != len(y):
            raise ValueError(f"to mark the support vectors, X must be the {len(support[0])} training rows")
        predict, names = functools.partial(self.predict, offset=0), names or tuple(self._names())
        return plot_boundary(predict, to_dense(X), y == classes[1], classes, names, support, ax)

    def _summary(self) -> list[str]:
        lines = super()._summary()
        if np.ndim(self.status):
            return lines
        if self.bounded_support is not None:
            support, free = np.asarray(self.support), np.asarray(self.free_support)
            margin = "" if self.margin is None else f", margin {float(self.margin):.4g}"
            lines.append(
                f"  {support.sum()} of {support.size} rows are support vectors: "
                f"{free.sum()} free, {self.bounded_support.sum()} bounded{margin}"
            )
        if self.fitted_model is not None:
            return lines + self._model_summary(self.fitted_model)
        if self.coef is None:
            intercept = ", ".join(f"{value:.5g}" for value in np.ravel(self.intercept))
            lines.append(f"  lam {float(self.lam):.4g}, {self.kernel} kernel, intercept {intercept}")
            return lines + self._label_rule()
        coef, names = np.ravel(self.coef), self._names()
        active = np.flatnonzero(coef)
        shown = np.sort(active[np.argsort(-np.abs(coef[active]))[:SHOWN_COEFFICIENTS]])
        largest = f", the {len(shown)} largest shown" if len(shown) < len(active) else ""
        lines.append(f"  lam {float(self.lam):.4g}, {len(active)} of {len(coef)} coefficients not zero{largest}")
        lines += self._label_rule()
        intercepts = zip(self._by_output(["intercept"]), np.ravel(self.intercept), strict=True)
        rows = [*intercepts, *((names[j], coef[j]) for j in shown), *self._parameter_columns().items()]
        return lines + _table(rows)

    def _model_summary(self, fitted: FittedModel) -> list[str]:
        size = sum(array.size for array in fitted.arrays if array.dtype.kind == "f")
        line = f"  lam {float(self.lam):.4g}, a {type(self.model).__name__} of {size:,} parameters"
        shown = fitted.parameters(0) if size <= SHOWN_COEFFICIENTS else {}
        if fitted.selects:
            norms = self.group_norms
            in_use = sorted((name for name in norms if norms[name]), key=lambda name: -norms[name])
            line += f", with {len(in_use)} of {len(norms)} penalized groups not zero"
            shown = shown or {f"|{name}|": norms[name] for name in in_use[:SHOWN_COEFFICIENTS]}
        intercepts = zip(self._by_output(["intercept"]), np.ravel(self.intercept), strict=True)
        return [line, *self._label_rule(), *_table([*intercepts, *shown.items(), *self._parameter_columns().items()])]


def _table(rows: Sequence[tuple[str, float | np.ndarray]]) -> list[str]:
    width = max(len(name) for name, _ in rows)
    return [f"    {name:<{width}} {value:>12.5g}" for name, value in rows]
