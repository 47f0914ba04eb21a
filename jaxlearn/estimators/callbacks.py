"""scikit-learn's `set_callbacks`, which it has from version 1.9. Newton steps are compiled, so a fit is one task."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])
_callback: Any = importlib.util.find_spec("sklearn.callback") and importlib.import_module("sklearn.callback")
CallsBack: Any = _callback.CallbackSupportMixin if _callback else type("CallsBack", (), {})


def calling_back(fit: Method) -> Method:
    @functools.wraps(fit)
    def task(self: Any, X: Any, y: Any, sample_weight: Any = None, *args: Any, **params: Any) -> Any:
        context = self._init_callback_context(max_subtasks=0)
        about = {"estimator": self, "X": X, "y": y}
        about["metadata"] = None if sample_weight is None else {"sample_weight": sample_weight}
        context.call_on_fit_task_begin(**about)
        fit(self, X, y, sample_weight, *args, **params)
        context.call_on_fit_task_end(**about, reconstruction_attributes={})
        return self

    return _callback.with_callbacks(task) if _callback else fit  # type: ignore[no-any-return]
