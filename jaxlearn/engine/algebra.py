"""Choosing how linear systems are solved, from a problem's shape and the cost model."""

import numpy as np

from jaxlearn.losses.coupled import couples_rows
from jaxlearn.numerics import costs
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.algebra import SLOW_SHARE, DualAlgebra, LinearAlgebra
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.spaces import columns, hilbert

OTHER_STEPS = 3  # of dual ascent: what a Newton step costs besides its system


def narrow_bandwidth(penalty: Split) -> int | None:
    """The widest of the mapped terms' bands that are narrow enough to factorize."""
    widths = (term.bandwidth for term in penalty.mapped)
    return max((width for width in widths if width and costs.is_narrow_band(width)), default=None)


def linear_algebra(
    shape: Shape, bandwidth: int | None, *, coupled: bool, is_float32: bool, by_cg: bool
) -> LinearAlgebra:
    """The choices for a primal problem.

    Args:
        bandwidth: the penalty's `narrow_bandwidth`.
        coupled: the loss couples the rows.
        is_float32: the problem is in float32 already.
        by_cg: the plan asks for conjugate gradients, and the problem's models are convex.
    """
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


def with_algebra(problem: LinearProblem, by_cg: bool = False) -> LinearProblem:
    """The problem with the choices that suit its design. `by_cg` is the plan's `solves_by_cg`."""
    algebra = linear_algebra(
        problem.design.shape,
        narrow_bandwidth(problem.penalty),
        coupled=couples_rows(problem.risk.loss),
        is_float32=problem.design.scale.dtype == np.float32,
        by_cg=by_cg and problem.has_convex_models(),
    )
    return replace(problem, algebra=algebra)


def column_algebra(shape: Shape, is_sharded: bool) -> DualAlgebra:
    """The choices for the dual of a linear model. A system among the rows would gather a sharded X."""
    ascent = 2 * costs.ascent_seconds(shape)  # a step takes a product with X, and one with its transpose
    if costs.solves_among_columns(shape):
        cost = _newton_cost(costs.column_system_seconds(shape.features), ascent)
        return DualAlgebra("columns", cost, skips_ascent=costs.prefers_primal(shape))
    if costs.solves_among_rows(shape) and not is_sharded:
        return DualAlgebra("rows", _newton_cost(costs.row_system_seconds(), ascent), costs.system_sizes(shape.rows))
    return DualAlgebra("cg", (columns.MAX_CG_STEPS / 4,))


def kernel_algebra(rows: int, is_stored: bool) -> DualAlgebra:
    """The choices for a kernel's dual on this many rows."""
    if not is_stored:
        return DualAlgebra("cg", (hilbert.MAX_CG_STEPS / 4,))
    cost = _newton_cost(costs.row_system_seconds(), costs.ascent_seconds(Shape(rows, rows)))
    return DualAlgebra("rows", cost, costs.system_sizes(rows))


def _newton_cost(system_seconds: tuple[float, ...], ascent_seconds: float) -> tuple[float, ...]:
    constant, *others = (seconds / ascent_seconds for seconds in system_seconds)
    return OTHER_STEPS + constant, *others
