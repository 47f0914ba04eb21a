"""Unpenalized coefficients that the data do not determine, although the fit has converged."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.api.inference.deviance import is_likelihood
from jaxlearn.api.inference.rows import within_strata
from jaxlearn.api.inference.separation import INVOLVED, can_separate, separated_terms
from jaxlearn.api.unpenalized import free_columns, strata_of
from jaxlearn.engine.affordable import affords_singular_vectors
from jaxlearn.engine.reductions.padding import data_in_slots, place_matrix
from jaxlearn.engine.request import Request
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.models import ModelLike, layout_of, predictions_of
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Mask, Matrix, Weights
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.operators import Dense
from jaxlearn.operators.base import or_one
from jaxlearn.problems.build import is_least_squares
from jaxlearn.problems.free import whitening
from jaxlearn.results import Path
from jaxlearn.tables import is_sparse, to_dense

MAX_CHECKED_PARAMETERS = 40  # a larger model is a network, whose single weights nobody reads


class Undetermined(NamedTuple):
    """Unpenalized columns of X that are linearly dependent, and those along which the loss keeps falling."""

    dependent: Iterable[int] = ()
    separating: Iterable[int] = ()


def undetermined_columns(request: Request, path: Path, counts: np.ndarray | float) -> Undetermined:
    """Check the fit at the smallest lam. Least squares is skipped, since its solution of least norm is documented."""
    objective, data, fit = request.objective, request.data, path[int(path.lam.argmin())]
    is_local = isinstance(data.X, np.ndarray) or is_sparse(data.X)
    if objective.kernel or not is_local or is_least_squares(objective) or not np.isfinite(fit.value):
        return Undetermined()
    columns, weights = free_columns(objective, data.X.shape[1], float(request.last_lam(fit.lam))), counts * data.weights
    if request.refits_at_zero:  # the refit has only the chosen features
        columns = np.intersect1d(columns, np.nonzero(fit.coef)[0])
    rows, width = storage.padded_shape(len(weights), len(columns) + 1, objective.loss.outputs or 1)
    is_affordable = affords_singular_vectors(rows, width * (objective.loss.outputs or 1))
    if not (0 < len(columns) < np.count_nonzero(weights) and is_affordable):
        return Undetermined()
    loss, table, strata = objective.loss, to_dense(data.matrix[:, columns]), strata_of(objective.loss, data.y)
    if strata is not None:
        table, used = table.astype(float), weights > 0
        table[used] = within_strata(table[used], strata[used])
    with in_float64():
        X = place_matrix(table, (rows, width - 1), False, float)
        repeated = np.minimum(np.arange(rows), len(weights) - 1)
        padded = data_in_slots(data._replace(weights=weights / weights.sum()), repeated, np.arange(len(weights)))
        dependent = fetch(_dependent(X, padded.weights, objective.intercept, objective.intercept or is_shiftless(loss)))
        separating = np.zeros(len(columns), bool)
        # Far from its optimum, a loss of one's own may be flat for other reasons, as Huber's is.
        if can_separate(loss) and (fit.converged or is_likelihood(loss)):
            z = data.predictions(fit)[repeated]
            terms = separated_terms(objective, X, padded.y, padded.weights, padded.offset, z)
            separating[:] = terms.coef[: len(columns)].any(axis=1)
    return Undetermined(columns[dependent[: len(columns)]], columns[separating])


def undetermined_parameters(request: Request, path: Path, counts: np.ndarray | float) -> list[str]:
    """The names of an unpenalized model's parameters that can move without changing its predictions.

    A fit on a plateau has some, and so has one that has run off along a valley. Both are stationary, and often poor.
    """
    objective, data = request.objective, request.data
    if objective.model is None or (objective.penalty is not None and path.lam.all()):
        return []
    fit = path[int(path.lam.argmin())]
    if fit.fitted_model is None or not (fit.converged and isinstance(data.X, np.ndarray)):
        return []
    layout, used, outputs = layout_of(fit.model), np.flatnonzero(counts * data.weights), objective.loss.outputs
    rows = storage.padded_rows(len(used))
    if layout.size > min(len(used), MAX_CHECKED_PARAMETERS) or not affords_singular_vectors(rows, layout.size):
        return []
    X = data.X[np.resize(used, rows)].astype(float)
    with in_float64():
        models, X = cast_floats((fit.model, objective.model), float), X if fit.scaling is None else fit.scaling.apply(X)
        is_loose = fetch(_loose_parameters(*models, X, outputs, objective.intercept))
    return list(itertools.compress(fit.fitted_model.parameters(0), is_loose))


@compiled
def _loose_parameters(model: ModelLike, start: ModelLike, X: Matrix, outputs: int | None, intercept: bool) -> Mask:
    layout = layout_of(model)
    x, least = layout.pack(model), epsilon(X) ** 0.5  # its square is a curvature that rounding hides
    z, pull_back = jax.vjp(lambda x: predictions_of(layout.unpack(x), X, outputs), x)
    push_forward = jax.linear_transpose(pull_back, z)  # forward mode would refuse every `custom_vjp`
    slopes = jax.lax.map(lambda unit: push_forward((unit,))[0], jnp.eye(x.size))
    lengths = jnp.linalg.norm(slopes.reshape(x.size, -1), axis=1)
    sizes = jnp.maximum(abs(x), or_one(abs(layout.pack(start))))
    is_idle = lengths * sizes <= least * jnp.linalg.norm(z)
    # A bias beside the intercept is redundant, but harmless.
    is_bias = intercept & (slopes == slopes[..., :1]).reshape(x.size, -1).all(axis=1)
    slopes = (slopes - intercept * slopes.mean(axis=-1, keepdims=True)).reshape(x.size, -1) / or_one(lengths)[:, None]
    directions, values, _ = jnp.linalg.svd(jnp.where(is_idle[:, None], 0, slopes), full_matrices=False)
    return is_idle | (~is_bias & (jnp.where(values < least, directions**2, 0).sum(axis=1) > INVOLVED**2))


@compiled
def _dependent(X: Matrix, weights: Weights, intercept: bool, centres: bool) -> Mask:
    design = Dense.of(X, weights, intercept, centres)[0]
    moves = whitening(design, weights, 1) * design.scale
    lengths = jnp.linalg.norm(moves, axis=1, keepdims=True)
    spanned = jnp.where(lengths > 0, (moves / lengths) ** 2, 0).sum(axis=0)
    return (1 - spanned > INVOLVED**2) & design.columns.any(axis=1)
