"""Reductions over segments of the last axis.

`ids` numbers each entry's segment, below the length of that axis. Every entry gets its segment's result.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Values = Float[Array, "*batch size"]
Ids = Int[Array, "*#batch size"]


def _flat_ids(ids: Ids, values: Values) -> Ids:
    return jnp.arange(0, values.size, values.shape[-1], dtype=jnp.int32).reshape(*values.shape[:-1], 1) + ids


def segment_sums(values: Values, ids: Ids) -> Values:
    ids = _flat_ids(ids, values)
    totals = jnp.zeros(values.size, values.dtype).at[ids].add(values, mode="promise_in_bounds")
    return totals.at[ids].get(mode="promise_in_bounds")


def segment_maxima(values: Values, ids: Ids) -> Values:
    ids = _flat_ids(ids, values)
    return jnp.full(values.size, -jnp.inf, values.dtype).at[ids].max(values)[ids]
