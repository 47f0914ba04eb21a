import dataclasses
import numbers
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.linalg import largest
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.problems.task import Task
from jaxlearn.solvers import MM, Surrogate
from jaxlearn.theory.convex import ConvexProblem
from jaxlearn.theory.flat import flatten

ROUNDING = 1e-9
LENGTHS = np.geomspace(1e-3, 10, 9)  # of a move, over the problem's size
DIRECTIONS = 6
LANCZOS_STEPS = 64


@dataclasses.dataclass(frozen=True, repr=False)
class SurrogateCheck:
    """What `check_surrogate` found, of a surrogate g of the smooth part f.

    Attributes:
        touches: g(a, a) = f(a) at every anchor a.
        tangent: their gradients are equal there.
        majorizes: g(x, a) - g(a, a) >= f(x) - f(a) at every x tried. MM needs no more than this and `tangent`, so a
            surrogate that is off by a constant fails only `touches`.
        valid: all three hold.
        shortfall: the most by which `majorizes` failed, or 0.
        point, anchor: where, in the form that a surrogate function gets them; or None.

    >>> problem = ConvexProblem.of_function(lambda x: x**2, 1.0)
    >>> check_surrogate(lambda x, a: a**2 + 2 * a * (x - a), problem).majorizes  # a tangent lies below
    False
    """

    touches: bool
    tangent: bool
    majorizes: bool
    shortfall: float
    point: PyTree
    anchor: PyTree

    @property
    def valid(self) -> bool:
        return self.touches and self.tangent and self.majorizes

    def __repr__(self) -> str:
        lines = [f"Surrogate: {'no fault found' if self.valid else 'not valid'}"]
        for name in "touches", "tangent", "majorizes":
            lines.append(f"  {name:10} {'yes' if getattr(self, name) else 'no'}")
        return "\n".join(lines) + ("" if self.majorizes else f", short by {self.shortfall:.3g} at .point from .anchor")


def check_surrogate(
    surrogate: MM | Surrogate | Callable[..., Array],
    problem: ConvexProblem,
    *,
    n_anchors: int = 50,
    random_state: int | np.random.Generator | None = 0,
) -> SurrogateCheck:
    """Search for a point where a surrogate, as `solvers.MM` takes it, fails to touch f or to lie above it.

    The anchors are the start, the optimum, zero and random points around them. From each, it moves near and far in
    random directions, and along the one in which g - f curves least. Finding no fault is no proof.

    >>> problem = ConvexProblem.of_function(lambda x: jnp.logaddexp(x, -x), 3.0)
    >>> above = lambda x, a: jnp.logaddexp(a, -a) + jnp.tanh(a) * (x - a) + (x - a) ** 2 / 2
    >>> check_surrogate(above, problem)
    Surrogate: no fault found
      touches    yes
      tangent    yes
      majorizes  yes
    """
    if not isinstance(problem, ConvexProblem):
        raise TypeError(f"the second argument must be a theory.ConvexProblem, not {type(problem).__name__}")
    if not (isinstance(n_anchors, numbers.Integral) and n_anchors >= 2):
        raise ValueError(f"n_anchors must be a whole number of at least 2, but got {n_anchors!r}")
    if isinstance(problem._posed, Task) and not problem._posed.objective.loss.smooth:
        raise ValueError("check_surrogate compares gradients, so it needs a smooth loss")
    seeds = np.random.default_rng(random_state).integers(2**31, size=n_anchors)
    with in_float64():
        solver = cast_floats(surrogate if isinstance(surrogate, MM) else MM(surrogate), float)
        apart, slanted, shortfall, places = fetch(_search(problem._posed, solver, problem._parameters(), seeds))
    point, anchor = places if shortfall > 0 else (None, None)
    return SurrogateCheck(not apart, not slanted, not shortfall > 0, float(shortfall), point, anchor)


def _lowest_direction(times: Callable[[Array], Array], first: Array) -> Array:
    """About the eigenvector of the lowest eigenvalue, by Lanczos's method."""

    def extend(carry: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], Array]:
        basis, vector = carry
        for _ in range(2):
            vector = vector - basis @ vector @ basis
            vector = jnp.nan_to_num(vector / jnp.linalg.norm(vector))
        image = jnp.nan_to_num(times(vector))
        return (basis.at[index].set(vector), image), image

    count = min(first.size, LANCZOS_STEPS)
    (basis, _), images = jax.lax.scan(extend, (jnp.zeros((count, first.size)), first), jnp.arange(count))
    return jnp.linalg.eigh(basis @ images.T)[1][:, 0] @ basis


@compiled
def _search(
    posed: Task | tuple[object, ...], solver: MM, optimum: object, seeds: Array
) -> tuple[Array, Array, Array, list[object]]:
    problem, start = flatten(posed, solver)
    solver.check(problem)
    best, f, g = problem.pack(optimum), problem.smooth_value, solver.surrogate.value
    size = jnp.where((best != start).any(), jnp.linalg.norm(best - start), 1)

    def examine(index: Array) -> tuple[Array, ...]:
        moves = jax.random.normal(jax.random.key(seeds[index]), (DIRECTIONS + 1, start.size))
        moves = moves / jnp.linalg.norm(moves, axis=1, keepdims=True)
        reach = jnp.where(index < 2, 0, size * jnp.array([0.1, 1, 3])[index % 3])
        anchor = problem.feasible((index != 2) * (jnp.where(index % 2, best, start) + reach * moves[0]))
        value, grad = jax.value_and_grad(f)(anchor)
        above, surrogate_grad = jax.value_and_grad(g, 1)(problem, anchor, anchor)
        hessian_times = jax.linearize(jax.grad(lambda x: g(problem, x, anchor) - f(x)), anchor)[1]
        moves = moves.at[0].set(_lowest_direction(hessian_times, moves[0]))
        moves = (size * np.r_[LENGTHS, -LENGTHS][:, None, None] * moves).reshape(-1, start.size)
        points = jax.vmap(problem.feasible)(anchor + moves)
        values, bounds = jax.vmap(f)(points), jax.vmap(g, (None, 0, None))(problem, points, anchor)
        lacking = jnp.nan_to_num((values - value) - (bounds - above), nan=jnp.inf)
        is_defined = jnp.isfinite(value) & jnp.isfinite(grad).all()  # f may have a domain
        noise = ROUNDING * (abs(values) + abs(value) + jnp.nan_to_num(abs(above)))
        lacking = jnp.where(is_defined & jnp.isfinite(values) & (lacking > noise), lacking, 0)
        apart = ~(abs(above - value) <= ROUNDING * (abs(value) + abs(f(start))))
        slanted = ~(largest(surrogate_grad - grad) <= ROUNDING * (largest(grad) + abs(value - f(start)) / size))
        return is_defined & apart, is_defined & slanted, lacking.max(), points[lacking.argmax()], anchor

    apart, slanted, lacking, points, anchors = jax.lax.map(examine, jnp.arange(len(seeds)))
    places = [eqx.filter(problem.unpack(found[lacking.argmax()]), eqx.is_array) for found in (points, anchors)]
    return apart.any(), slanted.any(), lacking.max(), places
