"""What `solve`, `minimize` and `path` return. Each result is a pytree."""

from jaxlearn.results.base import Solution, Trace
from jaxlearn.results.fit import Fit
from jaxlearn.results.path import Path

__all__ = ["Fit", "Path", "Solution", "Trace"]
