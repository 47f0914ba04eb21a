"""Choosing how linear systems are solved, from a problem's shape and the cost model."""

from typing import NamedTuple

import numpy as np
from jax.typing import DTypeLike

from jaxlearn.kernels import Kernel, Precomputed
from jaxlearn.losses import Loss
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.numerics import costs
from jaxlearn.numerics.storage import Shape
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.algebra import SLOW_SHARE, DualAlgebra, LinearAlgebra
from jaxlearn.problems.spaces import columns, hilbert
from jaxlearn.solvers import Solver
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.solvers.dual_finish import AscentThenNewton
from jaxlearn.solvers.dual_newton import KernelNewton

OTHER_STEPS = 3  # of dual ascent: what a Newton step costs besides its system


class SpaceChoices(NamedTuple):
    """How the space of a dual problem is stored, and how its systems are solved. Columns need only `algebra`.

    Attributes:
        is_stored: the kernel's matrix is formed. Otherwise its tiles are computed for each product.
        checks_whole: all of that matrix, and not a sample, is checked for negative eigenvalues.
        part_algebra: for the parts that `Decomposition` solves.
        inverts: the matrix gets an inverse in float32, for Douglas-Rachford steps.
        copies_in_float32: it gets a copy in float32, for faster ascent.
        preconditioner_rank: of the approximation that stands in for a matrix that is not stored. 0 for none.
    """

    algebra: DualAlgebra
    is_stored: bool = False
    checks_whole: bool = False
    part_algebra: DualAlgebra | None = None
    inverts: bool = False
    copies_in_float32: bool = False
    preconditioner_rank: int = 0


def narrow_bandwidth(penalty: Split) -> int | None:
    """The widest of the mapped terms' bands that are narrow enough to factorize."""
    widths = (term.bandwidth for term in penalty.mapped)
    return max((width for width in widths if width and costs.is_narrow_band(width)), default=None)


def linear_algebra(
    shape: Shape, loss: Loss, dtype: DTypeLike, bandwidth: int | None = None, by_cg: bool = False
) -> LinearAlgebra:
    """The choices for a primal problem. `bandwidth` is the penalty's `narrow_bandwidth`."""
    coupled, is_float32 = couples_rows(loss), dtype == np.float32
    has_room = costs.forms_hessian(shape)
    forms_hessian = has_room and not (bandwidth and costs.prefers_band(shape))
    # The cheaper a Hessian is, the sooner it is renewed. Conjugate gradients need only its row weights, so always.
    slow_share = min(0.01 * (1 + costs.hessian_cost(shape, coupled)), SLOW_SHARE) if has_room else SLOW_SHARE
    return LinearAlgebra(
        forms_hessian=forms_hessian,
        in_float32=forms_hessian and not (is_float32 or coupled) and costs.gains_from_float32(shape),
        by_cg=by_cg,
        factorizes=costs.factorizes(shape.size),
        factorizes_at_once=costs.factorizes_at_once(shape.size),
        lanes_in_turn=costs.prefers_loops(),
        slow_share=0.0 if by_cg else slow_share,
        bandwidth=bandwidth,
        prefers_row_space=costs.reduces_to_row_space(shape),
    )


def function_algebra(size: int) -> LinearAlgebra:
    """The choices for `minimize`, on this many numbers."""
    return LinearAlgebra(
        factorizes=costs.factorizes(size),
        factorizes_at_once=costs.factorizes_at_once(size),
        lanes_in_turn=costs.prefers_loops(),
    )


def stores_matrix(kernel: Kernel, rows: int, solver: Solver | None, max_rows: int) -> bool:
    """Whether the kernel's matrix is stored. `Decomposition` needs only parts, unless it must be checked whole."""
    is_needed = not (isinstance(solver, Decomposition) and kernel.definite)
    return isinstance(kernel, Precomputed) or (rows <= max_rows and is_needed)


def space_choices(
    kernel: Kernel | None, shape: Shape, solver: Solver, dtype: DTypeLike, max_rows: int, is_sharded: bool = False
) -> SpaceChoices:
    """The choices for a dual problem on an X of this shape. `max_rows` is the side of the largest matrix allowed."""
    if kernel is None:
        return SpaceChoices(column_algebra(shape, is_sharded))
    rows, is_stored = shape.rows, stores_matrix(kernel, shape.rows, solver, max_rows)
    choices = SpaceChoices(_kernel_algebra(rows, is_stored), is_stored, checks_whole=is_stored and rows <= max_rows)
    if isinstance(solver, Decomposition):
        return choices._replace(part_algebra=_kernel_algebra(min(solver.size, rows), is_stored=True))
    if isinstance(solver, AscentThenNewton) and is_stored:
        copies = not solver.inverts and dtype != np.float32 and costs.keeps_float32_copy(rows, max_rows)
        return choices._replace(inverts=solver.inverts, copies_in_float32=copies)
    if isinstance(solver, KernelNewton) and not is_stored:
        return choices._replace(preconditioner_rank=costs.preconditioner_rank(rows, max_rows))
    return choices


def column_algebra(shape: Shape, is_sharded: bool = False) -> DualAlgebra:
    """The choices for the dual of a linear model. A system among the rows would gather a sharded X."""
    ascent = 2 * costs.ascent_seconds(shape)  # a step takes a product with X, and one with its transpose
    if costs.solves_among_columns(shape):
        cost = _newton_cost(costs.column_system_seconds(shape.features), ascent)
        return DualAlgebra("columns", cost, skips_ascent=costs.prefers_primal(shape))
    if costs.solves_among_rows(shape) and not is_sharded:
        return DualAlgebra("rows", _newton_cost(costs.row_system_seconds(), ascent), costs.system_sizes(shape.rows))
    return DualAlgebra("cg", (columns.MAX_CG_STEPS / 4,))


def _kernel_algebra(rows: int, is_stored: bool) -> DualAlgebra:
    """The choices for a kernel's dual on this many rows."""
    if not is_stored:
        return DualAlgebra("cg", (hilbert.MAX_CG_STEPS / 4,))
    cost = _newton_cost(costs.row_system_seconds(), costs.ascent_seconds(Shape(rows, rows)))
    return DualAlgebra("rows", cost, costs.system_sizes(rows))


def _newton_cost(system_seconds: tuple[float, ...], ascent_seconds: float) -> tuple[float, ...]:
    constant, *others = (seconds / ascent_seconds for seconds in system_seconds)
    return OTHER_STEPS + constant, *others
