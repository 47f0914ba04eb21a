"""What the entry points do to a kernel before they fit one."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn.api.data import Data, require_in_range
from jaxlearn.api.request import Request
from jaxlearn.engine.features import exact_kernel
from jaxlearn.engine.implicit.models import moments
from jaxlearn.engine.implicit.rules import with_derivatives
from jaxlearn.engine.prepare import design_of
from jaxlearn.kernels import Kernel, Nystrom, Precomputed
from jaxlearn.kernels.base import Standardized
from jaxlearn.kernels.health import Health
from jaxlearn.kernels.rows import place_rows
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics.arrays import AnyArray, Vector, Weights
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.trees import constant
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix
from jaxlearn.operators.base import or_one
from jaxlearn.results.basis import Basis
from jaxlearn.tables import to_dense


def place_inputs(kernel: Kernel, X: Any, count: int) -> Rows:
    """X on the device, with its rows repeated up to `count`, and also the columns of a precomputed matrix."""
    if isinstance(kernel, Precomputed):
        X = to_dense(X) if count == X.shape[1] else to_dense(X)[:, np.arange(count) % X.shape[1]]
    return place_rows(X, count)


def basis_of(kernel: Kernel, rows: Any) -> Basis:
    """The basis that a fit predicts from. It copies the rows, since the caller may change them later."""
    if isinstance(kernel, Precomputed):
        return Basis(kernel, None)
    return Basis(exact_kernel(kernel), rows.tocsr() if sparse.issparse(rows) else np.array(rows, float))


def require_sound(values: np.ndarray, health: Health) -> None:
    if not (health.finite and np.isfinite(values).all()):
        raise ValueError("the kernel is NaN or overflows on these rows; check it, and the scale of X")
    if not health.symmetric:
        raise ValueError("the kernel is not symmetric: k(x, z) and k(z, x) differ on these rows")


def with_standardized_kernel(request: Request, counts: Any) -> Request:
    """Move `standardize` into the kernel, with the moments of these rows."""
    objective, data, weights = request.objective, request.data, counts * request.data.weights
    assert objective.kernel is not None
    if request.traced:
        mean, scale = _moments(SparseMatrix.for_program(data.X), weights / weights.sum())
    else:
        mean, scale = _checked_moments(data, weights / weights.sum())
    kernel: Kernel = Standardized(exact_kernel(objective.kernel), mean, scale)
    if isinstance(objective.kernel, Nystrom):
        kernel = Nystrom(kernel, objective.kernel.n_landmarks, random_state=objective.kernel.random_state)
    objective = Objective(objective.loss, objective.penalty, kernel=kernel, intercept=objective.intercept)
    return dataclasses.replace(request, objective=objective, standardize=False)


def _checked_moments(data: Data, weights: np.ndarray) -> tuple[AnyArray, AnyArray]:
    with in_float64():
        X = place_rows(data.X)
        mean, scale = fetch(_moments(X, np.pad(weights, (0, X.shape[0] - len(weights)))))
    require_in_range(scale[None], data)
    return mean, scale


@compiled
def _moments(X: Rows, weights: Weights) -> tuple[Vector, Vector]:
    """Each column's mean, and its standard deviation or 1."""
    X, weights = X.astype(jnp.result_type(float)), weights.astype(jnp.result_type(float))
    design = constant(design_of(X, weights, False, True)[0])
    mean, variance = moments(X, weights, design.mean)
    return with_derivatives((design.mean, design.scale), lambda: (mean, jnp.sqrt(or_one(variance))), True)
