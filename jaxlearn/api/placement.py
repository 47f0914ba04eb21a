"""Putting X on a mesh, or on the accelerator, before anything else reads it."""

import collections
import dataclasses

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from jaxlearn.api import processes
from jaxlearn.api.options import holds_weightings
from jaxlearn.engine.request import Arguments
from jaxlearn.frames import JoinedLabels, declared_levels, factors_of, only_column
from jaxlearn.numerics import hardware
from jaxlearn.numerics.programs import fetch, in_float64
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.operators.sharded import ShardedTable, row_mesh
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.sums import terms_of
from jaxlearn.solvers import Direct
from jaxlearn.tables import Named, is_sparse, to_dense

OF_ROWS = "y", "sample_weight", "offset", "groups"
SETTINGS = "lams", "n_lams", "lam_min_ratio", "standardize", "relax", "solver", "init", "tol", "max_iter"


def check_mesh(mesh: Mesh | None, traced: bool) -> None:
    if mesh is None:
        return
    if not isinstance(mesh, Mesh) or mesh.empty:
        raise TypeError(f"mesh must be a jax.sharding.Mesh of devices, as from jax.make_mesh, but got {mesh!r}")
    if traced:
        raise ValueError("mesh= cannot be traced; under jit, vmap or grad, pass an X that is sharded by rows instead")
    owners = {device.process_index for device in mesh.devices.flat}
    if owners != {jax.process_index()} and len(owners) < jax.process_count():
        raise ValueError("mesh must have devices of every process, or of this one alone")
    counts = list(collections.Counter(device.process_index for device in jax.devices()).values())
    if len(owners) > 1 and len(set(counts)) > 1:
        raise ValueError(f"every process must have equally many devices, but they have {counts}")


def place(arguments: Arguments) -> Arguments:
    """With X on its devices. Across processes, the other arguments that have an entry for each row are joined."""
    objective, X = arguments.objective, arguments.table
    if arguments.mesh is None:
        return dataclasses.replace(arguments, X=_on_accelerator(objective, X))
    mesh = row_mesh(arguments.mesh.devices.ravel())
    with in_float64():
        if processes.spans_processes(mesh):
            return _across_processes(mesh, X, arguments)
        if objective.kernel is not None:
            return dataclasses.replace(arguments, X=X._replace(matrix=fetch(X.matrix)))
        return dataclasses.replace(arguments, X=_shard(X, {jax.process_index(): len(X.matrix)}, mesh))


def with_automatic_sharding(X: jax.Array, traced: bool) -> jax.Array:
    """The engine leaves the sharding of its arrays to XLA, which the explicit axes of `jax.make_mesh` forbid."""
    if not any(jax.typeof(X).sharding.spec):
        return X
    if traced:
        raise ValueError(
            "under jit, vmap or grad, X must be sharded on automatic axes, such as those of "
            "jax.sharding.Mesh(devices, names); those of jax.make_mesh are explicit"
        )
    assert isinstance(X.sharding, NamedSharding)
    mesh = X.sharding.mesh
    return jax.device_put(X, NamedSharding(Mesh(mesh.devices, mesh.axis_names), X.sharding.spec))


def _on_accelerator(objective: Objective, X: Named) -> Named:
    """A JAX array stays on the accelerator, unless the host needs it: for a kernel's rows, or for latent groups."""
    needs_host = objective.kernel is not None or any(map(is_latent, terms_of(objective.penalty)))
    if needs_host or not (isinstance(X.matrix, jax.Array) and hardware.on_accelerator()):
        return X
    with in_float64():
        return _shard(X, {jax.process_index(): len(X.matrix)}, row_mesh([hardware.device()]))


def _across_processes(mesh: Mesh, X: Named, arguments: Arguments) -> Arguments:
    objective, matrix, names = arguments.objective, X.matrix, X.names
    counts, types = zip(*processes.from_each(lambda: (len(matrix), matrix.dtype)), strict=True)
    is_global, declared = processes.is_global(matrix), declared_levels(only_column(arguments.y))
    shared = {
        "the number of columns of X": matrix.shape[1],
        "the columns of X and their levels": names and tuple(names),
        "the levels of y": repr(declared),
        "the kind of X": is_global,
        "objective": (str(objective), objective),
    }
    processes.require_same(shared | {name: getattr(arguments, name) for name in SETTINGS})

    count, rows = None if is_global else len(matrix), {name: getattr(arguments, name) for name in OF_ROWS}
    axes = {"sample_weight": int(holds_weightings(arguments.sample_weight))}
    joined = {name: processes.joined(value, name, count, axes.get(name, 0)) for name, value in rows.items()}
    if any(declared):
        joined["y"] = joined["y"].view(JoinedLabels)
        joined["y"].declared = declared
    if objective.kernel is not None:  # which needs every row on every device
        return dataclasses.replace(arguments, X=Named(processes.joined(matrix, "X", count), names), **joined)
    if len(set(types)) > 1:
        matrix = matrix.astype(np.result_type(*types))
    return dataclasses.replace(arguments, X=_shard(Named(matrix, names), dict(enumerate(counts)), mesh), **joined)


def for_mesh(objective: Objective, X: Named, solver: object) -> Named:
    if isinstance(solver, Direct):
        raise ValueError("mesh= cannot use Direct, which factorizes all of X on one host; use solver=None")
    if any(map(is_latent, terms_of(objective.penalty))):
        raise ValueError(
            "mesh= cannot copy columns for latent groups; copy them in X, and use groups that do not overlap"
        )
    matrix = to_dense(X.matrix) if factors_of(X.names) else X.matrix
    if is_sparse(matrix) or isinstance(matrix, matrix_free.Operator):
        raise ValueError("mesh= needs a dense X; fit this one without a mesh, or make it dense")
    return Named(matrix, X.names)


def _shard(X: Named, counts: dict[int, int], mesh: Mesh) -> Named:
    matrix, names = X.matrix, X.names
    if not (any(counts.values()) and matrix.shape[1]):
        raise ValueError(f"X needs at least one row and one feature, but has shape {matrix.shape}")
    is_spread = hardware.mesh_of(matrix) is not None
    if isinstance(matrix, jax.Array) and is_spread and not len(matrix) % mesh.size:
        table = ShardedTable.of_whole(matrix, mesh)
    elif processes.is_global(matrix):
        raise ValueError(f"the {len(matrix)} rows of a global X do not divide by {mesh.size}; pass each process's own")
    else:
        table = ShardedTable.of_parts(np.asarray(matrix) if is_spread else matrix, counts, mesh)
    table.check_finite(names)
    return Named(table, names)
