"""One solver's values, passes, other quantities and times on one problem, for each of its seeds."""

import functools
import math
import time
from collections.abc import Callable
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
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.solvers import Solver
from jaxlearn.theory.flat import Posed, flatten, value_of
from jaxlearn.theory.quantities import Quantity, quantity_reader

REPEATS, LONG_SECONDS = 3, 0.2  # a run that takes longer is timed once
MAX_ITER, MAX_PASSES = 1000, 100  # by default: the latter for a solver that reads a few rows or columns at a time
UNLIMITED = NEVER // 2
RECORDS = 1024  # at most, if the length of a run is not known beforehand


class Budget(NamedTuple):
    """When a run ends, and how often it is recorded. None leaves it to the `Runner`."""

    goal: float
    max_iter: int | None
    max_passes: float | None
    every: int | None


class Wanted(NamedTuple):
    """The quantities to record by their labels, and the parameters from which a distance is measured."""

    quantities: dict[str, Quantity]
    optimum: PyTree


class Curves(NamedTuple):
    """A run's figures at each record. `values` and each of the `quantities` have a row for each seed."""

    iterations: np.ndarray
    values: np.ndarray
    passes: np.ndarray
    quantities: dict[str, np.ndarray]
    lacking: dict[str, str]  # for each quantity that reads a field that the state lacks, Python's message
    is_random: bool


class _FullBudget(NamedTuple):
    """A `Budget` with every limit set, as NumPy scalars, so that other limits compile nothing."""

    goal: np.float64
    max_iter: np.int32
    max_passes: np.float64
    every: np.int32


class _Records(NamedTuple):
    """Each array has an entry for each record."""

    iterations: Array
    values: Array
    passes: Array
    quantities: dict[str, Array]


class _FinishedRun(NamedTuple):
    records: _Records
    size: Count
    lacking: dict[str, str]
    is_partial: bool  # a step reads only some rows or columns
    is_random: bool
    state: object  # without it among the results, XLA would skip the steps that are to be timed


class _RunState(NamedTuple):
    state: object
    k: Count
    passes: Scalar
    every: CountLike
    size: Count  # the records so far
    records: _Records | None


def _is_key(leaf: object) -> bool:
    if not isinstance(leaf, jax.Array | np.ndarray):
        return False
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) or (leaf.dtype, leaf.shape) == (np.uint32, (2,))


def has_key(solver: Solver | None) -> bool:
    return any(map(_is_key, jax.tree.leaves(solver)))


@compiled
def _run(
    posed: Posed,
    solver: Solver,
    seeds: Array | None,
    room: int,
    budget: _FullBudget,
    wanted: Wanted | None,
    is_recorded: Flag,
) -> _FinishedRun:
    """Keep up to `room` records until the budget is spent, or unless `is_recorded` only take the steps."""
    problem, x = flatten(posed, solver)
    solver.check(problem)
    readers: dict[str, Callable[[PyTree], Array]] = {}
    if wanted is not None:
        read = quantity_reader(posed, solver, wanted.optimum)
        readers = {label: functools.partial(read, quantity) for label, quantity in wanted.quantities.items()}

    def of_seed(seed: Count) -> tuple[_FinishedRun, None]:
        def reseeded(leaf: Array) -> Array:
            return jax.random.fold_in(leaf, seed) if seeds is not None and _is_key(leaf) else leaf

        return _run_once(problem, jax.tree.map(reseeded, solver), x, room, budget, readers, is_recorded), None

    return over_lanes(of_seed, jnp.zeros(1, int) if seeds is None else seeds)[0]


def _run_once(
    problem: Any,
    solver: Solver,
    x: Array,
    room: int,
    budget: _FullBudget,
    readers: dict[str, Callable[[PyTree], Array]],
    is_recorded: Flag,
) -> _FinishedRun:
    state, passes = with_passes(lambda: solver.init(problem, x))
    state = jax.tree.map(jnp.asarray, state)
    step = Metered(lambda state: solver.step(problem, state), state)
    blanks, lacking = {}, {}
    for label, read in readers.items():
        try:
            blanks[label] = jnp.zeros((room, *jax.eval_shape(read, state).shape))
        except AttributeError as error:  # solvers differ in their states
            lacking[label] = str(error)

    def is_affordable(now: _RunState) -> Flag:
        return (now.k < budget.max_iter) & any_lane(now.passes < budget.max_passes * (1 - 1e-9))

    def take_step(now: _RunState) -> _RunState:
        state, varying = step(now.state)
        return now._replace(state=state, k=now.k + 1, passes=now.passes + step.fixed + varying)

    def recorded(now: _RunState) -> _RunState:
        value = jax.lax.cond(is_recorded, lambda: value_of(problem, now.state), lambda: jnp.zeros((), x.dtype))
        record = _Records(now.k, value, now.passes, {label: readers[label](now.state) for label in blanks})
        records = jax.tree.map(lambda entries, new: entries.at[now.size].set(new), now.records, record)
        return now._replace(size=now.size + 1, records=records)

    def thinned(now: _RunState) -> _RunState:
        every_other = jax.tree.map(lambda entries: entries.at[: room // 2 + 1].set(entries[::2]), now.records)
        return now._replace(every=2 * now.every, size=now.size // 2 + 1, records=every_other)

    def stretch(now: _RunState) -> _RunState:
        now = jax.lax.cond(now.size == room, thinned, lambda now: now, now)
        stop = now.k + now.every
        now, kept = now._replace(records=None), now.records  # the inner loop would copy them at each step
        now = jax.lax.while_loop(lambda now: (now.k < stop) & is_affordable(now), take_step, now)
        return recorded(now._replace(records=kept))

    def goes_on(now: _RunState) -> Flag:
        assert now.records is not None
        value = now.records.values[now.size - 1]
        has_ended = ~any_lane(value > budget.goal) | any_lane(~jnp.isfinite(value))
        return is_affordable(now) & ~(is_recorded & has_ended)

    blank = _Records(jnp.zeros(room, jnp.int32), jnp.zeros(room), jnp.zeros(room), blanks)
    first = _RunState(state=state, k=jnp.int32(0), passes=passes, every=budget.every, size=jnp.int32(0), records=blank)
    last = jax.lax.while_loop(goes_on, stretch, recorded(first))
    assert last.records is not None
    return _FinishedRun(last.records, last.size, lacking, step.is_partial, step.is_random, last.state)


def _room(solver: Solver, budget: Budget) -> int:
    """For the records and the start. The count is odd, so that keeping every other record keeps the last."""
    is_thinned = budget.max_iter is None or (budget.every is None and has_key(solver))
    count = 0 if is_thinned else math.ceil((budget.max_iter or 0) / (budget.every or 1))
    return max(RECORDS, count + count % 2) + 1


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


class Runner:
    """Runs one solver on one problem. All its runs with the same seeds and quantities share a program."""

    def __init__(self, posed: Posed, solver: Solver, budget: Budget) -> None:
        self.posed, self.solver = jax.tree.map(
            lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf,
            (posed, cast_floats(solver, float)),
        )
        self.budget, self.room = budget, _room(solver, budget)

    def curves(self, seeds: int | None, wanted: Wanted | None) -> Curves:
        """Run until the mean of the seeds reaches the goal, or the budget is spent."""
        solver, probe = self.solver, self._take_steps(0, every=1, is_recorded=False)
        if (seeds or 1) > 1 and probe.is_random and not has_key(solver):
            raise ValueError(
                "a solver draws random numbers, but has no key for seeds= to vary. Derive it from solvers.Solver, "
                "and give it a field that holds a JAX key."
            )
        limits = _with_defaults(self.budget, probe.is_partial)
        if limits.max_iter == UNLIMITED and not self._makes_passes():
            raise ValueError(f"{type(solver).__name__} makes no pass over the data that can be counted; give max_iter")
        lanes = np.arange(seeds) if seeds and has_key(solver) else None
        found = _run(self.posed, solver, lanes, self.room, limits, wanted, np.True_)
        records, sizes = fetch((found.records, found.size))
        # The lanes went on until every seed reached the goal, so cut them where their mean did.
        has_reached = records.values[:, : sizes[0]].mean(axis=0) <= self.budget.goal
        size = has_reached.argmax() + 1 if has_reached.any() else sizes[0]
        iterations, values, passes, quantities = jax.tree.map(lambda entries: entries[:, :size].copy(), records)
        is_random = probe.is_random or bool((values != values[0]).any())  # `init` may be all that draws
        return Curves(iterations[0].astype(int), values, passes.mean(axis=0), quantities, found.lacking, is_random)

    def seconds(self, iterations: np.ndarray) -> np.ndarray:
        """One seed's time, with nothing recorded. It is measured at a few counts of steps, and interpolated."""
        counts = np.unique(iterations[-1] >> np.arange(32))
        times = np.minimum.accumulate([self._time(count) for count in counts[::-1]])[::-1]  # noise can only add time
        return np.interp(iterations, counts, times)

    def _makes_passes(self) -> bool:
        before, after = fetch(self._take_steps(1, every=1, is_recorded=True).records.passes)[0, :2]
        return bool(after > before)

    def _time(self, steps: int) -> float:
        times: list[float] = []
        while len(times) < REPEATS and sum(times) < LONG_SECONDS:
            began = time.perf_counter()
            self._take_steps(steps, every=NEVER, is_recorded=False)  # `curves` has compiled this
            times.append(time.perf_counter() - began)
        return min(times)

    def _take_steps(self, steps: int, every: int, is_recorded: bool) -> _FinishedRun:
        limits = _with_defaults(self.budget._replace(max_iter=steps, max_passes=None, every=every), False)
        return jax.block_until_ready(
            _run(self.posed, self.solver, None, self.room, limits, None, np.bool_(is_recorded))
        )
