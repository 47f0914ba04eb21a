"""The latent group lasso is an ordinary one, on a copy of each column for each group that it is in."""

from typing import Any, NamedTuple

import numpy as np

from jaxlearn.api.empty_columns import Result, scattered
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.operators.maps import LinearMap
from jaxlearn.operators.sparse import SparseMatrix
from jaxlearn.penalties import Generalized
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.sums import Sum, terms_of


class Copied(NamedTuple):
    """The same problem on these `features`, out of `width`. A coefficient is the sum of its copies'."""

    objective: Objective
    X: Any
    features: np.ndarray
    width: int

    @classmethod
    def of(cls, objective: Objective, X: Any) -> "Copied | None":
        latent: list[Any] = list(filter(is_latent, terms_of(objective.penalty)))
        if objective.penalty is None or objective.kernel is not None or not latent:
            return None
        if len(latent) > 1:
            raise ValueError("a penalty can have only one latent group lasso; list all the groups in that one")
        features, disjoint = latent[0]._on_copies(X.shape[1])
        total = LinearMap.of(LinearMap.copying(features).to_scipy().T)
        terms = tuple(
            (factor, disjoint if is_latent(term) else Generalized(total, term))
            for factor, term in objective.penalty._terms()
        )
        copies: Any
        if isinstance(X, matrix_free.Operator):
            copies = X._after(total)
        else:
            copies = (X.toarray() if isinstance(X, SparseMatrix) else X)[:, features]
        return cls(replace(objective, penalty=Sum(terms)), copies, features, X.shape[1])

    def inward(self, coef: Any) -> Any:
        return (coef.T / np.bincount(self.features)).T[self.features]

    def widened(self, result: Result, feature_names: Any = None) -> Result:
        return replace(result, coef=scattered(result, self.features, self.width), feature_names=feature_names)
