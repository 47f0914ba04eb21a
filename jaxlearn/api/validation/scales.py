"""How far apart the columns' scales are, which a printed cross-validation points out."""

import numpy as np

from jaxlearn.api.processes import spans_processes
from jaxlearn.api.unpenalized import free_columns
from jaxlearn.engine.request import Request
from jaxlearn.kernels import Precomputed
from jaxlearn.tables import is_sparse

FEWEST_ROWS, CELLS = 1000, 2**22  # of the sample that stands for a large X
ROUNDING = 1e-6  # of a column's mean: with a smaller standard deviation it counts as constant


def scale_ratio(request: Request) -> np.float64:
    """The largest standard deviation of a penalized column over the smallest. NaN if that is moot or not at hand."""
    X, arguments = request.data.matrix, request.arguments
    # On a mesh X is sharded. Across processes each has other rows, and all must get the same result.
    if arguments is not None and arguments.mesh is not None and not spans_processes(arguments.mesh):
        X = arguments.table.matrix
    objective, is_at_hand = request.objective, isinstance(X, np.ndarray) or is_sparse(X)
    is_moot = request.standardize or objective.penalty is None or isinstance(objective.kernel, Precomputed)
    if is_moot or request.traced or not is_at_hand:
        return np.float64(np.nan)
    rows = np.flatnonzero(request.data.weights)
    if is_sparse(X):
        columns = np.flatnonzero(np.diff(X.indptr))
        sample = X[:, columns][rows]
        means = sample.mean(axis=0)
        scales = np.sqrt(np.maximum(sample.power(2).mean(axis=0) - means**2, 0))
    else:
        columns = np.arange(X.shape[1])
        if len(rows) > (count := max(FEWEST_ROWS, CELLS // len(columns))):
            rows = np.random.default_rng(0).choice(rows, count, replace=False)
        blocks = (X[rows, start : start + CELLS // FEWEST_ROWS] for start in columns[:: CELLS // FEWEST_ROWS])
        means, scales = np.hstack(
            [(block.mean(axis=0, dtype=float), block.std(axis=0, dtype=float)) for block in blocks]
        )
    free = np.arange(0) if objective.kernel else free_columns(objective, X.shape[1], 1.0)
    scales = scales[(scales > ROUNDING * abs(means)) & ~np.isin(columns, free)]
    return scales.max() / scales.min() if scales.size else np.float64(np.nan)
