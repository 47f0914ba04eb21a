"""What the host does to a kernel before it fits one."""

import dataclasses
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxlearn import costs
from jaxlearn.engine.prepare import design_of
from jaxlearn.kernels import Kernel, Linear, Nystrom, Precomputed
from jaxlearn.kernels.base import Standardized
from jaxlearn.linalg import precision_of
from jaxlearn.losses import Loss
from jaxlearn.objective import Objective
from jaxlearn.paths.inputs import Data
from jaxlearn.paths.jobs import place_matrix
from jaxlearn.paths.linear import require_in_range
from jaxlearn.paths.request import Request
from jaxlearn.problems.build import risk_of
from jaxlearn.programs import compiled, fetch, in_float64
from jaxlearn.results import Path
from jaxlearn.solving.dual import ridge_weights
from jaxlearn.solving.features import FeatureMap, without_kernel
from jaxlearn.spaces.base import largest_matrix
from jaxlearn.spaces.definite import Health
from jaxlearn.tables import check_finite, to_dense
from jaxlearn.trees import cast_floats, namespace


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


def column_moments(data: Data, weights: np.ndarray, centre: bool, standardize: bool) -> tuple[np.ndarray, ...]:
    """Each column's mean, its scale about that, and what it is divided by."""
    X, (n, p) = data.X, data.X.shape
    shape = (n, p) if isinstance(X, jax.Array) else costs.padded_shape(n, p)
    moments = _moments(place_matrix(X, shape), np.pad(weights, (0, shape[0] - n)), centre)
    mean, scale, deviation = (own[:p] for own in fetch(moments))
    require_in_range(scale[None], data)
    return mean, scale, np.where(standardize & (deviation > 0), deviation, 1)


def centred_columns(data: Data, weights: np.ndarray, centre: bool, standardize: bool) -> tuple[Any, ...]:
    """X less a mean and over a divisor; the mean and the scale of those columns; and the divisor.

    Of a sparse X, only the columns that have no zero are centred.
    """
    X, used = data.X, weights[:, None] > 0
    mean, scale, divisor = column_moments(data, weights, centre, standardize)
    if sparse.issparse(X):
        X = sparse.csc_array(X.multiply(used))
        mean = np.where((X != 0).sum(axis=0) == used.sum(), mean, 0)
        matrix = (X - sparse.csc_array(used * 1.0) @ sparse.csc_array(mean[None])) / divisor
    else:
        matrix = namespace(X).where(used, X - mean, 0) / divisor
    return matrix, mean / divisor, scale / divisor, divisor


@compiled
def _moments(X: Any, weights: Any, centre: bool) -> tuple[Any, ...]:
    design, deviation = design_of(X, weights, False, centre)
    return design.mean, design.scale, deviation


def with_standardized_kernel(request: Request, counts: np.ndarray) -> Request:
    """Move `standardize` into the kernel, with the moments of these rows. A linear one leaves it to its columns."""
    objective, data = request.objective, request.data
    if not request.standardize or isinstance(objective.kernel, Linear | None):
        return request
    weights = counts * data.weights / (counts @ data.weights)
    with in_float64():
        mean, _, scale = column_moments(data, weights, True, True)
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
                z, weights = path._predictions(data.X, np.zeros(())), counts * data.weights / (counts @ data.weights)
                pulls = -fetch(_slopes(objective.loss, data.y, weights, data.offset, z))
            path = self.features.lift(path, pulls, path.lam * ridge_weights(objective, 1, float)[0], self.request.tol)
        return dataclasses.replace(path, feature_names=self.names)


@compiled
def _slopes(loss: Loss, y: Any, weights: Any, offset: Any, z: Any) -> Any:
    """Of the risk at each lambda, with the rows last."""
    return jax.vmap(risk_of(loss, y, weights, offset).value_and_slopes)(z.mT if loss.outputs else z)[1]
