"""Putting X on a mesh, or on the accelerator, before anything else reads it."""

import collections
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from scipy import sparse

from jaxlearn.api import processes
from jaxlearn.frames import JoinedLabels, declared_levels, factors_of, only_column
from jaxlearn.numerics import hardware
from jaxlearn.numerics.programs import fetch, in_float64, is_transformed
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.operators.sharded import ShardedTable, row_mesh
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.sums import terms_of
from jaxlearn.solvers import Direct
from jaxlearn.tables import Matrix, Named, Names, to_dense


def check_mesh(mesh: Any) -> None:
    if mesh is None:
        return
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(f"mesh must be a jax.sharding.Mesh of devices, as from jax.make_mesh, but got {mesh!r}")
    if is_transformed():
        raise ValueError("mesh= cannot be traced; under jit, vmap or grad, pass an X that is sharded by rows instead")
    owners = {device.process_index for device in mesh.devices.flat}
    if owners != {jax.process_index()} and len(owners) < jax.process_count():
        raise ValueError("mesh must have devices of every process, or of this one alone")
    counts = list(collections.Counter(device.process_index for device in jax.devices()).values())
    if len(owners) > 1 and len(set(counts)) > 1:
        raise ValueError(f"every process must have equally many devices, but they have {counts}")


def place(mesh: Any, objective: Objective, X: Named, settings: dict[str, Any], **rows: Any) -> tuple[Any, ...]:
    """X, and the arguments in `rows`, which have an entry for each row. Across processes those are joined."""
    if mesh is None:
        return _on_accelerator(objective, X), *rows.values()
    mesh, (matrix, names) = row_mesh(mesh.devices.ravel()), X
    with in_float64():
        if processes.spans_processes(mesh):
            return _across_processes(mesh, objective, X, settings, rows)
        if objective.kernel is not None:
            return Named(fetch(matrix), names), *rows.values()
        return _shard(matrix, names, {jax.process_index(): len(matrix)}, mesh), *rows.values()


def _on_accelerator(objective: Objective, X: Named) -> Named:
    """Keep a JAX array on the accelerator, except for a kernel, whose result keeps the rows on the host."""
    matrix, names = X
    if (
        objective.kernel is not None
        or not (isinstance(matrix, jax.Array) and hardware.on_accelerator())
        or is_transformed()
    ):
        return X
    if any(map(is_latent, terms_of(objective.penalty))):  # whose columns are copied on the host
        return X
    with in_float64():
        return _shard(matrix, names, {jax.process_index(): len(matrix)}, row_mesh([hardware.device()]))


def _across_processes(
    mesh: Mesh, objective: Objective, X: Named, settings: dict[str, Any], rows: dict[str, Any]
) -> tuple[Any, ...]:
    matrix, names = X
    counts, types = zip(*processes.from_each(lambda: (len(matrix), matrix.dtype)), strict=True)
    is_global = processes.is_global(matrix)
    columns = {
        "the number of columns of X": matrix.shape[1],
        "the columns of X and their levels": names and tuple(names),
    }
    declared = declared_levels(only_column(rows["y"]))
    columns["the levels of y"] = repr(declared)
    processes.require_same(columns | {"the kind of X": is_global, "objective": (str(objective), objective)} | settings)
    count = None if is_global else len(matrix)
    joined = [processes.joined(value, name, count, _rows_axis(name, value)) for name, value in rows.items()]
    if any(declared):
        place = list(rows).index("y")
        joined[place] = joined[place].view(JoinedLabels)
        joined[place].declared = declared
    if objective.kernel is not None:  # which needs every row on every device
        return Named(processes.joined(matrix, "X", count), names), *joined
    if len(set(types)) > 1:
        matrix = matrix.astype(np.result_type(*types))
    return _shard(matrix, names, dict(enumerate(counts)), mesh), *joined


def _rows_axis(name: str, value: Any) -> int:
    """The axis of the rows: 1 for a `sample_weight` of shape (B, n), and otherwise 0."""
    return int(name == "sample_weight" and np.ndim(value) == 2 and np.shape(value)[1] != 1)


def for_mesh(objective: Objective, X: Named, solver: Any) -> Named:
    if isinstance(solver, Direct):
        raise ValueError("mesh= cannot use Direct, which factorizes all of X on one host; use solver=None")
    if any(map(is_latent, terms_of(objective.penalty))):
        raise ValueError(
            "mesh= cannot copy columns for latent groups; copy them in X, and use groups that do not overlap"
        )
    matrix = to_dense(X.matrix) if factors_of(X.names) else X.matrix
    if sparse.issparse(matrix) or isinstance(matrix, matrix_free.Operator):
        raise ValueError("mesh= needs a dense X; fit this one without a mesh, or make it dense")
    return Named(matrix, X.names)


def _shard(matrix: Matrix, names: Names, counts: dict[int, int], mesh: Mesh) -> Named:
    if not (any(counts.values()) and matrix.shape[1]):
        raise ValueError(f"X needs at least two rows and one feature, but has shape {matrix.shape}")
    is_spread = hardware.mesh_of(matrix) is not None
    if is_spread and not len(matrix) % mesh.size:
        table = ShardedTable.of_whole(matrix, mesh)
    elif processes.is_global(matrix):
        raise ValueError(f"the {len(matrix)} rows of a global X do not divide by {mesh.size}; pass each process's own")
    else:
        table = ShardedTable.of_parts(np.asarray(matrix) if is_spread else matrix, counts, mesh)
    table.check_finite(names)
    return Named(table, names)
