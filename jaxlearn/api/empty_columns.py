"""A sparse X whose columns are nearly all empty, as after feature hashing, is fitted without those."""

import dataclasses
import math
import mmap
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn import costs
from jaxlearn.api.request import Request
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.results.fit import LinearResult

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
        count = costs.bucket(max(int(is_used.sum()), n))
        if not costs.drops_empty_columns(p, count):
            return None
        is_used[np.flatnonzero(~is_used[:count])[: count - np.count_nonzero(is_used)]] = True
        features = np.flatnonzero(is_used)
        if objective.penalty is None:
            return cls(objective, X[:, features], features, p)
        penalty = objective.penalty._among(features, (p, outputs) if outputs else (p,))
        return None if penalty is None else cls(replace(objective, penalty=penalty), X[:, features], features, p)

    def within(self, request: Request) -> Request:
        data = dataclasses.replace(request.data, X=self.X, feature_names=None)
        start = request.start and request.start._replace(coef=request.start.coef[self.features])
        return dataclasses.replace(request, objective=self.objective, data=data, start=start)

    def widened(self, result: Result, feature_names: Any = None) -> Result:
        coef, axis = result.coef, np.ndim(result.lam)
        shape = (*coef.shape[:axis], self.width, *coef.shape[axis + 1 :])
        wide: Any
        if isinstance(coef, jax.Array):
            wide = jnp.zeros(shape, coef.dtype).at[(*[slice(None)] * axis, self.features)].set(coef)
        else:
            # Pages that are never written take no memory. NumPy's own zeros ask for huge pages, and all would be.
            wide = np.frombuffer(mmap.mmap(-1, 8 * math.prod(shape), access=mmap.ACCESS_COPY)).reshape(shape)
            places = list(np.nonzero(coef))
            wide[(*places[:axis], self.features[places[axis]], *places[axis + 1 :])] = coef[tuple(places)]
        return replace(result, coef=wide, feature_names=feature_names)
