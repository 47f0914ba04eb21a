"""Where the default grid of lambdas starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.engine.families import Family
from jaxlearn.engine.state import Point
from jaxlearn.numerics.arrays import Count, Flag, FlagLike, Mask, Scalar, Vector
from jaxlearn.numerics.lanes import only_where, select
from jaxlearn.numerics.linalg import epsilon, inner, probes
from jaxlearn.operators.base import or_one
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.duals import Duals
from jaxlearn.problems.linear import LinearProblem

MARGIN = 1e-3  # added to lambda_max, where under a loss with a kink a nonzero fit is as good as the null model
ACCURACY = 0.01  # of the search, under a smooth loss
MAX_SEARCH_STEPS = 30
CLIMB, MAX_CLIMB_STEPS = 16, 12


class LambdaMax(NamedTuple):
    lam: Scalar  # 0 if the gradient is zero at the null model
    zeroes: Flag  # the penalized coefficients are zero there


def lambda_max(problem: LinearProblem, family: Family) -> LambdaMax:
    """The smallest lam at which the null model is optimal. If there is none, a lam whose fit is close to it."""
    penalty, null = problem.penalty.proximal, family.null
    noise = 8 * epsilon(null.x) * problem.baseline.null_slope_size * problem.design.scale
    neg_grad = jnp.where(abs(null.grad) > noise, -null.grad, 0)
    if (elastic := penalty.elastic_part()) is None:
        lowest, lam = bracket(penalty, null.x, neg_grad, ~penalty.is_free())
        zeroes = (lam < jnp.inf) & (lowest > 0)
    else:
        lam, zeroes = jnp.where(elastic.l1 > 0, penalty.entry_lams(neg_grad), 0).max(), (elastic.l1 > 0).any()
    lam = only_where(~zeroes, lambda: _shrinking_lam(problem, family.curvature), lam)
    return LambdaMax(jnp.where(lam < jnp.inf, lam, 0), zeroes)


def bracket(penalty: FlatPenalty, x: Vector, neg_grad: Vector, is_penalized: Mask) -> tuple[Scalar, Scalar]:
    """Bisect for the lam from which a proximal gradient step leaves the penalized part of x where it is."""

    def bisect(_: int, carry: tuple[Scalar, Scalar, Scalar]) -> tuple[Scalar, Scalar, Scalar]:
        lam, low, high = carry
        holds = jnp.all((penalty.prox(x + neg_grad, jnp.ones_like(lam), lam) == x) | ~is_penalized)
        low, high = jnp.where(holds, low, lam), jnp.where(holds, lam, high)
        return jnp.sqrt(jnp.maximum(low, size / reach)) * jnp.sqrt(jnp.minimum(high, size * reach)), low, high

    size, reach = jnp.max(jnp.abs(neg_grad)), epsilon(x) ** -0.77
    _, low, high = jax.lax.fori_loop(0, 64, bisect, (size, 0 * size, size + jnp.inf))
    return low, high


def _shrinking_lam(problem: LinearProblem, curvature: Scalar) -> Scalar:
    """Ten times the trace of the risk's Hessian: ridge then has at most 0.1 degrees of freedom."""
    elastic, outputs = problem.penalty.proximal.elastic_part(), problem.design.shape.outputs
    variances = problem.design.gram_diagonal(problem.risk.weights)[: problem.design.size - problem.intercept * outputs]
    weights = jnp.zeros_like(variances) if elastic is None else elastic.l2[: variances.size]
    if term := problem.penalty.lone_quadratic:
        least = term.penalty.values[min(term.penalty.nullity, len(term.penalty.values) - 1)]
        weights = term.factor * least * term.penalty.roots.repeat(outputs) ** 2
    variances = jnp.where(weights.any(), jnp.where(weights > 0, variances / weights, 0), variances)
    return 10 * jnp.where(curvature == 0, 1, curvature / outputs) * variances.sum()


class Search(NamedTuple):
    """The search for lambda_max under the method of multipliers, down from a lam at which the null model is optimal.

    With tied targets or redundant rows of D, the multipliers are not unique, so those found may overstate lambda_max.
    A point that beats the null model ties with it at some lam, which is a lower bound. Refitting there raises the bound
    towards lambda_max (Dinkelbach's method).
    """

    lam: Scalar  # to try next
    found: Scalar
    ceiling: Scalar
    null_risk: Scalar
    null_penalty: Scalar  # over lam; constraints may keep it from zero
    point: Point
    floor: Scalar  # a lam at which some point has beaten the null model, or 0
    going: Flag
    steps: Count

    @classmethod
    def start(cls, problem: LinearProblem, null: Point, first: LambdaMax) -> "Search":
        ceiling = first.lam * (1 + MARGIN * first.zeroes).astype(first.lam.dtype)
        going = first.zeroes & (ceiling > 0)
        null_risk, null_penalty = _parts(problem, null, ceiling)
        return cls(
            lam=0.7 * ceiling,
            found=ceiling,
            ceiling=ceiling,
            null_risk=null_risk,
            null_penalty=null_penalty,
            point=null,
            floor=0 * ceiling,
            going=going,
            steps=jnp.int32(0),
        )

    def after(self, problem: LinearProblem, point: Point) -> "Search":
        """Given the fit at `lam`."""
        risk, penalty = _parts(problem, point, self.lam)
        penalty, rounding = penalty - self.null_penalty, epsilon(risk) ** 0.5 * abs(self.null_risk)
        wins = (risk + self.lam * penalty < self.null_risk - rounding) & (penalty > 0)
        floor = jnp.where(wins, (self.null_risk - risk) / penalty, self.floor)
        if problem.risk.loss.smooth:  # then each lower bound only halves the distance to lambda_max, so extrapolate
            ceiling = jnp.where(wins, self.ceiling, self.lam)
            lam = jnp.where(
                wins,
                (2 * floor - self.lam) * (1 + MARGIN),
                jnp.where(floor > 0, (floor + 3 * ceiling) / 4, ceiling / 2),
            )
            found, going = ceiling, jnp.where(wins, lam, floor) < (1 - ACCURACY) * ceiling
        else:
            ceiling, higher = self.ceiling, jnp.minimum(floor * (1 + MARGIN), self.ceiling)
            lam = jnp.where(wins, higher, jnp.where(floor > 0, self.lam, self.lam / 2))
            found, going = jnp.where(wins, higher, self.found), jnp.where(wins, higher < ceiling, floor == 0)
        going &= self.steps + 1 < MAX_SEARCH_STEPS
        found = jnp.where(floor > 0, found, self.found)
        new = self._replace(
            lam=lam, found=found, ceiling=ceiling, point=point, floor=floor, going=going, steps=self.steps + 1
        )
        return select(self.going, new, self)


class Climb(NamedTuple):
    """For a penalty with mapped terms: raises lam until the fit is the null model, or close to it."""

    lam: Scalar  # to try next
    top: LambdaMax
    risks: Float[Array, "2"]  # at the first lam and at the last
    point: Point
    going: Flag
    steps: Count

    @classmethod
    def start(cls, problem: LinearProblem, null: Point) -> "Climb":
        """From a lam at which the penalty of a typical move is as large as what the loss could gain by it."""
        (slope, spread), penalty = problem.slope_and_spread(), problem.penalty
        direction = jnp.where(null.grad.any(), null.grad / problem.scale(), probes(1, null.x)[0])
        move = -spread * direction / jnp.linalg.norm(direction) / problem.scale()
        moved = Point(
            penalty.proximal.project(move),
            move,
            Duals(split_variables=tuple(term.untied(move) for term in penalty.mapped)),
        )
        gain = jnp.where(null.grad.any(), -inner(null.grad, move), 0.1 * slope * spread)
        cost = _parts(problem, moved, jnp.ones_like(slope))[1]
        lam = jnp.where(cost > 0, gain / cost, 1)
        kinks = [_has_kink(part) for part in (penalty.proximal, *(term.penalty for term in penalty.mapped))]
        top = LambdaMax(lam, jnp.array(kinks).any())
        return cls(lam=lam, top=top, risks=jnp.zeros(2, lam.dtype), point=null, going=cost > 0, steps=jnp.int32(0))

    def after(self, problem: LinearProblem, point: Point) -> "Climb":
        """Given the fit at `lam`."""
        risk, penalty = _parts(problem, point, self.lam)
        first = jnp.where(self.steps == 0, risk, self.risks[0])
        share = jnp.where(self.top.zeroes, 1e-4, 0.02).astype(risk.dtype)  # a smaller part of the rise so far is flat
        enough = share * (risk - first) + epsilon(risk) ** 0.5 * abs(risk)
        is_flat = (self.steps >= 2) & (risk - self.risks[1] <= enough)
        going = ~is_flat & (penalty != 0) & jnp.isfinite(risk) & (self.steps + 1 < MAX_CLIMB_STEPS)
        top = self.top._replace(lam=jnp.where(is_flat & (penalty != 0), self.top.lam, self.lam))
        risks = jnp.stack([first, risk])
        new = Climb(lam=CLIMB * self.lam, top=top, risks=risks, point=point, going=going, steps=self.steps + 1)
        return select(self.going, new, self)


def _has_kink(penalty: Any) -> FlagLike:
    return not penalty.penalty.constraint if (elastic := penalty.elastic_part()) is None else (elastic.l1 > 0).any()


def _parts(problem: LinearProblem, point: Point, lam: Scalar) -> tuple[Scalar, Scalar]:
    """The risk, and the penalty over lam. The mapped terms have their exact zeros in their images."""
    assert point.multipliers is not None
    penalty, lam = problem.penalty, or_one(lam)
    terms = (
        term.penalty.value(variable.image, lam)
        for term, variable in zip(penalty.mapped, point.multipliers.split_variables, strict=True)
    )
    total = sum(terms, penalty.proximal.value(point.x, lam) + penalty.smooth_value(point.x, lam))
    return problem.risk(problem.predictions(point.x)), total / lam
