"""Covariances of an unpenalized fit, by autodiff.

With H the Hessian of the total loss, the model's covariance is H^-1, times any dispersion. The robust one is the
sandwich H^-1 U'U H^-1, where row i of U is the derivative of the gradient in the logarithm of that row's weight. That
is its weighted score, and for a loss that couples the rows, as Cox's does, its score residual. With clusters, U
has a row for each, which is the sum of its rows'.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlearn import losses
from jaxlearn.api.inference.deviance import DISPERSED, is_likelihood
from jaxlearn.api.inference.rows import HostMatrix, Observations
from jaxlearn.api.inference.separation import can_separate, separated_terms
from jaxlearn.engine.implicit.models import about
from jaxlearn.engine.prepare import design_of
from jaxlearn.losses.log_link import LogLink
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Indices, Matrix, Vector, Weights
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.operators import SparseMatrix
from jaxlearn.problems.build import risk_of

PENALIZED = (
    "a penalized or constrained fit has no valid standard errors or intervals, and neither has a refit of the terms "
    "that it selected on the same rows. Fit those terms without a penalty on other rows, or use jaxlearn.stability."
)
FLAT = 1e-13  # of the largest eigenvalue of a Hessian with a unit diagonal
CANCELLED = 1e-6  # a clustered variance below this share of the plain one means that each cluster's scores cancel
INVOLVED = 1e-6  # a term's least share in a flat direction


def covariances(
    rows: Observations,
    X: HostMatrix,
    z: np.ndarray,
    parameters: dict[str, np.ndarray] | None,
    clusters: np.ndarray | None,
) -> dict[str, Any]:
    """The model's and the robust covariance of the intercepts, coefficients and loss parameters, and facts about them.

    A term that the data do not determine has NaN. z is without the offset. It must run with x64 on.
    """
    loss, intercept, outputs = rows.objective.loss, rows.objective.intercept, rows.objective.loss.outputs or 1
    # The reported coefficients of a multinomial loss sum to zero, so only their contrasts move.
    contrasts = scipy.linalg.helmert(outputs) if loss.outputs and loss._shift_invariant else np.eye(outputs)
    X, total, z = SparseMatrix.for_program(X), rows.weights.sum(), z + rows.offset
    each_row = np.arange(len(z))
    n_clusters = 0 if clusters is None else len(np.unique(clusters[rows.weights > 0]))
    if n_clusters == 1:
        raise ValueError("clustered errors need at least two clusters, but all the rows with a weight are in one")

    def information(y: object, codes: np.ndarray) -> list[np.ndarray]:
        model = cast_floats((loss, parameters or {}), float)
        found = fetch(_information(*model, X, y, rows.weights / total, codes, z, contrasts, intercept))
        return list(map(np.asarray, found))

    hessian, scores, centre = information(rows.y, each_row)
    to_terms = np.eye(len(centre) + 1)
    to_terms[0, 1:] = -centre * intercept
    to_terms = np.kron(to_terms, contrasts.T)
    to_terms = scipy.linalg.block_diag(to_terms, np.eye(len(hessian) - to_terms.shape[1]))
    bread, is_determined, rank = _inverse(hessian, to_terms)
    robust = bread @ scores @ bread.T
    if clusters is not None:
        of_rows, robust = robust.diagonal(), bread @ information(rows.y, clusters)[1] @ bread.T
        is_lost = robust.diagonal() < CANCELLED * of_rows  # as for an arm of a trial that is one cluster
        robust[is_lost], robust[:, is_lost] = np.nan, np.nan
    if n_clusters and not isinstance(loss, losses.Cox):  # statsmodels' correction for few clusters. coxph has none
        spare_rows = rows.n_used - rank / (outputs if loss._separate else 1)
        robust *= n_clusters / (n_clusters - 1) * (rows.n_used - 1) / (spare_rows if spare_rows > 0 else np.nan)
    if can_separate(loss):
        separated = separated_terms(rows.objective, X, rows.y, rows.weights / total, rows.offset, z)
        is_determined &= ~np.concatenate([mask.ravel() for mask in separated])

    if isinstance(loss, LogLink) and is_likelihood(loss) and not (loss.fitted or isinstance(loss, losses.Poisson)):
        bread = _inverse(information(np.exp(z), each_row)[0], to_terms)[0]  # the expected Hessian, as in R's glm
    model, freedom = bread @ to_terms.T / total, np.inf
    if isinstance(loss, DISPERSED) and is_likelihood(loss):
        freedom = rows.n_used - rank / outputs
        # Every output has the same Hessian, so one output's inverse is scaled by the residuals' covariance.
        model = np.kron(model[::outputs, ::outputs], _pearson(rows, z) / (freedom or np.nan))
    matrices = np.array([model * (np.nan if is_likelihood(loss) is False else 1), robust])
    return {
        "covariances": np.where(is_determined & is_determined[:, None], (matrices + matrices.mT) / 2, np.nan),
        "residual_df": freedom,
        "is_likelihood": float(bool(is_likelihood(loss))),
        "n_clusters": n_clusters,
    }


def _pearson(rows: Observations, z: np.ndarray) -> np.ndarray:
    """The weighted sums of the products of Pearson's residuals, for each pair of outputs."""
    loss, used = rows.objective.loss, rows.weights > 0
    y, z = rows.y[used], z[used]
    is_squared = isinstance(loss, losses.Squared)
    residuals = y - z if is_squared else (y - np.exp(z)) * np.exp(-getattr(loss, "power", 2.0) * z / 2)
    residuals = residuals.reshape(len(z), -1)
    return residuals.T * rows.weights[used] @ residuals


def _inverse(hessian: np.ndarray, to_terms: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The product to_terms H^+, a mask of the terms that the data determine, and the rank of H."""
    moves = hessian.diagonal() > 0
    units = np.where(moves, hessian.diagonal(), np.inf) ** -0.5
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian * units * units[:, None]))
    is_curved, terms = values > FLAT * values[-1], to_terms * units @ vectors
    is_determined = np.linalg.norm(terms[:, ~is_curved], axis=1) < INVOLVED * np.linalg.norm(terms, axis=1)
    return terms[:, is_curved] / values[is_curved] @ vectors[:, is_curved].T * units, is_determined, is_curved.sum()


@compiled
def _information(
    loss: losses.Loss,
    parameters: dict[str, Array],
    X: Matrix | SparseMatrix,
    y: object,
    weights: Weights,
    clusters: Indices,
    z: Array,
    contrasts: Matrix,
    intercept: bool,
) -> tuple[Matrix, Matrix, Vector]:
    """H, U'U and the columns' centres, for weights that sum to 1. The matrices are for the centred columns."""
    X = X.astype(weights.dtype)
    centres, (n, p) = intercept or isinstance(loss, losses.Cox), X.shape
    centred = design_of(X, weights, False, True)[0]
    design, centre = about(X, centres * centred.mean), centres * centred.mean
    varies = (centred.gram_diagonal(weights) > 0) | (not (centres or loss._shift_invariant))
    start, unravel = ravel_pytree((jnp.zeros((p + 1, len(contrasts))), list(parameters.values())))

    def gradient(point: Vector, counts: Weights) -> Vector:
        def risk(point: Vector) -> Array:
            moves, values = unravel(point)
            moves = (moves @ contrasts).T
            moved = z.T + (intercept * moves[:, :1] + jax.vmap(design.mv)(moves[:, 1:] * varies)).reshape(z.T.shape)
            rows = weights * counts, jnp.zeros((), z.dtype)
            if not loss.fitted:
                return risk_of(loss, y, *rows)(moved)
            return Risk(loss._with_parameters(dict(zip(parameters, values, strict=True))), y, *rows)(moved)

        return jax.grad(risk)(point)

    change = jax.linearize(gradient, start, jnp.ones(n))[1]
    transposed = jax.linear_transpose(change, start, weights)

    def columns(index: Array) -> tuple[Vector, Vector]:
        bend, scores = transposed((jnp.arange(len(start)) == index).astype(start.dtype))
        sums = jax.ops.segment_sum(jnp.where(weights > 0, scores, 0), clusters, n)
        return bend, change(0 * start, sums[clusters])

    at_once = min(len(start), 1 + storage.max_cells() // (64 * z.size))
    count = -(-len(start) // at_once) * at_once  # whole batches, since a shorter last one would be compiled too
    hessian, scores = jax.lax.map(columns, jnp.arange(count), batch_size=at_once)
    return hessian[: len(start)], scores[: len(start)], centre * varies
