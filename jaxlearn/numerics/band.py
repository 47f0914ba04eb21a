"""Symmetric positive definite matrices whose entries lie near the diagonal."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import epsilon


class Band(NamedTuple):
    """The factors L diag(pivots) L', where row i of `below` holds the entries of L under its i-th diagonal one."""

    below: Float[Array, "size width"]
    pivots: Vector

    @classmethod
    def of(cls, times: Callable[[Vector], Vector], diagonal: Vector, width: int) -> "Band":
        """Factorize a diagonal plus a matrix known by its products. One product reads all columns of disjoint bands."""
        places, period = np.arange(len(diagonal)), 2 * width + 1
        images = jax.vmap(times)(jnp.asarray(places % period == np.arange(period)[:, None], diagonal.dtype))
        columns = places[:, None] + np.arange(width + 1)
        rows = (images[columns % period, places[:, None]] * (columns < len(places))).at[:, 0].add(diagonal)

        def eliminate(taken: tuple[Array, ...], row: Array) -> tuple[tuple[Array, ...], Array]:
            """`taken[k]` is what eliminating the earlier rows subtracts from the row k places after this one."""
            left = row - taken[0]
            pivot = jnp.maximum(left[0], epsilon(row) * row[0])
            later = (*taken[1:], jnp.zeros_like(row))
            updates = (jnp.pad(left[k:] * (left[k] / pivot), (0, k)) for k in range(1, width + 1))
            return tuple(map(jnp.add, later, updates)), jnp.append(pivot, left[1:] / pivot)

        factors = jax.lax.scan(eliminate, (jnp.zeros_like(rows[0]),) * width, rows)[1]
        return cls(factors[:, 1:], factors[:, 0])

    def solve(self, rhs: Vector) -> Vector:
        def forward(taken: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            below, given = row
            entry = given - taken[0]
            return jnp.pad(taken[1:], (0, 1)) + below * entry, entry

        def backward(later: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            below, given = row
            entry = given - sum(below * later)
            return jnp.append(entry, later[:-1]), entry

        start = jnp.zeros_like(self.below[0])
        halfway = jax.lax.scan(forward, start, (self.below, rhs))[1] / self.pivots
        return jax.lax.scan(backward, start, (self.below, halfway), reverse=True)[1]
