"""The multipliers that certify any solver's iterate, under a loss with a kink."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.problems.duals import Duals
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solvers.mm import MMState
from jaxlearn.solvers.reweighting import ReweightedLeastSquares
from jaxlearn.solvers.splitting import SplitState

WIDTHS = np.geomspace(1e-1, 1e-4, 4)  # over which a kink is rounded off, in typical residuals
NEAR = 1e-2  # in typical residuals: how far from a kink a row may be, for derivatives to treat it as on the kink


def known_multipliers(problem: LinearProblem, state: object) -> Duals | None:
    """The multipliers in a solver's state, or None if it keeps none."""
    if isinstance(state, SplitState):
        return state.duals
    assert isinstance(problem, NonsmoothProblem)
    if isinstance(state, MMState):
        return Duals(problem.rows().clip(ReweightedLeastSquares().multipliers(problem, state.x, state.anchor)))
    if (slopes := getattr(state, "slopes", None)) is None:
        return None
    if jnp.shape(slopes) != problem.weights.shape:
        raise ValueError(f"a state's slopes must have one entry for each row, but have the shape {jnp.shape(slopes)}")
    slope, spread = problem.slope_and_spread()
    if not problem.is_piecewise:
        return _after_a_prox(problem, iterate_of(state), -slopes, slope / spread)
    # A slope that came from a prox by subtraction misses its bound by rounding, and would seem to be on the kink.
    rows, a = problem.rows(), -slopes
    for end in (0 * a, rows.lower, rows.upper):
        a = jnp.where(abs(a - end) <= epsilon(a) ** 0.6 * slope, end, a)
    return Duals(rows.clip(a))


def shows_kinks(problem: LinearProblem, state: object, duals: Duals) -> Flag | bool:
    """Whether the multipliers tell which rows are on a kink. Averaged ones may certify a fit and not tell."""
    if isinstance(state, SplitState | MMState) or not (isinstance(problem, NonsmoothProblem) and problem.is_piecewise):
        return True
    rows = problem.rows()
    assert duals.rows is not None
    distances = abs(problem.residuals(iterate_of(state)) - rows.tube * jnp.sign(duals.rows))
    return (~rows.are_free(duals.rows) | (distances <= NEAR * rows.spread())).all()


def rounded_off(problem: NonsmoothProblem, x: Vector, width: Array) -> Duals:
    """Multipliers for a solver that keeps none: those of the loss with its kinks smoothed over this width.

    Plain subgradients lie at their bounds, so the certificate could not adjust them to zero the free columns' gradient.
    """
    slope, spread = problem.slope_and_spread()
    return _after_a_prox(problem, x, 0 * problem.weights, slope / (width * spread))


def _after_a_prox(problem: NonsmoothProblem, x: Vector, a: Weights, rho: Scalar) -> Duals:
    z = problem.predictions(x)
    rows = problem.rows_at(None if problem.is_piecewise else z)
    return Duals(*rows.respond(a + rho * (rows.target - z), rho))
