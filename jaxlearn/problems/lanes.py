"""Problems that are solved side by side under one `vmap`, and what they may share."""

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxlearn.trees import Array

AXIS = "jaxlearn_lanes"


class Lanes(eqx.Module):
    """One lane's view of the others. All solver code is written for one lane.

    A value that comes out of `any` or `take` is the same in every lane, so `vmap` keeps one copy of whatever is
    computed from it, and a `cond` on it stays a branch. That is how lanes share a Hessian.

    Attributes:
        active: this lane has not finished.
        linked: the code runs under `vmap(..., axis_name=AXIS)`. Otherwise the lane is alone.
    """

    active: Array = True
    linked: bool = eqx.field(static=True, default=False)

    def any(self, flag: Array) -> Array:
        """Whether the flag is set in any active lane."""
        flag = jnp.logical_and(flag, self.active)
        return jax.lax.psum(flag.astype(jnp.int32), AXIS) > 0 if self.linked else flag

    def is_middle(self) -> Array:
        """True in the middle one of the active lanes."""
        if not self.linked:
            return jnp.array(True)
        ranks = jnp.cumsum(jax.lax.all_gather(self.active, AXIS))
        return self.active & (ranks[jax.lax.axis_index(AXIS)] == ranks[-1] // 2 + 1)

    def take(self, value: Array, chosen: Array) -> Array:
        """The value in the one lane where `chosen` is true."""
        return jax.lax.psum(jnp.where(chosen, value, 0), AXIS) if self.linked else value
