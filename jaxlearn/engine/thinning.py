"""Where the default grid of a model or a function ends.

A network has no lambda_max in closed form, since zero is a stationary point at every lam. So rough fits follow its path
upwards, until the penalty has removed all that it can.
"""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.engine.lambda_max import LambdaMax, bracket
from jaxlearn.engine.stationary import DescentPoint, PreparedStationary
from jaxlearn.numerics.arrays import Count, Flag, Scalar, Vector
from jaxlearn.numerics.lanes import select
from jaxlearn.numerics.linalg import inner, largest
from jaxlearn.operators.base import or_one
from jaxlearn.problems.function import PytreeProblem

FIRST_SHARE = 0.1  # of the lam that the start suggests
RISE, FALL = 2, 16  # the factors of lam after a fit that has something left, and after a first one that has not
MAX_FITS, MAX_FALLS = 60, 4
ROUGH_TOL, ROUGH_ITERATIONS = 1e-4, 500


class Thinning(NamedTuple):
    """The state of that search.

    Attributes:
        lam, point: the next fit's, and its start.
        floor: the largest lam whose fit had something left, or 0.
        first_risk: the objective without its penalty, at the first such fit.
    """

    lam: Scalar
    point: DescentPoint
    top: LambdaMax
    floor: Scalar
    first_risk: Scalar
    going: Flag
    steps: Count

    @classmethod
    def start(cls, prepared: PreparedStationary) -> "Thinning":
        """From a share of the lam at which the penalty of a typical move is as large as what f could gain by it."""
        problem, x = prepared.problem_at(1 + prepared.problem.lam), prepared.start
        grad, penalty = prepared.problem.grad(x), problem.penalty
        direction = grad if penalty.smooth else jnp.where(penalty.proximal.is_free(), 0, grad)
        move = problem.feasible(-direction / or_one(largest(direction)) * or_one(largest(x)))
        guess = abs(inner(direction, move)) / _excess_penalty(problem, move)
        share = jnp.where(starts_empty(prepared), 1 / FIRST_SHARE**2, FIRST_SHARE).astype(x.dtype)
        lam = share * jnp.where((guess > 0) & (guess < jnp.inf), guess, 1)
        top, zero = LambdaMax(lam, jnp.array(False)), 0 * lam
        return cls(lam, prepared.null(), top, zero, zero, going=prepared.starts_finite(), steps=jnp.int32(0))

    def after(self, prepared: PreparedStationary, point: DescentPoint) -> "Thinning":
        """Given the fit at `lam`."""
        problem, x = prepared.problem_at(self.lam), point.x
        penalty, (risk, grad) = problem.penalty.proximal, prepared.problem.smooth_value_and_grad(x)
        has_kink, excess = penalty.has_kink_at_zero(), _excess_penalty(problem, x)
        first_risk = jnp.where(self.floor > 0, self.first_risk, risk)
        # A penalty with no kink never removes anything, and is followed until it is a small part of the loss's rise.
        is_faint = excess <= jnp.where(has_kink.any(), 1e-3, 0.03) * (risk - first_risk)
        is_empty = (has_kink.any() & ~(has_kink & (x != 0)).any()) | is_faint | ~jnp.isfinite(risk)

        # Where the gradient does not vanish, it shows the exact lam at which the first coordinate leaves zero.
        entry = bracket(penalty, x, -grad, has_kink)[1] * (1 + ROUGH_TOL**0.5)
        is_exact = (self.floor < entry) & (entry < self.lam) & ((self.floor > 0) | starts_empty(prepared))
        top = LambdaMax(jnp.where(is_exact, entry, self.lam), has_kink.any())
        new = Thinning(
            lam=jnp.where(is_empty, self.lam / FALL, self.lam * RISE),
            point=select(is_empty, prepared.null(), point),
            top=top,
            floor=jnp.where(is_empty, self.floor, self.lam),
            first_risk=first_risk,
            going=~(is_empty & (is_exact | (self.floor > 0) | (self.steps >= MAX_FALLS))) & (self.steps + 1 < MAX_FITS),
            steps=self.steps + 1,
        )
        return select(self.going, new, self)


def starts_empty(prepared: PreparedStationary) -> Flag:
    """Whether the start has nothing for the penalty to remove, as a start at zero has."""
    return _excess_penalty(prepared.problem_at(1 + prepared.problem.lam), prepared.start) == 0


def _excess_penalty(problem: PytreeProblem, x: Vector) -> Scalar:
    """The penalty's term at x, over that at the allowed point nearest to zero."""

    def term(x: Vector) -> Scalar:
        return problem.prox_value(x) + problem.penalty.smooth_value(x, problem.lam)

    least = term(problem.feasible(0 * x))
    return abs(term(x) - jnp.where(jnp.isfinite(least), least, 0))
