"""From checked data on the host to the arrays that the engine takes for a dual problem."""

from typing import Any

import numpy as np
from scipy import sparse

from jaxlearn.api.data import require_in_range
from jaxlearn.api.jobs import Weighted, job_of, padded_table, place_matrix
from jaxlearn.api.kernels import basis_of, place_inputs, require_sound
from jaxlearn.api.options import read_max_iter
from jaxlearn.api.request import Request
from jaxlearn.engine.embedding import Embedding, ridge_weights, stores_matrix
from jaxlearn.engine.plan import make_dual_plan
from jaxlearn.engine.routes import choose_dual_solver
from jaxlearn.kernels import Kernel, Precomputed
from jaxlearn.kernels.rows import without_empty_columns
from jaxlearn.numerics import costs, storage
from jaxlearn.numerics.hardware import mesh_of
from jaxlearn.numerics.linalg import precision_of
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.operators.sharded import beside_rows
from jaxlearn.operators.sparse import stays_sparse
from jaxlearn.problems.build import Formulation
from jaxlearn.solvers import Solver

_embed_columns = compiled(Embedding.of_columns)
_embed_kernel = compiled(Embedding.of_kernel, lambda _, X, *rest: not storage.fits_in_cache(X.shape[0] ** 2))


def make_dual_job(request: Request, counts: np.ndarray, n_lams: int) -> Weighted:
    """Row g of `counts` multiplies the data's weights. With `standardize` there is only one."""
    objective, data, max_rows = cast_floats(request.objective, float), request.data, costs.max_kernel_rows()
    max_rows -= max_rows % request.mesh.size if request.mesh else 0  # so that padding for the mesh cannot pass it
    data.check_finite()
    solver = choose_dual_solver(objective, request.solver, len(data.weights), len(counts) * n_lams, max_rows)
    solver, l2 = cast_floats(solver, float), ridge_weights(objective, 1 if objective.kernel else data.X.shape[1], float)
    if not np.all(l2 > 0):
        raise ValueError(f"'{objective}' is solved through its dual, so L2 needs positive weights")
    if objective.kernel is None:
        embedding, basis = _of_columns(request, counts[0] if request.standardize else 1.0, l2), None
    else:
        embedding = _of_kernel(request, objective.kernel, l2, solver, max_rows)
        basis = basis_of(objective.kernel, data.X)
    shape, model = embedding.space.shape, Formulation(objective.loss, None, objective.intercept)  # type: ignore[arg-type]
    table, weights = padded_table(embedding, data, counts * data.weights, shape.rows)
    mesh = mesh_of(embedding)
    plan = make_dual_plan(shape, n_lams, len(counts), traced=False, shards=mesh.size if mesh else 1)
    return Weighted(
        job_of(request, plan, model, solver, table, read_max_iter(request.max_iter, solver)), weights, basis
    )


def _of_columns(request: Request, counts: Any, l2: Any) -> Embedding:
    X, weights = request.data.X, counts * request.data.weights
    X = X.toarray() if sparse.issparse(X) and not stays_sparse(X) else X
    X = place_matrix(X, storage.padded_shape(*X.shape))
    weights = beside_rows(X, np.pad(weights / weights.sum(), (0, X.shape[0] - len(weights))), 0)
    l2, standardize = np.pad(l2, (0, X.shape[1] - len(l2)), "maximum"), np.bool_(request.standardize)
    embedding: Any = _embed_columns(X, weights, l2, request.objective.intercept, standardize, mesh_of(X) is not None)
    scale, units = fetch((embedding.space.design.scale, embedding.units))
    require_in_range((scale / units)[None], request.data)
    return embedding


def _of_kernel(request: Request, kernel: Kernel, l2: Any, solver: Solver, max_rows: int) -> Embedding:
    (X,), n = without_empty_columns(kernel, request.data.X), len(request.data.weights)
    pads = stores_matrix(kernel, n, solver, max_rows) and storage.padded_rows(n) <= max_rows
    count, mesh = storage.padded_rows(n) if pads else n, request.mesh
    rows = place_inputs(kernel, X, count + (-count % mesh.size if mesh else 0))
    eps = precision_of(X) * isinstance(kernel, Precomputed)
    embedding: Any = _embed_kernel(
        kernel, rows, np.int32(n), l2, request.objective.intercept, solver, max_rows, np.float64(eps), mesh
    )
    sizes, variance, health = fetch((embedding.space.sizes, embedding.space.variance, embedding.health))
    require_sound(sizes**4 + variance, health)
    return embedding
