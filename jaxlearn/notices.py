"""Warnings that point at the user's own line, however deep the call that finds their cause."""

import inspect
import sys
import warnings

OURS = "jaxlearn.", "sklearn.callback."


class ConvergenceWarning(UserWarning):
    """Stands in for scikit-learn's class of this name, in a program that has not imported that library."""


def convergence_warning() -> type[Warning]:
    """scikit-learn's class, if a filter or an `except` clause could name it. Importing it would take a second."""
    return getattr(sys.modules.get("sklearn.exceptions"), "ConvergenceWarning", ConvergenceWarning)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
