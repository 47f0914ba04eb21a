"""One solver's values and times on one problem, and the rate that they show."""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Flag
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.solvers import Solver
from jaxlearn.theory.flat import flatten, value_of

REPEATS, LONG_SECONDS = 3, 0.2  # a run that takes longer is timed once


@compiled
def _run(posed: Any, solver: Solver, values: Array, steps: Count, goal: Array, records: Array) -> tuple[Array, PyTree]:
    """Fill in `values` until one reaches the goal, or without `records` only take the steps."""
    problem, x = flatten(posed, solver)
    solver.check(problem)

    def record(values: Array, k: Array, state: PyTree) -> Array:
        return values.at[k].set(jax.lax.cond(records, lambda: value_of(problem, state), lambda: values[k]))

    def iterate(carry: tuple[Array, PyTree, Array]) -> tuple[Array, PyTree, Array]:
        values, state, k = carry
        state = solver.step(problem, state)
        return record(values, k + 1, state), state, k + 1

    def unfinished(carry: tuple[Array, PyTree, Array]) -> Flag:
        values, _, k = carry
        return (k < steps) & (~records | ((values[k] > goal) & jnp.isfinite(values[k])))

    state, first = solver.init(problem, x), jnp.int32(0)
    return jax.lax.while_loop(unfinished, iterate, (record(values, first, state), state, first))[::2]


def measure(posed: Any, solver: Solver, max_iter: int, goal: float) -> tuple[np.ndarray, np.ndarray]:
    """The value after each step, and the seconds up to it. Those are measured at a few counts, and interpolated."""
    posed, solver = jax.tree.map(
        lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, (posed, solver)
    )
    solver, blank = cast_floats(solver, float), jnp.zeros(max_iter + 1)

    def run(steps: int, records: bool) -> tuple[np.ndarray, np.ndarray]:
        return fetch(_run(posed, solver, blank, np.int32(steps), np.float64(goal), np.bool_(records)))

    def seconds(steps: int) -> float:
        times: list[float] = []
        while len(times) < REPEATS and sum(times) < LONG_SECONDS:
            began = time.perf_counter()
            run(steps, False)
            times.append(time.perf_counter() - began)
        return min(times)

    values, last = run(max_iter, True)
    counts = np.unique(last >> np.arange(32))
    times = np.minimum.accumulate([seconds(count) for count in counts[::-1]])[::-1]  # noise only ever adds
    return values[: last + 1], np.interp(np.arange(last + 1), counts, times)


class Rate(NamedTuple):
    factor: float = np.nan
    order: float = np.nan
    regime: str = "too short to fit"


def fit_rate(errors: np.ndarray, floor: float) -> Rate:
    """Fit c factor^k and c / k^order to the last three quarters of the run, with an oscillation's dips filled in."""
    if not errors[-1] <= errors[0] * (1 + 1e-6) + floor:
        return Rate(regime="diverges")
    errors = np.maximum.accumulate(errors[::-1])[::-1]
    k = np.arange(max(len(errors) // 4, 1), np.count_nonzero(errors > floor))
    if len(k) < 3:
        return Rate()
    logs = np.log(errors[k])
    (slope, linear), (power, sublinear) = (
        (line[0], misfit.sum()) for line, misfit, *_ in (np.polyfit(x, logs, 1, full=True) for x in (k, np.log(k)))
    )
    regime = "stalls" if logs[0] - logs[-1] < 1e-6 else "linear" if linear <= sublinear else "sublinear"
    drops = -np.diff(logs)
    regime = "superlinear" if regime == "linear" and (drops[1:] > 1.3 * drops[:-1]).all() else regime
    return Rate(float(np.exp(slope)), float(-power), regime)
