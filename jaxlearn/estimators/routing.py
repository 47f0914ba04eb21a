"""What an estimator hands on to its splitter, its scorer and its callbacks."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Bunch, _safe_indexing
from sklearn.utils.metadata_routing import MetadataRequest, MetadataRouter, MethodMapping, process_routing

from jaxlearn.annotations import Folds
from jaxlearn.estimators.parameters import or_default
from jaxlearn.tables import Matrix


class Metadata(NamedTuple):
    """`for_scorer` is None unless the scorer's own requests decide what it gets."""

    for_splitter: dict[str, object]
    for_scorer: dict[str, Any] | None
    weights: np.ndarray

    def score(
        self,
        scoring: str | Callable[..., float] | None,
        model: BaseEstimator,
        X: Matrix,
        y: np.ndarray,
        rows: np.ndarray,
        absent: int = 0,
    ) -> float:
        """Higher is better. X and y are those of these rows, of which the last `absent` are to have no weight."""
        scorer, weights = get_scorer(scoring) or type(model).score, self.weights[rows]
        given = {
            name: _safe_indexing(value, rows) if np.shape(value)[:1] == self.weights.shape else value
            for name, value in (self.for_scorer or {}).items()
            if value is not None
        }
        if self.for_scorer is not None:
            weights = given.pop("sample_weight", np.ones(len(rows)))
        weights = weights * (np.arange(len(rows)) < len(rows) - absent)
        if np.ptp(weights) == 0 and not (self.for_scorer and weights[0] != 1):
            return scorer(model, X, y, **given)
        if not {"sample_weight", "kwargs"} & set(inspect.signature(scorer).parameters):
            raise ValueError("scoring takes no sample_weight, so the weights of the held-out rows would be ignored")
        return scorer(model, X, y, sample_weight=weights, **given)


def as_router(routing: MetadataRequest | MetadataRouter, estimator: BaseEstimator) -> MetadataRouter:
    """An estimator's routing, which is a router already if it has children to serve."""
    if isinstance(routing, MetadataRouter):
        return routing
    return MetadataRouter(owner=type(estimator).__name__).add_self_request(routing)


def route(estimator: BaseEstimator, method: str, named: dict[str, object], extra: dict[str, object]) -> Bunch | None:
    """What each child of the estimator requests of a method's named and extra arguments. None if routing is off."""
    if get_config()["enable_metadata_routing"]:
        given = {name: value for name, value in named.items() if value is not None}
        return process_routing(as_router(estimator.get_metadata_routing(), estimator), method, **given, **extra)
    if extra:
        raise ValueError(
            f"Passing extra keyword arguments to {type(estimator).__name__}.{method} is only supported if "
            f"enable_metadata_routing=True, which sklearn.set_config sets. They are {sorted(extra)}."
        )
    return None


class Routes(BaseEstimator):
    """For an estimator with `cv`, and perhaps `scoring`."""

    cv: Folds | None
    # The splitter requests the groups if it uses them. Otherwise they are meant for an outer splitter.
    __metadata_request__fit: ClassVar = {"groups": False}

    def get_metadata_routing(self) -> MetadataRouter:
        """What `fit` and `score` pass on, under scikit-learn's `enable_metadata_routing`."""
        router = as_router(super().get_metadata_routing(), self)
        splitter = self.cv if hasattr(self.cv, "split") else None
        router.add(splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        if (scoring := or_default(getattr(self, "scoring", None), None)) is not None:
            mapping = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
            router.add(scorer=get_scorer(scoring), method_mapping=mapping)
        return router

    def _route(
        self, method: str, weights: np.ndarray, sample_weight: object, groups: object, params: dict[str, object]
    ) -> Metadata:
        for_splitter = {} if groups is None else {"groups": groups}
        uses_groups = groups is not None and self.get_metadata_routing().consumes(method, ["groups"])
        named = {"sample_weight": sample_weight, "groups": groups if uses_groups else None}
        if (routed := route(self, method, named, params)) is None:
            return Metadata(for_splitter, None, weights)
        has_scorer = or_default(getattr(self, "scoring", None), None) is not None
        for_splitter |= routed.splitter.split if method == "fit" else {}
        return Metadata(for_splitter, dict(routed.scorer.score) if has_scorer else None, weights)
