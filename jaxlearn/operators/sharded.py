"""The rows of a dense X, split among the devices of a mesh.

Every device has the same number of slots for rows, and those left over get no weight. Whatever has a number for each
row is split in the same way, so XLA turns each sum over the rows into local sums and one exchange.
"""

import dataclasses
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from jaxlearn.numerics.arrays import Matrix, Numbers
from jaxlearn.numerics.factorizations import ONE_PER_DEVICE
from jaxlearn.numerics.hardware import mesh_of
from jaxlearn.numerics.lanes import lane_by_lane
from jaxlearn.numerics.linalg import product
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.storage import bucket
from jaxlearn.numerics.trees import Tree, concatenate
from jaxlearn.tables import Names, not_finite

ROWS = "rows"


def row_mesh(devices: Iterable[jax.Device]) -> Mesh:
    """A mesh of one axis, which XLA partitions automatically, with each process's devices together."""
    return Mesh(np.array(sorted(devices, key=lambda device: device.process_index)), (ROWS,))


def _split(mesh: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, ROWS))


def split_along(array: Tree, mesh: Mesh | None, axis: int) -> Tree:
    """Within a program, split this axis of the array among the mesh's devices. Without a mesh, do nothing."""
    return array if mesh is None else jax.lax.with_sharding_constraint(array, _split(mesh, axis))


def on_each_device(tree: Tree, mesh: Mesh | None) -> Tree:
    """Within a program, replicate the arrays on each of the mesh's devices. Without a mesh, do nothing."""
    return tree if mesh is None else jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))


@dataclasses.dataclass(frozen=True)
class ShardedTable:
    """X as the user gave it, on the devices. It must be built and used with x64 on.

    Attributes:
        array: a row for each slot.
        slots: the slot of each row of X, in increasing order.
    """

    array: jax.Array
    slots: np.ndarray

    @classmethod
    def of_parts(cls, local_rows: Numbers, counts: dict[int, int], mesh: Mesh) -> "ShardedTable":
        """From this process's rows, in NumPy or on one device, and the count of rows in each process."""
        owners = np.array([device.process_index for device in mesh.devices])
        size = bucket(max(-(-count // int(np.sum(owners == owner))) for owner, count in counts.items()))
        blocks, width = [], local_rows.shape[1]
        for index, device in enumerate(mesh.local_devices):
            block = local_rows[index * size : (index + 1) * size]
            if spare := size - len(block):
                block = concatenate([block, np.zeros((spare, width), local_rows.dtype)])
            blocks.append(jax.device_put(block, device))
        array = jax.make_array_from_single_device_arrays((mesh.size * size, width), _split(mesh), blocks)
        slots = [size * np.argmax(owners == owner) + np.arange(count) for owner, count in sorted(counts.items())]
        return cls(array, np.concatenate(slots))

    @classmethod
    def of_whole(cls, X: jax.Array, mesh: Mesh) -> "ShardedTable":
        """From an array on several devices, whose rows divide evenly."""
        return cls(jax.device_put(X, _split(mesh)), np.arange(len(X)))

    @classmethod
    def of_shared(cls, X: np.ndarray, mesh: Mesh) -> "ShardedTable":
        """From a table that every process has."""
        padded = np.pad(X, ((0, mesh.size * bucket(-(-len(X) // mesh.size)) - len(X)), (0, 0)))
        return cls(jax.make_array_from_callback(padded.shape, _split(mesh), padded.__getitem__), np.arange(len(X)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.slots), self.array.shape[1]

    @property
    def rows(self) -> np.ndarray:
        """The row in each slot. A spare slot repeats a real row, so that the loss is defined at its target."""
        return np.searchsorted(self.slots, np.arange(len(self.array)), "right").clip(1) - 1

    def check_finite(self, names: Names) -> None:
        bad_rows = fetch(_faults(self.array))
        if bad_rows.any():
            slot = int(bad_rows.argmax())
            values = fetch(_row(self.array, np.arange(len(bad_rows)) == slot))
            column = int(np.argmin(np.isfinite(values)))
            raise not_finite("X", float(values[column]), int(self.rows[slot]), column, names)

    def only(self, kept: np.ndarray) -> "ShardedTable":
        """With zeros in the columns that this mask leaves out."""
        return ShardedTable(_masked(self.array, kept), self.slots)

    def times(self, coef: np.ndarray) -> np.ndarray:
        """X coef for each lane, with the rows last, in every process."""
        return np.asarray(fetch(_times(self.array, coef)))[..., self.slots]


@compiled
def _faults(X: Matrix) -> Array:
    return ~jnp.isfinite(X).all(axis=1)


@compiled
def _row(X: Matrix, chosen: Array) -> Array:
    return jnp.where(chosen[:, None], X, 0).sum(axis=0)


@compiled
def _masked(X: Matrix, kept: Array) -> Matrix:
    return X * kept


@compiled
def _times(X: Matrix, coef: Array) -> Array:
    return product(coef, X.astype(coef.dtype), 1)


def beside_rows(X: object, tree: Tree, axis: int) -> Tree:
    """Arrays that have the rows on this axis, moved to where the rows of a sharded X are."""
    if (mesh := mesh_of(X)) is None:
        return tree

    def place(array: Array) -> Array:
        if mesh_of(array) is not None:
            return array
        return jax.make_array_from_callback(array.shape, _split(mesh, axis % array.ndim), array.__getitem__)

    return jax.tree.map(place, tree)


def condensed(matrix: Matrix, shards: int) -> Array:
    """A few rows with the same singular values and right vectors, from a QR factorization of each device's rows."""

    def factorize(matrix: Matrix) -> Matrix:
        with jax.named_scope(ONE_PER_DEVICE):
            return jnp.linalg.qr(matrix.reshape(shards, -1, matrix.shape[1]), mode="r").reshape(-1, matrix.shape[1])

    return jnp.linalg.qr(matrix, mode="r") if shards == 1 else lane_by_lane(factorize, matrix)
