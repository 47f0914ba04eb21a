"""A sparse design, centred implicitly.

Summing entries one by one into their places is slow in XLA. So each column is cut into chunks of a few entries, which
are summed side by side, and only the chunks' totals are scattered. A second copy does the same for the rows.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.custom_derivatives import SymbolicZero
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Count, Indices, Mask, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.lanes import max_over_lanes
from jaxlearn.numerics.linalg import contract, epsilon, inner
from jaxlearn.numerics.passes import counted
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import Carry, Module, PyTree, replace
from jaxlearn.operators.base import Design, Visit, or_one, root_mean_square
from jaxlearn.tables import is_sparse

Entries = Float[Array, "width chunks"]


def _at(vector: Array, indices: Array) -> Array:
    return vector.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Chunks(NamedTuple):
    """The lines of a matrix: its columns, or its rows. Padding is entries of zero.

    Attributes:
        count: if it is set, only this many chunks have entries, and a product stops after them.
    """

    values: Entries
    places: Int[Array, "width chunks"]  # within the line
    lines: Int[Array, " chunks"]
    count: Count | None = None  # type: ignore[assignment]

    @classmethod
    def of(cls, matrix: "scipy.sparse.csc_array | scipy.sparse.csr_array") -> "Chunks":
        lengths = np.diff(matrix.indptr)
        width = storage.chunk_width(lengths)
        counts = -(-lengths // width)
        total = storage.padded_chunks(int(counts.sum()))
        slots = np.arange(matrix.nnz) + np.repeat(width * (counts.cumsum() - counts) - matrix.indptr[:-1], lengths)
        values, places = np.zeros(total * width), np.zeros(total * width, np.int32)
        values[slots], places[slots] = matrix.data, matrix.indices
        lines = np.pad(np.arange(len(counts), dtype=np.int32).repeat(counts), (0, total - counts.sum()))
        in_numpy: Any = values.reshape(total, width).T, places.reshape(total, width).T, lines
        return cls(*in_numpy)

    def on_device(self) -> "Chunks":
        return jax.tree.map(jnp.asarray, self)

    def sums(self, terms: Entries, count: int) -> Array:
        """The sum of each line's terms."""
        return jnp.zeros(count, terms.dtype).at[self.lines].add(sum(terms), mode="promise_in_bounds")

    def times(self, vector: Array, size: int, dtype: DTypeLike | None = None) -> Array:
        """Each of `size` lines' inner product with the vector, by default in the entries' own type."""
        return _product(self, vector.astype(dtype or self.values.dtype), size)

    def only(self, kept: Array) -> "Chunks":
        """With the other entries zero, and the chunks that have any left moved to the front."""
        values = jnp.where(kept, self.values, 0)
        is_used = (values != 0).any(axis=0)
        order, count = jnp.flatnonzero(is_used, size=len(is_used)), is_used.sum()
        values, places = (array.at[:, order].get(mode="promise_in_bounds") for array in (values, self.places))
        return Chunks(values * (jnp.arange(len(order)) < count), places, _at(self.lines, order), count)


class LineIndex(NamedTuple):
    """The chunks of line i are order[starts[i] : starts[i + 1]]."""

    order: Indices
    starts: Indices

    @classmethod
    def of(cls, chunks: Chunks, size: int) -> "LineIndex":
        lines = jnp.where((chunks.values != 0).any(axis=0), chunks.lines, size)
        ends = jnp.zeros(size + 1, jnp.int32).at[lines + 1].add(1, mode="drop")
        return cls(jnp.argsort(lines).astype(jnp.int32), ends.cumsum(dtype=jnp.int32))

    def fold(
        self, chunks: Chunks, lines: Indices, visit: Callable[[Carry, Array, Array], Carry], carry: Carry
    ) -> Carry:
        """visit(carry, places, values) for each line's first chunk, then its second, and so on, with zeros after its
        last. The two arrays have the axes (width, lines)."""
        first, stop = self.starts[lines], self.starts[lines + 1]

        def of_rank(rank: Count, carry: Carry) -> Carry:
            chunk = self.order.at[first + rank].get(mode="clip")
            return visit(carry, chunks.places[:, chunk], jnp.where(first + rank < stop, chunks.values[:, chunk], 0))

        return jax.lax.fori_loop(jnp.int32(0), max_over_lanes((stop - first).max()), of_rank, carry)


def _plain_product(chunks: Chunks, vectors: Array, size: int) -> Array:
    """Each line's inner product with the vectors, whose lanes are their last axes."""
    vectors = jax.lax.optimization_barrier(vectors)  # or XLA would compute them again for each entry
    tile, lanes = storage.sparse_tile(len(chunks.lines)), tuple(range(2, vectors.ndim + 1))

    def add_tile(index: Count, totals: Array) -> Array:
        values, places, lines = (
            jax.lax.dynamic_slice_in_dim(array, index * tile, tile, -1, allow_negative_indices=False)
            for array in (chunks.values, chunks.places, chunks.lines)
        )
        values = jnp.expand_dims(values.astype(vectors.dtype), lanes)
        # Written out, the sum over a chunk is one vectorized loop.
        sums = sum(entries * _at(vectors, where) for entries, where in zip(values, places, strict=True))
        return totals.at[lines].add(sums, mode="promise_in_bounds", wrap_negative_indices=False)

    tiles = len(chunks.lines) // tile if chunks.count is None else -(-chunks.count // tile)
    return jax.lax.fori_loop(0, tiles, add_tile, jnp.zeros((size, *vectors.shape[1:]), vectors.dtype))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _product(chunks: Chunks, vectors: Array, size: int) -> Array:
    """`_plain_product`, with a `vmap` rule that puts the lanes last, so that one gather serves them all."""

    @jax.custom_batching.custom_vmap
    def product(chunks: Chunks, vectors: Array) -> Array:
        return _plain_product(chunks, vectors, size)

    @product.def_vmap
    def _(count: int, batched: list[PyTree], chunks: Chunks, vectors: Array) -> tuple[Array, bool]:
        if not any(batched[0]):
            return jnp.moveaxis(product(chunks, jnp.moveaxis(vectors, 0, -1)), -1, 0), True
        axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
        return jax.vmap(functools.partial(_plain_product, size=size), axes)(chunks, vectors), True

    return product(chunks, vectors)


@functools.partial(_product.defjvp, symbolic_zeros=True)
def _(size: int, primals: tuple[Chunks, Array], tangents: tuple[Chunks, Array]) -> tuple[Array, Array]:
    (chunks, vectors), (moved, change) = primals, tangents
    pairs = (chunks.values, change), (moved.values, vectors)
    terms = [
        _plain_product(chunks._replace(values=values), factor, size)
        for values, factor in pairs
        if not isinstance(values, SymbolicZero) and not isinstance(factor, SymbolicZero)
    ]
    return _product(chunks, vectors, size), functools.reduce(jnp.add, terms)


def stays_sparse(X: "scipy.sparse.sparray") -> bool:
    return storage.stays_sparse(X.shape, X.nnz)


class SparseMatrix(Module):
    """X as JAX can take it, with no entry stored twice."""

    by_column: Chunks
    by_row: Chunks
    shape: tuple[int, int] = eqx.field(static=True)

    @classmethod
    def of_scipy(cls, X: "scipy.sparse.csc_array", shape: tuple[int, int]) -> "SparseMatrix":
        """X, padded with empty rows and columns up to `shape`."""
        # Put the densest columns first. A working set's entries then tend to lie in the same few chunks of each row.
        order = np.argsort(-np.diff(X.indptr), kind="stable").astype(np.int32)
        by_row: Any = Chunks.of(X[:, order].tocsr())
        return cls(Chunks.of(X), by_row._replace(places=order[by_row.places]), shape)

    @classmethod
    def for_program(cls, X: Any) -> Any:
        """A SciPy matrix becomes one of these or, if it is small, an array. Any other X stays as it is."""
        if not is_sparse(X):
            return X
        return cls.of_scipy(scipy.sparse.csc_array(X), X.shape) if stays_sparse(X) else X.toarray()

    @classmethod
    def of_bcoo(cls, X: Any) -> "SparseMatrix":
        """From a JAX sparse matrix. Its indices may be traced, so each entry is a chunk of its own."""
        X = (X.to_bcoo() if hasattr(X, "indptr") else X).update_layout(n_batch=0, n_dense=0)
        X = X if X.unique_indices else X.sum_duplicates(nse=X.nse)
        inside = (X.indices < np.array(X.shape)).all(axis=1)  # the others are padding
        values, (rows, columns) = jnp.where(inside, X.data * 1.0, 0), jnp.where(inside, X.indices.T, 0)
        return cls(Chunks(values[None], rows[None], columns), Chunks(values[None], columns[None], rows), X.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.by_column.values.dtype

    def times(self, x: Array) -> Array:
        """X x, for each vector along the last axis."""
        return jnp.vectorize(lambda x: self.by_row.times(x, self.shape[0]), signature="(p)->(n)")(x)

    def rows(self, indices: Indices) -> Array:
        """These rows, as a dense array. An index beyond the last gives zeros."""
        chunks, count = self.by_row, len(indices)
        slots = jnp.full(self.shape[0], count, jnp.int32)
        slots = slots.at[indices].set(jnp.arange(count, dtype=jnp.int32), mode="drop")
        dense = jnp.zeros((count, self.shape[1]), self.dtype)
        dense = dense.at[_at(slots, chunks.lines), chunks.places].add(chunks.values, mode="drop")
        return dense.at[slots.at[indices].get(mode="fill", fill_value=count)].get(mode="fill", fill_value=0)

    def to_scipy(self) -> "scipy.sparse.csr_array":
        chunks = self.by_column
        values, rows, columns = map(np.ravel, np.broadcast_arrays(chunks.values, chunks.places, chunks.lines))
        return scipy.sparse.csr_array((values[values != 0], (rows[values != 0], columns[values != 0])), self.shape)

    def toarray(self) -> Array:
        chunks = self.by_column
        return jnp.zeros(self.shape, self.dtype).at[chunks.places, chunks.lines].add(chunks.values)

    def map(self, fn: Callable[[Entries, Array, Array], Entries]) -> "SparseMatrix":
        """With fn(value, row, column) in place of each value."""
        by_column, by_row = self.by_column, self.by_row
        by_column = by_column._replace(values=fn(by_column.values, by_column.places, by_column.lines))
        by_row = by_row._replace(values=fn(by_row.values, by_row.lines, by_row.places))
        return SparseMatrix(by_column, by_row, self.shape)

    def take(self, indices: Indices, needed: Mask, size: int) -> "SparseMatrix":
        """These columns, out of `size`, with zeros in those not needed. Products skip the entries that are left out."""
        new_places = jnp.where(needed, jnp.arange(len(indices), dtype=jnp.int32), -1)
        places = jnp.full(size, -1, jnp.int32).at[indices].set(new_places)
        lines, row_places = _at(places, self.by_column.lines), _at(places, self.by_row.places)
        by_column = self.by_column._replace(lines=jnp.maximum(lines, 0)).only(lines >= 0)
        by_row = self.by_row._replace(places=jnp.maximum(row_places, 0)).only(row_places >= 0)
        return SparseMatrix(by_column, by_row, (self.shape[0], len(indices)))

    def astype(self, dtype: DTypeLike) -> "SparseMatrix":
        return self.map(lambda values, rows, columns: values.astype(dtype))


class Sparse(Design):
    """(matrix - shift) * scale. The column of ones is stored as an empty column with a shift of -1."""

    matrix: SparseMatrix
    shift: Vector
    product_type: np.dtype | None = eqx.field(static=True, default=None)  # if not that of the matrix
    row_index: LineIndex | None = None
    column_index: LineIndex | None = None

    @classmethod
    def of(cls, X: SparseMatrix, weights: Weights, intercept: bool, centre: bool) -> tuple["Sparse", Vector]:
        """The design of X, and each column's standard deviation. Rows without a weight lose their entries."""
        size, chunks = X.shape[1] + intercept, X.by_column
        shares = jnp.where(chunks.values != 0, _at(weights, chunks.places), 0)
        # Centring a nearly constant column implicitly would cancel. So subtract one row's value from each full column.
        is_full = chunks.sums((shares > 0).astype(jnp.int32), size) == (weights > 0).sum()
        row = is_full * chunks.sums(jnp.where(chunks.places == jnp.argmax(weights), chunks.values, 0), size)
        shifted = jnp.where(shares > 0, chunks.values - _at(row, chunks.lines), 0)
        rest, peak = chunks.sums(shares * shifted, size), jnp.zeros_like(row).at[chunks.lines].max(abs(shifted).max(0))
        stored = chunks.sums(shares * ((shifted - _at(rest, chunks.lines)) / _at(peak, chunks.lines)) ** 2, size)
        absent = ~is_full * jnp.maximum(1 - chunks.sums(shares, size), 0) * (rest / peak) ** 2
        deviation = root_mean_square(stored + absent, peak)
        scale = or_one(deviation if centre else jnp.hypot(deviation, row + rest))

        def entry(values: Entries, rows: Array, columns: Array) -> Entries:
            kept = (values != 0) & (_at(weights, rows) > 0)
            return jnp.where(kept, (values - centre * _at(row, columns)) / _at(scale, columns), 0)

        shift = centre * rest / scale - (jnp.arange(size) == X.shape[1])
        return cls(centre * (row + rest), scale, X.map(entry), shift), deviation

    @property
    def shape(self) -> Shape:
        return Shape(self.matrix.shape[0], self.size, entries=self.matrix.by_column.values.size)

    def mv(self, x: Vector) -> Predictions:
        x = (x * self.scale).astype(self.product_type or self.matrix.dtype)
        image = self.matrix.by_row.times(x, self.shape.rows, x.dtype)
        return counted(image - contract(x, self.shift.astype(x.dtype), 0, 0))

    def rmv(self, r: Predictions) -> Vector:
        r = counted(r).astype(self.product_type or self.matrix.dtype)
        image = self.matrix.by_column.times(r, self.size, r.dtype)
        return (image - self.shift * contract(r, jnp.ones_like(r), 0, 0)) * self.scale

    def indexed(self) -> "Sparse":
        by_row = LineIndex.of(self.matrix.by_row, self.shape.rows)
        by_column = LineIndex.of(self.matrix.by_column, self.size)
        return replace(self, row_index=by_row, column_index=by_column)

    def mv_on_rows(self, rows: Indices, x: Vector) -> Predictions:
        assert self.row_index is not None
        x = x * self.scale

        def add(totals: Predictions, columns: Indices, values: Entries) -> Predictions:
            return totals + (values * x[columns]).sum(axis=0)

        level = jnp.full(len(rows), -inner(x, self.shift))
        return self._counted_rows(self.row_index.fold(self.matrix.by_row, rows, add, level))

    def rmv_on_rows(self, rows: Indices, r: Predictions) -> Vector:
        assert self.row_index is not None
        r = self._counted_rows(r)

        def add(totals: Vector, columns: Indices, values: Entries) -> Vector:
            return totals.at[columns].add(values * r)

        return self.row_index.fold(self.matrix.by_row, rows, add, -self.shift * r.sum()) * self.scale

    def _levels(self, added: Array, columns: Count | slice) -> Array:
        """The value of these columns where they store no entry. Adding back the mean makes it zero."""
        level = added - self.shift[columns] * self.scale[columns]
        return jnp.where(abs(level) <= 8 * epsilon(level) * abs(added), 0, level)

    def fold_column(self, index: Count, added: Scalar, visit: Visit[Carry], carry: Carry) -> Carry:
        assert self.column_index is not None
        level, scale = self._levels(added, index), self._counted_column(self.scale[index])

        def on_entries(carry: Carry, rows: Indices, values: Entries) -> Carry:
            return visit(carry, rows[:, 0], scale * values[:, 0])

        # This loop runs at most once, and updates the carry in place, where a `cond` would copy it. Its body must use
        # `turn`, or XLA would hoist it out of the loop.
        def on_all_rows(turn: Count, carry: Carry) -> Carry:
            return visit(carry, jnp.arange(self.shape.rows) + turn, jnp.full(self.shape.rows, level))

        carry = self.column_index.fold(self.matrix.by_column, index[None], on_entries, carry)
        return jax.lax.fori_loop(0, max_over_lanes((level != 0).astype(jnp.int32)), on_all_rows, carry)

    def squared_row_norms(self, added: Vector) -> Weights:
        chunks, levels = self.matrix.by_row, self._levels(added, slice(None))
        entries = chunks.values * self.scale[chunks.places]
        of_entries = chunks.sums(entries * (entries + 2 * levels[chunks.places]), self.shape.rows)
        return abs(of_entries + inner(levels, levels))

    def gram_diagonal(self, weights: Weights) -> Vector:
        chunks = self.matrix.by_column
        squares = chunks._replace(values=chunks.values * (chunks.values - 2 * _at(self.shift, chunks.lines)))
        return abs(squares.times(weights, self.size) + self.shift**2 * weights.sum()) * self.scale**2

    def take(self, indices: Indices, needed: Mask) -> "Sparse":
        mean, scale, shift = (_at(vector, indices) for vector in (self.mean, self.scale, self.shift))
        return Sparse(mean, scale, self.matrix.take(indices, needed, self.size), shift * needed)

    def in_float32(self) -> "Sparse":
        return replace(self, product_type=np.dtype(np.float32))
