"""Telling the user which fits cannot be trusted."""

import jax
import numpy as np

from jaxlearn.api.declarations import undeclared_kink
from jaxlearn.api.undetermined import undetermined_columns, undetermined_parameters
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.request import Request
from jaxlearn.losses import Perceptron
from jaxlearn.notices import convergence_warning, warn
from jaxlearn.numerics import hardware
from jaxlearn.numerics.programs import in_float64
from jaxlearn.results import Path
from jaxlearn.results.base import describe_statuses
from jaxlearn.status import Status
from jaxlearn.tables import Names, listed_columns


class Report:
    """Collects the failures of many paths into one warning."""

    def __init__(self) -> None:
        self.paths = self.fits = 0
        self.failures: list[np.ndarray] = [np.zeros((4, 0))]
        self.separated = False
        self.cause: str | None = None
        self.dependent: list[int] = []
        self.separating: list[int] = []
        self.loose: list[str] = []
        self.collapsed = False
        self.names: Names = None

    def add(self, path: Path, request: Request, counts: np.ndarray | float = 1.0) -> Path:
        if request.traced:
            return path
        if np.any(path.status == Status.INVALID_INPUT):
            raise ValueError(
                "the loss contradicts its declaration: it has negative curvature though convex=True, "
                "or goes below its lower_bound"
            )
        self.paths, self.fits = self.paths + 1, self.fits + len(path)
        self.failures.append(np.array([path.lam, path.gap, path.residual, path.status])[:, ~path.converged])
        if hardware.has_float64() and not isinstance(request.objective.loss, Perceptron):
            self._look_for_causes(path, _on_host(request), counts)
        return path

    def _look_for_causes(self, path: Path, request: Request, counts: np.ndarray | float) -> None:
        data, loss = request.data, request.objective.loss
        if self.cause is None and not path.converged.all():
            self.cause = undeclared_kink(request.objective, data, path[int(path.converged.argmin())]) or ""
        is_unpenalized = request.objective.penalty is None or not request.last_lam(path.lam).all()
        if data.labels and loss.smooth and not loss.fitted and is_unpenalized:
            with in_float64():
                z = data.predictions(path[int(path.lam.argmin())])
            is_right = data.y * z > 0 if z.ndim == 1 else z.argmax(axis=1) == data.y
            self.separated |= bool(is_right[counts * data.weights > 0].all())
        if self.paths == 1 or np.all(counts == 1):  # not for each fold
            found, self.names = undetermined_columns(request, path, counts), data.feature_names
            self.dependent.extend(found.dependent)
            self.separating.extend(found.separating)
            self.loose = self.loose or undetermined_parameters(request, path, counts)
            self.collapsed |= _has_collapsed(path, request)

    def warn(self) -> None:
        lams, gaps, residuals, statuses = np.concatenate(self.failures, axis=1)
        messages = []
        if lams.size:
            gaps = gaps[~np.isnan(gaps)]
            left = f"gap is {gaps.max():.1e}" if gaps.size else f"residual is {residuals.max():.1e}"
            if self.fits == 1:
                why = self.cause or f"Its status: {Status(int(statuses[0])).message}."
                messages.append(f"The fit did not converge, and its {left}. {why}")
            else:
                what = "lambdas" if self.paths == 1 else f"fits in {self.paths} paths"
                messages.append(
                    f"{lams.size} of {self.fits} {what} did not converge, the largest lambda being {lams.max():.4g}. "
                    f"Their largest {left}. {self.cause or describe_statuses(statuses.astype(int)) + '.'}"
                )
        if self.separated:
            messages.append(
                "The classes are perfectly separated, so without a penalty the data do not determine the "
                "coefficients. Use a penalty with a positive lam."
            )
        elif self.separating:
            messages.append(
                f"There is separation along {listed_columns(self.separating, self.names)} of X: the loss keeps "
                "falling as the coefficients there grow, so the data do not determine them. Penalize them, "
                "with a positive lam."
            )
        elif self.loose:
            messages.append(
                f"The data do not determine {', '.join(self.loose)} at this fit: they can change, and the predictions "
                "stay. Unless the model is redundant, the fit is on a plateau or has run off. Try another start."
            )
        if self.collapsed:
            messages.append(
                "The penalty has emptied the model at every lambda. Start at random values, put a penalty on every "
                "layer, and for columns on a large scale use standardize=True."
            )
        if self.dependent:
            warn(
                f"X is not of full rank: {listed_columns(self.dependent, self.names)} are linearly dependent, "
                "counting any intercept, and have no penalty. The data determine the predictions, "
                "but not those coefficients."
            )
        if messages:
            warn(" ".join(messages), convergence_warning())


def _has_collapsed(path: Path, request: Request) -> bool:
    """Zero is a stationary point of a network at every lam, so a fit that falls there stays."""
    fitted, is_default_path = path.fitted_model, isinstance(request.lams, Grid) and len(path) > 1
    return is_default_path and fitted is not None and not fitted.n_nonzero(path.lam.shape).any()


def _on_host(request: Request) -> Request:
    """A JAX array on one CPU is also a NumPy array, at no cost."""
    X = request.data.X
    is_local = isinstance(X, jax.Array) and X.sharding.num_devices == 1 and not hardware.on_accelerator()
    return request._replace(data=request.data._replace(X=np.asarray(X))) if is_local else request
