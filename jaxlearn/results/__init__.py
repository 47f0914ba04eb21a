"""What `solve`, `minimize`, `minimize_path`, `path`, `cross_validate` and `stability` return, as pytrees."""

from jaxlearn.results.base import Solution, SolutionPath, Trace
from jaxlearn.results.fit import Fit
from jaxlearn.results.path import Path
from jaxlearn.results.stability import Stability
from jaxlearn.results.sweep import Sweep
from jaxlearn.results.validation import CrossValidation

__all__ = ["CrossValidation", "Fit", "Path", "Solution", "SolutionPath", "Stability", "Sweep", "Trace"]
