"""The cost model. The engine's choices of a method by the size of a problem are made here.

It counts arithmetic, memory traffic and kernel launches, at rough rates for a CPU and for an accelerator. A choice
changes how long a fit takes, and never what its certificate proves.
"""

from typing import NamedTuple

from jaxlearn.numerics import hardware
from jaxlearn.numerics.storage import Shape, bucket, fits_in_cache, max_cells


class Rates(NamedTuple):
    """The seconds that each kind of operation takes."""

    flop: float  # within a matrix product in float64
    read: float  # one number from memory
    gather: float  # one entry of a sparse matrix
    loss: float  # one prediction's loss and slope
    launch: float  # the fixed cost of one iteration's kernels


CPU = Rates(flop=2e-11, read=3e-10, gather=6e-10, loss=1e-8, launch=3e-5)
ACCELERATOR = Rates(flop=1e-13, read=5e-12, gather=3e-11, loss=2e-11, launch=3e-4)  # from data sheets, not measured

COMPILE_SECONDS = 3.0  # for one more capacity of the working set
PAUSE_SECONDS = 0.5  # between two chances to draw the progress bar and to take Ctrl-C
FISTA_STEPS = 30  # that a quadratic model typically takes
ASCENT_STEPS = 100  # that a dual problem typically takes
CPU_LANES = 8  # lanes that fill a vector register. A product with 10 takes as long as one with 16.
CROWD = 8  # small weightings that one program runs in turn on a CPU
MANY_WEIGHTINGS = 100  # of a small table, which repay programs that are fitted to them
SOLVER_LANES = 10  # the lambdas in a block, under a solver that the user chose
PART_ROWS = 2048  # in a working set of a large dual problem
SPARSE_ENTRY = 3  # numbers: a value and half a number of index, once by column and once by row
ROW_COPIES = 8  # of the predictions, in each lane
HESSIAN_COPIES = 3
MODEL_LANES = 8  # a guess at a model's memory: that of this many linear fits


def rates() -> Rates:
    return ACCELERATOR if hardware.on_accelerator() else CPU


def product_seconds(shape: Shape, lanes: int = 1) -> float:
    """The time of one product with the design, for this many lambdas at once."""
    if shape.entries is not None:
        return shape.entries * lanes * shape.outputs * rates().gather
    return shape.rows * shape.features * max(rates().read, 2 * lanes * shape.outputs * rates().flop)


def gradient_seconds(shape: Shape, lanes: int = 1) -> float:
    return 2 * product_seconds(shape, lanes) + lanes * shape.rows * shape.outputs * rates().loss


def hessian_seconds(shape: Shape) -> float:
    """The time to form the Hessian. A sparse design takes two products for each column."""
    column = 2 * shape.rows * shape.features * rates().flop
    if shape.entries is not None:
        column = 2 * shape.entries * rates().gather
    return shape.outputs * (shape.outputs + 1) // 2 * shape.features * column


def step_seconds(shape: Shape, lanes: int = 1) -> float:
    """The time of one Newton step."""
    model = FISTA_STEPS * 2 * product_seconds(shape, lanes)
    if forms_hessian(shape):
        model = hessian_seconds(shape) + lanes * _cholesky_seconds(min(shape.size, 6 * FISTA_STEPS))
    return rates().launch + gradient_seconds(shape, lanes) + model


def _cholesky_seconds(size: int) -> float:
    """A factorization runs at a quarter of a product's rate, and its columns must come one after another."""
    return size**3 / 3 * 4 * rates().flop + size * rates().launch / 100


def forms_hessian(shape: Shape) -> bool:
    """Whether the Hessian is formed, which also allows exact steps, or applied as two products with the design."""
    if 3 * shape.size**2 > max_cells():
        return False
    if shape.entries is not None:
        return hessian_seconds(shape) <= FISTA_STEPS * max(2 * product_seconds(shape), 10 * rates().launch)
    # Forming it costs the square of the outputs, while products with many outputs fill the vector registers anyway.
    return factorizes(shape.size) or (shape.size <= 2 * shape.rows and shape.outputs < CPU_LANES)


def factorizes(size: int) -> bool:
    """Whether a quadratic model on which FISTA is slow may be finished by factorizations of its matrix."""
    return size <= 1024 * hardware.memory_factor() ** 0.5


def factorizes_at_once(size: int) -> bool:
    """Whether a few factorizations cost less than FISTA would."""
    return 3 * _cholesky_seconds(size) <= FISTA_STEPS * (rates().launch / 4 + size**2 * rates().read)


def is_narrow_band(bandwidth: int | None) -> bool:
    """Whether a banded matrix is factorized row by row, to precondition conjugate gradients."""
    return bandwidth is not None and bandwidth <= 16 and prefers_loops()


def prefers_band(shape: Shape) -> bool:
    """Whether conjugate gradients with a banded preconditioner cost less than a dense factorization."""
    return shape.entries is not None and _cholesky_seconds(shape.size) > 10 * (rates().launch + product_seconds(shape))


def gains_from_float32(shape: Shape) -> bool:
    """Whether forming a Hessian takes long enough for float32 to be worth its lost digits."""
    return hessian_seconds(shape) > 20 * rates().launch


def block_width(whole: Shape, part: Shape) -> int:
    """How many lambdas are solved together, on a working set of the shape `part`.

    Together they share a Hessian and each pass over X. One at a time they have closer starts, and need fewer steps.
    """
    if hardware.on_accelerator():
        return 50
    shared = product_seconds(whole) + step_seconds(part)
    lanes = CPU_LANES if forms_hessian(part) else max(CPU_LANES // part.outputs, 1)  # outputs share products too
    return lanes if shared > 20 * rates().launch else 1


def capacities(shape: Shape, size: int, n_fits: int) -> tuple[int, ...]:
    """The numbers of features that a working set may hold, each four times the last, and then all of them.

    Each takes time to compile. So the first is the likely `size`, unless a smaller one would save more than that on the
    first third of the fits.
    """
    ladder = [size << 2 * step for step in range(shape.features.bit_length()) if 2 * size << 2 * step <= shape.features]
    ladder.append(shape.features)
    while ladder[0] >= 64:
        smaller = ladder[0] // 64 * 16
        if (_fit_seconds(shape, ladder[0]) - _fit_seconds(shape, smaller)) * n_fits / 3 <= COMPILE_SECONDS:
            break
        ladder.insert(0, smaller)
    return tuple(ladder)


def _fit_seconds(shape: Shape, capacity: int) -> float:
    part = shape._replace(features=capacity)
    lanes = block_width(shape, part)
    return step_seconds(part, lanes) / lanes


def is_small_job(shape: Shape, n_weightings: int) -> bool:
    """Whether programs that suit any weights and lambdas cost these fits less than compiling others would."""
    return fits_in_cache(shape.cells) and n_weightings < MANY_WEIGHTINGS


def likely_capacity(shape: Shape, group_size: float, used_rows: int | None) -> int:
    """The number of features that a working set will probably need.

    A lasso selects at most one feature for each row. Groups and outputs bring more, though less than in proportion.
    A sparse working set costs only the entries that it needs.
    """
    # Go by the padded rows, so that nearby shapes share a capacity, unless many rows have no weight.
    rows, spare = (used_rows, 8) if used_rows and 3 * used_rows <= 2 * shape.rows else (shape.rows, 16)
    size = int((rows + max(rows // 4, spare)) * group_size**0.75 * shape.outputs**0.5)
    size = bucket(size if shape.entries is None else min(size, shape.features // 4))
    return size if 2 * size <= shape.features and not factorizes_at_once(shape.size) else shape.features


def design_numbers(shape: Shape) -> int:
    """The numbers in one copy of the design."""
    return shape.cells * (1 if shape.entries is None else SPARSE_ENTRY)


def lane_numbers(shape: Shape, lanes: int) -> int:
    """The numbers that a weighting holds for its rows while this many lambdas are solved."""
    return ROW_COPIES * lanes * shape.rows * shape.outputs


def weightings_in_memory(shape: Shape, lanes: int, segment: int) -> int:
    """How many weightings may be prepared or under way at a time."""
    hessians = HESSIAN_COPIES * min(shape.size, shape.rows) ** 2
    cells = design_numbers(shape) + lane_numbers(shape, lanes) + hessians + segment * shape.size
    return max((4 if hardware.on_accelerator() else 1) * max_cells() // cells, 1)


def weightings_at_once(shape: Shape, in_memory: int, count: int) -> tuple[int, int]:
    """How many of `count` weightings share a program, and how many programs run side by side.

    On a CPU `vmap` gains nothing, and makes all wait for the slowest. So each core runs a program of its own. Small
    weightings share one program and run in turn, since Python takes as long to start a program as their paths take.
    """
    if hardware.on_accelerator():
        return in_memory, 1
    is_crowd = fits_in_cache(shape.cells) and count >= MANY_WEIGHTINGS and in_memory >= 4 * CROWD
    size = CROWD if is_crowd else 1
    return size, min(in_memory // size, hardware.cores())


def steps_between_pauses(shape: Shape, lanes: int, newton_steps: int) -> int:
    """How many steps, each of this many Newton steps, run between two returns to the host.

    No clock is read, so the processes of a mesh pause together.
    """
    seconds = rates().launch + newton_steps * (step_seconds(shape, lanes) - rates().launch)
    return max(int(PAUSE_SECONDS / seconds), 8)


def takes_damped_newton(size: int) -> bool:
    """Whether a model or a function has so few parameters that each step can afford a gradient for each of them."""
    return size <= 40


def descent_steps_between_pauses(shape: Shape, forms_matrix: bool) -> int:
    """`steps_between_pauses` for a model, whose gradient counts as that of a table with a column per parameter."""
    return max(int(PAUSE_SECONDS / (rates().launch + gradient_seconds(shape, shape.size if forms_matrix else 1))), 8)


def saves_hessians(shape: Shape, count: int) -> bool:
    """Whether a statistic that forms and inverts this many Hessians is quick enough to compute when saving."""
    return count * (hessian_seconds(shape) + 10 * shape.size**3 * rates().flop) <= COMPILE_SECONDS


def drops_empty_columns(columns: int, kept: int) -> bool:
    return columns >= 2 * kept and not fits_in_cache(100 * columns)


def reduces_to_gram(shape: Shape, parts: int) -> bool:
    """Whether a squared loss is solved on its Gram matrix, which is summed from this many parts of the rows."""
    cells = shape.rows * shape.features
    is_worthwhile = shape.rows >= 2 * shape.features and product_seconds(shape) > rates().launch
    return is_worthwhile and parts * shape.features**2 <= max(cells // 4, max_cells())


def reduces_to_row_space(shape: Shape) -> bool:
    """Whether ridge is solved on the principal components, of which there is one for each row."""
    return shape.entries is None and shape.features >= 2 * shape.rows and not factorizes_at_once(shape.size)


def outlasts_components(shape: Shape, condition: float) -> bool:
    """Whether principal components beat iterations on a sparse X. Iterations grow as the condition number's root."""
    components = 2 * shape.rows * product_seconds(shape) + 10 * _cholesky_seconds(shape.rows)
    iterations = 20 * condition**0.5 * (2 * product_seconds(shape) + rates().launch)
    is_possible = shape.rows < shape.features and 3 * shape.rows**2 <= max_cells()
    return is_possible and max(components, COMPILE_SECONDS / 30) < iterations


def whitens(shape: Shape) -> bool:
    """Whether a dense orthonormal basis of all the columns is affordable."""
    return shape.features <= shape.rows and shape.rows * shape.features <= max_cells()


def certifies_whitened(shape: Shape) -> bool:
    """Whether the singular vectors of the design are affordable, for the sake of a certificate alone."""
    return factorizes(min(shape.rows, shape.features)) and shape.rows * shape.features <= max_cells()


def segment_length(shape: Shape, n_lams: int, most: int) -> int:
    """How many fits a program holds at a time. Small fits always get `most`, so one program suits any path."""
    if most * shape.size * rates().read <= rates().launch or (n_lams > 1 and fits_in_cache(most * shape.size)):
        return most
    return max(min(n_lams, most, max_cells() // shape.size), 1)


def differentiates_together(size: int, n_lams: int) -> bool:
    """Whether the linear systems of a path's derivatives are solved side by side. Each keeps about size^2 numbers."""
    return hardware.on_accelerator() and 2 * n_lams * size**2 <= max_cells()


def prefers_loops() -> bool:
    """A CPU loses little by a loop over lanes or numbers. An accelerator needs operations on whole arrays."""
    return not hardware.on_accelerator()


def hessian_cost(shape: Shape, coupled: bool) -> float:
    """The time to form a Hessian, in gradient steps. Under a loss that couples the rows, each column takes one."""
    step = rates().launch + gradient_seconds(shape)
    return (shape.features * step if coupled else hessian_seconds(shape)) / step


def max_kernel_rows() -> int:
    """The side of the largest kernel matrix in float64 that scikit-learn's `working_memory` allows."""
    return int((hardware.memory_factor() * hardware.working_bytes() / 8) ** 0.5)


def keeps_float32_copy(rows: int, max_rows: int) -> bool:
    """Whether a kernel's matrix gets a float32 copy, whose products are twice as fast."""
    return not fits_in_cache(rows**2) and 1.5 * rows**2 <= max_rows**2


def inverts_kernel(rows: int, n_fits: int, max_rows: int) -> bool:
    """Whether these fits repay an inverse of the kernel's matrix, which saves most of their steps of ascent."""
    saved = n_fits * ASCENT_STEPS * ascent_seconds(Shape(rows, rows))
    return keeps_float32_copy(rows, max_rows) and rows**3 * rates().flop <= saved


def preconditioner_rank(rows: int, max_rows: int) -> int:
    """The rank of the approximation that stands in for a kernel's matrix, if that is too large to store."""
    return max(min(PART_ROWS // 2, max_rows**2 // (2 * rows), rows), 1)


def decomposes(rows: int, n_fits: int, max_rows: int) -> bool:
    """Whether a kernel's dual is solved a part at a time. A few fits share too little of a large matrix to pay."""
    return rows > max_rows or (rows > 2 * PART_ROWS and n_fits < shared_lanes())


def rows_like_siblings(rows: int, most: int) -> int:
    """The rows to which a dual problem is padded, to share a program with others of up to `most` rows.

    That is `most`, or a half or a quarter of it and so on. A problem that is large enough to be
    decomposed takes longer to run than to compile, and is left as it is.
    """
    while most >= 2 * rows:
        most = -(-most // 2)
    return most if rows < most <= 2 * PART_ROWS else rows


def shared_lanes() -> int:
    """About how many vectors a product with a large matrix takes in the time that reading it does."""
    return round(rates().read / (2 * rates().flop))


def dual_lanes(shape: Shape, n_weightings: int) -> tuple[int, int]:
    """The weightings, and the lambdas of each, that share the products of a dual solver with a matrix of this shape.

    Weightings get the lanes first, since at one lambda they need similar numbers of steps and each has a warm start.
    """
    most = max(max_cells() // (64 * shape.rows), 1)
    if hardware.on_accelerator():
        return min(n_weightings, most), min(max(most // n_weightings, 1), 50)
    saved = product_seconds(shape) - product_seconds(shape, shared_lanes()) / shared_lanes()
    if saved <= 10 * rates().launch + 5 * shape.rows * rates().loss:  # beside the rest of a lane's step
        return 1, 1
    weightings = min(n_weightings, 2 * shared_lanes(), most)
    return weightings, max(min(shared_lanes(), most) // weightings, 1)


def ascent_seconds(shape: Shape) -> float:
    """One lane's share of a step of dual ascent."""
    return rates().launch + 2 * shape.rows * rates().loss + product_seconds(shape, shared_lanes()) / shared_lanes()


def row_system_seconds() -> tuple[float, ...]:
    """The time to gather and solve a system among n rows, as the coefficients of 1, n, n^2 and n^3."""
    return 0.0, rates().launch / 100, 10 * rates().read, 4 / 3 * rates().flop


def column_system_seconds(columns: int) -> tuple[float, ...]:
    """The time to form a system among the columns from n rows and to solve it, as the coefficients of 1 and n."""
    return _system_seconds(columns), 2 * columns**2 * rates().flop


def _system_seconds(size: int) -> float:
    return sum(seconds * size**power for power, seconds in enumerate(row_system_seconds()))


def system_sizes(rows: int) -> tuple[int, ...]:
    """The sizes to which a system among rows is padded. Each is compiled, so none is smaller than a cheap one."""
    sizes = [rows]
    while _system_seconds(sizes[0]) > 5 * rates().launch:
        sizes.insert(0, sizes[0] * 3 // 5)
    return tuple(sizes)


def solves_among_columns(shape: Shape) -> bool:
    """Whether a linear model's dual solver forms its Newton systems with a row for each column of X."""
    if shape.entries is not None:
        return forms_hessian(shape)
    is_cheap = _cholesky_seconds(shape.features) <= 20 * rates().launch
    return is_cheap or (shape.features <= shape.rows and 3 * shape.features**2 <= max_cells())


def solves_among_rows(shape: Shape) -> bool:
    """Whether a system with a row for each row of X is the smaller one, and fits in memory."""
    return shape.rows <= shape.features and 3 * shape.rows**2 <= max_cells()


def prefers_primal(shape: Shape) -> bool:
    """Whether Newton steps among the columns are so cheap that dual ascent would only delay them."""
    step = rates().launch + product_seconds(shape)
    return _cholesky_seconds(shape.features) <= 20 * step


def dual_steps_between_pauses(shape: Shape, lanes: int) -> int:
    """How many steps run between two returns to the host. Each is a burst of ascent or a Newton step."""
    return max(int(PAUSE_SECONDS / (FISTA_STEPS * lanes * ascent_seconds(shape))), 1)
