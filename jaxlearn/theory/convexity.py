"""Refusing a problem that is not convex. Its minimum could be a local one, and no rate would hold."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.losses.base import Loss
from jaxlearn.numerics.arrays import Flag, Matrix, Vector
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.penalties.base import Penalty
from jaxlearn.penalties.sums import terms_of
from jaxlearn.solvers import Nesterov
from jaxlearn.theory.flat import flatten

CHORDS = 64


def require_declared_convex(loss: Loss | None, penalty: Penalty | None) -> None:
    """A `dual_norm` declares a norm, which is convex."""
    doubtful: list[Loss | Penalty] = [] if loss is None or loss.convex else [loss]
    doubtful += [term for term in terms_of(penalty) if not (term.convex or term._defines("dual_norm"))]
    if doubtful:
        raise ValueError(
            f"the problem is not convex, as far as is known: {type(doubtful[0]).__name__} is not declared convex. "
            "If a function of your own is, say so with Custom(..., convex=True)."
        )


def require_convex_near(posed: tuple[object, ...], optimum: object, strong_convexity: float) -> None:
    """Look for a chord that lies below a user's function, around its start and its optimum."""
    with in_float64():
        is_concave, is_too_flat = fetch(_broken_chords(posed, optimum, np.float64(strong_convexity)))
    if is_concave:
        raise ValueError("the problem is not convex: between two points that were tried, fn rises above its chord")
    if is_too_flat:
        raise ValueError(f"between two points that were tried, fn curves by less than {strong_convexity=}")


@compiled
def _broken_chords(posed: tuple[object, ...], optimum: object, strong_convexity: jax.Array) -> tuple[Flag, Flag]:
    problem, start = flatten(posed, Nesterov())
    best, rng = problem.pack(optimum), np.random.default_rng(0)
    sizes = jnp.maximum(abs(best), abs(start))
    spreads = np.geomspace(1e-2, 3, CHORDS)[:, None, None] * jnp.where(sizes > 0, sizes, 1)
    ends = best + rng.random((CHORDS, 2, 1)) * (start - best) + spreads * rng.standard_normal((CHORDS, 2, start.size))

    def compare(pair: Matrix) -> Vector:
        a, b = jax.vmap(problem.feasible)(pair)
        values = jax.vmap(problem.smooth_value)(jnp.stack([a, b, (a + b) / 2]))
        sag = (values[0] + values[1]) / 2 - values[2] + epsilon(a) ** 0.5 * abs(values).max()
        return jnp.array([sag < 0, sag < strong_convexity * jnp.sum((a - b) ** 2) / 8])

    return tuple(jax.lax.map(compare, ends).any(axis=0))
