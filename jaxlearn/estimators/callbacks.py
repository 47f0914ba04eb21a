"""scikit-learn's `set_callbacks`, which it has from version 1.9. Newton steps are compiled, so a fit is one task."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, TypeVar

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRouter

Method = TypeVar("Method", bound=Callable[..., object])
_callback = importlib.import_module("sklearn.callback") if importlib.util.find_spec("sklearn.callback") else None
CallsBack: Any = _callback.CallbackSupportMixin if _callback else type("CallsBack", (), {})


def calling_back(fit: Method) -> Method:
    @functools.wraps(fit)
    def task(
        self: BaseEstimator, X: object, y: object, sample_weight: object = None, *args: object, **params: object
    ) -> BaseEstimator:
        context = self._init_callback_context(max_subtasks=0)
        about = {"estimator": self, "X": X, "y": y}
        begin, end = _metadata_of_hooks(self, sample_weight, params)
        context.call_on_fit_task_begin(**about, metadata=begin)
        fit(self, X, y, sample_weight, *args, **params)
        context.call_on_fit_task_end(**about, metadata=end, reconstruction_attributes={})
        return self

    return _callback.with_callbacks(task) if _callback else fit


def _metadata_of_hooks(
    estimator: BaseEstimator, sample_weight: object, params: dict[str, object]
) -> tuple[object, object]:
    """The metadata for the hooks at a fit's beginning and end: the weights, or under routing what each requests."""
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    if not (get_config()["enable_metadata_routing"] and hasattr(estimator, "_add_callback_routing")):
        return weights or None, weights or None
    router = estimator._add_callback_routing(MetadataRouter(owner=estimator))
    routed = router.route_params(caller="fit", params=weights | params).callback
    return routed.on_fit_task_begin, routed.on_fit_task_end
