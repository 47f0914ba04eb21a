"""A kernel's matrix and its products, computed a tile at a time."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn.hardware import on_accelerator
from jaxlearn.lanes import side_by_side
from jaxlearn.linalg import product
from jaxlearn.programs import compiled, fetch
from jaxlearn.trees import Array, namespace

SIDE = 512  # of a tile, which then stays in a cache
ACCELERATED_SIDE = 2048  # each tile is a call from the host
COMPILED_CELLS = 1 << 20  # a smaller matrix is done in NumPy before a program would have compiled


def _side(compiles: bool) -> int:
    return ACCELERATED_SIDE if compiles and on_accelerator() else SIDE


def padded(rows: np.ndarray, count: int | None = None) -> np.ndarray:
    """With the last row repeated, up to `count` or to one of a few sizes."""
    count = count or (64 if len(rows) <= 64 else SIDE)
    return rows if len(rows) >= count else rows[np.minimum(np.arange(count), len(rows) - 1)]


def matrix(kernel: Any, X: Array, Z: Array) -> Array:
    if namespace(kernel, X, Z) is jnp:
        return kernel._block(jnp.asarray(X), jnp.asarray(Z))
    whole, compiles, is_square = np.empty((X.shape[0], Z.shape[0])), _compiles(X, Z), X is Z and kernel.definite
    downs, acrosses, side = _cut(X, compiles), _cut(Z, compiles), _side(compiles)

    def fill(i: int) -> None:
        for j in range(i if is_square else 0, len(acrosses)):
            place = whole[i * side : (i + 1) * side, j * side : (j + 1) * side]
            tile = fetch(_tile(kernel, downs[i], acrosses[j])) if compiles else kernel._block(downs[i], acrosses[j])
            place[:] = tile[: place.shape[0], : place.shape[1]]
            if is_square and j > i:
                whole[j * side : (j + 1) * side, i * side : (i + 1) * side] = place.T

    side_by_side(fill, len(downs))
    return whole


def times(kernel: Any, coef: Array, Z: Array, X: Array) -> Array:
    """sum_j coef_j k(z_j, x) for each lane and each row x of X. On the host, rows that no lane uses cost nothing."""
    if namespace(kernel, coef, Z, X) is jnp:
        return _traced_times(kernel, *map(jnp.asarray, (coef, Z, X)))
    lanes = coef.reshape(-1, coef.shape[-1])
    live, used = np.flatnonzero(lanes.any(axis=1)), np.flatnonzero(lanes.any(axis=0))
    image = np.zeros((len(lanes), X.shape[0]))
    if len(used) and X.shape[0]:
        image[live] = _host_times(kernel, lanes[np.ix_(live, used)], Z[used], X)
    return image.reshape(*coef.shape[:-1], X.shape[0])


def _host_times(kernel: Any, coef: np.ndarray, Z: Array, X: Array) -> np.ndarray:
    count, compiles = len(coef), _compiles(X, Z)
    side = _side(compiles)
    if compiles:  # to a few shapes
        coef = np.pad(coef, ((0, 4 ** -(-(count - 1).bit_length() // 2) - count), (0, -coef.shape[1] % side)))
    downs, acrosses = _cut(Z, compiles), _cut(X, compiles)
    parts = np.split(coef, range(side, coef.shape[1], side), axis=1)

    def strip(j: int) -> np.ndarray:
        total = np.zeros((len(coef), acrosses[j].shape[0]))
        for part, down in zip(parts, downs, strict=True):
            total = add(kernel, total, part, down, acrosses[j])
        return total

    add = _compiled_add_tile if compiles else _add_tile
    images = side_by_side(strip, len(acrosses))
    return np.concatenate(images, axis=1)[:count, : X.shape[0]]


def _traced_times(kernel: Any, coef: Array, Z: Array, X: Array) -> Array:
    side = max(min(_side(True), len(X)), 1)
    strips = jnp.pad(X, ((0, -len(X) % side), (0, 0))).reshape(-1, side, X.shape[1])
    images = jax.lax.map(jax.checkpoint(lambda strip: product(coef, kernel._block(strip, Z), 1)), strips)
    return jnp.moveaxis(images, 0, -2).reshape(*coef.shape[:-1], -1)[..., : len(X)]


def _compiles(X: Array, Z: Array) -> bool:
    return X.shape[0] * Z.shape[0] > COMPILED_CELLS and not (sparse.issparse(X) or sparse.issparse(Z))


def _cut(rows: Array, to_full_tiles: bool) -> list[Array]:
    rows = rows.tocsr() if sparse.issparse(rows) else rows
    side = _side(to_full_tiles)
    parts = [rows[first : first + side] for first in range(0, rows.shape[0], side)]
    return [padded(part, side) for part in parts] if to_full_tiles else parts


@compiled
def _tile(kernel: Any, X: Array, Z: Array) -> Array:
    return kernel._block(X, Z)


def _add_tile(kernel: Any, total: Array, coef: Array, Z: Array, X: Array) -> Array:
    return total + product(coef, kernel._block(Z, X))


_compiled_add_tile = compiled(_add_tile)


def diagonal(kernel: Any, X: Array) -> Array:
    if namespace(kernel, X) is jnp:
        return jax.vmap(lambda x: kernel._block(x[None], x[None])[0, 0])(X)
    parts = (X[first : first + 64] for first in range(0, X.shape[0], 64))
    return np.concatenate([kernel._block(part, part).diagonal() for part in parts])
