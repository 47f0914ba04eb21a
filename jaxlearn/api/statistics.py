"""From a request and its fits to the groups of statistics that a result offers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlearn.api.inference import deviance, errors, freedom, hazard
from jaxlearn.api.inference.linearized import MAX_MATRIX, Linearized
from jaxlearn.api.inference.rows import Observations
from jaxlearn.api.unpenalized import free_columns, strata_of
from jaxlearn.engine.affordable import affords_statistic
from jaxlearn.engine.request import Request
from jaxlearn.engine.routes import Route, route_of
from jaxlearn.engine.schedule import whole_problem
from jaxlearn.frames import column_names, is_frame
from jaxlearn.levels import as_level
from jaxlearn.losses import Cox
from jaxlearn.losses.cox import read_survival
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.storage import Shape
from jaxlearn.operators import matrix_free
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.sums import terms_of
from jaxlearn.results import Path
from jaxlearn.results.compact import CompactCoef
from jaxlearn.results.statistics import UnavailableError
from jaxlearn.tables import as_labels, sorted_labels

Group = dict[str, Any]


class Fitted(NamedTuple):
    """Fits with their data. With `only_quick`, slow statistics raise `UnavailableError`."""

    request: Request
    rows: Observations
    path: Path
    only_quick: bool
    clusters: np.ndarray | None  # each row's number, if the rows are not independent

    @classmethod
    def of(cls, request: Request, path: Path, only_quick: bool, clusters: np.ndarray | None) -> "Fitted":
        data, weights = request.data, request.data.sample_weight
        rows = Observations(
            request.objective, data.y, weights, data.offset, weights if data.trials is None else data.trials
        )
        return cls(request, rows, path, only_quick, clusters)

    def predictions(self, fits: slice | np.ndarray = slice(None)) -> np.ndarray:
        """The z of these fits, without the offset."""
        return np.asarray(self.path[fits]._predictions(self.request.data.X, np.zeros(())))

    def require_room(self, size: int, count: int, what: str) -> None:
        """Refuse a Hessian of this size if it is too large, or if `only_quick` is set and `count` of them take long."""
        if size > MAX_MATRIX:
            raise UnavailableError(f"{what} would need a {size} x {size} matrix, and the limit is {MAX_MATRIX} a side")
        X, outputs = self.request.data.X, self.request.objective.loss.outputs or 1
        shape = Shape(X.shape[0], size // outputs, outputs, getattr(X, "nnz", None))
        if self.only_quick and not affords_statistic(shape, count):
            raise UnavailableError(f"{what} take long to compute here, so they are saved only if they were read before")


def _deviance(fitted: Fitted) -> Group:
    with in_float64():
        return deviance.deviances(fitted.rows, fitted.predictions(), fitted.path.loss_parameters)


def _freedom(fitted: Fitted) -> Group:
    request, path, objective = fitted.request, fitted.path, fitted.request.objective
    if objective.model is not None:
        raise UnavailableError("the degrees of freedom of a model= are not known, so neither are its AIC and BIC")
    is_smooth = objective.loss.smooth
    if (path._compact or path.coef is not None) and (request.refits_at_zero or freedom.is_lasso(objective.penalty)):
        df = _rank_in_use(fitted)
        if not is_smooth or path.lam.all() or request.relax is not None:
            return {"df": df}
    elif path.free_support is not None:  # the rows that the fit passes through
        return {"df": _rank_on_margin(fitted, path.free_support)}
    else:
        df = np.full(len(path), np.nan)
    has_latent_groups = any(map(is_latent, terms_of(objective.penalty)))
    if route_of(request) is not Route.PRIMAL or request.relax is not None or has_latent_groups:
        raise UnavailableError(f"the degrees of freedom of this fit of '{objective}' are not known")
    left = (np.isnan(df) | (path.lam == 0)) & np.isfinite(path.value)
    with in_float64():

        def require_room(size: int) -> None:
            fitted.require_room(size, int(left.sum()), "the degrees of freedom")

        if left.any():
            linearized = Linearized(*whole_problem(request), require_room)
            df[left] = freedom.effective(objective, linearized, path[left], fitted.predictions(left))
    return {"df": df}


def _rank_in_use(fitted: Fitted) -> np.ndarray:
    objective, data = fitted.request.objective, fitted.request.data
    path = fitted.path
    compact = path._compact or CompactCoef.of(path.coef, has_outputs=bool(path._outputs))
    coef = np.reshape(compact.values, (len(path), len(compact.features), path._outputs or 1))
    is_finite, has_weight = np.isfinite(coef).all(axis=(1, 2)), data.weights > 0
    coef = np.where(is_finite[:, None, None], coef, 0) if not is_finite.all() else coef
    is_used = coef.any(axis=(0, 2))
    features = compact.features[is_used]
    fitted.require_room(len(features), 1 + len(coef) // 30, "the degrees of freedom")  # 30 ranks cost one inverse
    if isinstance(data.X, matrix_free.Operator):
        columns = np.array([data.X._times(1.0 * (np.arange(data.X.shape[1]) == j)) for j in features])
        columns = columns.reshape(len(features), data.X.shape[0]).T
    else:
        columns = data.matrix[:, features]
    strata = strata_of(objective.loss, data.y)
    strata = None if strata is None else strata[has_weight]
    return np.where(is_finite, freedom.rank_in_use(objective, columns[has_weight], coef[:, is_used], strata), np.nan)


def _rank_on_margin(fitted: Fitted, on_margin: np.ndarray) -> np.ndarray:
    """Tied targets and copies put more rows on a fit than it has freedom to pass through."""
    objective, X = fitted.request.objective, fitted.request.data.matrix
    if objective.kernel or isinstance(X, matrix_free.Operator):
        most = np.inf if objective.kernel else X.shape[1]
        return np.clip(on_margin.sum(axis=-1) - float(objective.intercept), 0, most)
    fitted.require_room(min(on_margin.sum(axis=-1).max(), X.shape[1]), 1, "the degrees of freedom")
    return np.array([freedom.rank_of_rows(X[np.flatnonzero(rows)], objective.intercept) for rows in on_margin], float)


def _errors(fitted: Fitted) -> Group:
    request, path, objective = fitted.request, fitted.path, fitted.request.objective
    if not objective.loss.smooth or objective.kernel is not None or objective.model is not None:
        raise UnavailableError("standard errors need a smooth loss, and no kernel or model; use the bootstrap")
    p = request.data.X.shape[1]
    is_free = np.array([len(free_columns(objective, p, lam)) == p for lam in (0.0, 1.0)])[(path.lam > 0) * 1]
    if not is_free.any():
        raise UnavailableError(errors.PENALIZED)
    if not (chosen := np.flatnonzero(is_free & path.converged)).size:
        raise UnavailableError("this fit has not converged, so it has no standard errors")
    fitted.require_room((p + 1) * (objective.loss.outputs or 1), 4, "the standard errors")
    fit = path[int(chosen[-1])]  # without a penalty, all the lambdas have the same fit
    with in_float64():
        z = fitted.predictions(chosen[-1:])[0]
        found = errors.covariances(fitted.rows, request.data.X, z, fit.loss_parameters, fitted.clusters)
    if fitted.clusters is None and _has_starts(fitted.request.data.given_y):  # a subject may have several rows
        found["covariances"][1] = found["n_clusters"] = np.nan
    matrices = found.pop("covariances")
    found["se"] = np.sqrt(np.maximum(matrices.diagonal(axis1=1, axis2=2), 0))
    marks = np.where(np.isin(np.arange(len(path)), chosen), 1, np.nan)
    return {name: np.multiply.outer(marks, value) for name, value in found.items()} | {"covariances": matrices}


def _has_starts(y: object) -> bool:
    """Whether y has the field `start`, for `Cox` or for a survival loss of one's own."""
    y = {name: field for name, field in y._asdict().items() if field is not None} if hasattr(y, "_asdict") else y
    fields = getattr(getattr(y, "dtype", None), "names", None)
    names = y if isinstance(y, Mapping) else column_names(y) if is_frame(y) else fields
    return {"start", "event"} <= set(names or ())


def _hazard(fitted: Fitted) -> Group:
    if not isinstance(fitted.request.objective.loss, Cox):
        raise UnavailableError("only a fit of the loss Cox has a baseline hazard")
    given = getattr(read_survival(fitted.request.data.given_y), "strata", None)
    strata = None if given is None else tuple(map(as_level, sorted_labels(as_labels(given).ravel(), "strata")[0]))
    with in_float64():
        return hazard.baseline(fitted.rows, fitted.predictions()) | {"strata": strata}


GROUPS: dict[str, Callable[[Fitted], Group]] = {
    "deviance": _deviance,
    "freedom": _freedom,
    "errors": _errors,
    "hazard": _hazard,
}
