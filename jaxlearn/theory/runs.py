"""One solver's values, passes and times on one problem, for each of its seeds."""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, CountLike, Flag, Scalar
from jaxlearn.numerics.interrupts import NEVER
from jaxlearn.numerics.lanes import any_lane, over_lanes
from jaxlearn.numerics.passes import Metered, with_passes
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import cast_floats
from jaxlearn.problems.task import Task
from jaxlearn.solvers import Solver
from jaxlearn.theory.flat import flatten, value_of

REPEATS, LONG_SECONDS = 3, 0.2  # a run that takes longer is timed once
MAX_ITER, MAX_PASSES = 1000, 100  # by default: the latter for a solver that reads a few rows or columns at a time
UNLIMITED = NEVER // 2
RECORDS = 1024  # at most, if the length of a run is not known beforehand


class Budget(NamedTuple):
    """When a run ends, and how often it is recorded. None leaves it to `measure`."""

    goal: float
    max_iter: int | None
    max_passes: float | None
    every: int | None


class Curves(NamedTuple):
    """A run's figures at each record. `values` has a row for each seed."""

    iterations: np.ndarray
    values: np.ndarray
    passes: np.ndarray
    seconds: np.ndarray


class _FullBudget(NamedTuple):
    """A `Budget` with every limit set, as NumPy scalars, so that other limits compile nothing."""

    goal: np.float64
    max_iter: np.int32
    max_passes: np.float64
    every: np.int32


class _Records(NamedTuple):
    records: Array  # a row (k, value, passes) for each record
    size: Count
    is_partial: bool  # a step reads only some rows or columns
    is_random: bool
    state: object  # without it among the results, XLA would skip the steps that are to be timed


class _RunState(NamedTuple):
    state: object
    k: Count
    passes: Scalar
    every: CountLike
    size: Count  # the records so far
    records: Array


def _is_key(leaf: object) -> bool:
    if not isinstance(leaf, jax.Array | np.ndarray):
        return False
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) or (leaf.dtype, leaf.shape) == (np.uint32, (2,))


def has_key(solver: Solver | None) -> bool:
    return any(map(_is_key, jax.tree.leaves(solver)))


@compiled
def _run(
    posed: Task | tuple[object, ...],
    solver: Solver,
    seeds: Array | None,
    blank: Array,
    budget: _FullBudget,
    records: Flag,
) -> _Records:
    """Fill `blank` with records until the budget is spent, or without `records` only take the steps."""
    problem, x = flatten(posed, solver)
    solver.check(problem)
    if seeds is None:
        found = _run_once(problem, solver, x, blank, budget, records)
        return found._replace(records=found.records[None], size=found.size[None])

    def of_seed(seed: Count) -> tuple[_Records, None]:
        reseeded = jax.tree.map(lambda leaf: jax.random.fold_in(leaf, seed) if _is_key(leaf) else leaf, solver)
        return _run_once(problem, reseeded, x, blank, budget, records), None

    return over_lanes(of_seed, seeds)[0]


def _run_once(problem: Any, solver: Solver, x: Array, blank: Array, budget: _FullBudget, records: Flag) -> _Records:
    state, passes = with_passes(lambda: solver.init(problem, x))
    state = jax.tree.map(jnp.asarray, state)
    step = Metered(lambda state: solver.step(problem, state), state)

    def is_affordable(now: _RunState) -> Flag:
        return (now.k < budget.max_iter) & any_lane(now.passes < budget.max_passes * (1 - 1e-9))

    def take_step(now: _RunState) -> _RunState:
        state, varying = step(now.state)
        return now._replace(state=state, k=now.k + 1, passes=now.passes + step.fixed + varying)

    def recorded(now: _RunState) -> _RunState:
        value = jax.lax.cond(records, lambda: value_of(problem, now.state), lambda: jnp.zeros((), x.dtype))
        record = jnp.array([now.k, value, now.passes])
        return now._replace(size=now.size + 1, records=now.records.at[now.size].set(record))

    def thinned(now: _RunState) -> _RunState:
        every_other = now.records.at[: len(blank) // 2 + 1].set(now.records[::2])
        return now._replace(every=2 * now.every, size=now.size // 2 + 1, records=every_other)

    def stretch(now: _RunState) -> _RunState:
        now = jax.lax.cond(now.size == len(blank), thinned, lambda now: now, now)
        stop = now.k + now.every
        now, kept = now._replace(records=blank[:0]), now.records  # the inner loop would copy them at each step
        now = jax.lax.while_loop(lambda now: (now.k < stop) & is_affordable(now), take_step, now)
        return recorded(now._replace(records=kept))

    def goes_on(now: _RunState) -> Flag:
        value = now.records[now.size - 1, 1]
        return is_affordable(now) & (~records | (any_lane(value > budget.goal) & ~any_lane(~jnp.isfinite(value))))

    first = _RunState(state=state, k=jnp.int32(0), passes=passes, every=budget.every, size=jnp.int32(0), records=blank)
    last = jax.lax.while_loop(goes_on, stretch, recorded(first))
    return _Records(
        records=last.records, size=last.size, is_partial=step.is_partial, is_random=step.is_random, state=last.state
    )


def _blank_records(solver: Solver, budget: Budget) -> Array:
    """Room for the records and the start. The count is odd, so that keeping every other record keeps the last."""
    is_thinned = budget.max_iter is None or (budget.every is None and has_key(solver))
    count = 0 if is_thinned else -(-(budget.max_iter or 0) // (budget.every or 1))
    return jnp.zeros((max(RECORDS, count + count % 2) + 1, 3))


def _with_defaults(budget: Budget, is_partial: bool) -> _FullBudget:
    max_iter, max_passes, every = budget.max_iter, budget.max_passes, budget.every
    if max_iter is None and max_passes is None:
        max_iter, max_passes = (None, MAX_PASSES) if is_partial else (MAX_ITER, None)
    if every is None:
        every = -(-max_iter // RECORDS) if is_partial and max_iter and max_passes is None else 1
    return _FullBudget(
        goal=np.float64(budget.goal),
        max_iter=np.int32(UNLIMITED if max_iter is None else max_iter),
        max_passes=np.float64(max_passes or np.inf),
        every=np.int32(every),
    )


def measure(posed: Task | tuple[object, ...], solver: Solver, budget: Budget, seeds: int | None) -> Curves:
    """The seconds are those of one seed alone. They are measured at a few counts of steps, and interpolated."""
    posed, solver = jax.tree.map(
        lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, (posed, cast_floats(solver, float))
    )
    blank = _blank_records(solver, budget)

    def run(limits: _FullBudget, seeds: np.ndarray | None, records: bool) -> _Records:
        return jax.block_until_ready(_run(posed, solver, seeds, blank, limits, np.bool_(records)))

    def run_steps(steps: int, every: int, records: bool) -> _Records:
        return run(_with_defaults(budget._replace(max_iter=steps, max_passes=None, every=every), False), None, records)

    def seconds(steps: int) -> float:
        times: list[float] = []
        while len(times) < REPEATS and sum(times) < LONG_SECONDS:
            began = time.perf_counter()
            run_steps(steps, NEVER, False)
            times.append(time.perf_counter() - began)
        return min(times)

    probe = run_steps(0, 1, False)  # this also compiles the program before it is timed
    if (seeds or 1) > 1 and probe.is_random and not has_key(solver):
        raise ValueError(
            "a solver draws random numbers, but has no key for seeds= to vary. Derive it from solvers.Solver, "
            "and give it a field that holds a JAX key."
        )
    limits = _with_defaults(budget, probe.is_partial)
    if limits.max_iter == UNLIMITED and not np.ptp(fetch(run_steps(1, 1, True).records)[0, :2, 2]) > 0:
        raise ValueError(f"{type(solver).__name__} makes no pass over the data that can be counted; give max_iter")
    found = run(limits, np.arange(seeds) if seeds and has_key(solver) else None, True)
    records, sizes = fetch((found.records, found.size))
    has_reached = records[:, : sizes[0], 1].mean(axis=0) <= budget.goal  # the runs went on until every seed reached it
    size = has_reached.argmax() + 1 if has_reached.any() else sizes[0]
    iterations, values, passes = records[:, :size].transpose(2, 0, 1)
    iterations = iterations[0].astype(int)
    counts = np.unique(iterations[-1] >> np.arange(32))
    times = np.minimum.accumulate([seconds(count) for count in counts[::-1]])[::-1]  # noise can only add time
    return Curves(iterations, values, passes.mean(axis=0), np.interp(iterations, counts, times))
