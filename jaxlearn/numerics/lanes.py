"""The lanes of a `vmap`. Code is written for one lane, and these let the lanes decide or work together."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Flag, Numbers
from jaxlearn.numerics.trees import Carry, Result, Static, Tree, tracers

Index = int | slice | Numbers | None


@jax.custom_batching.custom_vmap
def max_over_lanes(values: Array) -> Array:
    """The maximum, entry by entry, over the lanes of every enclosing `vmap`."""
    return values


@max_over_lanes.def_vmap
def _(size: int, batched: list[bool], values: Array) -> tuple[Array, bool]:
    return max_over_lanes(values.max(axis=0)), False


def any_lane(flag: Array) -> Flag:
    """Whether the flag is set in any lane.

    The result is unbatched. So a `cond` on it runs one branch, and a loop on it keeps shared values unbatched.
    """
    return max_over_lanes(flag.any())


def over_lanes(
    fn: Callable[..., tuple[Tree, Result]], *lanes: object, axis_name: str | None = None
) -> tuple[Tree, Result]:
    """`vmap` of a function that returns each lane's result, and one that the lanes share.

    A single lane skips `vmap`, which would trace every loop several times more.
    """
    static, arrays = Static.split(lanes)

    def lane(arrays: list[Array]) -> tuple[tuple[Static[Tree], list[Array]], Result]:
        result, shared = fn(*static.join(arrays))
        return Static.split(result), shared

    if len(arrays[0]) > 1:
        (result, arrays), shared = jax.vmap(lane, out_axes=(0, None), axis_name=axis_name)(arrays)
        return result.join(arrays), shared
    (result, arrays), shared = lane([array[0] for array in arrays])
    return result.join([array[None] for array in arrays]), shared


def lane_by_lane(fn: Callable[..., Carry], *args: object) -> Carry:
    """fn(*args), run for one lane after another under `vmap`, so that each lane takes its own loops and branches."""
    static, arrays = Static.split(args)
    return jax.custom_batching.sequential_vmap(lambda arrays: fn(*static.join(arrays)))(arrays)


def batched_like(inputs: object, outputs: Tree) -> Tree:
    """The outputs, batched along every `vmap` axis of the inputs. XLA optimizes the operation away.

    `vmap` traces a loop again whenever more of its carry turns out to be batched. Batching it first saves that time.
    """
    flag = sum((leaf != leaf).ravel()[:1].sum() for leaf in tracers(inputs)) > 0
    return jax.tree.map(lambda leaf: jnp.where(flag, leaf, leaf), outputs)


def gather_lanes(tree: Tree, axis_name: str | None) -> Tree:
    """Every lane's values, stacked. Without an axis there is one lane."""
    return jax.tree.map(lambda leaf: leaf[None], tree) if axis_name is None else jax.lax.all_gather(tree, axis_name)


def select(flag: Flag, if_true: Tree, if_false: Tree) -> Tree:
    flag = jax.lax.optimization_barrier(flag)  # or XLA may compute the flag again for every entry
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), if_true, if_false)


def only_where(flag: Flag, then: Callable[[], Carry], otherwise: Carry) -> Carry:
    """`then()` where the flag is set. If it is set in no lane, that is not computed."""
    return jax.lax.cond(any_lane(flag), lambda: select(flag, then(), otherwise), lambda: otherwise)


def take_lanes(tree: Tree, index: Index | tuple[Index, ...]) -> Tree:
    return jax.tree.map(lambda array: array[index], tree)
