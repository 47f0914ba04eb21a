"""A sparse X whose columns are nearly all empty, as after feature hashing, is fitted without those."""

import math
import mmap
import sys
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn.numerics import costs, storage
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.results.linear import LinearResult

MAP_NORESERVE = 0x4000  # which Python names only from 3.13
Result = TypeVar("Result", bound=LinearResult)


class Narrowed(NamedTuple):
    """The same problem on `features` alone, out of `width` columns."""

    objective: Objective
    X: Any
    features: np.ndarray
    width: int

    @classmethod
    def of(cls, objective: Objective, X: Any) -> "Narrowed | None":
        """None if that would save little, or if the penalty could move the coefficient of an empty column."""
        if not sparse.issparse(X) or objective.kernel is not None:
            return None
        (n, p), outputs, is_used = X.shape, objective.loss.outputs, np.diff(X.indptr) > 0
        # A wide X stays wide, since the default grid depends on that.
        count = storage.bucket(max(int(is_used.sum()), n))
        if not costs.drops_empty_columns(p, count):
            return None
        is_used[np.flatnonzero(~is_used[:count])[: count - np.count_nonzero(is_used)]] = True
        features = np.flatnonzero(is_used)
        if objective.penalty is None:
            return cls(objective, X[:, features], features, p)
        penalty = objective.penalty._among(features, (p, outputs) if outputs else (p,))
        return None if penalty is None else cls(replace(objective, penalty=penalty), X[:, features], features, p)

    def inward(self, coef: Any) -> Any:
        return coef[self.features]

    def widened(self, result: Result, feature_names: Any = None) -> Result:
        return replace(result, coef=scattered(result, self.features, self.width), feature_names=feature_names)


def scattered(result: LinearResult, features: np.ndarray, width: int) -> Any:
    """Coefficients for all `width` columns: the result's j-th coefficient is added to column `features[j]`."""
    coef, axis = result.coef, np.ndim(result.lam)
    shape = (*coef.shape[:axis], width, *coef.shape[axis + 1 :])
    if isinstance(coef, jax.Array):
        return jnp.zeros(shape, coef.dtype).at[(*[slice(None)] * axis, features)].add(coef)
    wide, places = unwritten_zeros(shape), np.nonzero(coef)
    np.add.at(wide, (*places[:axis], features[places[axis]], *places[axis + 1 :]), coef[tuple(places)])
    return wide


def unwritten_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that take memory only in the pages that are written to.

    `np.zeros` asks for huge pages, so scattered writes would touch all of them.
    """
    size = 8 * math.prod(shape)
    if sys.platform == "linux":
        return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)).reshape(shape)
    return np.zeros(shape)
