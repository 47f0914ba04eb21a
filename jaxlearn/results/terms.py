"""A fit as a table of terms, for `Fit.summary` and `Fit.covariance`."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy

from jaxlearn.annotations import LabelsLike
from jaxlearn.notices import warn
from jaxlearn.numerics.trees import scalar
from jaxlearn.results.linear import LinearResult
from jaxlearn.results.statistics import UnavailableError

if TYPE_CHECKING:
    from pandas import DataFrame

RATIOS = "log", "logit", "cloglog", "ordinal"  # the links under which exp(coef) is a ratio of rates, odds or hazards


class _Covariance(NamedTuple):
    """One kind of covariance of a fit's terms."""

    kind: str  # "model", "robust" or "clustered"
    se: np.ndarray
    matrix: np.ndarray | None  # None if the file or pickle holds only the standard errors
    freedom: float  # the degrees of freedom of the t statistics


def table_of_terms(
    fit: LinearResult, robust: bool | None, cluster: LabelsLike | None, level: float | None
) -> "DataFrame":
    import pandas as pd

    names, coef, is_term = _terms(fit)
    coverage = scalar(0.95 if level is None else level, "level", "between 0 and 1", lambda a: (a > 0) & (a < 1))
    columns, note, kind = {"coef": coef}, "", None
    try:
        errors = _errors(fit, robust, cluster)
        columns, kind = columns | _inference(coef, errors, coverage), errors.kind
    except UnavailableError as error:
        if not (robust is None and cluster is None and level is None):
            raise
        note = str(error)
        if fit.lam == 0:
            warn(f"the summary has no standard errors: {note}")

    for name in {"statistic", "p_value"} & columns.keys():  # a threshold or a dispersion is not tested against zero
        columns[name] = np.where(is_term, columns[name], np.nan)
    for name in ("coef", "lower", "upper") if fit.link in RATIOS else ():
        if name in columns:
            with np.errstate(over="ignore"):
                columns[f"exp_{name}"] = np.where(is_term, np.exp(columns[name]), np.nan)
    frame = pd.DataFrame(columns, pd.Index(names, name="term"))[_is_shown(coef, is_term, columns.get("se", 0))]
    frame.attrs["note"] = note
    return _naming(frame, kind)


def covariance_of_terms(fit: LinearResult, robust: bool | None, cluster: LabelsLike | None) -> "DataFrame":
    import pandas as pd

    (names, coef, is_term), errors = _terms(fit), _errors(fit, robust, cluster)
    if errors.matrix is None:
        raise UnavailableError("an earlier release saved this fit, with its standard errors alone; fit it again")
    is_shown = _is_shown(coef, is_term, errors.se)
    frame = pd.DataFrame(errors.matrix, pd.Index(names, name="term"), names).loc[is_shown, is_shown].copy()
    return _naming(frame, errors.kind)


def _terms(fit: LinearResult) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The names and values of the intercepts, coefficients and loss parameters, and a mask of the first two kinds."""
    if fit._coef is None or np.ndim(fit.lam):
        raise ValueError("a table of terms needs one fit that has coefficients, unlike that of a kernel or a model")
    parameters, intercepts = fit._parameter_columns(), fit._by_output(["intercept"])
    names = intercepts + [f"coef_{name}" if name in (*intercepts, *parameters) else name for name in fit._names()]
    coef = np.concatenate([np.ravel(fit.intercept), np.ravel(fit.coef), list(parameters.values())], dtype=float)
    return [*names, *parameters], coef, np.arange(len(coef)) < len(names)


def _is_shown(coef: np.ndarray, is_term: np.ndarray, se: np.ndarray | float) -> np.ndarray:
    return (coef != 0) | ~is_term | (se > 0)


def _naming(frame: "DataFrame", kind: str | None) -> "DataFrame":
    frame.attrs["covariance"] = kind
    frame.columns.name = kind and f"{kind} covariance"
    return frame


def _errors(fit: LinearResult, robust: bool | None, cluster: LabelsLike | None) -> _Covariance:
    if not isinstance(robust, bool | np.bool_ | int | None):
        raise ValueError(f"robust must be True, False or None, but got {robust!r}")
    if cluster is not None and robust is not None and not robust:
        raise ValueError("cluster= asks for robust errors, which contradicts robust=False")
    found = (fit._statistics if cluster is None else fit._statistics.clustered_by(cluster)).read("errors", fit)
    if np.isnan(found["residual_df"]):
        raise UnavailableError("only an unpenalized fit that has converged has standard errors")
    n_clusters = found["n_clusters"]  # NaN if the rows have start times, and their subjects are not known
    robust = bool((n_clusters > 0 or not found["is_likelihood"]) if robust is None else robust)
    if robust and np.isnan(n_clusters):
        raise ValueError(
            "with start times a subject may have several rows, so robust errors need each row's subject. Pass them as "
            "cluster=, or as the groups of the fit. If each row is a subject of its own, pass cluster=range(n)."
        )
    se = found["se"][int(robust)]
    if not (robust or found["is_likelihood"]) and np.isnan(se).all() and not np.isnan(found["se"][1]).all():
        raise ValueError("this loss is no likelihood, so only its robust standard errors are valid")
    matrix = found["covariances"][int(found["covariance_index"]), int(robust)] if "covariance_index" in found else None
    kind = "model" if not robust else "clustered" if n_clusters else "robust"
    return _Covariance(kind=kind, se=se, matrix=matrix, freedom=np.inf if robust else found["residual_df"])


def _inference(coef: np.ndarray, errors: _Covariance, level: float) -> dict[str, np.ndarray]:
    se, freedom = errors.se, errors.freedom
    with np.errstate(all="ignore"):
        statistic, half_width = coef / se, se * scipy.special.stdtrit(freedom, (1 + level) / 2)
    lower, upper = coef - half_width, coef + half_width
    p_value = 2 * scipy.special.stdtr(freedom, -abs(statistic))
    return {"se": se, "statistic": statistic, "p_value": p_value, "lower": lower, "upper": upper}
