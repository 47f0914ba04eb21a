"""Warnings that point at the user's own line, however deep the call that finds their cause."""

import inspect
import warnings

OURS = "jaxlearn.", "sklearn.callback."


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
