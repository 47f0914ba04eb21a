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

BELOW, ABOVE = 0.1, 100  # the first lam over the one that the start suggests. An empty start is tried from above.
RISE, FALL = 2, 16  # the factors of lam after a fit that has something left, and after a first one that has not
MAX_FITS, MAX_FALLS = 60, 4
FAINT_KINKED, FAINT_SMOOTH = 1e-3, 0.03  # a penalty's term below this share of the loss's rise counts as gone
SETTLED = 4096  # lam has risen this far, which is wider than a grid, and its kinks hold no further coordinate
ROUGH_TOL, ROUGH_ITERATIONS = 1e-4, 500


class Thinning(NamedTuple):
    """The state of that search.

    Attributes:
        lam, point: the next fit's, and its start.
        floor: the largest lam whose fit had something left, or 0.
        first_risk: the objective without its penalty, at the first such fit.
        held, held_since: how many penalized coordinates the last rise left where they were, and from which lam on.
    """

    lam: Scalar
    point: DescentPoint
    top: LambdaMax
    floor: Scalar
    first_risk: Scalar
    held: Count
    held_since: Scalar
    going: Flag
    steps: Count

    @classmethod
    def start(cls, prepared: PreparedStationary) -> "Thinning":
        """From near the lam at which the penalty of a typical move is as large as what f could gain by it."""
        problem, x = _at_unit_lam(prepared), prepared.start
        grad, penalty = prepared.problem.grad(x), problem.penalty
        direction = grad if penalty.smooth else jnp.where(penalty.proximal.is_free(), 0, grad)
        move = problem.feasible(-direction / or_one(largest(direction)) * or_one(largest(x)))
        guess = abs(inner(direction, move)) / _excess_penalty(problem, move)
        factor = jnp.where(starts_empty(prepared), ABOVE, BELOW).astype(x.dtype)
        lam, none = factor * jnp.where((guess > 0) & (guess < jnp.inf), guess, 1), jnp.int32(0)
        top, going = LambdaMax(lam, jnp.array(False)), prepared.starts_finite()
        return cls(lam, prepared.null(), top, 0 * lam, 0 * lam, held=none, held_since=lam, going=going, steps=none)

    def after(self, prepared: PreparedStationary, point: DescentPoint) -> "Thinning":
        """Given the fit at `lam`."""
        problem, x, has_floor = prepared.problem_at(self.lam), point.x, self.floor > 0
        penalty, (risk, grad) = problem.penalty.proximal, prepared.problem.smooth_value_and_grad(x)
        has_kink, excess = penalty.has_kink_at_zero(), _excess_penalty(problem, x)
        first_risk = jnp.where(has_floor, self.first_risk, risk)
        is_faint = excess <= jnp.where(has_kink.any(), FAINT_KINKED, FAINT_SMOOTH) * (risk - first_risk)
        is_empty = (has_kink.any() & ~(has_kink & (x != 0)).any()) | is_faint | ~jnp.isfinite(risk)

        # A fit may never be empty: the domain can keep coordinates from zero, or the kinks can lie elsewhere.
        held = (has_floor & has_kink & (x == self.point.x)).sum(dtype=jnp.int32)
        held_since = jnp.where((held > self.held) | (held == 0), self.floor, self.held_since)
        is_settled = (held > 0) & (self.lam >= SETTLED * held_since)

        # Where the gradient does not vanish, it shows the lam at which the first coordinate leaves zero.
        _, entry = bracket(penalty, x, -grad, has_kink)
        entry *= 1 + ROUGH_TOL**0.5  # the error of a rough fit's gradient
        is_exact = has_kink.any() & (self.floor < entry) & (entry < self.lam) & (has_floor | starts_empty(prepared))
        top = jnp.select([is_settled, is_exact], [held_since, entry], self.lam)
        is_found = is_settled | (is_empty & (is_exact | has_floor | (self.steps >= MAX_FALLS)))
        new = Thinning(
            lam=jnp.where(is_empty, self.lam / FALL, self.lam * RISE),
            point=select(is_empty, prepared.null(), point),
            top=LambdaMax(top, zeroes=has_kink.any() | (excess == 0)),
            floor=jnp.where(is_empty, self.floor, self.lam),
            first_risk=first_risk,
            held=held,
            held_since=held_since,
            going=~is_found & (self.steps + 1 < MAX_FITS),
            steps=self.steps + 1,
        )
        return select(self.going, new, self)


def starts_empty(prepared: PreparedStationary) -> Flag:
    """Whether the start has nothing for the penalty to remove, as a start at zero has."""
    return _excess_penalty(_at_unit_lam(prepared), prepared.start) == 0


def _at_unit_lam(prepared: PreparedStationary) -> PytreeProblem:
    return prepared.problem_at(jnp.ones_like(prepared.problem.lam))


def _excess_penalty(problem: PytreeProblem, x: Vector) -> Scalar:
    """The penalty's term at x, over its least, which a very long proximal step from zero finds."""

    def term(x: Vector) -> Scalar:
        return problem.prox_value(x) + problem.penalty.smooth_value(x, problem.lam)

    least = term(problem.prox(0 * x, jnp.full_like(x, 1e12) / problem.lam))
    return abs(term(x) - jnp.where(jnp.isfinite(least), least, 0))
