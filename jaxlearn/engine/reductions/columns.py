"""Reductions that choose the columns: copies for latent groups, and dropping the empty ones of a sparse X."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.engine.reductions import Back, Solved
from jaxlearn.engine.request import Request, StoredTable
from jaxlearn.numerics.trees import replace
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.operators.maps import LinearMap
from jaxlearn.penalties import Generalized, GroupLasso, Penalty
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.sums import Sum, terms_of
from jaxlearn.results.compact import CompactCoef


def copy_for_latent_groups(request: Request) -> tuple[Request, Back]:
    """The latent group lasso is an ordinary one, on a copy of each column for each group that it is in."""
    X, penalty = request.data.X, request.objective.penalty
    latent, *others = filter(is_latent, terms_of(penalty))
    if others:
        raise ValueError("a penalty can have only one latent group lasso; list all the groups in that one")
    assert penalty is not None and isinstance(latent, GroupLasso)
    features, disjoint = latent._on_copies(X.shape[1])
    total = LinearMap.of(LinearMap.copying(features).to_scipy().T)
    terms = [(factor, disjoint if is_latent(term) else Generalized(total, term)) for factor, term in penalty._terms()]
    copies: StoredTable
    if isinstance(X, matrix_free.Operator):
        copies = X._after(total)
    else:
        copies = (X.toarray() if isinstance(X, SparseMatrix) else request.data.matrix)[:, features]
    return _on_columns(request, features, copies, Sum(tuple(terms)))


def drop_empty_columns(features: np.ndarray, penalty: Penalty | None, request: Request) -> tuple[Request, Back]:
    """Keep only these features, on which the penalty is `penalty`."""
    return _on_columns(request, features, request.data.matrix[:, features], penalty)


def _on_columns(
    request: Request, features: np.ndarray, X: StoredTable, penalty: Penalty | None
) -> tuple[Request, Back]:
    """Column j of the new X is column `features[j]` of the old. An old coefficient is the sum of its new ones."""
    width, start = request.data.X.shape[1], request.start
    if start is not None and start.coef is not None:
        copies = np.bincount(features)[features]
        start = start._replace(coef=(start.coef[features].T / copies).T)

    def back(solved: Solved) -> Solved:
        return solved._replace(fits=solved.fits._replace(coef=_scattered(solved.fits.w, features, width)))

    objective, data = replace(request.objective, penalty=penalty), request.data._replace(X=X, feature_names=None)
    return request._replace(objective=objective, data=data, start=start), back


def _scattered(coef: Array | CompactCoef, features: np.ndarray, width: int) -> Array | CompactCoef:
    """The coefficients of a concrete call are in NumPy, and stay there."""
    if isinstance(coef, jax.Array):
        return jnp.zeros((*coef.shape[:2], width, *coef.shape[3:]), coef.dtype).at[:, :, features].add(coef)
    compact = coef if isinstance(coef, CompactCoef) else CompactCoef.of(coef, has_outputs=coef.ndim > 3)
    return compact.moved(features, width)
