"""Coefficients that the penalty leaves free, and those of them that must then be held at zero."""

from typing import NamedTuple

import jax
import numpy as np
import scipy

from jaxlearn.api.inference.rows import within_strata
from jaxlearn.engine.request import Data, StoredTable
from jaxlearn.frames import empty_levels, factors_of
from jaxlearn.losses import Cox, Loss
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.objective import Objective
from jaxlearn.operators.matrix_free import Operator
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.sums import has_exact_prox, terms_of
from jaxlearn.problems.build import Formulation
from jaxlearn.tables import Matrix, is_sparse


def free_columns(objective: Objective, features: int, lam: float) -> np.ndarray:
    """The columns that are known to have neither a penalty nor a bound at this lam."""
    terms = [getattr(term, "lasso", term) for term in terms_of(objective.penalty)]
    is_plain = objective.model is None and has_exact_prox(objective.penalty) and not any(map(is_latent, terms))
    if not is_plain or (lam > 0 and terms and not any(getattr(term, "max_free", 0) for term in terms)):
        return np.arange(0)
    penalty = Formulation.of(objective, features, float).penalty
    if (elastic := penalty.proximal.elastic_part()) is None or (lam > 0 and penalty.smooth):
        return np.arange(0)
    is_free = (elastic if lam > 0 else elastic.times(0.0)).is_free()
    return np.flatnonzero(is_free.reshape(-1, objective.loss.outputs or 1).all(axis=1)[:features])


class Aliased(NamedTuple):
    """Unpenalized columns that add nothing to the model. Their coefficients are held at zero.

    Attributes:
        references: the first level of each factor, as in R's contrasts, among the levels that have a weight.
        empty: the declared levels of such factors that have no row.
        of_strata: those that are constant within each stratum of a Cox model.
    """

    references: list[int]
    of_strata: list[int]
    empty: list[int]

    @property
    def all(self) -> list[int]:
        return self.references + self.of_strata + self.empty


def aliased_columns(objective: Objective, data: Data, is_unpenalized: bool) -> Aliased:
    """`is_unpenalized` says that every lam is zero."""
    X, names = data.X, data.feature_names
    factors, strata = factors_of(names), strata_of(objective.loss, data.y)
    if (not factors and strata is None) or objective.kernel is not None or objective.model is not None:
        return Aliased([], [], [])
    with jax.ensure_compile_time_eval():
        lam = float(not is_unpenalized)
        free = if_concrete(lambda _: free_columns(objective, X.shape[1], lam), objective.penalty, np.arange(0))
    used = data.known().weights > 0
    empty = np.intersect1d(empty_levels(names), free).astype(int).tolist()
    unpenalized = [np.setdiff1d(factor, empty).tolist() for factor in factors if np.isin(factor, free).all()]
    firsts, free = [_first_level(X, levels, used) for levels in unpenalized], np.setdiff1d(free, empty).astype(int)
    # Without an intercept, the first such factor stands in for one and keeps all its levels.
    references = firsts if objective.intercept or is_shiftless(objective.loss) else firsts[1:]
    if strata is None or isinstance(X, Operator | ShardedTable) or not (used.any() and free.size):
        return Aliased(references, [], empty)

    def constant_within_strata(_: object) -> list[int]:
        columns = (X if is_sparse(X) else np.asarray(X))[:, free]
        spreads = abs(within_strata(columns[used], np.asarray(strata)[used])).sum(axis=0)
        return free[spreads == 0].tolist()

    return Aliased(references, if_concrete(constant_within_strata, (X, strata), []), empty)


def _first_level(X: StoredTable, levels: list[int], used: np.ndarray) -> int:
    def has_weight(level: int) -> bool:
        unit = 1.0 * (np.arange(X.shape[1]) == level)
        with in_float64():
            return bool((X.times(unit) if isinstance(X, ShardedTable) else X @ unit)[used].any())

    return levels[0] if used.all() else next(filter(has_weight, levels), levels[0])


def strata_of(loss: Loss, y: object) -> np.ndarray | None:
    return getattr(y, "strata", None) if isinstance(loss, Cox) else None


def without_columns(X: Matrix | ShardedTable, columns: list[int]) -> StoredTable:
    """X with these columns set to zero, which keeps their coefficients at zero."""
    kept = ~np.isin(np.arange(X.shape[1]), columns)
    if isinstance(X, ShardedTable):
        with in_float64():
            return X.only(kept)
    return scipy.sparse.csc_array(X * kept) if is_sparse(X) else X * kept
