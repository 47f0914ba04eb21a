"""Separation under any smooth loss: directions along which the risk keeps falling, so that no fit is the best.

A solver stops on such a direction wherever its tolerance lets it. Further Newton steps tell it from any other: at a
true optimum they change nothing, while here each takes a fixed share off the curvature.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn import losses
from jaxlearn.annotations import HasShape
from jaxlearn.engine.prepare import design_of
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.losses.profiled import ProfiledRisk
from jaxlearn.numerics.arrays import Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.objective import Objective
from jaxlearn.operators import Stacked
from jaxlearn.operators.sparse import SparseMatrix
from jaxlearn.problems.build import risk_of

FLAT = 1e-13  # below this share of the largest curvature, a curvature is only rounding
NOISY = 1e-10  # below this share, rounding may stop a curvature from falling steadily
VANISHED = 1e-4  # of a curvature at the fit
CURVED = 1e-7  # of the largest curvature at z = 0. Along a flatter direction the columns are dependent
INVOLVED = 1e-3  # a term's least share in a direction
OUTWARD = 1e-7  # z grows by this share, so that a row on the edge of a margin loss's flat zone falls inside it
MAX_STEPS, MAX_HALVINGS = 20, 6


class Separated(NamedTuple):
    """Masks of the terms that run off."""

    intercept: np.ndarray  # for each output
    coef: np.ndarray  # features by outputs
    parameters: np.ndarray  # the numbers that the loss fits, in the order of their names


class _Local(NamedTuple):
    """The risk and its derivatives in the coefficients of centred columns of unit scale, with any intercept last."""

    value: Scalar
    grad: Vector
    hessian: Matrix
    means: Vector  # what each coordinate takes off the uncentred model's intercept
    to_parameters: Matrix  # how the loss's best parameters follow each coordinate in the uncentred model


def can_separate(loss: losses.Loss) -> bool:
    """False for the losses that are known to grow without bound on both sides, and for those with no curvature."""
    return loss.smooth and not isinstance(loss, losses.Squared | losses.Huber | losses.Gamma)


def separated_terms(
    objective: Objective, X: HasShape, y: object, weights: np.ndarray, offset: np.ndarray, z: np.ndarray
) -> Separated:
    """For the fit that predicts z, with its offset, and has no penalty on X. The weights sum to 1. It needs x64."""
    loss, intercept = cast_floats(objective.loss, float), objective.intercept
    p, outputs = X.shape[1], objective.loss.outputs or 1
    zero = np.zeros((p + intercept) * outputs)

    def at(z: np.ndarray, move: np.ndarray) -> _Local:
        return fetch(_local(loss, X, y, weights, z.T, move, intercept))

    start = functools.cache(lambda: at(offset, zero))
    # A shift-invariant loss's curvatures are differences, so their rounding stays as large as it was at z = 0.
    least = FLAT * float(abs(start().hessian).max()) if is_shiftless(loss) else 0.0
    last, directions = _flat_directions(lambda move: at(z, move), zero, least)
    # Under these losses a misordered row costs at least log 2 times its weight. A lower risk means complete separation.
    orders_rows = isinstance(loss, losses.Cox | losses.Ordinal | losses.SquaredHinge)
    if orders_rows and not last.value >= weights[weights > 0].min() / 2:
        directions = np.eye(len(zero))
    if directions.size:  # leave out those along which the loss never changes, as a shift of a softmax's outputs
        hessian = np.nan_to_num(start().hessian)
        values, vectors = np.linalg.eigh(directions.T @ hessian @ directions)
        directions = directions @ vectors[:, abs(values) > CURVED * abs(hessian).max()]
    moves = directions.reshape(p + intercept, outputs, directions.shape[1])
    # The columns are centred, so a move of a coefficient moves the intercept too, by the column's mean.
    from_centring = (last.means.reshape(-1, outputs, 1) * moves).sum(axis=0)
    intercepts = moves[p] - from_centring if intercept else np.zeros_like(from_centring)
    terms = intercepts, moves[:p], np.nan_to_num(last.to_parameters, nan=1.0) @ directions
    return Separated(*(np.linalg.norm(term, axis=-1) > INVOLVED for term in terms))


def _flat_directions(at: Callable[[np.ndarray], _Local], move: np.ndarray, least: float) -> tuple[_Local, np.ndarray]:
    """The last point of some Newton steps, and as orthonormal columns the directions whose curvature has vanished."""
    local = at(move)
    if not np.isfinite(local.hessian).all():
        return local, np.zeros((len(move), 0))
    first, vectors = _spectrum(local.hessian)
    least = np.fmax(least, FLAT * first[-1])
    values, is_flat = first, first <= least
    for _ in range(MAX_STEPS):
        curved = vectors[:, ~is_flat]
        step = -curved @ (local.grad @ curved / values[~is_flat])
        for _ in range(MAX_HALVINGS):
            trial = at(move + step)
            is_finite = np.isfinite(trial.value) and np.isfinite(trial.hessian).all()
            if is_finite and (trial.value <= local.value + 1e-10 * abs(local.value) or trial.grad @ step <= 0):
                break
            step = step / 2
        else:  # no step descends any more, so a curvature that has fallen tenfold counts as vanishing
            return local, vectors[:, is_flat | (values < 0.1 * first)]
        move, local, before = move + step, trial, values
        values, vectors = _spectrum(local.hessian)
        is_erratic = (values <= NOISY * first[-1]) & (abs(values - first) > 0.5 * first)
        is_flat = is_erratic | (values <= np.maximum(least, VANISHED * first))
        if (is_flat | (values > 0.9 * before)).all():
            break
    return local, vectors[:, is_flat]


def _spectrum(hessian: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The sizes of the eigenvalues, from the least, and their vectors."""
    values, vectors = np.linalg.eigh(hessian)
    order = np.argsort(abs(values))
    return abs(values)[order], vectors[:, order]


@compiled
def _local(
    loss: losses.Loss,
    X: Matrix | SparseMatrix,
    y: object,
    weights: Weights,
    z: Predictions,
    move: Vector,
    intercept: bool,
) -> _Local:
    design = design_of(X, weights, intercept, intercept or is_shiftless(loss))[0]
    design = Stacked.of(design, loss.outputs) if loss.outputs else design
    risk, scale = risk_of(loss, y, weights, jnp.zeros((), z.dtype)), design.scale
    z, means = (z + design.mv(move / scale)) * (1 + OUTWARD * loss.margin), design.mean / scale
    value, slopes = risk.value_and_slopes(z)
    to_parameters: Array = jnp.zeros((0, len(scale)))
    if isinstance(risk, ProfiledRisk):
        point = risk.linearized(z, to_rounding=True)
        hessian = design.on_columns(lambda column: design.rmv(risk.change_of_slopes(point, column)))
        couplings = jax.vmap(design.rmv)(point.couplings) / scale
        couplings += (not intercept) * jnp.outer(point.couplings.sum(axis=1), means)
        to_parameters = -point.inverse @ couplings
    elif loss.outputs or isinstance(loss, losses.Coupled):
        hessian = design.on_columns(lambda column: design.rmv(risk.hessian_times(z, column)))
    else:
        hessian = design.gram(risk.derivatives(z)[2])
    return _Local(value, design.rmv(slopes) / scale, hessian / scale / scale[:, None], means, to_parameters)
