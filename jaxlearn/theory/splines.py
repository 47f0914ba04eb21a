"""The functions among which `find_worst_case` searches. Any values of their parameters give one of the class.

With |A| <= 1 and every phi_j'' in [0, 1], the Hessian of sum_j phi_j(a_j . x) lies between 0 and A'A <= I. So

    f(x) = m |x|^2 / 2 + (L - m) sum_j phi_j(a_j . x)

is L-smooth and m-strongly convex. Each phi_j is a quadratic spline whose minimum is phi_j(0) = 0, so f's is f(0) = 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Numbers, Scalar, ScalarLike, Vector

PIECES = 4  # of a spline, on each side of zero


class Spline(NamedTuple):
    """The a_j, and the pieces of each phi_j on its two sides. A piece reaches from one knot to the next."""

    directions: Float[Array, "direction dimension"]
    knots: Float[Array, "direction 2 piece"]  # distances from zero. The first is 0, and the last piece has no end.
    curvatures: Float[Array, "direction 2 piece"]


def spline_value(x: Vector, spline: Spline, smoothness: Scalar, strong_convexity: Scalar) -> Scalar:
    """f(x)."""
    along = (spline.directions * x).sum(axis=1)
    past_knot = jnp.stack([along, -along], axis=1)[..., None] - spline.knots
    widths = jnp.diff(spline.knots, append=jnp.inf)
    # Each piece adds a Huber function, which curves within the piece, and is straight beyond it.
    within = jnp.clip(past_knot, 0, widths)
    pieces = spline.curvatures * within * (past_knot - within / 2)
    return strong_convexity * (x * x).sum() / 2 + (smoothness - strong_convexity) * pieces.sum()


class Candidate(NamedTuple):
    """A spline and a starting point, as numbers that are free of constraints."""

    directions: Numbers  # they are made orthonormal columns, so that |A| = 1
    log_widths: Numbers  # of all pieces but the last, over R
    logit_curvatures: Numbers
    start: Numbers  # its direction

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, dimension: int, n_steps: int) -> "Candidate":
        """Random candidates, stacked. They resemble the known worst cases of `n_steps` steps."""
        n_directions = 2 * dimension - 1  # with only as many as dimensions, f is a sum of unrelated 1-D problems
        # The knots lie between about R / k^2, where a fast method meets a Huber function, and R, where one can cycle.
        # Cycles are the harder to find, so the square favours large scales. The spreads were set by trial.
        log_scale = -np.log(2 * n_steps**2 + 2) * rng.random((count, 1, 1, 1)) ** 2
        return cls(
            directions=rng.normal(size=(count, n_directions, dimension)),
            log_widths=rng.normal(log_scale - 0.5, 1.2, (count, n_directions, 2, PIECES - 1)),
            logit_curvatures=rng.normal(0, 10, (count, n_directions, 2, PIECES)),  # mostly close to m or to L
            start=rng.normal(size=(count, dimension)),
        )

    def realized(self, distance: ScalarLike) -> tuple[Spline, Vector]:
        """The spline, and a start at this distance from its minimum."""
        knots = jnp.cumulative_sum(distance * jnp.exp(self.log_widths), axis=-1, include_initial=True)
        spline = Spline(jnp.linalg.qr(self.directions)[0], knots, jax.nn.sigmoid(self.logit_curvatures))
        return spline, distance * self.start / jnp.linalg.norm(self.start)
