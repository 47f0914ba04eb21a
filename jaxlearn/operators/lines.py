"""Reading a few rows or columns of a sparse matrix, at the cost of their own entries."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Indices
from jaxlearn.numerics.lanes import Carry, max_over_lanes

if TYPE_CHECKING:
    from jaxlearn.operators.sparse import Chunks


class LineIndex(NamedTuple):
    """The chunks of line i are order[starts[i] : starts[i + 1]]."""

    order: Indices
    starts: Indices

    @classmethod
    def of(cls, chunks: "Chunks", size: int) -> "LineIndex":
        lines = jnp.where((chunks.values != 0).any(axis=0), chunks.lines, size)
        ends = jnp.zeros(size + 1, jnp.int32).at[lines + 1].add(1, mode="drop")
        return cls(jnp.argsort(lines).astype(jnp.int32), ends.cumsum(dtype=jnp.int32))

    def fold(
        self, chunks: "Chunks", lines: Indices, visit: Callable[[Carry, Array, Array], Carry], carry: Carry
    ) -> Carry:
        """visit(carry, places, values) for each line's first chunk, then its second, and so on, with zeros after its
        last. The two arrays have the axes (width, lines)."""
        first, stop = self.starts[lines], self.starts[lines + 1]

        def of_rank(rank: Count, carry: Carry) -> Carry:
            chunk = self.order.at[first + rank].get(mode="clip")
            return visit(carry, chunks.places[:, chunk], jnp.where(first + rank < stop, chunks.values[:, chunk], 0))

        return jax.lax.fori_loop(jnp.int32(0), max_over_lanes((stop - first).max()), of_rank, carry)
