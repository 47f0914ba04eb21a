"""Bringing what earlier releases saved or pickled up to date. No other module needs to know their formats.

A pickle also names the module of each class. `estimators/poisson.py` exists for those that name it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# What a file of format version 1, or an early one of version 2, may lack.
HEADER_DEFAULTS: dict[str, object] = {
    "columns": None,
    "undetermined_levels": None,
    "has_offset": False,
    "link": None,
    "loss_parameters": [],
    "unavailable": {},
}


def upgrade_file(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Change the header and the arrays of a saved result to those that this release would have written."""
    if header["kind"] == "Stability":
        return
    header.update(HEADER_DEFAULTS | header)
    if header["columns"] and not header["undetermined_levels"]:
        header["undetermined_levels"] = [[] for _ in header["columns"]]
    if header.pop("is_margin", False) and _lacks_signs(header["classes"], arrays["intercept"], arrays["lam"]):
        header["classes"] = [-1, 1]
    if header["kind"] == "CrossValidation":
        arrays.setdefault("cv_scale_ratio", np.array(np.nan))
    if header["trace"] is not None and "iterations" not in (names := header["trace"]["dict"]):
        for name, counts in _counts_of_trace(arrays[names["value"]]).items():
            names[name] = f"trace_{name}"
            arrays[names[name]] = counts
    _add_cluster_counts(arrays)


def restore(instance: object, state: dict[str, Any]) -> None:
    """Serve as `__setstate__`. A field that is newer than the pickle gets its default, unless a migration sets it."""
    attributes = vars(instance)
    attributes.update(state)
    for kind in type(instance).__mro__:
        if migrate := _MIGRATIONS.get(f"{kind.__module__}.{kind.__name__}"):
            migrate(attributes)
    for field in dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ():
        if field.name in attributes:
            continue
        if field.default is not dataclasses.MISSING:
            attributes[field.name] = field.default
        elif field.default_factory is not dataclasses.MISSING:
            attributes[field.name] = field.default_factory()


def _lacks_signs(labels: object, intercept: np.ndarray, lam: np.ndarray) -> bool:
    """Whether a margin loss's result needs the labels -1 and +1. With K outputs, its classes were 0 to K - 1."""
    return labels is None and np.ndim(intercept) == np.ndim(lam)


def _counts_of_trace(value: np.ndarray) -> dict[str, np.ndarray]:
    """The first release recorded every iterate, and counted no passes."""
    iterations = np.where(np.isnan(value), np.nan, np.arange(value.shape[-1])).astype(value.dtype)
    return {"iterations": iterations, "passes": np.full_like(value, np.nan)}


def _add_cluster_counts(statistics: dict[str, np.ndarray]) -> None:
    """Standard errors that were stored without this count had no clusters."""
    if "se" in statistics:
        statistics.setdefault("n_clusters", np.zeros_like(statistics["residual_df"]))


def _result(state: dict[str, Any]) -> None:
    if state.pop("_is_margin", False) and _lacks_signs(state["labels"], state["intercept"], state["lam"]):
        state["labels"] = (-1, 1)


def _trace(state: dict[str, Any]) -> None:
    if "iterations" not in state:
        state.update(_counts_of_trace(state["value"]))


def _statistics(state: dict[str, Any]) -> None:
    _add_cluster_counts(state["known"])


def _box(state: dict[str, Any]) -> None:
    if "fixes_signs" not in state:
        bounds = jax.tree.leaves((state["lower"], state["upper"]))
        state["fixes_signs"] = all(np.all((bound == 0) | np.isinf(bound)) for bound in bounds)


def _logistic_regression(state: dict[str, object]) -> None:
    if state.get("penalty") == "auto":
        state["penalty"] = "deprecated"


def _perceptron(state: dict[str, object]) -> None:
    if "coef_" in state:
        state.setdefault("t_", 1.0)


def _svc(state: dict[str, object]) -> None:
    if "fits_" in state and "probA_" not in state:
        state.update(probA_=np.empty(0), probB_=np.empty(0))


# By the names of the classes, which lie in higher layers. A migration applies to subclasses too.
_MIGRATIONS: dict[str, Callable[[dict[str, Any]], None]] = {
    "jaxlearn.results.linear.LinearResult": _result,
    "jaxlearn.results.base.Trace": _trace,
    "jaxlearn.results.statistics.Statistics": _statistics,
    "jaxlearn.penalties.coordinatewise.Box": _box,
    "jaxlearn.estimators.logistic.LogisticRegression": _logistic_regression,
    "jaxlearn.estimators.logistic.LogisticRegressionCV": _logistic_regression,
    "jaxlearn.estimators.perceptron.Perceptron": _perceptron,
    "jaxlearn.estimators.svm.SVC": _svc,
}
