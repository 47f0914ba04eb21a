"""Degrees of freedom: how far the predictions follow the targets, summed over the rows, less the intercepts."""

import jax.numpy as jnp
import numpy as np
import scipy

from jaxlearn.api.inference.linearized import Linearized, inverse_root
from jaxlearn.api.inference.rows import HostMatrix, n_intercepts, within_strata
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.numerics.arrays import Mask, Predictions, Scalar, Vector
from jaxlearn.numerics.programs import compiled
from jaxlearn.objective import Objective
from jaxlearn.penalties import L1, ElasticNet, Penalty
from jaxlearn.penalties.sums import terms_of
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path
from jaxlearn.tables import to_dense

DEPENDENT = 1e-13  # a column is dependent if the others leave less than this share of its squared norm


def is_lasso(penalty: Penalty | None) -> bool:
    return all(
        isinstance(term, L1) or (isinstance(term, ElasticNet) and term.l1_ratio == 1) for term in terms_of(penalty)
    )


def rank_in_use(objective: Objective, columns: HostMatrix, coef: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
    """The lasso's degrees of freedom: the rank of the columns that each fit uses, beyond any intercept or strata.

    `columns` has the rows that have a weight, and `coef` the axes (fits, columns, outputs).
    """
    has_level = objective.intercept or is_shiftless(objective.loss)
    gram, active, outputs = _gram(_less_levels(columns, strata) if has_level else columns), coef != 0, coef.shape[-1]
    is_softmax = outputs > 1 and objective.loss._shift_invariant  # a shift of all its outputs changes nothing
    if _rank(gram) == len(gram):
        return active.sum(axis=(1, 2)) - is_softmax * active.all(axis=2).sum(axis=1).astype(float)

    def rank_of(mask: np.ndarray) -> int:
        if not is_softmax:
            return sum(_rank(gram[np.ix_(used, used)]) for used in mask.T)
        features, classes = np.nonzero(mask)
        return _rank(gram[np.ix_(features, features)] * ((classes == classes[:, None]) - 1 / outputs))

    return np.array([rank_of(mask) for mask in active], float)


def rank_of_rows(rows: HostMatrix, intercept: bool) -> int:
    """The rank of these rows of X, beyond any intercept."""
    if not rows.shape[0]:
        return 0
    rows = _unit_columns(_less_levels(rows, None) if intercept else rows)
    return _rank(to_dense(rows @ rows.T if rows.shape[0] < rows.shape[1] else rows.T @ rows))


def _less_levels(X: HostMatrix, strata: np.ndarray | None) -> HostMatrix:
    """Columns with the rank of the centred ones. Unlike those they stay sparse, and a constant one is exactly zero."""
    return within_strata(X, np.zeros(X.shape[0], int) if strata is None else strata)


def _unit_columns(X: HostMatrix) -> HostMatrix:
    X = X.astype(float, copy=False)
    norms = np.sqrt((X * X).sum(axis=0))
    return X * (1 / np.where(norms > 0, norms, 1))


def _gram(X: HostMatrix) -> np.ndarray:
    X = _unit_columns(X)
    return to_dense(X.T @ X)


def _rank(gram: np.ndarray) -> int:
    if not gram.any():
        return 0
    return scipy.linalg.lapack.dpstrf(gram, tol=max(DEPENDENT, 4 * len(gram) * np.finfo(float).eps) * gram.max())[2]


def effective(objective: Objective, linearized: Linearized, path: Path, z: np.ndarray) -> np.ndarray:
    """The trace of H (H + P)^-1, for the Hessians of the risk and the penalty along the directions that can move."""
    problem, x, moves = linearized.along(path)
    fits = zip(path.lams, x, moves, map(linearized.padded, z), strict=True)
    traces = [_trace(problem, *fit) for fit in fits]
    return np.maximum(np.array(traces) - n_intercepts(objective), 0)


@compiled
def _trace(problem: LinearProblem, lam: Scalar, x: Vector, moves: Mask, z: Predictions) -> Scalar:
    hessian = problem.risk_hessian(z)
    root = inverse_root(problem, lam, x, moves, problem.design.rmv(problem.risk.value_and_slopes(z)[1]), hessian)
    return jnp.sum(root @ hessian * root)
