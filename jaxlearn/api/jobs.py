"""From checked data on the host to the arrays that the engine takes.

A table gets rows of no weight and columns of zeros, so that nearby shapes share their compiled code.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse

from jaxlearn.api.data import Data
from jaxlearn.api.grid import Grid
from jaxlearn.api.options import read_max_iter
from jaxlearn.api.request import Request
from jaxlearn.engine import gram
from jaxlearn.engine.batch import Job
from jaxlearn.engine.plan import Plan, make_plan
from jaxlearn.engine.prepare import Table, shape_of
from jaxlearn.engine.routes import Route
from jaxlearn.engine.state import Limits
from jaxlearn.losses import Squared
from jaxlearn.numerics import costs, storage
from jaxlearn.numerics.costs import Shape
from jaxlearn.numerics.hardware import mesh_of
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.operators.sharded import beside_rows
from jaxlearn.operators.sparse import stays_sparse
from jaxlearn.penalties.sums import is_coordinatewise
from jaxlearn.problems.build import Formulation, is_least_squares
from jaxlearn.results.basis import Basis
from jaxlearn.solvers import Direct, ProximalNewton, Solver
from jaxlearn.solvers.splitting import Splitting
from jaxlearn.tables import Matrix, to_dense

GRAM_CHUNK = 1024  # rows


class Weighted(NamedTuple):
    """A job for some weightings of the rows, and a row of the engine's weights for each."""

    job: Job
    weights: np.ndarray
    basis: Basis | None = None


def make_job(request: Request, counts: np.ndarray, n_lams: int, shortcuts: bool = True) -> Weighted:
    """Row g of `counts` multiplies the data's weights. Without `shortcuts`, the solver works on X as it is."""
    objective, data, (n, p) = request.objective, request.data, request.data.X.shape
    if not (counts.all(axis=0) & (data.weights > 0)).all():  # column scales miss a NaN in a row of no weight
        data.check_finite()
    mesh, solver = mesh_of(data.X), None if type(request.solver) is ProximalNewton else request.solver
    X, rows, features = data.X, n, p
    if sparse.issparse(X) and solver is None and not stays_sparse(X):
        X = to_dense(X)
    is_matrix_free = isinstance(X, matrix_free.Operator)
    if (
        request.solver is None
        and shortcuts
        and is_least_squares(objective)
        and not (sparse.issparse(X) or mesh or is_matrix_free)
    ):
        solver = Direct()

    # Any other solver would see the padding.
    if type(solver) in (type(None), Direct) and not (isinstance(X, jax.Array) or is_matrix_free):
        rows, columns = storage.padded_shape(n, p + objective.intercept)
        features = columns - objective.intercept if is_coordinatewise(objective.penalty) else p
    model = Formulation.of(objective, p, float, features - p, described=solver is not None)
    model = model._replace(by_multipliers=request.route is Route.SPLIT)
    if (
        model.penalty.bandwidth
        and isinstance(X, np.ndarray)
        and storage.is_mostly_zeros(X.shape, int(np.count_nonzero(X)))
    ):
        X = sparse.csc_array(X.astype(float))  # as for a signal, whose X is the identity
    if not model.penalty.proximal.is_feasible():
        raise ValueError("the penalty's boxes have no point in common")

    X = place_matrix(X, (rows, features))
    shape, weights = shape_of(X, model), counts * data.weights
    parts = _parts(counts, data.weights) if shortcuts and _may_reduce(request, solver, shape) else None
    if parts and costs.reduces_to_gram(shape, len(parts[0])):
        table, weights, shape = _reduced(X, data, parts[0]), parts[1], shape._replace(rows=features + 2)
    else:
        table, weights = padded_table(X, data, weights, rows)

    options: Any = {"whole": solver is not None, "shortcuts": shortcuts, "shards": mesh.size if mesh else 1}
    options |= {"is_stiff": request.is_stiff, "used_rows": int(np.count_nonzero(counts * data.weights, axis=1).max())}
    plan = make_plan(objective, model, shape, n_lams, len(counts), traced=False, has_zero=request.has_zero, **options)
    max_iter = read_max_iter(request.max_iter, solver or (Splitting() if model.by_multipliers else ProximalNewton()))
    if solver is not None and request.solver is None:  # its failure leaves the rest to Newton's method
        max_iter = min(max_iter, solver.default_max_iter)
    return Weighted(job_of(request, plan, model, solver, table, max_iter), weights)


def job_of(request: Request, plan: Plan, model: Formulation, solver: Solver | None, table: Table, max_iter: int) -> Job:
    limits: Any = np.float64(request.tol), np.float64(request.aim), np.int32(max_iter)
    return Job(plan, model, cast_floats(solver, float), table, np.bool_(request.standardize), Limits(*limits))  # type: ignore[arg-type]


def padded_table(X: Any, data: Data, weights: np.ndarray, rows: int) -> tuple[Table, np.ndarray]:
    """The table, and each weighting's weights, for an X that has this many rows."""
    n = len(data.weights)
    own = data.in_slots(np.minimum(np.arange(rows), n - 1), np.arange(n))
    weights = np.pad(weights / weights.sum(axis=1, keepdims=True), ((0, 0), (0, rows - n)))
    return Table(X, *beside_rows(data.X, (own.y, own.offset), 0)), weights


def place_matrix(X: Matrix, shape: tuple[int, int]) -> Any:
    """X on the device, padded with zeros to this shape."""
    if isinstance(X, jax.Array):
        return X
    if isinstance(X, matrix_free.Operator):
        return X.astype(float)
    if sparse.issparse(X):
        return jax.device_put(SparseMatrix.of_scipy(X, shape))
    # JAX's CPU backend uses an array that starts on a 64-byte boundary without copying it again.
    (n, p), buffer = X.shape, np.empty(8 * shape[0] * shape[1] + 64, np.uint8)
    padded = buffer[-buffer.ctypes.data % 64 :][: len(buffer) - 64].view(float).reshape(shape)
    padded[:n, :p], padded[:n, p:], padded[n:] = X, 0, 0
    return jax.device_put(padded)


def _may_reduce(request: Request, solver: Solver | None, shape: Shape) -> bool:
    # An SVD of X has more digits than one of its Gram matrix. That matters at lam = 0.
    is_positive = isinstance(request.lams, Grid) or bool(request.lams.all())
    suits = solver is None or (request.solver is None and is_positive)
    is_local = shape.entries is None and mesh_of(request.data.X) is None
    return suits and is_local and type(request.objective.loss) is Squared and costs.reduces_to_gram(shape, 1)


def _parts(counts: np.ndarray, base: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Split the rows into parts, such as folds. Return each part's row weights, and its count in each weighting."""
    used = np.flatnonzero(base * counts.any(axis=0))
    _, first, part = np.unique(
        np.ascontiguousarray(counts.T[used]).view(f"V{8 * len(counts)}").ravel(), return_index=True, return_inverse=True
    )
    if len(first) > 2 * len(counts):  # as in the bootstrap, where each weighting is a part of its own
        return list(counts * base), np.eye(len(counts))
    return [base * np.bincount(used[part == own], minlength=len(base)) for own in range(len(first))], counts[
        :, used[first]
    ]


def _reduced(X: jax.Array, data: Data, parts: Sequence[np.ndarray]) -> Table:
    rows = [np.flatnonzero(part) for part in parts]
    counts = [-(-len(own) // GRAM_CHUNK) for own in rows]
    # Each part is cut evenly, so that little is padding.
    length = storage.bucket(max(-(-len(own) // count) for own, count in zip(rows, counts, strict=True)), 64)
    indices, weights = np.zeros((2, sum(counts) * length))
    for own, part, first in zip(rows, parts, length * (np.cumsum(counts) - counts), strict=True):
        indices[first : first + len(own)], weights[first : first + len(own)] = own, part[own]
    owners = np.arange(len(parts), dtype=np.int32).repeat(counts)
    chunks: Any = indices.astype(np.int32).reshape(-1, length), weights.reshape(-1, length), owners
    used = np.flatnonzero(np.any(parts, axis=0))
    sample: Any = used[np.linspace(0, len(used) - 1, gram.SAMPLE).astype(int)]
    y: Any = np.pad(data.y - data.offset, (0, len(X) - len(data.y)))
    return Table(gram.moments(X, y, gram.Chunks(*chunks), sample, len(parts)))
