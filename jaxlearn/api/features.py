"""A concrete kernel fit on explicit columns."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxlearn.api.kernels import basis_of, place_inputs, require_sound
from jaxlearn.api.request import Request
from jaxlearn.engine.embedding import ridge_weights
from jaxlearn.engine.features import FeatureMap, count_landmarks, explicit_columns, without_kernel
from jaxlearn.engine.state import Outcome
from jaxlearn.kernels import Kernel, Linear, Nystrom, Precomputed
from jaxlearn.kernels.landmarks import draw_rows
from jaxlearn.kernels.rows import place_rows
from jaxlearn.kernels.tiles import Rows
from jaxlearn.numerics import costs, storage
from jaxlearn.numerics.arrays import Mask, Matrix, Scalar
from jaxlearn.numerics.linalg import precision_of
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.problems.build import risk_of
from jaxlearn.results import Path
from jaxlearn.results.basis import Basis


class Explicit:
    """`request` asks for the same fits on explicit columns, with no kernel."""

    def __init__(self, request: Request) -> None:
        objective, data = cast_floats(request.objective, float), request.data
        data.check_finite()
        self.names, self.features, self.basis = data.feature_names, FeatureMap(), Basis(objective.kernel, None)
        if not isinstance(objective.kernel, Linear):
            with in_float64():
                columns = self._columns(objective.kernel, data.X, data.weights)
            data = dataclasses.replace(data, X=columns, feature_names=None)
        self.request = dataclasses.replace(request, objective=without_kernel(objective), data=data)

    def _columns(self, kernel: Kernel, X: Any, weights: np.ndarray) -> np.ndarray:
        count, rows, used = count_landmarks(kernel, len(weights), costs.max_kernel_rows()), X, weights > 0
        if isinstance(kernel, Nystrom):
            landmarks = fetch(_draw_rows(weights, count, kernel.random_state))
            rows, used = X[landmarks], used[landmarks]
        placed = place_inputs(kernel, rows, storage.padded_rows(count))
        used = np.pad(used, (0, placed.shape[0] - count))
        eps = np.float64(precision_of(X) * isinstance(kernel, Precomputed))
        features, columns = fetch(_map(kernel, placed if rows is X else place_rows(X), placed, used, eps))
        require_sound(columns.sum(), features.health)
        kept = slice(-max(features.whitening.any(axis=0).sum(), 1), None)
        self.features = features._replace(whitening=features.whitening[:count, kept])
        self.basis = basis_of(kernel, rows)
        return columns[: len(weights), kept]

    def lift(self, path: Path, counts: np.ndarray) -> Path:
        objective, data = self.request.objective, self.request.data
        fields = {name: getattr(path, name) for name in Outcome._fields[:-2]}
        if self.features.whitening is None and path.dual_coef is not None:
            fields |= {"coef": None, "row_coef": path.coef}
        else:
            weights, z = counts * data.weights / (counts @ data.weights), path._predictions(data.X, np.zeros(()))
            strengths = path.lam * ridge_weights(objective, 1, float)[0]
            rows = objective.loss, data.y, weights, data.offset
            with in_float64():
                fields = fetch(
                    _lift(self.features, Outcome(**fields), rows, z, strengths, np.float64(self.request.tol))
                ).fields()
        return dataclasses.replace(path, **jax.tree.map(np.array, fields), basis=self.basis, feature_names=self.names)


_draw_rows = compiled(draw_rows)


@functools.partial(
    compiled, is_heavy=lambda _, X, landmarks, *rest: not storage.fits_in_cache(X.shape[0] * landmarks.shape[0])
)
def _map(kernel: Kernel, X: Rows, landmarks: Rows, used: Mask, eps: Scalar) -> tuple[FeatureMap, Matrix]:
    features: Any = FeatureMap.of(kernel, landmarks, used, eps)
    return features, explicit_columns(kernel, X, landmarks, features.whitening)


@compiled
def _lift(features: FeatureMap, fits: Outcome, rows: Any, z: Matrix, strengths: Matrix, tol: Scalar) -> Outcome:
    risk = risk_of(*rows)

    def of_fit(fit: Outcome, z: Matrix, strength: Scalar) -> Outcome:
        return features.lift(fit, risk.value_and_slopes(z.T)[1] if risk.loss.smooth else None, strength, tol)

    return jax.vmap(of_fit)(fits, z, strengths)
