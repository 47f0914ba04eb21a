"""Reductions of a kernel: standardizing its inputs, and turning it into explicit columns."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn import tables
from jaxlearn.engine.embedding import ridge_weights
from jaxlearn.engine.features import (
    FeatureMap,
    count_landmarks,
    exact_kernel,
    explicit_columns,
    landmark_rows,
    without_kernel,
)
from jaxlearn.engine.implicit.models import about, moments
from jaxlearn.engine.implicit.rules import with_derivatives
from jaxlearn.engine.prepare import design_of
from jaxlearn.engine.reductions import Back, OnFeatures, Solved
from jaxlearn.engine.reductions.padding import place_kernel_rows, with_zero_rows
from jaxlearn.engine.refusals import require_in_range, require_sound
from jaxlearn.engine.request import Request, StoredTable
from jaxlearn.engine.state import Outcome
from jaxlearn.kernels import Kernel, Linear, Nystrom, Precomputed
from jaxlearn.kernels.base import Standardized
from jaxlearn.kernels.landmarks import draw_rows
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Indices, Mask, Matrix, Numbers, Scalar, Vector, Weights
from jaxlearn.numerics.programs import compiled, fetch, without_derivatives
from jaxlearn.numerics.trees import cast_floats, constant, floats_as_arrays, replace
from jaxlearn.operators import SparseMatrix
from jaxlearn.operators.base import or_one
from jaxlearn.problems.build import risk_of
from jaxlearn.problems.task import Start, Task
from jaxlearn.results.basis import Basis


def _kernel_of(request: Request) -> Kernel:
    assert request.objective.kernel is not None
    return request.objective.kernel


def standardize_kernel(request: Request) -> tuple[Request, Back]:
    """Move `standardize` into the kernel, with the moments of the one weighting."""
    kernel, data = _kernel_of(request), request.data
    weights = request.weightings[0] * data.weights
    if request.traced:
        mean, scale = _moments(SparseMatrix.for_program(data.X), weights, request.dtype)
    else:
        X = _padded(None, data.matrix, request)
        mean, scale = fetch(_moments(X, with_zero_rows(weights, X.shape[0]), request.dtype))
        require_in_range(scale[None], data.feature_names)
    standardized: Kernel = Standardized(exact_kernel(kernel), mean, scale)
    if isinstance(kernel, Nystrom):
        standardized = Nystrom(standardized, kernel.n_landmarks, random_state=kernel.random_state)
    objective = replace(request.objective, kernel=standardized)
    return request._replace(objective=objective, standardize=False), lambda solved: solved


@compiled
def _moments(X: Rows, weights: Weights, dtype: np.dtype) -> tuple[Vector, Vector]:
    """Each column's mean, and its standard deviation or 1."""
    X, weights = X.astype(dtype), (weights / weights.sum()).astype(dtype)
    design = constant(design_of(X, weights, False, True)[0])
    mean, variance = moments(X, weights, design.mean)
    return with_derivatives((design.mean, design.scale), lambda: (mean, jnp.sqrt(or_one(variance))), True)


def keep_basis(request: Request) -> tuple[Request, Back]:
    """A fit through the kernel's matrix predicts from all the training rows."""
    basis = _basis_of(request, request.data.X)
    return request, lambda solved: solved._replace(basis=basis)


def _basis_of(request: Request, rows: StoredTable) -> Basis:
    """Rows on the host are copied, since the caller may change them later."""
    kernel = cast_floats(exact_kernel(_kernel_of(request)), request.dtype)
    if isinstance(kernel, Linear | Precomputed):
        return Basis(kernel, None)
    if request.traced:
        return Basis(kernel, rows)
    return Basis(kernel, rows.tocsr() if tables.is_sparse(rows) else np.array(rows, request.dtype))


def make_features(max_rows: int, request: Request) -> tuple[Request, Back]:
    """The same fits on explicit columns, with no kernel. Those of `Linear` are X itself."""
    features, landmarks, data = FeatureMap(), None, request.data
    if isinstance(request.objective.kernel, Linear):
        basis = _basis_of(request, data.X)
    else:
        landmarks, rows = _landmarks(request, max_rows)
        features, columns = _explicit_columns(request, landmarks, rows)
        basis, data = _basis_of(request, rows), data._replace(X=columns, feature_names=None)
    linear = request._replace(objective=without_kernel(request.objective), data=data)
    if request.start is not None and request.start.dual_coef is not None:
        coef = fetch(_primal_coef(SparseMatrix.for_program(data.X), request.start.dual_coef))
        linear = linear._replace(start=request.start._replace(coef=coef))

    def back(solved: Solved) -> Solved:
        if features.whitening is None and solved.fits.dual_coef is not None:
            fits = solved.fits._replace(coef=None, row_coef=solved.fits.coef)
        else:
            task = linear.task()._replace(X=SparseMatrix.for_program(data.X), start=Start())
            counts, tol = linear.counts(solved.weightings), linear.scalar(linear.tol)
            fits = fetch(_as_kernel_fits(features, floats_as_arrays(task), tol, counts, solved.lam, solved.fits))
        on_features = OnFeatures(solved.fits.w, landmarks, features.whitening)
        return solved._replace(fits=fits, basis=basis, on_features=on_features)

    return linear, back


def _landmarks(request: Request, max_rows: int) -> tuple[Indices | None, tables.Matrix]:
    """The indices of the landmarks, unless they are all the rows; and their rows of X."""
    kernel, X, weights = _kernel_of(request), request.data.matrix, request.data.weights
    count = count_landmarks(kernel, len(weights), max_rows)
    if not isinstance(kernel, Nystrom):
        return None, X
    landmarks = fetch(_draw_rows(weights, count, kernel.random_state))
    return landmarks, landmark_rows(request.data.placed, landmarks) if request.traced else X[landmarks]


def _explicit_columns(request: Request, landmarks: Indices | None, rows: tables.Matrix) -> tuple[FeatureMap, Numbers]:
    kernel, data = cast_floats(request.objective.kernel, request.dtype), request.data
    used, precision = data.weights > 0, np.asarray(data.precision, request.dtype)
    used = used if landmarks is None else used[landmarks]
    if request.traced:
        return _feature_map(kernel, data.X, rows, used, precision)
    placed = _padded(kernel, rows, request)
    X = placed if landmarks is None else _padded(None, data.matrix, request)
    features, columns = fetch(_feature_map(kernel, X, placed, with_zero_rows(used, placed.shape[0]), precision))
    assert features.whitening is not None and features.health is not None
    require_sound(columns.sum(), features.health)
    # The columns beyond the kernel's rank are zero, and come first.
    kept = slice(-max(int(features.whitening.any(axis=0).sum()), 1), None)
    return features._replace(whitening=features.whitening[: len(used), kept]), columns[: len(data.weights), kept]


def _padded(kernel: Kernel | None, X: tables.Matrix, request: Request) -> StoredTable:
    return place_kernel_rows(kernel, X, storage.padded_rows(X.shape[0]), request.dtype)


_draw_rows = compiled(draw_rows)


@functools.partial(compiled, is_heavy=lambda _, X, rows, *rest: not storage.fits_in_cache(X.shape[0] * rows.shape[0]))
def _feature_map(kernel: Kernel, X: Rows, landmarks: Rows, used: Mask, precision: Scalar) -> tuple[FeatureMap, Matrix]:
    def compute() -> tuple[FeatureMap, Matrix]:
        features = FeatureMap.of(kernel, landmarks, used, precision)
        assert features.whitening is not None
        return features, explicit_columns(kernel, X, landmarks, features.whitening)

    return without_derivatives(compute)


@compiled
def _primal_coef(X: Rows, dual_coef: Numbers) -> Numbers:
    """X' dual_coef, for each output."""
    design = about(X.astype(dual_coef.dtype), jnp.zeros(X.shape[1], dual_coef.dtype))
    return jnp.vectorize(design.rmv, signature="(n)->(p)")(dual_coef.T).T


@compiled
def _as_kernel_fits(
    features: FeatureMap, task: Task, tol: Scalar, weightings: Matrix, lams: Matrix, fits: Outcome
) -> Outcome:
    """The fits on explicit columns, as fits of the kernel. `lams` has a row for each weighting."""
    task, dtype = cast_floats(task, tol.dtype), tol.dtype

    def lift(counts: Weights, lam: Scalar, fit: Outcome) -> Outcome:
        slopes = None
        if task.objective.loss.smooth:
            design = about(task.X.astype(dtype), jnp.zeros(task.X.shape[1], dtype))
            z = jnp.vectorize(design.mv, signature="(p)->(n)")(fit.w.T) + fit.intercept[..., None]
            weights = (counts * task.weights / (counts @ task.weights)).astype(dtype)
            slopes = risk_of(task.objective.loss, task.y, weights, task.offset).value_and_slopes(z)[1]
        return features.lift(fit, slopes, lam * ridge_weights(task.objective, 1, dtype)[0], tol)

    return without_derivatives(lambda: jax.vmap(jax.vmap(lift, (None, 0, 0)))(weightings, lams, fits))
