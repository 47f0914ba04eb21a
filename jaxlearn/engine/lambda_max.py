"""Where the default grid of lambdas starts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.engine.families import Family
from jaxlearn.engine.state import Point
from jaxlearn.numerics.arrays import Count, Flag, Scalar, Vector
from jaxlearn.numerics.lanes import only_where, select
from jaxlearn.numerics.linalg import epsilon, inner
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.linear import LinearProblem

MARGIN = 1e-3  # under a loss with a kink, zero ties with the first vertex at the exact lambda_max
MAX_SEARCH_STEPS = 30


class LambdaMax(NamedTuple):
    lam: Scalar  # 0 if the gradient is zero at the null model
    zeroes: Flag  # the penalized coefficients are zero there


def lambda_max(problem: LinearProblem, family: Family) -> LambdaMax:
    """The smallest lam that holds the null model. If none does, a lam that leaves little else."""
    penalty, null = problem.penalty.proximal, family.null
    noise = 8 * epsilon(null.x) * problem.baseline.null_slope_size * problem.design.scale
    neg_grad = jnp.where(abs(null.grad) > noise, -null.grad, 0)
    if (outline := penalty.outline()) is None:
        lowest, lam = _bracket(penalty, null.x, neg_grad)
        zeroes = (lam < jnp.inf) & (lowest > 0)
    else:
        lam, zeroes = jnp.where(outline.l1 > 0, penalty.entry_lams(neg_grad), 0).max(), (outline.l1 > 0).any()
    lam = only_where(~zeroes, lambda: _shrinking_lam(problem, family.curvature), lam)
    return LambdaMax(jnp.where(lam < jnp.inf, lam, 0), zeroes)


def _bracket(penalty: FlatPenalty, x: Vector, neg_grad: Vector) -> tuple[Scalar, Scalar]:
    """Bisect for the lam from which a proximal gradient step leaves the penalized part of x where it is."""

    def bisect(_: int, carry: tuple[Scalar, Scalar, Scalar]) -> tuple[Scalar, Scalar, Scalar]:
        lam, low, high = carry
        holds = jnp.all((penalty.prox(x + neg_grad, jnp.ones_like(lam), lam) == x) | penalty.is_free())
        low, high = jnp.where(holds, low, lam), jnp.where(holds, lam, high)
        return jnp.sqrt(jnp.maximum(low, size / reach)) * jnp.sqrt(jnp.minimum(high, size * reach)), low, high

    size, reach = jnp.max(jnp.abs(neg_grad)), epsilon(x) ** -0.77
    return jax.lax.fori_loop(0, 64, bisect, (size, 0 * size, size + jnp.inf))[1:]


def _shrinking_lam(problem: LinearProblem, curvature: Scalar) -> Scalar:
    """Ten times the trace of the risk's Hessian: ridge then has at most 0.1 degrees of freedom."""
    outline, outputs = problem.penalty.proximal.outline(), problem.design.shape.outputs
    variances = problem.design.gram_diagonal(problem.risk.weights)[: problem.design.size - problem.intercept * outputs]
    weights = jnp.zeros_like(variances) if outline is None else outline.l2[: variances.size]
    if term := problem.penalty.lone_quadratic:
        least = term.penalty.values[min(term.penalty.nullity, len(term.penalty.values) - 1)]
        weights = term.factor * least * term.penalty.roots.repeat(outputs) ** 2
    variances = jnp.where(weights.any(), jnp.where(weights > 0, variances / weights, 0), variances)
    return 10 * jnp.where(curvature == 0, 1, curvature / outputs) * variances.sum()


class Search(NamedTuple):
    """For lambda_max under a loss with a kink.

    Tied targets leave many multipliers, and those found may give the largest gradient. Any point that beats the null
    model shows a lam at which it does so still, and such lams rise to lambda_max (Dinkelbach's method).
    """

    lam: Scalar  # to try next
    found: Scalar
    ceiling: Scalar
    null_risk: Scalar
    point: Point
    is_below: Flag  # some lam has beaten the null model
    going: Flag
    steps: Count

    @classmethod
    def start(cls, problem: Any, null: Point, first: LambdaMax) -> "Search":
        ceiling = first.lam * (1 + MARGIN * first.zeroes).astype(first.lam.dtype)
        going = first.zeroes & (ceiling > 0)
        return cls(0.7 * ceiling, ceiling, ceiling, _risk(problem, null.x), null, going & False, going, jnp.int32(0))

    def after(self, problem: Any, point: Point) -> "Search":
        """Given the fit at `lam`."""
        risk, penalty = _risk(problem, point.x), problem.penalty.proximal.value(point.x, self.lam)
        wins = (risk + penalty < self.null_risk * (1 - epsilon(risk) ** 0.5)) & (penalty > 0)
        higher = jnp.minimum(self.lam * (self.null_risk - risk) / penalty * (1 + MARGIN), self.ceiling)
        lam = jnp.where(wins, higher, jnp.where(self.is_below, self.lam, self.lam / 2))
        going = jnp.where(wins, higher < self.ceiling, ~self.is_below) & (self.steps + 1 < MAX_SEARCH_STEPS)
        new = self._replace(lam=lam, point=point, is_below=self.is_below | wins, going=going, steps=self.steps + 1)
        return select(self.going, new._replace(found=jnp.where(wins, higher, self.found)), self)


def _risk(problem: Any, x: Vector) -> Scalar:
    rows = problem.rows()
    return inner(rows.weights, rows.losses(problem.residuals(x)))
