"""The two ways to call the engine's programs. Neither holds any numerics."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.engine.method import Capacity
from jaxlearn.engine.state import Cursor, Outcome, PathState
from jaxlearn.numerics.arrays import CountLike, Numbers
from jaxlearn.numerics.interrupts import NEVER
from jaxlearn.numerics.programs import fetch, one_blas_thread
from jaxlearn.results.compact import aligned

Carry = TypeVar("Carry")
Step = Callable[[Capacity, CountLike, PathState, Cursor], tuple[PathState, Cursor]]  # of a capacity and a budget
START = Cursor(np.int32(0), np.True_, np.False_)  # type: ignore[arg-type]


class Progress(NamedTuple):
    """How far one segment of a path has got.

    Attributes:
        capacities: the working set's present capacity, and then the larger ones.
        reported: how many lambdas the host knows to be finished.
    """

    state: PathState
    capacities: tuple[Capacity, ...]
    cursor: Cursor = START
    reported: int = 0


class Traced(NamedTuple):
    """Under `jit`, `vmap` or `grad`. The whole path is one program, which holds every capacity."""

    def quiet(self) -> "Traced":
        return self

    def follow(self, step: Step, progress: Progress, count: int) -> Progress:
        """Until `count` lambdas are finished."""
        state, cursor = progress.state, progress.cursor
        for capacity in progress.capacities:
            state, cursor = step(capacity, np.int32(NEVER), state, cursor)
        return Progress(state, progress.capacities, cursor, count)

    def while_loop(self, going: Callable[[Carry], Numbers], iterate: Callable[[Carry], Carry], carry: Carry) -> Carry:
        return jax.lax.while_loop(lambda carry: going(carry).any(), iterate, carry)

    def join(self, parts: Sequence[tuple[Outcome, int]]) -> Outcome:
        """The first `count` lambdas of each segment, in turn."""
        return _join(jnp.concatenate, parts)


class Concrete(NamedTuple):
    """A Python loop, which compiles only the capacities that are reached, and lets Ctrl-C through between calls.

    Attributes:
        report: is told how many more lambdas are finished.
    """

    budget: int
    report: Callable[[int], object]

    def quiet(self) -> "Concrete":
        """A driver that reports no progress, for fits that are only steps towards the ones asked for."""
        return self._replace(report=lambda _: self.report(0))

    def resume(self, step: Step, progress: Progress, count: int) -> Progress:
        """Wait for the last call, and unless that finished the segment, start the next."""
        cursor = fetch(progress.cursor)
        state, done = progress.state, min(int(cursor.done.min()), count)
        capacities = progress.capacities[1:] if cursor.overflowed.any() else progress.capacities
        self.report(done - progress.reported)
        if done < count:
            state, cursor = step(capacities[0], np.int32(self.budget), state, cursor)
        return Progress(state, capacities, cursor, done)

    def follow(self, step: Step, progress: Progress, count: int) -> Progress:
        with one_blas_thread():
            while progress.reported < count:
                progress = self.resume(step, progress, count)
        return progress

    def while_loop(self, going: Callable[[Carry], Numbers], iterate: Callable[[Carry], Carry], carry: Carry) -> Carry:
        while fetch(going(carry)).any():
            carry = iterate(carry)
        return carry

    def join(self, parts: Sequence[tuple[Outcome, int]]) -> Outcome:
        coefs = aligned([outcome.coef for outcome, _ in parts])
        parts = [(outcome._replace(coef=coef), count) for (outcome, count), coef in zip(parts, coefs, strict=True)]
        return _join(np.concatenate, fetch(parts))


def _join(concatenate: Callable[..., Numbers], parts: Sequence[tuple[Outcome, int]]) -> Outcome:
    cut = [jax.tree.map(lambda array, count=count: array[:, :count], tree) for tree, count in parts]
    return jax.tree.map(lambda *arrays: concatenate(arrays, axis=1), *cut)


Driver = Traced | Concrete
