"""How arrays are stored: their shape, their padding, their tiles, and whether they are sparse."""

from typing import NamedTuple

import numpy as np

from jaxlearn.numerics import hardware

GRAM_ROWS = 256  # the fewest that are added to a Gram matrix at a time
SPARSE_TILE = 2048
CELLS = 1 << 25  # the most numbers in one of the engine's arrays, on a machine with `hardware.CPU_BYTES` of memory
WIDE_PATH_CELLS = 1 << 23  # of a path's coefficients: beyond these 64 MB, their zeros are worth leaving out
CACHE_CELLS = 500_000  # that a CPU passes over in the time that it takes to wake its threads
SPARE_CELLS = 1 << 16  # of padding, which a product passes over in about the time that launching it takes
LEAST_COLUMNS = 12
ROW_CELLS = 32  # that a row's loss, or a column's prox, costs as much as


class Shape(NamedTuple):
    """The shape of a design. `entries` is the number that a sparse design stores, and None for a dense one."""

    rows: int
    features: int
    outputs: int = 1
    entries: int | None = None

    @property
    def size(self) -> int:
        return self.features * self.outputs

    @property
    def cells(self) -> int:
        return self.rows * self.features if self.entries is None else self.entries


def max_cells() -> int:
    return hardware.memory_factor() * CELLS


def is_wide_path(n_lams: int, size: int) -> bool:
    """Whether a path keeps only the coefficients that it uses. One fit is whole in the solver anyway."""
    return n_lams > 1 and n_lams * size > WIDE_PATH_CELLS


def stays_sparse(shape: tuple[int, ...], entries: int) -> bool:
    """Whether a sparse X is kept sparse. It is not if a dense copy is smaller, or too small to matter."""
    return shape[0] * shape[1] > max(3 * entries, 1 << 16)


def operator_entries(rows: int, columns: int) -> int:
    """A product with a matrix-free X is taken to cost what a fast transform does, or this many sparse entries."""
    return 16 * (rows + columns)


def is_mostly_zeros(shape: tuple[int, ...], entries: int) -> bool:
    """Whether a dense array would be much faster as a sparse one."""
    return stays_sparse(shape, 10 * entries)


def encodes_sparsely(shape: tuple[int, ...], entries: int) -> bool:
    """Whether a frame with factors becomes a sparse matrix."""
    is_large = shape[0] * shape[1] > max_cells() and stays_sparse(shape, entries)
    return is_large or is_mostly_zeros(shape, entries)


def copies_training_data(cells: int) -> bool:
    """Whether a result keeps its own copy of an array that it was fitted to."""
    return 32 * cells <= max_cells()


def bucket(size: int, least_step: int = 16) -> int:
    """Rounded up by at most a sixteenth, or to a multiple of `least_step`, so that nearby sizes share their code."""
    step = max(1 << max(size.bit_length() - 5, 0), least_step)
    return -(-size // step) * step


def power_of_two(size: int) -> int:
    """The least one that is no less than the size."""
    return 1 << max(size - 1, 0).bit_length()


def _cheap_step(cells_each: int) -> int:
    """How many lines of padding cost next to nothing, if each adds this many cells."""
    return power_of_two(SPARE_CELLS // cells_each + 1) // 2


def padded_shape(rows: int, columns: int, outputs: int = 1, is_sparse: bool = False) -> tuple[int, int]:
    """A table's shape after padding: to powers of two where that is cheap, and otherwise as near to them as is.

    A Newton step grows as the cube of the coefficients. So beyond 64 of them, columns also stop halfway to a power.
    """
    least_height = 128 if columns <= 16 else 32  # so few cells take no time beside the launches
    height, width = max(power_of_two(rows), least_height), power_of_two(columns)
    row_step = min(height, _cheap_step(outputs * (ROW_CELLS + (0 if is_sparse else width))))
    column_step = min(
        width if width * outputs <= 64 else width // 4, _cheap_step(outputs * (ROW_CELLS if is_sparse else height))
    )
    padded_columns = LEAST_COLUMNS if columns <= LEAST_COLUMNS else bucket(columns, max(column_step, 4))
    return bucket(rows, max(row_step, 16)), padded_columns


def padded_rows(rows: int) -> int:
    """The rows of a kernel's table after padding."""
    return bucket(rows, max(min(power_of_two(rows), _cheap_step(power_of_two(rows))), 64))


def padded_chunks(count: int) -> int:
    """The chunks of a sparse matrix after padding, which make a whole number of tiles."""
    return bucket(count + 1, max(min(power_of_two(count + 1), 2 * SPARSE_TILE), 256))


def chunk_width(lengths: np.ndarray) -> int:
    """The entries per chunk, for lines of these lengths. Scattering a chunk's total costs as much as four entries."""
    return min((2, 4, 8), key=lambda width: int((-(-lengths // width)).sum()) * (width + 4))


def sparse_tile(chunks: int) -> int:
    """The chunks that a sparse product takes at a time. A CPU keeps their terms in its cache."""
    return chunks if hardware.on_accelerator() or chunks % SPARSE_TILE else SPARSE_TILE


def fits_in_cache(cells: int) -> bool:
    """Whether a pass over an array of this size is too short to share among a CPU's threads."""
    return cells <= CACHE_CELLS


def lines_at_once(length: int) -> int:
    """How many rows or columns of this length to work on at a time. A CPU keeps them in its cache."""
    return max((max_cells() if hardware.on_accelerator() else CELLS >> 9) // length, 8)


def tile_height(width: int, columns: int) -> int:
    """How many rows of this many columns a kernel takes at a time, if it makes `width` numbers for each."""
    cells = max_cells() // (4 if hardware.on_accelerator() else 64)
    return max(min(max(cells // max(width, 1), 64), max_cells() // max(8 * columns, 1)), 1)
