"""Maximizing a solver's error over the splines, by gradient ascent through its steps.

An error after many steps has many local maxima. So each lane of a `vmap` starts from the best of many random draws, and
between short ascents the lanes that lag are replaced by altered copies of those that lead.
"""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, CountLike, Numbers, Scalar, ScalarLike
from jaxlearn.numerics.lanes import select, take_lanes
from jaxlearn.numerics.passes import all_steps
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.storage import power_of_two
from jaxlearn.numerics.trees import PyTree
from jaxlearn.solvers import Solver
from jaxlearn.solvers.base import iterate_of
from jaxlearn.theory.flat import flatten
from jaxlearn.theory.splines import Candidate, spline_value

Metric = Literal["suboptimality", "gradient_norm", "distance"]

LANES = 256  # in one dimension. They are fewer as a lane's cost grows, with the square of the dimension.
FORWARD_COST = 8  # of a lane in forward mode, over one in reverse mode
DRAWS = 100  # for each lane's start
ROUNDS, ASCENT_STEPS = 9, 25  # of selection, and of Adam in each round
LEADERS = 0.25  # the share of the lanes that go on unchanged after a round
REDRAWN = 0.25  # the share of a copy's numbers that are drawn anew
RATES = 0.5, 0.025  # Adam's, from the longest to the shortest. Each lane has its own.


class Setting(NamedTuple):
    """The class of functions, and the error that is maximized over it."""

    smoothness: ScalarLike
    strong_convexity: ScalarLike
    distance: ScalarLike
    n_steps: CountLike
    metric: Metric


class Scored(NamedTuple):
    log_error: Numbers  # -inf if the solver's iterate is NaN
    candidate: Candidate


def search(solver: Solver, setting: Setting, dimension: int, rng: np.random.Generator) -> Scored:
    """The worst function that was met."""
    n_steps = int(setting.n_steps)
    max_steps = max(16, power_of_two(n_steps))  # so that a sweep over n_steps compiles only a few programs
    is_forward = _needs_forward_mode(take_lanes(Candidate.draw(rng, 1, dimension, n_steps), 0), solver, setting)
    n_lanes = max(LANES // dimension**2 // (FORWARD_COST if is_forward else 1), 4)

    def draw() -> Candidate:
        return Candidate.draw(rng, n_lanes, dimension, n_steps)

    def ascend(candidates: Candidate, steps: int, pace: float = 1.0) -> Scored:
        rates = pace * rng.permutation(np.geomspace(*RATES, n_lanes))
        return fetch(_ascend(candidates, rates, np.int32(steps), solver, setting, max_steps, is_forward))

    def scored_draw() -> Scored:
        return ascend(draw(), 1)  # the first step only scores its start

    lanes = ascend(functools.reduce(_better, (scored_draw() for _ in range(DRAWS))).candidate, ASCENT_STEPS)
    for _ in range(ROUNDS - 1):
        lanes = ascend(_next_generation(lanes, draw(), rng), ASCENT_STEPS)
    lanes = ascend(lanes.candidate, ASCENT_STEPS, pace=0.1)  # for the last digits
    return take_lanes(lanes, int(lanes.log_error.argmax()))


@compiled
def _needs_forward_mode(candidate: Candidate, solver: Solver, setting: Setting) -> bool:
    """Reverse mode cannot pass through a loop of unknown length, such as a line search."""
    trace = jax.make_jaxpr(lambda: _log_error(candidate, solver, setting, max_steps=2))()
    return any(step.primitive.name == "while" for step in all_steps(trace))


def _better(old: Scored, new: Scored) -> Scored:
    """Lane by lane. The lanes are the first axis, which the transposes put last for the broadcast."""
    return jax.tree.map(lambda a, b: np.where(new.log_error > old.log_error, b.T, a.T).T, old, new)


def _next_generation(lanes: Scored, fresh: Candidate, rng: np.random.Generator) -> Candidate:
    n_lanes = len(lanes.log_error)
    leaders = np.argsort(-lanes.log_error)[: int(LEADERS * n_lanes)]
    parents = leaders[np.arange(n_lanes) % len(leaders)]

    def altered(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        is_redrawn = rng.random(old.shape) < REDRAWN
        is_redrawn[: len(leaders)] = False
        return np.where(is_redrawn, new, old[parents])

    return jax.tree.map(altered, lanes.candidate, fresh)


@compiled
def _ascend(
    candidates: Candidate,
    rates: Array,
    steps: Count,
    solver: Solver,
    setting: Setting,
    max_steps: int,
    is_forward: bool,
) -> Scored:
    """In each lane, the best of `steps` candidates along Adam's way up, the first of which is the given one."""
    import optax

    adam = optax.scale_by_adam(b1=0.8, b2=0.9)  # a short memory, since the slope's size changes fast

    def with_value_as_aux(candidate: Candidate) -> tuple[Scalar, Scalar]:
        log_error = _log_error(candidate, solver, setting, max_steps)
        return log_error, log_error

    slope_and_value = (jax.jacfwd if is_forward else jax.grad)(with_value_as_aux, has_aux=True)

    def in_lane(first: Candidate, rate: Scalar) -> Scored:
        def step_up(count: Count, carry: tuple[Candidate, PyTree, Scored]) -> tuple[Candidate, PyTree, Scored]:
            candidate, moments, best = carry
            slope, log_error = slope_and_value(candidate)
            best = select(log_error > best.log_error, Scored(log_error, candidate), best)
            direction, moments = adam.update(jax.tree.map(lambda g: jnp.where(jnp.isfinite(g), g, 0), slope), moments)
            length = rate * (1 - count / steps)
            return jax.tree.map(lambda old, move: old + length * move, candidate, direction), moments, best

        return jax.lax.fori_loop(0, steps, step_up, (first, adam.init(first), Scored(jnp.array(-np.inf), first)))[2]

    return jax.vmap(in_lane)(candidates, rates)


def _log_error(candidate: Candidate, solver: Solver, setting: Setting, max_steps: int) -> Scalar:
    spline, start = candidate.realized(setting.distance)
    args, penalty = (spline, setting.smoothness, setting.strong_convexity), None
    problem, x = flatten((spline_value, start, args, penalty, setting.smoothness), solver)
    solver.check(problem)

    def step(state: PyTree, k: Count) -> tuple[PyTree, None]:
        return jax.lax.cond(k < setting.n_steps, lambda: solver.step(problem, state), lambda: state), None

    first = jax.tree.map(jnp.asarray, solver.init(problem, x))
    x = iterate_of(jax.lax.scan(jax.checkpoint(step, prevent_cse=False), first, np.arange(max_steps))[0])
    if setting.metric == "suboptimality":
        error = problem.value(x)
    else:
        error = jnp.linalg.norm(x if setting.metric == "distance" else problem.grad(x))
    return jnp.log(error + np.finfo(float).tiny)
