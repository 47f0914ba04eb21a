"""What the host does to a kernel before it fits one."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse

from jaxlearn.kernels import Kernel, Linear, Nystrom, Precomputed
from jaxlearn.kernels.base import Standardized
from jaxlearn.lanes import fetch, in_float64
from jaxlearn.linalg import precision_of
from jaxlearn.objective import Objective
from jaxlearn.paths.prepare import build_design
from jaxlearn.paths.request import Request
from jaxlearn.problems.build import risk_of
from jaxlearn.results import Path
from jaxlearn.solving.dual import ridge_weights
from jaxlearn.solving.features import FeatureMap, without_kernel
from jaxlearn.spaces.base import largest_matrix
from jaxlearn.spaces.definite import Health
from jaxlearn.tables import check_finite, to_dense
from jaxlearn.trees import cast_floats


def kernel_inputs(request: Request) -> tuple[Objective, Any, float]:
    """The objective with its numbers as arrays, rows that a fit may keep, and the precision of a precomputed matrix."""
    objective, X = cast_floats(request.objective, float, np), request.data.X
    check_finite(X, "X", request.data.feature_names)
    if isinstance(objective.kernel, Precomputed):
        return objective, np.asarray(to_dense(X), float), precision_of(X)
    is_kept = not isinstance(objective.kernel, Linear | Nystrom)
    return objective, X.tocsr() if sparse.issparse(X) else X.astype(float, copy=is_kept), 0.0


def require_sound(values: np.ndarray, health: Health) -> None:
    if not (health.finite and np.isfinite(values).all()):
        raise ValueError("the kernel is NaN or overflows on these rows; check it, and the scale of X")
    if not health.symmetric:
        raise ValueError("the kernel is not symmetric: k(x, z) and k(z, x) differ on these rows")


def with_standardized_kernel(request: Request, counts: np.ndarray) -> Request:
    """Move `standardize` into the kernel, with the moments of these rows. A linear one leaves it to its columns."""
    objective, data = request.objective, request.data
    if not request.standardize or isinstance(objective.kernel, Linear | None):
        return request
    weights, p = counts * data.weights / (counts @ data.weights), data.X.shape[1]
    with in_float64():
        design, divisor, _ = build_design(data, weights[None], True, True)
    mean, scale = np.ravel(design.mean * divisor)[:p], np.ravel(divisor)[:p]
    kernel: Any = objective.kernel
    own: Kernel = Standardized(kernel.kernel if isinstance(kernel, Nystrom) else kernel, mean, scale)
    own = Nystrom(own, kernel.n_landmarks, random_state=kernel.random_state) if isinstance(kernel, Nystrom) else own
    objective = Objective(objective.loss, objective.penalty, kernel=own, intercept=objective.intercept)
    return dataclasses.replace(request, objective=objective, standardize=False)


class Explicit:
    """`request` asks for the same fits on explicit columns, with no kernel."""

    def __init__(self, request: Request) -> None:
        objective, X, eps = kernel_inputs(request)
        assert objective.kernel is not None
        self.names = request.data.feature_names
        with in_float64():
            self.features = FeatureMap.of(objective.kernel, X, request.data.weights, largest_matrix(), eps)
            columns = self.features.columns(X)
            require_sound(columns.sum(), self.features.health)
        if self.features.whitening is None:
            data = request.data
        else:
            data = dataclasses.replace(request.data, X=columns, feature_names=None)
        self.request = dataclasses.replace(request, objective=without_kernel(objective), data=data)

    def lift(self, path: Path, counts: np.ndarray) -> Path:
        objective, data, pulls = self.request.objective, self.request.data, None
        with in_float64():
            if objective.loss.smooth:
                risk = risk_of(objective, data.y, counts * data.weights / (counts @ data.weights), data.offset)
                z = path._predictions(data.X, np.zeros(()))
                pulls = -fetch(risk.value_and_slopes(z.mT if objective.loss.outputs else z)[1])
            path = self.features.lift(path, pulls, path.lam * ridge_weights(objective, 1, float)[0], self.request.tol)
        return dataclasses.replace(path, feature_names=self.names)
