"""Running a long loop so that Ctrl-C can stop it. A compiled program always runs to its end."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics import costs
from jaxlearn.numerics.arrays import Flag
from jaxlearn.numerics.lanes import any_lane
from jaxlearn.numerics.programs import compiled, fetch, is_transformed
from jaxlearn.numerics.trees import Carry, Result

NEVER = np.iinfo(np.int32).max
FIRST_BURST, BURST_GROWTH = 1, 64


def interruptible(fn: Callable[..., Result]) -> Callable[..., Result]:
    """For a function that only calls compiled ones. It runs in Python, or under a transformation as one program."""
    as_one_program = compiled(fn)

    @functools.wraps(fn)
    def call(*args: object) -> Result:
        return (as_one_program if is_transformed() else fn)(*args)

    return call


def in_bursts(advance: Callable[[Carry, Any], tuple[Carry, Flag]], carry: Carry) -> Carry:
    """Call advance(carry, most_steps) until it says that it is finished. Where it pauses must not change its result."""
    if is_transformed():
        first, unlimited = (carry, jnp.array(False)), np.int32(NEVER)
        return jax.lax.while_loop(lambda last: any_lane(~last[1]), lambda last: advance(last[0], unlimited), first)[0]
    steps: float = FIRST_BURST
    while True:
        began = time.perf_counter()
        carry, is_finished = advance(carry, np.int32(steps))
        if fetch(is_finished):
            return carry
        if jax.process_count() == 1:  # several processes must make the same calls, whatever their clocks say
            steps = np.clip(steps * min(costs.PAUSE_SECONDS / (time.perf_counter() - began), BURST_GROWTH), 1, NEVER)
