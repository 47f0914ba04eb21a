"""Unpenalized coefficients that the data do not determine, although the fit has converged."""

from collections.abc import Iterable
from typing import NamedTuple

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
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Mask, Matrix, Weights
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.operators import Dense
from jaxlearn.problems.build import is_least_squares
from jaxlearn.problems.free import whitening
from jaxlearn.results import Path
from jaxlearn.tables import is_sparse, to_dense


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


@compiled
def _dependent(X: Matrix, weights: Weights, intercept: bool, centres: bool) -> Mask:
    design = Dense.of(X, weights, intercept, centres)[0]
    moves = whitening(design, weights, 1) * design.scale
    lengths = jnp.linalg.norm(moves, axis=1, keepdims=True)
    spanned = jnp.where(lengths > 0, (moves / lengths) ** 2, 0).sum(axis=0)
    return (1 - spanned > INVOLVED**2) & design.columns.any(axis=1)
