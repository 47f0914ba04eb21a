"""The default grid of lambdas."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.trees import Array, scalar


class Null(NamedTuple):
    """The model with every penalized coefficient at zero, or as near to it as the constraints allow."""

    x: np.ndarray
    grad: np.ndarray
    curvature: Array


class Grid(NamedTuple):
    n_lams: int
    min_ratio: float | None

    @classmethod
    def read(cls, n_lams: Any, min_ratio: Any) -> "Grid":
        if not isinstance(n_lams, numbers.Integral) or int(n_lams) < 1:
            raise ValueError(f"n_lams must be a whole number of at least 1, but got {n_lams!r}")
        if min_ratio is not None:
            min_ratio = scalar(min_ratio, "lam_min_ratio", "above 0 and at most 1", lambda a: (a > 0) & (a <= 1))
        return cls(int(n_lams), min_ratio)

    def lams(self, tops: Sequence["Top"], tall: bool) -> np.ndarray:
        """One grid for all these weightings of the rows."""
        top = max(top.lam for top in tops)
        ratio = self.min_ratio or ((1e-4 if tall else 1e-2) if all(top.zeroes for top in tops) else 1e-6)
        return (top if 0 < top < np.inf else 1.0) * np.geomspace(1, ratio, self.n_lams)


class Top(NamedTuple):
    """Where one group's grid would start."""

    lam: float
    zeroes: bool  # the penalized coefficients are zero there

    @classmethod
    def of(cls, problem: LinearProblem, null: Null) -> "Top":
        lam = _zeroing_lam(problem, null)
        return cls(_shrinking_lam(problem, null), False) if lam is None else cls(lam, True)


def _zeroing_lam(problem: LinearProblem, null: Null) -> float | None:
    """The smallest lam that holds the coefficients at zero: 0 if nothing pulls them, and None if no lam does."""
    penalty, eps = problem.penalty.proximal, np.finfo(null.x.dtype).eps
    noise = 8 * eps * problem.baseline.null_slope_size * problem.design.scale
    pull = np.where(np.abs(null.grad) > noise, -null.grad, 0)
    if (outline := penalty.outline()) is None:
        lowest, highest = jax.device_get(_bracket(penalty, null.x, pull))
        return None if highest == np.inf or lowest == 0 else float(highest)
    entries = penalty.entry_lams(pull)[outline.l1 > 0]
    return float(entries.max()) if entries.size else None


@eqx.filter_jit
def _bracket(penalty: FlatPenalty, x: Array, pull: Array) -> tuple[Array, Array]:
    """Bisect for the lam from which a proximal gradient step leaves the penalized part of x where it is."""

    def bisect(_: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        lam, low, high = carry
        holds = jnp.all((penalty.prox(x + pull, 1.0, lam) == x) | penalty.is_free())
        low, high = jnp.where(holds, low, lam), jnp.where(holds, lam, high)
        return jnp.sqrt(jnp.maximum(low, size / reach)) * jnp.sqrt(jnp.minimum(high, size * reach)), low, high

    size, reach = jnp.max(jnp.abs(pull)), 1e12
    return jax.lax.fori_loop(0, 64, bisect, (size, 0 * size, size + jnp.inf))[1:]


def _shrinking_lam(problem: LinearProblem, null: Null) -> float:
    """Ten times the trace of the risk's Hessian: ridge then has at most 0.1 degrees of freedom."""
    outline, outputs = problem.penalty.proximal.outline(), problem.risk.loss.outputs or 1
    variances = problem.design.gram_diagonal(problem.risk.weights)[: null.x.size - problem.intercept * outputs]
    if (term := problem.penalty.lone_quadratic) and term.factor * term.penalty.values.any():
        least = term.penalty.roots.repeat(outputs) ** 2 * term.penalty.values[term.penalty.nullity]
        variances = variances / (term.factor * least)
    elif outline is not None and outline.l2.any():
        weights = outline.l2[: variances.size]
        variances = variances[weights > 0] / weights[weights > 0]
    return float(10 * (null.curvature / outputs or 1.0) * variances.sum())
