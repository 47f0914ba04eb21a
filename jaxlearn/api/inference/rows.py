from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from jaxlearn.numerics.trees import PyTree
from jaxlearn.objective import Objective

HostMatrix: TypeAlias = "np.ndarray | scipy.sparse.sparray"


class Observations(NamedTuple):
    """All that a statistic needs but X. The weights are in the user's units, which a likelihood depends on."""

    objective: Objective
    y: PyTree
    weights: np.ndarray
    offset: np.ndarray
    trials: np.ndarray  # of a binomial y. They are a factor of the weights

    @property
    def n_used(self) -> int:
        return int(np.count_nonzero(self.weights))


def n_intercepts(objective: Objective) -> int:
    """The number of intercepts that the data determine."""
    return objective.intercept * ((objective.loss.outputs or 1) - objective.loss._shift_invariant)


def within_strata(X: HostMatrix, strata: np.ndarray) -> HostMatrix:
    """Each row less the first of its stratum, which changes no partial likelihood."""
    _, firsts, codes = np.unique(strata, return_index=True, return_inverse=True)
    X = X.astype(float, copy=False)
    return X - X[firsts[codes]]
